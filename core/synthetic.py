"""Makes up valid rows: ids are in their vocabulary, and masks and lengths agree with them."""

from collections.abc import Callable, Mapping

import numpy as np

from .batch import Batch
from .input_spec import InputSpec
from .sequences import SequenceAxis
from .signature import Signature
from .types import Array, Shape

Draw = Callable[[InputSpec, Shape], Array]
"""Returns random numbers for an input, in this shape. They need not be whole or in range."""


def synthetic_rows(
    signature: Signature,
    count: int,
    lengths: Mapping[SequenceAxis, int],
    draw: Draw,
    random: np.random.Generator,
) -> Batch:
    """Returns rows with no padding. An axis that is not in `lengths` has its usual length."""
    lengths = {axis: lengths.get(axis, axis.usual_length) for axis in signature.axes}
    arrays = {}
    for spec in signature.inputs:
        shape = (count, *signature.row_shape(spec, lengths))
        arrays[spec.name] = _values(spec, shape, draw, random)
    for axis, length in lengths.items():
        arrays = axis.pad_from(arrays, signature.specs, np.full(count, length))
    return Batch(arrays)


def _values(spec: InputSpec, shape: Shape, draw: Draw, random: np.random.Generator) -> Array:
    if spec.role == "mask":
        return np.full(shape, not spec.pad_id, spec.dtype)
    low, high, whole, is_id = spec.limits
    values = draw(spec, shape)
    # Ids are drawn from the whole vocabulary, so they say nothing of the data.
    if spec.ids:
        is_drawn = is_id & whole
        lowest_id = np.where(is_drawn, low, 0)
        highest_id = np.where(is_drawn, high, 0)
        ids = random.integers(lowest_id, highest_id, shape, endpoint=True)
        values = np.where(is_drawn, ids, values)
    values = np.where(whole, values.round(), values).clip(low, high)
    if spec.pad_id is not None:
        neighbours = np.where(spec.pad_id < high, values + 1, values - 1)
        values = np.where(values == spec.pad_id, neighbours, values)
    return np.asarray(values.clip(low, high), spec.dtype)
