"""`GateLayout`: where the rows, the positions and the units are in a layer's gate, and which positions are padding."""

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
    """A row's positions form a grid: those folded into the batch axis come first, and then the gate's own axes."""

    rank: int
    batch_axis: int
    unit_axis: int
    width: int
    grid: Shape = ()
    """A variable axis is -1. Axes that always have size 1 are left out."""
    position_axes: tuple[int, ...] = ()
    """The gate's own axes that are in the grid."""
    rows_last: bool = False
    """Whether positions were folded in as [positions * rows], which is time first, and not as [rows * positions]."""
    fold_split: tuple[str, int] | None = None
    """Where two axes were folded in, as words and characters may be, an input and axis with the size of the first."""
    alignments: tuple[Alignment, ...] = ()
    """None of them, if no position is ever padding."""
    is_unmatched: bool = False
    """Whether its positions vary with a padded input's, and could not be aligned with them."""

    @property
    def folded_axes(self) -> int:
        return len(self.grid) - len(self.position_axes)

    @property
    def order(self) -> list[int]:
        """The permutation that turns the unfolded gate into [rows, *grid, *axes of size 1, units]."""
        extra, start = self.folded_axes, self.batch_axis
        unfolded = [axis + extra * (axis > start) for axis in range(self.rank)]
        rows, folded = (start + extra, start) if self.rows_last else (start, start + 1)
        leading = [
            rows,
            *range(folded, folded + extra),
            *(unfolded[axis] for axis in self.position_axes),
        ]
        unit = unfolded[self.unit_axis]
        return [
            *leading,
            *(axis for axis in range(self.rank + extra) if axis not in (*leading, unit)),
            unit,
        ]

    def by_row(self, gate: Array, rows: Batch) -> Array:
        """Returns the gate as [rows, *grid, units]."""
        split = (
            [rows.arrays[self.fold_split[0]].shape[self.fold_split[1]]] if self.fold_split else []
        )
        folded = [*split, -1] if self.folded_axes else []
        parts = [*folded, len(rows)] if self.rows_last else [len(rows), *folded]
        gate = gate.reshape(
            *gate.shape[: self.batch_axis], *parts, *gate.shape[self.batch_axis + 1 :]
        )
        gate = gate.transpose(self.order)
        return gate.reshape(*gate.shape[: 1 + len(self.grid)], self.width)

    def real(self, rows: Batch, signature: Signature, shape: Shape) -> Array:
        """Returns which positions are not padding. `shape` is [rows, *grid] for these rows."""
        axes = [signature.axes[alignment.sequence_axis] for alignment in self.alignments]
        real = np.ones((1, *(axis.size(rows.arrays) for axis in axes)), bool)
        for alignment in self.alignments:
            marked = (
                real_positions(signature.specs[name], rows.arrays, axes)
                for name in alignment.markers
            )
            real = real & np.logical_or.reduce(np.broadcast_arrays(*marked))
        for index, alignment in enumerate(self.alignments, 1):
            if alignment.windows:
                real = alignment.windows.real(real, index, shape[1 + alignment.grid_axis])
            if alignment.is_reversed:
                real = np.flip(real, index)
        return np.broadcast_to(np.expand_dims(real, self.unaligned_axes), shape)

    @property
    def unaligned_axes(self) -> list[int]:
        """The axes of [rows, *grid] along which padding does not vary."""
        aligned = {alignment.grid_axis for alignment in self.alignments}
        return [1 + axis for axis in range(len(self.grid)) if axis not in aligned]


def mean_over_real(gate: Array, real: Array) -> Array:
    """Averages [rows, *grid, units] over the real positions, and returns [rows, units]."""
    grid = tuple(range(1, real.ndim))
    total = np.where(real[..., None], gate, 0).sum(grid, np.float64)
    mean: Array = total / np.maximum(real.sum(grid), 1)[:, None]
    return mean
