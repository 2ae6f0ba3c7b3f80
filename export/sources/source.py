"""Opens an export's SOURCE: a module, `file.py:factory`, a checkpoint or an ONNX file."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from ...bundle.runtime.devices import Device
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.input_statistics import InputStatistics
from ...core.signature import INPUT, Signature
from ...core.types import Array, StrPath
from ...inputs.encodings import Encoding
from ...inputs.encodings.image import ImageEncoding
from ...inputs.encodings.text import TextEncoding
from ...inputs.readers.dataset import ArrayRecords, Examples, Parameters
from ...inputs.readers.image_files import ImageFiles
from ...model.checkpoint import load_checkpoint
from ..options import InputOptions
from ..trace.dataflow import Program
from ..trace.forward import Call, copy_module
from ..trace.head import check_output_shape
from ..trace.onnx_program import Float64OnnxProgram, OnnxProgram
from ..trace.scores import choose_output
from ..trace.torch_internals import is_packed_weight, unwrap_compiled
from ..trace.torch_program import TorchProgram
from ..trace.user_code import user_code_errors
from ..verification.answers import OwnFile, OwnModel, OwnModule
from .data import MAX_ROWS, OTHER_IMAGE_SHAPE, DataSource, SourceRows, as_inputs
from .module_inputs import fit_module
from .onnx_files import OnnxFile
from .tokenizing import Tokenizing
from .user_modules import Build, built_module
from .weights import load_weights

COMPARED_ROWS = 8


@dataclass(frozen=True)
class Source:
    """A model in float64 (`exact`) and in float32 (`rounded`), with real rows in the types and shapes that it takes."""

    exact: Program
    rounded: TorchProgram | OnnxProgram
    rows: Batch
    parameters: dict[str, str]
    """What the source calls each input, by its name in the bundle."""
    encoding: Encoding
    original: nn.Module | OnnxFile
    """The model as it was given, with its weights."""
    output: str | None = None
    read: SourceRows | None = None
    """The same rows as the data has them, unless the source is a checkpoint."""
    labels: tuple[str, ...] | None = None
    warnings: tuple[str, ...] = ()
    implied: InputOptions = InputOptions()  # noqa: RUF009
    """The options that a text model's tokenizer implies."""
    examples: Examples | None = None
    """All of `--data`."""
    validation: Examples | None = None
    """A checkpoint's own rows, which are encoded already."""
    statistics: InputStatistics | None = None
    """A checkpoint's, of its usual rows."""

    @property
    def description(self) -> str:
        if isinstance(self.exact, TorchProgram):
            return f"the PyTorch module {type(self.exact.module).__name__} in float64"
        return "the original ONNX graph in float64"

    @property
    def file(self) -> OnnxFile | None:
        return self.original if isinstance(self.original, OnnxFile) else None

    def own_model(self) -> OwnModel:
        """Returns the model as its author runs it."""
        if isinstance(self.original, OnnxFile):
            return OwnFile(self.original.as_stored(), str(self.output))
        return OwnModule(self.original, str(self.output))

    @property
    def is_checkpoint(self) -> bool:
        """No other source names its classes."""
        return self.labels is not None

    @property
    def has_rnn(self) -> bool:
        return isinstance(self.exact, TorchProgram) and self.exact.rnn_patches.needed

    def scores_as_written(self, rows: Batch) -> Array:
        """Runs it in float64, with PyTorch's own packing and unpacking."""
        if isinstance(self.exact, TorchProgram):
            return self.exact.scores(rows, patch_rnns=False)
        return self.exact.scores(rows)


def is_onnx_file(source: StrPath | nn.Module) -> bool:
    return not isinstance(source, nn.Module) and Path(source).suffix.lower() == ".onnx"


