"""Works out each gate's layout by experiment, from traces on more rows, other lengths and altered rows."""

import contextlib
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.input_spec import VARIABLE
from ...core.types import Array, Shape
from ...core.windows import Windows
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from .layout import Alignment, GateLayout
from .responses import Dependence, StructureOf, pre_activations, responses, with_positions_from
from .structure import ModelStructure

MAX_STRIDE = 32
ROWS = 2
MIN_PROBED_LENGTH = 16

Sizes = dict[int, int]
"""The size of one axis of a gate, at each length of one sequence axis."""


def find_layouts(
    structure_of: StructureOf, inputs: InputDescription, large_batch: int
) -> list[GateLayout]:
    """Returns each layer's layout."""
    return LayoutFinder(structure_of, inputs, large_batch).layouts


class LayoutFinder:
    """`layouts` has one for each layer. `unmatched` has the layers whose positions match no padded input's."""

    def __init__(self, structure: StructureOf, inputs: InputDescription, large_batch: int) -> None:
        self._structure, self._inputs, self._axes = structure, inputs, inputs.axes
        self._maker = RowMaker(inputs)
        self._rows = self._maker.synthetic(ROWS, padded=False)
        self._base, larger = structure(self._rows), structure(self._rows.repeated(large_batch))
        if len(self._base.layers) != len(larger.layers):
            raise InputError(
                "the model runs other layers at another batch size; its forward must not branch on that"
            )
        self._trace_at, self._response = cache(self._trace_at_length), cache(self._measure_response)
        self._gates = cache(
            lambda swap: pre_activations(
                structure, self._rows[np.array([1, 0] if swap else [0, 1])]
            )
        )
        self._dependence = Dependence(structure, self._maker, large_batch)
        self.unmatched: list[int] = []
        self.layouts = [self._find_grid(index, larger) for index in range(len(self._base.layers))]
        self.layouts = [self._align(index, layout) for index, layout in enumerate(self.layouts)]

    def _find_grid(self, index: int, larger: ModelStructure) -> GateLayout:
        """The batch axis is the one that grows in `larger`, a trace of more rows."""
        gate, grown = self._base.layers[index].gate.activation, larger.layers[index].gate.activation
        growing = [
            axis for axis, size in enumerate(gate.shape) if grown.shape[axis : axis + 1] != (size,)
        ]
        unit_axis = self._base.unit_axes.get(gate)
        if (
            unit_axis is None
            or len(growing) != 1
            or unit_axis in growing
            or gate.shape[growing[0]] % ROWS
        ):
            raise InputError(
                f"cannot tell the rows from the units in the gate of layer {index}, of shape {gate.shape}; "
                "compute it with a Linear or a convolution"
            )
        layout = GateLayout(len(gate.shape), growing[0], unit_axis, gate.shape[unit_axis])
        sizes = {}
        for axis in (
            layout.batch_axis,
            *(n for n in range(layout.rank) if n not in (layout.batch_axis, unit_axis)),
        ):
            varies = any(
                self._axes[k].is_variable for k in self._followed_axes(index, layout, axis)
            )
            size = gate.shape[axis] // (ROWS if axis == layout.batch_axis else 1)
            if varies or size > 1:
                sizes[axis] = VARIABLE if varies else size
        layout = replace(
            layout,
            grid=tuple(sizes.values()),
            position_axes=tuple(n for n in sizes if n != layout.batch_axis),
        )
        if not layout.folded_axes:
            return layout
        straight, swapped = (
            layout.by_row(self._gates(swap)[index], self._rows) for swap in (False, True)
        )
        return replace(
            layout, rows_last=not np.allclose(straight, swapped[::-1], 0, 1e-9, equal_nan=True)
        )

    def _align(self, index: int, layout: GateLayout) -> GateLayout:
        markers = {k: self._markers(index, k) for k in range(len(self._axes))}
        marked = [k for k in markers if markers[k]]
        if not (layout.grid and marked):
            return layout
        alignments, unmatched = list[Alignment](), False
        gate_axes = [*[layout.batch_axis] * layout.folded_axes, *layout.position_axes]
        if layout.folded_axes and (pair := self._folded_pair(index, layout)):
            shape = [
                VARIABLE if self._axes[k].is_variable else self._axes[k].usual_length for k in pair
            ]
            layout = replace(
                layout, grid=(*shape, *layout.grid[1:]), fold_split=self._axes[pair[0]].members[0]
            )
            alignments = [
                Alignment(grid_axis, k, markers[k])
                for grid_axis, k in enumerate(pair)
                if markers[k]
            ]
            gate_axes = gate_axes[1:]
        for grid_axis, axis in enumerate(gate_axes, len(layout.grid) - len(gate_axes)):
            followed = self._followed_axes(index, layout, axis)
            free = [
                k for k in marked if k not in [alignment.sequence_axis for alignment in alignments]
            ]
            if not followed:
                found = self._match_by_response(index, layout, grid_axis, free, markers)
                found = found or self._match_by_windows(index, layout, grid_axis, free, markers)
            elif len(followed) == 1 and followed[0] in free:
                found = self._match_by_size(
                    index, layout, axis, Alignment(grid_axis, followed[0], markers[followed[0]])
                )
            else:
                found = None
            is_padded = any(k in marked and self._axes[k].batching != "trimmed" for k in followed)
            unmatched |= found is None and is_padded
            alignments += [self._with_direction(index, layout, found)] if found else []
        if unmatched:
            self.unmatched.append(index)
        return replace(layout, alignments=tuple(alignments), is_unmatched=unmatched)

    def _markers(self, index: int, k: int) -> tuple[str, ...]:
        """Returns the markers that a layer goes by along an axis: those of the inputs that it is computed from."""
        axis, inputs, x = self._axes[k], self._base.trace.inputs, self._base.layers[index].x
        sources = {
            name
            for name, _ in axis.members
            if name in inputs and (inputs[name] is x or inputs[name].feeds(x))
        }
        own = tuple(name for name in axis.markers if self._inputs.owners.get(name, name) in sources)
        return own or (axis.markers if sources else ())

    def _trace_at_length(self, k: int, length: int) -> list[Shape] | None:
        """Returns each gate's shape, or None if the model does not run the same layers at that length."""
        if length > 0 and (length <= self._axes[k].max_length or not self._axes[k].is_variable):
            with contextlib.suppress(Exception):
                layers = self._structure(
                    self._maker.resized(self._rows, {self._axes[k]: length})
                ).layers
                shapes = [layer.gate.activation.shape for layer in layers]
                if list(map(len, shapes)) == [
                    len(layer.gate.activation.shape) for layer in self._base.layers
                ]:
                    return shapes
        return None

    def _lengths(self, k: int) -> list[int]:
        """Returns a few lengths that the model runs at, the usual one first."""
        usual, axis = self._axes[k].usual_length, self._axes[k]
        extremes = (
            (max(axis.min_length, 2), axis.max_length)
            if axis.is_variable
            else (usual // 2, usual + MAX_STRIDE)
        )
        tried = dict.fromkeys((usual, usual - 1, *extremes))
        return [length for length in tried if self._trace_at(k, length)]

    def _sizes(
        self, index: int, layout: GateLayout, axis: int, k: int, lengths: list[int]
    ) -> Sizes:
        rows = ROWS if axis == layout.batch_axis else 1
        return {n: shapes[index][axis] // rows for n in lengths if (shapes := self._trace_at(k, n))}

    def _followed_axes(self, index: int, layout: GateLayout, axis: int) -> list[int]:
        """Returns the sequence axes whose length changes the size of an axis of the gate."""
        sizes = (
            self._sizes(index, layout, axis, k, self._lengths(k)) for k in range(len(self._axes))
        )
        return [k for k, by_length in enumerate(sizes) if len(set(by_length.values())) > 1]

    def _folded_pair(self, index: int, layout: GateLayout) -> tuple[int, int] | None:
        """Returns two axes of one input, such as words and characters, if both are folded into the batch axis."""
        for pair in permutations(range(len(self._axes)), 2):
            outer, inner = (self._axes[k] for k in pair)
            if any(at < (inner.axis_of(name) or 0) for name, at in outer.members) and all(
                size == length * self._axes[other].usual_length
                for k, other in (pair, pair[::-1])
                for length, size in self._sizes(
                    index, layout, layout.batch_axis, k, self._lengths(k)
                ).items()
            ):
                return pair[0], pair[1]
        return None

    def _match_by_size(
        self, index: int, layout: GateLayout, axis: int, identity: Alignment
    ) -> Alignment | None:
        """Any chain of convolutions and pools turns a length into `(length + extra) // stride` positions."""
        k, usual = identity.sequence_axis, self._axes[identity.sequence_axis].usual_length
        lengths = self._lengths(k)
        sizes = self._sizes(index, layout, axis, k, lengths)
        if (limit := max(sizes.values())) < max(sizes) and all(
            size == min(n, limit) for n, size in sizes.items()
        ):
            keeps_start = self._response(k, 0, max(sizes))[index].any()
            return (
                self._with_windows(index, layout, identity, Windows(limit=limit))
                if keeps_start
                else None
            )
        for stride in range(1, MAX_STRIDE + 1):
            sizes = self._sizes(index, layout, axis, k, lengths)
            extras = range(sizes[usual] * stride - usual, (sizes[usual] + 1) * stride - usual)
            if any(
                all((n + extra) // stride == size for n, size in sizes.items()) for extra in extras
            ):
                sizes |= self._sizes(
                    index, layout, axis, k, list(range(usual - stride + 1, usual + stride))
                )
                for extra in extras:
                    if all((n + extra) // stride == size for n, size in sizes.items()):
                        windows = Windows(stride=stride, offset=stride - extra - 1)
                        return self._with_windows(index, layout, identity, windows)
        return None

    def _with_windows(
        self, index: int, layout: GateLayout, identity: Alignment, windows: Windows
    ) -> Alignment:
        """Returns the alignment with these windows, having measured how far each reaches."""
        if windows == Windows():
            return identity
        k = identity.sequence_axis
        axis = self._axes[k]
        length = min(max(axis.usual_length, MIN_PROBED_LENGTH, 4 * windows.stride), axis.max_length)
        if not self._trace_at(k, length):
            length = axis.usual_length
        reads = self._dependence.reads(index, layout, identity.grid_axis, axis, length)
        return replace(
            identity, windows=windows.model_copy(update={"reach": _reach(reads, windows.stride)})
        )

    def _match_by_windows(
        self,
        index: int,
        layout: GateLayout,
        grid_axis: int,
        free: list[int],
        markers: dict[int, tuple[str, ...]],
    ) -> Alignment | None:
        """For a model that needs one number of positions, finds the axis along which its windows move in steps."""
        for k in (k for k in free if not self._axes[k].is_variable):
            length = self._axes[k].usual_length
            reads = self._dependence.reads(index, layout, grid_axis, self._axes[k], length)
            windows = _evenly_spaced_windows(reads, length)
            if windows:
                return Alignment(grid_axis, k, markers[k], windows)
        return None

    def _match_by_response(
        self,
        index: int,
        layout: GateLayout,
        grid_axis: int,
        free: list[int],
        markers: dict[int, tuple[str, ...]],
    ) -> Alignment | None:
        """For a model that runs at only one length, picks the axis where a change shows most at the same position."""
        same_size = [
            k
            for k in free
            if len(self._lengths(k)) == 1 and self._axes[k].usual_length == layout.grid[grid_axis]
        ]
        shares = {
            (axis, k): sum(self._profile(index, layout, axis, k, at)[at] for at in (0, 1))
            for k in same_size
            for axis, size in enumerate(layout.grid)
            if size == layout.grid[grid_axis]
        }
        best = [
            k
            for k in same_size
            if shares[grid_axis, k] == max(s for (_, n), s in shares.items() if n == k) > 0
        ]
        k = max(best, key=lambda k: shares[grid_axis, k], default=None)
        return None if k is None else Alignment(grid_axis, k, markers[k])

    def _with_direction(self, index: int, layout: GateLayout, alignment: Alignment) -> Alignment:
        """Notices a sequence that was flipped, whose padding comes first."""
        k, length = alignment.sequence_axis, self._axes[alignment.sequence_axis].usual_length
        if alignment.windows or length < 3:
            return alignment
        peaks = [self._profile(index, layout, alignment.grid_axis, k, at).argmax() for at in (0, 1)]
        return (
            replace(alignment, is_reversed=True) if peaks == [length - 1, length - 2] else alignment
        )

    def _profile(
        self, index: int, layout: GateLayout, grid_axis: int, k: int, position: int
    ) -> Array:
        """Returns how a change to one of the input's positions is shared among the layer's, along one of its axes."""
        change = layout.by_row(
            self._response(k, position, self._axes[k].usual_length)[index], self._rows
        )
        profile: Array = (
            np.moveaxis(change, 1 + grid_axis, 0).reshape(change.shape[1 + grid_axis], -1).sum(1)
        )
        return profile / (profile.sum() or 1)

    def _measure_response(self, k: int, position: int, length: int) -> list[Array]:
        """Returns how far each gate moves when one position of padded rows is given other values."""
        axis = self._axes[k]
        rows, others = (self._maker.synthetic(ROWS, {axis: length}, padded=False) for _ in range(2))
        if axis.batching != "trimmed":
            rows = Batch(
                axis.pad_from(
                    rows.arrays, self._inputs.signature.specs, np.full(ROWS, max(2, length - 1))
                )
            )
        changed = with_positions_from(rows, others, axis, np.arange(length)[None] == position)
        return responses(self._structure, rows, changed)


def _reach(reads: Array, stride: int) -> tuple[int, int]:
    """Returns how far before and after `stride * j` a layer's position j reads. See `Dependence.reads`."""
    read, reader = np.nonzero(reads)
    distances = read - stride * reader
    return (int(distances.min()), int(distances.max())) if len(distances) else (0, 0)


def _evenly_spaced_windows(reads: Array, length: int) -> Windows | None:
    """Returns the windows, if the last position that each reads is a fixed step after that of the one before."""
    probed, count = reads.shape
    ends = np.where(reads, np.arange(probed)[:, None], 0).max(0)[reads.any(0)]
    uncut = ends[ends < probed - 1]
    steps = set(np.diff(uncut if len(uncut) > 1 else ends).tolist())
    if len(steps) != 1 or min(steps) < 1:
        return None
    [stride] = steps
    reach = _reach(reads, stride)
    if reach[0] > 1:  # They may be counted from the row's end, as in `x[:, -3:]`.
        return None
    # A convolution's own padding moves both ends of its reach back. Only some offsets give this many positions.
    least = length - stride * count
    offset = min(max(sum(reach), least), least + stride - 1)
    if offset > reach[1]:  # The model drops the row's end.
        return Windows(stride=stride, offset=reach[1], limit=count, reach=reach)
    return Windows(stride=stride, offset=offset, reach=reach)
