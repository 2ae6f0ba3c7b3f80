"""Finds out whether a gate's mean could count padding: some that no flag names, or that the model moves."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError, listed
from ...core.types import Array
from ..gates.layout import GateLayout
from ..gates.responses import NO_CHANGE, responses, with_positions_from
from ..signature.rows import RowMaker
from ..signature.unnamed_padding import unnamed_padding
from .reference import Reference

ROWS = 8
MIN_LENGTH = 16
"""Of the rows that are tried, if the axis is variable."""
MIN_LENGTH_FOR_SHARES = 6
"""In a shorter row, a convolution may reach from one end to the other half."""
CLEARLY_MORE = 2
COUNT_ALL = "If no value is padding, say so with --pad-id none"


def padding_problem(reference: Reference) -> str | None:
    """Returns why the gates could count padding, if they could."""
    return next(_problems(reference), None)


def _problems(reference: Reference) -> Iterator[str]:
    structure = reference.structure
    with_positions = [layer.x for layer, layout in zip(structure.layers, reference.layouts, strict=True) if layout.grid]
    if not with_positions:
        return
    read_by_gates = [
        name
        for name, value in structure.trace.inputs.items()
        if any(value is x or value.feeds(x) for x in with_positions)
    ]
    yield from unnamed_padding(reference.source, reference.inputs, read_by_gates)
    for index in reference.unmatched:
        yield (
            f"the positions of layer {index} match those of no input, as when two texts are joined or a text's start "
            f"is cut off, so its gates would count padding; join or cut after the layer. {COUNT_ALL}"
        )
    for index, layout in enumerate(reference.layouts):
        if stacked := _stacked_inputs(layout):
            yield (
                f"layer {index} runs on {listed(stacked, 5)} stacked, so its gates would count the padding of the "
                f"shorter; call the layer on each. {COUNT_ALL}"
            )
    for axis_index, axis in enumerate(reference.inputs.axes):
        if axis.markers and axis.batching != "trimmed" and axis.usual_length > 1:
            for index in _layers_that_move_padding(reference, axis_index):
                yield (
                    f"the model shifts, rolls or picks the positions of {reference.inputs.describe_axis(axis)} before "
                    f"layer {index}, so its gates would count padding; do that after the layer. {COUNT_ALL}"
                )


def _stacked_inputs(layout: GateLayout) -> tuple[str, ...]:
    """Returns the padded inputs that a layer runs on stacked, as after `cat([a, b], 0)`.

    The sign is an axis of its positions that has no more of them than there are such inputs.
    """
    sizes = [layout.grid[axis - 1] for axis in layout.unaligned_axes]
    return next((each.markers for each in layout.alignments if any(1 < n <= len(each.markers) for n in sizes)), ())


def _layers_that_move_padding(reference: Reference, axis_index: int) -> Iterator[int]:
    """Yields each layer whose positions do not respond to a row's values as its layout says that they should."""
    try:
        trial = _Trial(reference, axis_index)
        for index, layout in enumerate(reference.layouts):
            if layout.grid and trial.counts_padding(index):
                yield index
    except InputError:  # The model takes no padded row, or not this length. Verification reports the second.
        return


class _Trial:
    """Rows whose values are changed at some positions along one axis, while each layer's response is watched."""

    def __init__(self, reference: Reference, axis_index: int) -> None:
        self._reference = reference
        self._axis_index = axis_index
        self._axis = reference.inputs.axes[axis_index]
        self._length = self._axis.usual_length
        if self._axis.is_variable:
            self._length = min(max(MIN_LENGTH, self._length), self._axis.max_length)
        maker = RowMaker(reference.inputs)
        self._rows = maker.synthetic(ROWS, {self._axis: self._length}, padded=False)
        self._others = maker.synthetic(ROWS, {self._axis: self._length}, padded=False)
        self._responses = cache(self._measure)

    def counts_padding(self, layer: int) -> bool:
        length = self._length
        half = length // 2
        overall = self._response(layer, length, range(length))
        responds = overall > NO_CHANGE
        if not responds.any():
            return False
        for real_length in (half, 1):
            counted = self._counted(layer, real_length)
            sees_real = self._response(layer, real_length, range(real_length)) > NO_CHANGE
            if sees_real.any() and (counted & responds & ~sees_real).any():
                return True
        counted = self._counted(layer, half)
        if (~counted & ~responds).any():  # A position that the model adds comes after the padding.
            return True
        if length < MIN_LENGTH_FOR_SHARES:
            return False

        # After an RNN or attention every position sees every other, and only the sizes of the responses tell.
        def shares(real_length: int, changed: range) -> Array:
            return self._response(layer, real_length, changed) / np.where(responds, overall, np.inf)

        if not self._is_aligned(layer):
            of_real = shares(half, range(half))[responds]
            return bool(of_real.max() > CLEARLY_MORE * of_real.min())
        if counted.all():
            return False
        of_first = shares(length, range(1))
        of_last = shares(length, range(length - 1, length))
        first_is_left_out = of_first[~counted].max() > CLEARLY_MORE * of_first[counted].max()
        last_is_counted = of_last[counted].max() > CLEARLY_MORE * of_last[~counted].max()
        return bool(first_is_left_out or last_is_counted)

    def _padded(self, real_length: int) -> Batch:
        """The first row stays whole, since a model may need a row with no padding."""
        lengths = np.full(ROWS, real_length)
        lengths[0] = self._length
        return Batch(self._axis.pad_from(self._rows.arrays, self._reference.inputs.signature.specs, lengths))

    def _measure(self, real_length: int, changed: range) -> list[Array]:
        rows = self._padded(real_length)
        chosen = np.isin(np.arange(self._length), changed)[None]
        return responses(self._reference.exact, rows, with_positions_from(rows, self._others, self._axis, chosen))

    def _response(self, layer: int, real_length: int, changed: range) -> Array:
        """Returns how far each of a layer's positions moves, in rows that are padded from `real_length` on."""
        by_row = self._reference.layouts[layer].by_row(self._responses(real_length, changed)[layer], self._rows)
        return np.asarray(by_row[1:].sum((0, *self._other_axes(layer), -1)))

    def _counted(self, layer: int, real_length: int) -> Array:
        """Returns which of a layer's positions its mean counts in such rows."""
        layout = self._reference.layouts[layer]
        shape = layout.by_row(self._responses(self._length, range(self._length))[layer], self._rows).shape[:-1]
        real = layout.real(self._padded(real_length), self._reference.inputs.signature, shape)
        return np.asarray(real[1:].any((0, *self._other_axes(layer))))

    def _is_aligned(self, layer: int) -> bool:
        return any(each.sequence_axis == self._axis_index for each in self._reference.layouts[layer].alignments)

    def _other_axes(self, layer: int) -> list[int]:
        """Returns the axes of [rows, *grid] that are known not to follow this one."""
        layout = self._reference.layouts[layer]
        others = [1 + each.grid_axis for each in layout.alignments if each.sequence_axis != self._axis_index]
        return others + layout.unaligned_axes if self._is_aligned(layer) else others