@contextlib.contextmanager
def open_source(
    source: StrPath | nn.Module | OnnxFile,
    weights: StrPath | None,
    data: DataSource,
    output: str | None,
) -> Iterator[Source]:
    """Loads a source, with rows to verify it on. `output` is that of `--output`.

    A user's file can import the modules in its folder until the context exits.
    """
    if isinstance(source, nn.Module):
        yield _open_module(source, weights, data, output)
        return
    if isinstance(source, OnnxFile):
        yield _open_onnx_file(source, data, output)
        return
    file, _, factory = str(source).rpartition(":")
    if file.endswith(".py"):
        with built_module(Path(file), factory, has_weights=bool(weights)) as (module, rebuilds):
            warnings = (
                ()
                if weights
                else (f"no weights were given, so those that {factory} makes were used",)
            )
            opened = _open_module(module, weights, data, output, warnings)
            _check_weights_are_loaded(opened, rebuilds, weights, str(source))
            yield opened
    elif Path(source).suffix == ".py":
        raise InputError(
            f"name the function or class that builds the model, as in {source}:make_model"
        )
    elif Path(source).suffix in (".pt", ".pth", ".ckpt", ".bin"):
        raise InputError(
            f"give the code that builds the model as the source: file.py:factory --weights {source}"
        )
    elif weights:
        raise InputError(f"{source} holds its own weights; leave out --weights")
    else:
        yield (
            _open_onnx_file(OnnxFile(Path(source)), data, output)
            if is_onnx_file(source)
            else _open_checkpoint(source, data)
        )


def _open_checkpoint(path: StrPath, data: DataSource) -> Source:
    checkpoint = load_checkpoint(path)
    rows, encoding, implied = checkpoint.rows, checkpoint.encoding, InputOptions()
    own_tokenizer = encoding.tokenizer_json if isinstance(encoding, TextEncoding) else None
    if data.tokenizing and data.tokenizing.encoding.tokenizer_json != own_tokenizer:
        raise InputError(
            f"{path} was not trained with that tokenizer; a checkpoint holds its own, if it needs one"
        )
    names = (
        None
        if checkpoint.classes is None
        else np.array(checkpoint.labels, object)[checkpoint.classes]
    )
    validation, examples = (
        Examples("the checkpoint's validation rows", ArrayRecords(rows), names),
        None,
    )
    if isinstance(encoding, TextEncoding):
        tokenizing, only_x = (
            Tokenizing(encoding, checkpoint.network.architecture.pad_id),
            Parameters(("x",)),
        )
        if data.data is None:
            arrays = tokenizing.arrays(rows, only_x)
        else:
            arrays, _, _, examples, _ = data.text_rows(tokenizing, only_x)
        rows = arrays["x"].astype(rows.dtype)
        implied = tokenizing.implied_options(["x"], from_texts=True)
    elif data.data is not None:
        examples = data.read_examples(encoding)
        rows = examples.batch(
            Signature.single(rows.shape[1:], encoding), examples.sample(MAX_ROWS)
        ).array
    exact, rounded = (
        TorchProgram(checkpoint.network, dtype, Call(("x",)))
        for dtype in (torch.float64, torch.float32)
    )
    source = Source(
        exact, rounded, Batch({INPUT: rows}), {INPUT: "x"}, encoding, checkpoint.network
    )
    source = replace(source, labels=checkpoint.labels)
    return replace(
        source,
        implied=implied,
        examples=examples,
        validation=validation,
        statistics=checkpoint.statistics,
    )


def _open_module(
    module: nn.Module,
    weights: StrPath | None,
    data: DataSource,
    output: str | None,
    warnings: tuple[str, ...] = (),
) -> Source:
    """Checks that a user's module is supported, and runs on the data."""
    module, on_weights = _loaded_copy(module, weights)
    rounded, rows, read, on_output = fit_module(module, data, output)
    return Source(
        exact=TorchProgram(module, torch.float64, rounded.call),
        rounded=rounded,
        rows=rows,
        parameters=dict(zip(rows.arrays, rounded.call.parameters, strict=True)),
        encoding=read.encoding,
        original=module,
        output=rounded.call.output,
        read=read,
        warnings=(*warnings, *on_weights, *on_output),
        implied=read.implied,
        examples=read.examples,
    )


