"""Opens an export's SOURCE: a module, `file.py:factory`, a checkpoint or an ONNX file."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ...bundle.format.manifest import Accuracy
from ...bundle.format.report import RowKind
from ...bundle.runtime.devices import Device
from ...bundle.unusual import InputStatistics
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.signature import INPUT, Signature
from ...core.types import Array, StrPath
from ...inputs.encodings import Encoding
from ...inputs.encodings.text import as_text
from ...inputs.readers.dataset import ArrayRecords, Examples, Parameters
from ...model.checkpoint import Checkpoint, load_checkpoint
from ..options import MAX_ROWS, InputOptions
from ..trace.dataflow import Program
from ..trace.forward import Call
from ..trace.onnx_program import Float64OnnxProgram, OnnxProgram
from ..trace.score_shapes import check_output_shape
from ..trace.scores import choose_output
from ..trace.torch_program import TorchProgram
from .data import DataSource, SourceRows, trial_rows
from .onnx_files import OnnxFile, with_output
from .other_files import refuse_other_files
from .text_axes import fit_module_to_data, with_declared_shapes
from .tokenizing import Tokenizing
from .user_modules import built_module, check_weights_are_loaded, loaded_copy


@dataclass(frozen=True)
class Source:
    """A model, with rows in the types and shapes that it takes."""

    original: nn.Module | OnnxFile
    """As it was given, with its weights."""
    exact: Program
    """In float64."""
    rounded: TorchProgram | OnnxProgram
    """In float32."""
    rows: Batch
    parameters: dict[str, str]
    """What the source calls each input, by its name in the bundle."""
    encoding: Encoding
    output: str | None = None
    read: SourceRows | None = None
    """The same rows as the data has them, unless the source is a checkpoint."""
    warnings: tuple[str, ...] = ()
    implied: InputOptions = field(default_factory=InputOptions)
    """The options that a text model's tokenizer implies."""
    examples: Examples | None = None
    """All of `--data`."""
    labels: tuple[str, ...] | None = None
    """A checkpoint's. No other source names its classes."""
    validation: Examples | None = None
    """A checkpoint's own rows, if it has them. They are encoded already."""
    statistics: InputStatistics | None = None
    """A checkpoint's, of its usual rows."""
    training_accuracy: Accuracy | None = None
    """A checkpoint's, which needs none of its rows."""
    row_kind: RowKind = "real"
    """`rows` are made up for a checkpoint that has none of its own, if there is no `--data`."""

    @property
    def description(self) -> str:
        if self.file:
            return "the original ONNX graph in float64"
        return f"the PyTorch module {type(self.original).__name__} in float64"

    @property
    def file(self) -> OnnxFile | None:
        return self.original if isinstance(self.original, OnnxFile) else None

    @property
    def is_checkpoint(self) -> bool:
        return self.labels is not None

    @property
    def data_warnings(self) -> list[str]:
        return list(map(str, self.examples.warnings)) if self.examples else []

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
    wanted_output: int | str | None,
) -> Iterator[Source]:
    """Loads a source, with rows to verify it on.

    A user's file can import the modules in its folder until the context exits.
    """
    output = None if wanted_output is None else str(wanted_output)
    if isinstance(source, nn.Module):
        yield _open_module(source, weights, data, output)
        return
    if isinstance(source, OnnxFile):
        yield _open_onnx_file(source, data, output)
        return

    file, _, factory = str(source).rpartition(":")
    if file.endswith(".py"):
        with built_module(Path(file), factory, has_weights=bool(weights)) as (module, rebuilds):
            opened = _open_module(module, weights, data, output)
            assert isinstance(opened.rounded, TorchProgram)
            check_weights_are_loaded(opened.rounded, opened.rows, rebuilds, weights, str(source))
            if not weights:
                warning = f"no weights were given, so those that {factory} makes were used"
                opened = replace(opened, warnings=(warning, *opened.warnings))
            yield opened
        return

    refuse_other_files(source)
    if weights:
        raise InputError(f"{source} holds its own weights; leave out --weights")
    if is_onnx_file(source):
        yield _open_onnx_file(OnnxFile(Path(source)), data, output)
    else:
        yield _open_checkpoint(source, data)


