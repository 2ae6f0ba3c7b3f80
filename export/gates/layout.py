"""`GateLayout`: where a gate has its rows, positions and units, and which positions are padding."""

from dataclasses import dataclass

import numpy as np

from ...core.batch import Batch
from ...core.sequences import real_positions
from ...core.signature import Signature
from ...core.types import Array, Shape
from ...core.windows import Windows


@dataclass(frozen=True)
class Alignment:
    """Says that one axis of a layer's positions follows one of the signature's sequence axes."""

    grid_axis: int
    sequence_axis: int
    markers: tuple[str, ...]
    """The inputs whose padding the layer goes by. A position is real if any of them says so."""
    windows: Windows | None = None
    """None where the layer has the input's own positions."""
    is_reversed: bool = False


@dataclass(frozen=True)
class GateLayout:
    """Says how to turn a layer's gate into [rows, *grid, units].

    The grid is a row's positions: first those that the model folds into the batch axis, as in
    [rows * words, units], and then the gate's own axes.
    """

    rank: int
    batch_axis: int
    unit_axis: int
    width: int
    grid: Shape = ()
    """A variable axis is -1. Axes that always have size 1 are left out."""
    position_axes: tuple[int, ...] = ()
    """The gate's own axes that are in the grid."""
    rows_last: bool = False
    """Whether the batch axis is [positions * rows], time first, and not [rows * positions]."""
    fold_split: tuple[str, int] | None = None
    """Where two axes were folded in, such as words and characters, the first's input and axis."""
    alignments: tuple[Alignment, ...] = ()
    """None of them, if no position is ever padding."""
    is_unmatched: bool = False
    """Whether its positions vary with a padded input's, and could not be aligned with them."""

    @property
    def folded_axes(self) -> int:
        """How many of the grid's axes are folded into the batch axis."""
        return len(self.grid) - len(self.position_axes)

    @property
    def order(self) -> list[int]:
        """The permutation from the unfolded gate to [rows, *grid, *axes of size 1, units]."""

        def unfolded(axis: int) -> int:
            if axis > self.batch_axis:
                return axis + self.folded_axes
            return axis

        leading = list(range(self.batch_axis, self.batch_axis + self.folded_axes + 1))
        if self.rows_last:
            leading.insert(0, leading.pop())
        leading += map(unfolded, self.position_axes)
        units = unfolded(self.unit_axis)
        all_axes = range(self.rank + self.folded_axes)
        ones = [axis for axis in all_axes if axis not in leading and axis != units]
        return [*leading, *ones, units]

    @property
    def unaligned_axes(self) -> list[int]:
        """The axes of [rows, *grid] along which padding does not vary."""
        aligned = {alignment.grid_axis for alignment in self.alignments}
        return [1 + axis for axis in range(len(self.grid)) if axis not in aligned]

    def by_row(self, gate: Array, rows: Batch) -> Array:
        """Returns the gate as [rows, *grid, units]."""
        if self.folded_axes:
            positions = [-1]
            if self.fold_split:
                name, axis = self.fold_split
                positions.insert(0, rows.arrays[name].shape[axis])
            parts = [*positions, len(rows)] if self.rows_last else [len(rows), *positions]
            before = gate.shape[: self.batch_axis]
            after = gate.shape[self.batch_axis + 1 :]
            gate = gate.reshape(*before, *parts, *after)
        gate = gate.transpose(self.order)
        return gate.reshape(*gate.shape[: 1 + len(self.grid)], self.width)

    def real(self, rows: Batch, signature: Signature, shape: Shape) -> Array:
        """Returns which positions are not padding. `shape` is [rows, *grid] for these rows."""
        axes = [signature.axes[alignment.sequence_axis] for alignment in self.alignments]
        real = np.ones((1, *(axis.size(rows.arrays) for axis in axes)), bool)
        for alignment in self.alignments:
            markers = [signature.specs[name] for name in alignment.markers]
            marked = [real_positions(marker, rows.arrays, axes) for marker in markers]
            real = real & np.logical_or.reduce(np.broadcast_arrays(*marked))
        for index, alignment in enumerate(self.alignments, 1):
            if alignment.windows:
                real = alignment.windows.real(real, index, shape[1 + alignment.grid_axis])
            if alignment.is_reversed:
                real = np.flip(real, index)
        return np.broadcast_to(np.expand_dims(real, self.unaligned_axes), shape)


def mean_over_real(gate: Array, real: Array) -> Array:
    """Averages [rows, *grid, units] over the real positions, and returns [rows, units]."""
    grid = tuple(range(1, real.ndim))
    total = np.where(real[..., None], gate, 0).sum(grid, np.float64)
    mean: Array = total / np.maximum(real.sum(grid), 1)[:, None]
    return mean
