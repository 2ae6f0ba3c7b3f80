"""Measures how each gate responds when an input is given another length, or other values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from ...core.batch import Batch
from ...core.sequences import SequenceAxis
from ...core.types import Array, Shape
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from .layout import GateLayout
from .structure import ModelStructure

NO_CHANGE = 1e-9
"""In float64, a smaller response is only rounding."""
ROWS = 2
MAX_STRIDE = 32
MAX_PROBED_POSITIONS = 96
DRAWS = 4
"""How often each position is changed, since a change may be lost in a pool, or draw the same id."""

StructureOf = Callable[[Batch], ModelStructure]
Sizes = dict[int, int]
"""The size of one axis of a gate, at each length of one sequence axis."""


def pre_activations(structure_of: StructureOf, rows: Batch) -> list[Array]:
    """Returns each gate's pre-activation, which unlike the gate never saturates."""
    structure = structure_of(rows)
    values = [layer.gate.pre_activation for layer in structure.layers]
    computed = structure.program.run(rows, values, {})
    return [computed[value] for value in values]


def responses(structure_of: StructureOf, rows: Batch, changed: Batch) -> list[Array]:
    """Returns how far each gate's pre-activation moves from one batch to the other."""
    before = pre_activations(structure_of, rows)
    after = pre_activations(structure_of, changed)
    with np.errstate(invalid="ignore"):
        moves = [abs(one - other) for one, other in zip(before, after, strict=True)]
    return [np.nan_to_num(move, posinf=0) for move in moves]


def with_positions_from(rows: Batch, others: Batch, axis: SequenceAxis, chosen: Array) -> Batch:
    """Returns the rows with the others' values where `chosen`, [rows or 1, positions], is true."""
    arrays = dict(rows.arrays)
    for name, at in axis.members:
        other_axes = [each for each in range(1, arrays[name].ndim) if each != at]
        is_chosen = np.expand_dims(chosen, other_axes)
        arrays[name] = np.where(is_chosen, others.arrays[name], arrays[name])
    return Batch(arrays)


