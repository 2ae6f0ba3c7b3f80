"""Groups rows that differ in length into rectangular batches, which change no row's answer."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from .batch import Batch
from .sequences import SequenceAxis
from .signature import Signature
from .types import Array, Shape

MaxRows = Callable[[Shape], int]
"""Returns how many rows a group may have, given their lengths along the variable axes."""


def group_rows(
    signature: Signature,
    batch: Batch,
    max_padding: int,
    max_rows: MaxRows = lambda lengths: sys.maxsize,
    *,
    round_up: bool = False,
) -> Iterator[tuple[Array, Batch]]:
    """Yields the indices of some rows, and those rows as arrays that a model can run.

    Rows are padded only along the axes where that cannot change their answers, by up to
    `max_padding` positions a group. With `round_up`, those lengths first become powers of two.
    """
    axes = signature.variable_axes
    if not axes:
        size = max_rows(())
        for start in range(0, len(batch), size):
            rows_slice = slice(start, start + size)
            yield np.arange(len(batch))[rows_slice], batch[rows_slice]
        return
    lengths = row_lengths(signature, batch)
    if round_up:
        lengths = [tuple(map(_rounded_up, axes, own)) for own in lengths]
    unpadded_axes = [index for index, axis in enumerate(axes) if axis.batching != "padded"]
    compatible: dict[Shape, list[int]] = defaultdict(list)
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        must_match = tuple([lengths[row][index] for index in unpadded_axes])
        compatible[must_match].append(row)
    for rows in compatible.values():
        for group, longest in _split(rows, lengths, max_padding, max_rows):
            indices = np.array(group)
            by_axis = dict(zip(axes, longest, strict=True))
            yield indices, stack_rows(signature, batch[indices], by_axis)


def row_lengths(signature: Signature, batch: Batch) -> list[Shape]:
    """Returns each row's length along each variable axis."""
    by_axis = [axis.row_sizes(batch.arrays) for axis in signature.variable_axes]
    return list(zip(*by_axis, strict=True))


def stack_rows(signature: Signature, batch: Batch, lengths: Mapping[SequenceAxis, int]) -> Batch:
    """Returns the rows as rectangular arrays, padded to these lengths."""
    arrays = dict(batch.arrays)
    for spec in signature.inputs:
        if spec.is_variable:
            shape = signature.row_shape(spec, lengths)
            arrays[spec.name] = _stack(arrays[spec.name], shape, spec.fill_value)
    return Batch(arrays)


def _rounded_up(axis: SequenceAxis, length: int) -> int:
    if axis.batching != "padded":
        return length
    return min(1 << (length - 1).bit_length(), axis.max_length)


def _stack(rows: Array, shape: Shape, fill_value: Array) -> Array:
    if len(rows) == 1 and rows[0].shape == shape:
        only_row: Array = rows[0]
        return only_row[None]
    stacked = np.full((len(rows), *shape), fill_value)
    for index, row in enumerate(rows):
        stacked[index][tuple(map(slice, row.shape))] = row
    return stacked


def _split(
    rows: list[int], lengths: Sequence[Shape], max_padding: int, max_rows: MaxRows
) -> Iterator[tuple[list[int], Shape]]:
    """Yields groups of these rows, which are sorted by length, each with its longest lengths."""
    group: list[int] = []
    longest = lengths[rows[0]]
    real = 0
    for row in rows:
        own = math.prod(lengths[row])
        grown = tuple(map(max, longest, lengths[row]))
        total = (len(group) + 1) * math.prod(grown)
        padding = total - real - own
        if group and (padding > max_padding or len(group) >= max_rows(grown)):
            yield group, longest
            group = []
            grown = lengths[row]
            real = 0
        group.append(row)
        longest = grown
        real += own
    yield group, longest