def _open_checkpoint(path: StrPath, data: DataSource) -> Source:
    checkpoint = load_checkpoint(path)
    encoding = checkpoint.encoding
    given = data.tokenizing.for_parameters(["x"]) if data.tokenizing else None
    if given and given.encoding.attachments != encoding.attachments:
        raise InputError(
            f"{path} was not trained with that tokenizer; "
            "a checkpoint holds its own, if it needs one"
        )

    rows = checkpoint.rows
    row_kind: RowKind = "real"
    warnings = []
    if checkpoint.why_no_rows and data.data is None:
        rows = checkpoint.made_up_rows(MAX_ROWS)
        row_kind = "made-up"
        warnings.append(
            f"no real row was compared, only made-up ones: {checkpoint.why_no_rows}; "
            "--data DATA gives real ones"
        )

    examples = None
    implied = InputOptions()
    text = as_text(encoding)
    if text:
        tokenizing = Tokenizing(text, {"x": checkpoint.network.architecture.pad_id})
        implied = tokenizing.implied_options(["x"], from_texts=True)
        if data.data is None:
            arrays = tokenizing.arrays(rows, Parameters(("x",)))
        else:
            read = data.text_rows(tokenizing, Parameters(("x",)))
            arrays = read.arrays
            examples = read.examples
        rows = arrays["x"].astype(checkpoint.rows.dtype)
    elif data.data is not None:
        examples = data.read_examples(encoding)
        signature = Signature.single(rows.shape[1:], encoding)
        rows = examples.batch(signature, examples.sample(MAX_ROWS)).array

    return Source(
        original=checkpoint.network,
        exact=TorchProgram(checkpoint.network, torch.float64, Call(("x",))),
        rounded=TorchProgram(checkpoint.network, torch.float32, Call(("x",))),
        rows=Batch({INPUT: rows}),
        parameters={INPUT: "x"},
        encoding=encoding,
        warnings=tuple(warnings),
        implied=implied,
        examples=examples,
        labels=checkpoint.labels,
        validation=_validation_rows(checkpoint),
        statistics=checkpoint.statistics,
        training_accuracy=checkpoint.accuracy,
        row_kind=row_kind,
    )


def _validation_rows(checkpoint: Checkpoint) -> Examples | None:
    if checkpoint.why_no_rows:
        return None
    names = None
    if checkpoint.classes is not None:
        names = np.array(checkpoint.labels, object)[checkpoint.classes]
    return Examples("the checkpoint's validation rows", ArrayRecords(checkpoint.rows), names)


def _open_module(
    module: nn.Module, weights: StrPath | None, data: DataSource, output: str | None
) -> Source:
    module, on_weights = loaded_copy(module, weights)
    rounded, rows, read, on_output = fit_module_to_data(module, data, output)
    return Source(
        original=module,
        exact=TorchProgram(module, torch.float64, rounded.call),
        rounded=rounded,
        rows=rows,
        parameters=dict(zip(rows.arrays, read.arrays, strict=True)),
        encoding=read.encoding,
        output=rounded.call.output,
        read=read,
        warnings=(*on_weights, *on_output),
        implied=read.implied,
        examples=read.examples,
    )


def _open_onnx_file(file: OnnxFile, data: DataSource, output: str | None) -> Source:
    file.refuse_low_precision()
    read, rows, graph = file.fit_data(with_declared_shapes(data, file))
    trial = trial_rows(rows)
    every_output = OnnxProgram(graph, Device(None), all_outputs=True).trace(trial)
    output, warnings = choose_output(every_output, len(trial), output)
    graph = with_output(graph, output)
    rounded = OnnxProgram(graph, Device(None))
    check_output_shape(rounded.trace(trial), len(trial))
    return Source(
        original=file,
        exact=Float64OnnxProgram(graph),
        rounded=rounded,
        rows=rows,
        parameters=dict(zip(rows.arrays, read.arrays, strict=True)),
        encoding=read.encoding,
        output=output,
        read=read,
        warnings=tuple(warnings),
        implied=read.implied,
        examples=read.examples,
    )