class Experiments:
    """Runs of a model on synthetic rows. Each is made once, and has a result for every layer."""

    def __init__(
        self, structure_of: StructureOf, inputs: InputDescription, large_batch: int
    ) -> None:
        self.inputs = inputs
        self._structure_of = structure_of
        self._large_batch = large_batch
        self._maker = RowMaker(inputs)
        self.rows = self._maker.synthetic(ROWS, padded=False)
        self.base = structure_of(self.rows)
        self.larger = structure_of(self.rows.repeated(large_batch))
        self.shapes_at = cache(self._shapes_at)
        self.change_one_position = cache(self._change_one_position)
        self.change_each_position = cache(self._change_each_position)

    @cached_property
    def gates(self) -> list[Array]:
        return pre_activations(self._structure_of, self.rows)

    @cached_property
    def gates_of_swapped_rows(self) -> list[Array]:
        return pre_activations(self._structure_of, self.rows[np.array([1, 0])])

    def lengths(self, axis: SequenceAxis) -> list[int]:
        """Returns a few lengths that the model runs at, the usual one first."""
        usual = axis.usual_length
        if axis.is_variable:
            tried = (usual, usual - 1, max(axis.min_length, 2), axis.max_length)
        else:
            tried = (usual, usual - 1, usual // 2, usual + MAX_STRIDE)
        return [length for length in dict.fromkeys(tried) if self.shapes_at(axis, length)]

    def _shapes_at(self, axis: SequenceAxis, length: int) -> list[Shape] | None:
        """Returns each gate's shape, or None unless the same layers run at that length."""
        if length < 1 or (axis.is_variable and length > axis.max_length):
            return None
        try:
            shapes = self._structure_of(self._maker.resized(self.rows, {axis: length})).gate_shapes
        except Exception:
            return None
        if list(map(len, shapes)) != list(map(len, self.base.gate_shapes)):
            return None
        return shapes

    def _change_one_position(self, axis: SequenceAxis, position: int, length: int) -> list[Array]:
        """Returns how far each gate moves when one position of padded rows gets other values."""
        rows = self._maker.synthetic(ROWS, {axis: length}, padded=False)
        others = self._maker.synthetic(ROWS, {axis: length}, padded=False)
        if axis.batching != "trimmed":
            real_lengths = np.full(ROWS, max(2, length - 1))
            rows = Batch(axis.pad_from(rows.arrays, self.inputs.signature.specs, real_lengths))
        changed = with_positions_from(rows, others, axis, np.arange(length)[None] == position)
        return responses(self._structure_of, rows, changed)

    def _change_each_position(
        self, axis: SequenceAxis, length: int
    ) -> list[tuple[Batch, list[Array]]]:
        """Returns batches whose rows each have the next position changed, and where gates move."""
        probed = min(length, MAX_PROBED_POSITIONS)
        measured = []
        for start in range(0, DRAWS * probed, self._large_batch):
            rows = self._maker.synthetic(self._large_batch, {axis: length}, padded=False)
            others = self._maker.synthetic(self._large_batch, {axis: length}, padded=False)
            positions = (start + np.arange(len(rows))) % probed
            chosen = np.arange(length) == positions[:, None]
            changed = with_positions_from(rows, others, axis, chosen)
            moves = responses(self._structure_of, rows, changed)
            measured.append((rows, [move > NO_CHANGE for move in moves]))
        return measured


@dataclass(frozen=True)
class MeasuredGate:
    """One layer's results from the experiments, read with what is known of its layout."""

    experiments: Experiments
    layer: int
    layout: GateLayout

    def with_layout(self, **changes: Any) -> "MeasuredGate":
        return replace(self, layout=replace(self.layout, **changes))

    def sizes(self, gate_axis: int, axis: SequenceAxis, lengths: Iterable[int] = ()) -> Sizes:
        """Returns a row's size along an axis of the gate, at a few lengths and at `lengths`."""
        rows = ROWS if gate_axis == self.layout.batch_axis else 1
        sizes = {}
        for length in (*self.experiments.lengths(axis), *lengths):
            shapes = self.experiments.shapes_at(axis, length)
            if shapes:
                sizes[length] = shapes[self.layer][gate_axis] // rows
        return sizes

    def followed_axes(self, gate_axis: int) -> list[SequenceAxis]:
        """Returns the sequence axes whose length changes the size of an axis of the gate."""
        axes = self.experiments.inputs.axes
        return [axis for axis in axes if len(set(self.sizes(gate_axis, axis).values())) > 1]

    def follows_its_row(self) -> bool:
        """Returns whether swapping two rows swaps their gates, as it does with the right layout."""
        rows = self.experiments.rows
        straight = self.layout.by_row(self.experiments.gates[self.layer], rows)
        swapped = self.layout.by_row(self.experiments.gates_of_swapped_rows[self.layer], rows)
        return np.allclose(straight, swapped[::-1], rtol=0, atol=NO_CHANGE, equal_nan=True)

    def response(self, axis: SequenceAxis, position: int, length: int) -> Array:
        """Returns how far the gate moves when one position gets other values."""
        return self.experiments.change_one_position(axis, position, length)[self.layer]

    def profile(self, grid_axis: int, axis: SequenceAxis, position: int) -> Array:
        """Returns the share of that response at each position along an axis of the grid."""
        response = self.response(axis, position, axis.usual_length)
        by_row = self.layout.by_row(response, self.experiments.rows)
        by_position = np.moveaxis(by_row, 1 + grid_axis, 0)
        totals: Array = by_position.reshape(len(by_position), -1).sum(1)
        return totals / (totals.sum() or 1)

    def reads(self, grid_axis: int, axis: SequenceAxis, length: int) -> Array:
        """Returns whether each of the input's first positions is read by each of the layer's."""
        batches = self.experiments.change_each_position(axis, length)
        by_row = [self.layout.by_row(moves[self.layer], rows) for rows, moves in batches]
        moved = np.moveaxis(np.concatenate(by_row), 1 + grid_axis, 1)
        probed = min(length, MAX_PROBED_POSITIONS)
        by_draw = moved[: DRAWS * probed].reshape(DRAWS, probed, moved.shape[1], -1)
        return np.asarray(by_draw.any((0, 3)))
