"""Opens an export's SOURCE: a module, `file.py:factory`, a checkpoint or an ONNX file."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ..bundle.runtime.devices import Device
from ..core.batch import Batch
from ..core.errors import InputError
from ..core.input_statistics import InputStatistics
from ..core.signature import INPUT, Signature
from ..core.types import Array, StrPath
from ..inputs.encodings import Encoding
from ..inputs.encodings.text import TextEncoding
from ..inputs.readers.dataset import ArrayRecords, Examples, Parameters
from ..model.checkpoint import load_checkpoint
from .data import MAX_ROWS, DataSource, as_inputs
from .gates.head import find_head
from .gates.scores import choose_output
from .module_inputs import fit_module
from .onnx_files import OnnxFile
from .signature.options import InputOptions
from .tokenizing import Tokenizing
from .trace.dataflow import Program
from .trace.forward import Call, copy_module
from .trace.onnx_program import Float64OnnxProgram, OnnxProgram
from .trace.torch_internals import is_packed_weight, unwrap_compiled
from .trace.torch_program import TorchProgram
from .trace.user_code import user_code_errors
from .user_modules import build_module, sibling_imports
from .weights import load_weights


@dataclass(frozen=True)
class Source:
    """A model in float64 (`exact`) and in float32 (`rounded`), with real rows in the types and shapes that it takes."""

    exact: Program
    rounded: TorchProgram | OnnxProgram
    rows: Batch
    parameters: dict[str, str]
    """What the source calls each input, by its name in the bundle."""
    encoding: Encoding
    output: str | None = None
    file: OnnxFile | None = None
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
    source: StrPath | nn.Module | OnnxFile, weights: StrPath | None, data: DataSource, output: str | None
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
        with sibling_imports(Path(file)):
            warnings = () if weights else (f"no weights were given, so those that {factory} makes were used",)
            yield _open_module(build_module(Path(file), factory), weights, data, output, warnings)
    elif Path(source).suffix == ".py":
        raise InputError(f"name the function or class that builds the model, as in {source}:make_model")
    elif Path(source).suffix in (".pt", ".pth", ".ckpt", ".bin"):
        raise InputError(f"give the code that builds the model as the source: file.py:factory --weights {source}")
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
        raise InputError(f"{path} was not trained with that tokenizer; a checkpoint holds its own, if it needs one")
    names = None if checkpoint.classes is None else np.array(checkpoint.labels, object)[checkpoint.classes]
    validation, examples = Examples("the checkpoint's validation rows", ArrayRecords(rows), names), None
    if isinstance(encoding, TextEncoding):
        tokenizing, only_x = Tokenizing(encoding, checkpoint.network.architecture.pad_id), Parameters(("x",))
        if data.data is None:
            arrays = tokenizing.arrays(rows, only_x)
        else:
            arrays, _, _, examples = replace(data, tokenizing=tokenizing).rows(only_x)
        rows = arrays["x"].astype(rows.dtype)
        implied = tokenizing.implied_options(["x"], from_texts=True)
    elif data.data is not None:
        examples = data.read_examples(encoding)
        rows = examples.batch(Signature.single(rows.shape[1:], encoding), examples.sample(MAX_ROWS)).array
    exact, rounded = (TorchProgram(checkpoint.network, dtype, Call(("x",))) for dtype in (torch.float64, torch.float32))
    source = Source(exact, rounded, Batch({INPUT: rows}), {INPUT: "x"}, encoding, labels=checkpoint.labels)
    return replace(source, implied=implied, examples=examples, validation=validation, statistics=checkpoint.statistics)


def _open_module(
    module: nn.Module, weights: StrPath | None, data: DataSource, output: str | None, warnings: tuple[str, ...] = ()
) -> Source:
    """Copies a user's module, loads its weights, and checks that it is supported and runs on the data."""
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("TorchScript is not supported; pass the module that it was made from")
    if isinstance(module, nn.DataParallel):
        module = module.module
    with user_code_errors("the model cannot be copied"):
        module = copy_module(unwrap_compiled(module))
    if weights:
        warnings += tuple(load_weights(module, Path(weights)))
    _check_precision(module)
    rounded, rows, (_, encoding, implied, examples), chosen = fit_module(module, data, output)
    parameters = dict(zip(rows.arrays, rounded.call.parameters, strict=True))
    exact = TorchProgram(module, torch.float64, rounded.call)
    source = Source(exact, rounded, rows, parameters, encoding, rounded.call.output, warnings=(*warnings, *chosen))
    return replace(source, implied=implied, examples=examples)


def _check_precision(module: nn.Module) -> None:
    for name, tensor in module.state_dict().items():
        if not isinstance(tensor, torch.Tensor):
            continue
        if tensor.is_quantized or is_packed_weight(name) or (tensor.is_floating_point() and tensor.itemsize < 4):
            raise InputError(f"{name} is {tensor.dtype}; low precision is not supported, so call .float() first")


def _open_onnx_file(file: OnnxFile, data: DataSource, output: str | None) -> Source:
    file.refuse_low_precision()
    arrays, encoding, implied, examples = data.rows(Parameters(file.input_names))
    rows = file.fit_rows(as_inputs(arrays), "the data")
    graph = file.runnable_graph(rows)
    trial = rows.repeated(max(2, len(arrays)))
    output, warnings = choose_output(
        OnnxProgram(graph, Device(None), all_outputs=True).trace(trial), len(trial), output
    )
    exact, rounded = Float64OnnxProgram(graph := file.with_output(graph, output)), OnnxProgram(graph, Device(None))
    find_head(rounded.trace(trial), len(trial))
    parameters = dict(zip(rows.arrays, arrays, strict=True))
    source = Source(exact, rounded, rows, parameters, encoding, output, file, warnings=tuple(warnings))
    return replace(source, implied=implied, examples=examples)
