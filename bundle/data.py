"""Reads a data set for a model that has been exported."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.defaults import GateDetail
from ..core.types import StrPath
from ..inputs.read_options import ReadOptions
from ..inputs.readers import open_dataset
from ..inputs.readers.data_file import Source
from ..inputs.readers.dataset import Examples, Parameters
from ..inputs.readers.tables.scan import OnProgress
from .format.manifest import Input, Manifest, make_signature

MAX_CHUNK_ROWS = 1024
MAX_CHUNK_BYTES = 2**25
VALUE_BYTES = 4


def open_examples(
    data: StrPath,
    inputs: Sequence[Input],
    read_options: ReadOptions | None = None,
    on_progress: OnProgress = lambda share: None,
) -> Source:
    """Opens the examples for a model with these inputs: the data's test split, if it has one."""
    parameters = Parameters(tuple(each.parameter for each in inputs))
    return open_dataset(data, read_options, inputs[0].encoding, parameters, on_progress)[-1]


def read_examples(
    data: StrPath, inputs: Sequence[Input], read_options: ReadOptions | None = None
) -> Examples:
    """Reads all of those into memory."""
    return open_examples(data, inputs, read_options).read()


def chunk_rows(source: Source, manifest: Manifest, gates: GateDetail = "none") -> int:
    """Returns how many rows to take at a time, so that their stored values, inputs and outputs fit in bounded memory.

    It is a power of two, so that from the engine's batch size up, the same rows run together whatever it is.
    """
    signature = make_signature(manifest.inputs, manifest.axes)
    lengths = {axis: axis.usual_length for axis in signature.variable_axes}
    sizes = [math.prod(signature.row_shape(spec, lengths)) for spec in signature.inputs]
    input_bytes = sum(
        size * np.dtype(spec.dtype).itemsize
        for size, spec in zip(sizes, signature.inputs, strict=True)
    )
    outputs = 2 * len(manifest.labels) + len(manifest.layers)
    if gates == "full":
        outputs += sum(layer.width for layer in manifest.layers)
    if gates == "positions":
        longest = max(lengths.values(), default=1)
        outputs += sum(
            math.prod(n if n > 0 else longest for n in layer.positions or ())
            for layer in manifest.layers
        )
    fitting = MAX_CHUNK_BYTES // (source.row_bytes + input_bytes + VALUE_BYTES * outputs)
    return min(MAX_CHUNK_ROWS, 1 << max(fitting.bit_length() - 1, 0))
