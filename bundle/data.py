"""Reads a data set for a model that has been exported."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ..core.defaults import GateDetail
from ..core.input_spec import VARIABLE
from ..core.types import StrPath
from ..inputs.read_options import ReadOptions
from ..inputs.readers import open_dataset
from ..inputs.readers.dataset import ExampleReader, Examples, OnProgress, Parameters
from ..inputs.readers.prediction_log import is_prediction_log, open_prediction_log
from .format.manifest import Input, Manifest, make_signature
from .outputs import graph_shapes
from .selection import ModelOutputs

MAX_CHUNK_ROWS = 1024
MAX_CHUNK_BYTES = 2**25
VALUE_BYTES = 4


class Model(Protocol):
    """A manifest, or a server's description of one."""

    @property
    def inputs(self) -> Sequence[Input]: ...

    @property
    def labels(self) -> Sequence[str]: ...

    @property
    def tagged_axis(self) -> int | None: ...


def open_examples(
    data: StrPath,
    model: Model,
    read_options: ReadOptions | None = None,
    on_progress: OnProgress = lambda share: None,
    *,
    name: str = "",
) -> ExampleReader:
    """Opens the examples for a model: the data's test split, if it has one.

    The model's `name` chooses its rows from a prediction log.
    """
    if data != "digits" and is_prediction_log(Path(data)):
        return open_prediction_log(Path(data), name, read_options or ReadOptions())
    names = tuple(each.parameter for each in model.inputs)
    parameters = Parameters(names, may_tag=model.tagged_axis is not None)
    encoding = model.inputs[0].encoding
    return open_dataset(data, read_options, encoding, parameters, model.labels, on_progress)[-1]


def read_examples(
    data: StrPath, model: Model, read_options: ReadOptions | None = None, *, name: str = ""
) -> Examples:
    """Reads all of those into memory."""
    return open_examples(data, model, read_options, name=name).read()


def chunk_rows(reader: ExampleReader, manifest: Manifest, gates: GateDetail = "none") -> int:
    """Returns how many rows to read at a time, so that they and their outputs fit in memory."""
    return fitting_rows(manifest, gates, reader.row_bytes)


def fitting_rows(manifest: Manifest, gates: GateDetail = "none", read_bytes: int = 0) -> int:
    """Returns how many rows fit in a chunk, with their outputs and `read_bytes` more for each.

    It is a power of two, so that from the engine's batch size up, the same rows run together.
    """
    signature = make_signature(manifest.inputs, manifest.axes)
    lengths = {axis: axis.usual_length for axis in signature.variable_axes}
    row_bytes = read_bytes
    for spec in signature.inputs:
        row_bytes += math.prod(signature.row_shape(spec, lengths)) * np.dtype(spec.dtype).itemsize
    selection = ModelOutputs(manifest, signature).for_gates("python", gates)
    longest = max(lengths.values(), default=1)
    for name, shape in graph_shapes(manifest).items():
        if name in selection.from_engine:
            sizes = [longest if size == VARIABLE else size for size in shape]
            row_bytes += math.prod(sizes) * VALUE_BYTES
    fitting = max(MAX_CHUNK_BYTES // row_bytes, 1)
    return min(MAX_CHUNK_ROWS, 1 << (fitting.bit_length() - 1))
