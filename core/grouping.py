"""Groups rows that differ in length into rectangular batches, in which each row gets the answer it would get alone."""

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

    Rows are padded only along the axes where that cannot change their answers, by up to `max_padding` positions a
    group.
    """
    axes = signature.variable_axes
    if not axes:
        yield np.arange(len(batch)), batch
        return
    lengths = row_lengths(signature, batch)
    exact = [index for index, axis in enumerate(axes) if axis.batching != "padded"]
    compatible: dict[Shape, list[int]] = defaultdict(list)
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        compatible[tuple([lengths[row][index] for index in exact])].append(row)
    for rows in compatible.values():
        for group, longest in _split(rows, lengths, max_padding):
            indices = np.array(group)
            yield (
                indices,
                stack_rows(signature, batch[indices], dict(zip(axes, longest, strict=True))),
            )


def row_lengths(signature: Signature, batch: Batch) -> list[Shape]:
    """Returns each row's length along each variable axis."""
    firsts = [axis.members[0] for axis in signature.variable_axes]
    return list(
        zip(
            *([row.shape[at - 1] for row in batch.arrays[name]] for name, at in firsts), strict=True
        )
    )


def max_positions(signature: Signature, batch: Batch) -> int:
    """Returns the most positions that any row has in any input, counting only the variable axes."""
    return max(
        (
            max([row.size for row in batch.arrays[spec.name]]) // math.prod(spec.column_shape)
            for spec in signature.inputs
            if spec.is_variable
        ),
        default=1,
    )


def stack_rows(signature: Signature, batch: Batch, lengths: Mapping[SequenceAxis, int]) -> Batch:
    """Returns the rows as rectangular arrays, padded to these lengths."""
    arrays = dict(batch.arrays)
    for spec in signature.inputs:
        if not spec.is_variable:
            continue
        rows, shape = arrays[spec.name], signature.row_shape(spec, lengths)
        if len(rows) == 1 and rows[0].shape == shape:
            arrays[spec.name] = rows[0][None]
            continue
        arrays[spec.name] = stacked = np.full((len(rows), *shape), spec.fill_value)
        for index, row in enumerate(rows):
            stacked[index][tuple(map(slice, row.shape))] = row
    return Batch(arrays)


def _split(
    rows: list[int], lengths: Sequence[Shape], max_padding: int
) -> Iterator[tuple[list[int], Shape]]:
    """Splits rows, which are sorted by length, into groups. Yields each with its longest lengths."""
    group: list[int] = []
    longest, real = lengths[rows[0]], 0
    for row in rows:
        own, grown = math.prod(lengths[row]), tuple(map(max, longest, lengths[row]))
        total = (len(group) + 1) * math.prod(grown)
        if group and (total > MAX_POSITIONS or total - real - own > max_padding):
            yield group, longest
            group, grown, real = [], lengths[row], 0
        group.append(row)
        longest, real = grown, real + own
    yield group, longest