def _loaded_copy(module: nn.Module, weights: StrPath | None) -> tuple[nn.Module, list[str]]:
    """Returns a copy with these weights, on the CPU and in eval mode, and any warnings."""
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("TorchScript is not supported; pass the module that it was made from")
    if isinstance(module, nn.DataParallel):
        module = module.module
    with user_code_errors("the model cannot be copied"):
        module = copy_module(unwrap_compiled(module))
    warnings = load_weights(module, Path(weights)) if weights else []
    for name, weight in module.named_parameters():
        if nn.parameter.is_lazy(weight) or weight.is_meta:
            raise InputError(f"{name} has no values yet; pass the trained ones with --weights")
    _check_precision(module)
    module.cpu().eval()
    return module, warnings


def _check_weights_are_loaded(
    source: Source, rebuilds: list[Build], weights: StrPath | None, factory: str
) -> None:
    """Refuses a factory whose second build gives other answers, since some of its weights are then random."""
    assert isinstance(source.rounded, TorchProgram)
    rows = source.rows.repeated(COMPARED_ROWS)
    scores = source.rounded.scores(rows)
    for build in rebuilds:
        again, _ = _loaded_copy(build(), weights)
        other_scores = TorchProgram(again, torch.float32, source.rounded.call).scores(rows)
        if np.allclose(other_scores, scores, rtol=1e-5, atol=1e-7, equal_nan=True):
            return
    if weights:
        raise InputError(
            f"{factory} gives other answers each time that it is built, even with {weights}, so it has random weights "
            "that --weights does not hold; look for layers in a plain list, or a tensor that is no parameter or buffer"
        )
    raise InputError(
        f"{factory} gives other weights each time that it is built, so they are not trained ones; pass --weights"
    )


def _check_precision(module: nn.Module) -> None:
    for name, tensor in module.state_dict().items():
        if not isinstance(tensor, torch.Tensor):
            continue
        if (
            tensor.is_quantized
            or is_packed_weight(name)
            or (tensor.is_floating_point() and tensor.itemsize < 4)
        ):
            raise InputError(
                f"{name} is {tensor.dtype}; low precision is not supported, so call .float() first"
            )


def _open_onnx_file(file: OnnxFile, data: DataSource, output: str | None) -> Source:
    file.refuse_low_precision()
    read, rows, graph = _fit_onnx_file(file, data)
    trial = rows.repeated(max(2, len(rows.arrays)))
    every_output = OnnxProgram(graph, Device(None), all_outputs=True).trace(trial)
    output, warnings = choose_output(every_output, len(trial), output)
    graph = file.with_output(graph, output)
    rounded = OnnxProgram(graph, Device(None))
    check_output_shape(rounded.trace(trial), len(trial))
    return Source(
        exact=Float64OnnxProgram(graph),
        rounded=rounded,
        rows=rows,
        parameters=dict(zip(rows.arrays, read.arrays, strict=True)),
        encoding=read.encoding,
        original=file,
        output=output,
        read=read,
        warnings=tuple(warnings),
        implied=read.implied,
        examples=read.examples,
    )


def _fit_onnx_file(file: OnnxFile, data: DataSource) -> tuple[SourceRows, Batch, onnx.ModelProto]:
    """Returns the first reading of the data that the file runs on, the rows as it takes them, and its graph."""
    failures = []
    for read in data.readings(Parameters(file.input_names)):
        try:
            rows = file.fit_rows(as_inputs(read.arrays), "the data")
            graph = file.runnable_graph(rows)
        except InputError as error:
            failures.append(error)
            continue
        images = read.encoding if isinstance(read.examples.records, ImageFiles) else None
        is_settled = data.options.shape or data.images
        if (
            isinstance(images, ImageEncoding)
            and images.channels > 1
            and rows.array.ndim < 4
            and not is_settled
        ):
            sides = f"{images.height}x{images.width}"
            raise InputError(
                f"{file.path} takes an image as one vector, and nothing tells in which order; pass --shape 3x{sides} "
                f"if each channel's pixels are together, or --shape {sides}x3 if each pixel's channels are"
            )
        return read, rows, graph
    if isinstance(read.examples.records, ImageFiles):
        raise InputError(f"{failures[0]}. {OTHER_IMAGE_SHAPE}")
    raise failures[0]
