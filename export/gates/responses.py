"""Measures how each gate responds when some of an input's positions are given other values."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ...core.batch import Batch
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ..signature.rows import RowMaker
from .layout import GateLayout
from .structure import ModelStructure

NO_CHANGE = 1e-9
"""In float64, a smaller response is only rounding."""
MAX_PROBED_POSITIONS = 96
DRAWS = 4
"""How often each position is changed, since one change may be lost in a pool, or draw the same id."""

StructureOf = Callable[[Batch], ModelStructure]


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
        return [
            np.nan_to_num(abs(one - other), posinf=0)
            for one, other in zip(before, after, strict=True)
        ]


def with_positions_from(rows: Batch, others: Batch, axis: SequenceAxis, chosen: Array) -> Batch:
    """Returns the rows with the other rows' values at some positions. `chosen` is [rows or 1, positions]."""
    arrays = dict(rows.arrays)
    for name, at in axis.members:
        other_axes = [each for each in range(1, arrays[name].ndim) if each != at]
        arrays[name] = np.where(
            np.expand_dims(chosen, other_axes), others.arrays[name], arrays[name]
        )
    return Batch(arrays)


class Dependence:
    """Finds which of an input's positions each of a layer's is computed from, by changing one at a time."""

    def __init__(self, structure_of: StructureOf, maker: RowMaker, batch_size: int) -> None:
        self._structure_of = structure_of
        self._maker = maker
        self._batch_size = batch_size
        self._measured = cache(self._measure)

    def reads(
        self, layer: int, layout: GateLayout, grid_axis: int, axis: SequenceAxis, length: int
    ) -> Array:
        """Returns [the input's first positions, the layer's positions], true where the second reads the first."""
        by_row = [
            layout.by_row(by_layer[layer], rows) for rows, by_layer in self._measured(axis, length)
        ]
        responds = np.moveaxis(np.concatenate(by_row), 1 + grid_axis, 1)
        probed = min(length, MAX_PROBED_POSITIONS)
        by_draw = responds[: DRAWS * probed].reshape(DRAWS, probed, responds.shape[1], -1)
        return np.asarray(by_draw.any((0, 3)))

    def _measure(self, axis: SequenceAxis, length: int) -> list[tuple[Batch, list[Array]]]:
        """Returns batches whose rows each have the next position changed, with where each gate responds."""
        probed = min(length, MAX_PROBED_POSITIONS)
        measured = []
        for start in range(0, DRAWS * probed, self._batch_size):
            rows, others = (
                self._maker.synthetic(self._batch_size, {axis: length}, padded=False)
                for _ in range(2)
            )
            positions = (start + np.arange(len(rows))) % probed
            changed = with_positions_from(
                rows, others, axis, np.arange(length) == positions[:, None]
            )
            measured.append(
                (rows, [each > NO_CHANGE for each in responses(self._structure_of, rows, changed)])
            )
        return measured
