"""Groups rows that differ in length into rectangular batches, which change no row's answer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .batch import Batch
from .sequences import SequenceAxis
from .signature import Signature
from .types import Array, Shape

MAX_POSITIONS = 2**15
"""In one group, over all its rows. It bounds the memory of a run, however long the rows are."""


def group_rows(
    signature: Signature, batch: Batch, max_padding: int
) -> Iterator[tuple[Array, Batch]]:
    """Yields the indices of some rows, and those rows as arrays that a model can run.

    Rows are padded only along the axes where that cannot change their answers, by up to
    `max_padding` positions a group.
    """
    axes = signature.variable_axes
    if not axes:
        yield np.arange(len(batch)), batch
        return
    lengths = row_lengths(signature, batch)
    unpadded_axes = [index for index, axis in enumerate(axes) if axis.batching != "padded"]
    compatible: dict[Shape, list[int]] = defaultdict(list)
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        must_match = tuple([lengths[row][index] for index in unpadded_axes])
        compatible[must_match].append(row)
    for rows in compatible.values():
        for group, longest in _split(rows, lengths, max_padding):
            indices = np.array(group)
            by_axis = dict(zip(axes, longest, strict=True))
            yield indices, stack_rows(signature, batch[indices], by_axis)


def row_lengths(signature: Signature, batch: Batch) -> list[Shape]:
    """Returns each row's length along each variable axis."""
    by_axis = []
    for axis in signature.variable_axes:
        name, dimension = axis.members[0]
        by_axis.append([row.shape[dimension - 1] for row in batch.arrays[name]])
    return list(zip(*by_axis, strict=True))


def max_positions(signature: Signature, batch: Batch) -> int:
    """Returns the most positions that any row has in any input, along the variable axes."""
    most = 1
    for spec in signature.inputs:
        if spec.is_variable:
            largest = max([row.size for row in batch.arrays[spec.name]])
            most = max(most, largest // math.prod(spec.column_shape))
    return most


def stack_rows(signature: Signature, batch: Batch, lengths: Mapping[SequenceAxis, int]) -> Batch:
    """Returns the rows as rectangular arrays, padded to these lengths."""
    arrays = dict(batch.arrays)
    for spec in signature.inputs:
        if spec.is_variable:
            shape = signature.row_shape(spec, lengths)
            arrays[spec.name] = _stack(arrays[spec.name], shape, spec.fill_value)
    return Batch(arrays)


def _stack(rows: Array, shape: Shape, fill_value: Array) -> Array:
    if len(rows) == 1 and rows[0].shape == shape:
        only_row: Array = rows[0]
        return only_row[None]
    stacked = np.full((len(rows), *shape), fill_value)
    for index, row in enumerate(rows):
        stacked[index][tuple(map(slice, row.shape))] = row
    return stacked


def _split(
    rows: list[int], lengths: Sequence[Shape], max_padding: int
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
        if group and (total > MAX_POSITIONS or padding > max_padding):
            yield group, longest
            group = []
            grown = lengths[row]
            real = 0
        group.append(row)
        longest = grown
        real += own
    yield group, longest
