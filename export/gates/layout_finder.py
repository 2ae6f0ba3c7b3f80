"""Works out each gate's layout by experiment, in two steps.

First the grid: the batch axis is the one that grows with more rows, and the axes beside it and the
units are positions. Then the alignments: which padded axis of the input each of those follows.
"""

from dataclasses import replace
from itertools import permutations

import numpy as np

from ...core.errors import InputError
from ...core.input_spec import VARIABLE
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ...core.windows import Windows
from ..signature.description import InputDescription
from .layout import Alignment, GateLayout
from .responses import MAX_STRIDE, ROWS, Experiments, MeasuredGate, Sizes, StructureOf

MIN_PROBED_LENGTH = 16

Match = tuple[SequenceAxis, Windows | None]
"""The sequence axis that an axis of the grid follows, and its windows unless it is one to one."""


def find_layouts(
    structure_of: StructureOf, inputs: InputDescription, large_batch: int
) -> list[GateLayout]:
    """Returns each layer's layout. `large_batch` is how many rows the model may run at once."""
    experiments = Experiments(structure_of, inputs, large_batch)
    layers = len(experiments.base.layers)
    if len(experiments.larger.layers) != layers:
        raise InputError(
            "the model runs other layers at another batch size; its forward must not branch on that"
        )
    gates = [_with_grid(_with_rows_and_units(experiments, layer)) for layer in range(layers)]
    return [_aligned_layout(gate) for gate in gates]


def _with_rows_and_units(experiments: Experiments, layer: int) -> MeasuredGate:
    gate = experiments.base.layers[layer].gate.activation
    grown = experiments.larger.layers[layer].gate.activation.shape
    growing = [axis for axis, size in enumerate(gate.shape) if grown[axis : axis + 1] != (size,)]
    unit_axis = experiments.base.unit_axes.get(gate)
    has_batch_axis = len(growing) == 1 and gate.shape[growing[0]] % ROWS == 0
    if not has_batch_axis or unit_axis is None or unit_axis in growing:
        raise InputError(
            f"cannot tell the rows from the units in the gate of layer {layer}, of shape "
            f"{gate.shape}; compute it with a Linear or a convolution"
        )
    layout = GateLayout(
        rank=len(gate.shape),
        batch_axis=growing[0],
        unit_axis=unit_axis,
        width=gate.shape[unit_axis],
    )
    return MeasuredGate(experiments, layer, layout)


def _with_grid(gate: MeasuredGate) -> MeasuredGate:
    layout = gate.layout
    shape = list(gate.experiments.base.layers[gate.layer].gate.activation.shape)
    shape[layout.batch_axis] //= ROWS
    own_axes = [at for at in range(layout.rank) if at not in (layout.batch_axis, layout.unit_axis)]
    grid = {}
    for gate_axis in (layout.batch_axis, *own_axes):
        if any(axis.is_variable for axis in gate.followed_axes(gate_axis)):
            grid[gate_axis] = VARIABLE
        elif shape[gate_axis] > 1:
            grid[gate_axis] = shape[gate_axis]
    position_axes = tuple(at for at in own_axes if at in grid)
    gate = gate.with_layout(grid=tuple(grid.values()), position_axes=position_axes)
    if gate.layout.folded_axes and not gate.follows_its_row():
        return gate.with_layout(rows_last=True)
    return gate


def _aligned_layout(gate: MeasuredGate) -> GateLayout:
    """Returns the layout with an alignment for each axis of its grid that follows a padded one."""
    if not gate.layout.grid:
        return gate.layout
    axes = gate.experiments.inputs.axes
    markers = {axis: _markers(gate, axis) for axis in axes}
    padded = [axis for axis in axes if markers[axis]]
    if not padded:
        return gate.layout

    alignments: dict[SequenceAxis, Alignment] = {}
    # For each axis of the grid that is still to be matched, the axis of the gate that holds it.
    gate_axes = {}
    pair = _folded_pair(gate)
    if pair:
        gate = _with_fold_split(gate, pair)
        for grid_axis, axis in enumerate(pair):
            if axis in padded:
                alignments[axis] = Alignment(grid_axis, axes.index(axis), markers[axis])
    elif gate.layout.folded_axes:
        gate_axes[0] = gate.layout.batch_axis
    gate_axes |= enumerate(gate.layout.position_axes, gate.layout.folded_axes)

    is_unmatched = False
    for grid_axis, gate_axis in gate_axes.items():
        free = [axis for axis in padded if axis not in alignments]
        followed = gate.followed_axes(gate_axis)
        match = None
        if not followed:
            match = _match_by_response(gate, grid_axis, free)
            match = match or _match_by_windows(gate, grid_axis, free)
        elif len(followed) == 1 and followed[0] in free:
            match = _match_by_size(gate, grid_axis, gate_axis, followed[0])

        if match:
            axis, windows = match
            is_reversed = windows is None and _is_reversed(gate, grid_axis, axis)
            alignments[axis] = Alignment(
                grid_axis, axes.index(axis), markers[axis], windows, is_reversed
            )
        elif any(axis in padded and axis.batching != "trimmed" for axis in followed):
            is_unmatched = True
    return replace(gate.layout, alignments=tuple(alignments.values()), is_unmatched=is_unmatched)


def _markers(gate: MeasuredGate, axis: SequenceAxis) -> tuple[str, ...]:
    """Returns an axis's markers that a layer goes by: those of the inputs that it comes from."""
    structure = gate.experiments.base
    x = structure.layers[gate.layer].x
    sources = {
        name
        for name, value in structure.trace.inputs.items()
        if axis.axis_of(name) and (value is x or value.feeds(x))
    }
    if not sources:
        return ()
    owners = gate.experiments.inputs.owners
    own = tuple(name for name in axis.markers if owners.get(name, name) in sources)
    return own or axis.markers


def _folded_pair(gate: MeasuredGate) -> tuple[SequenceAxis, SequenceAxis] | None:
    """Returns two axes of one input, such as words and characters, if the batch axis holds both."""

    def folds_product(axis: SequenceAxis, other: SequenceAxis) -> bool:
        sizes = gate.sizes(gate.layout.batch_axis, axis)
        return all(size == length * other.usual_length for length, size in sizes.items())

    if not gate.layout.folded_axes:
        return None
    for outer, inner in permutations(gate.experiments.inputs.axes, 2):
        is_nested = any(at < (inner.axis_of(name) or 0) for name, at in outer.members)
        if is_nested and folds_product(outer, inner) and folds_product(inner, outer):
            return outer, inner
    return None


def _with_fold_split(gate: MeasuredGate, pair: tuple[SequenceAxis, SequenceAxis]) -> MeasuredGate:
    """Replaces the one folded axis of the grid with these two."""
    sizes = [VARIABLE if axis.is_variable else axis.usual_length for axis in pair]
    return gate.with_layout(grid=(*sizes, *gate.layout.grid[1:]), fold_split=pair[0].members[0])


def _match_by_size(
    gate: MeasuredGate, grid_axis: int, gate_axis: int, axis: SequenceAxis
) -> Match | None:
    """Matches an axis whose length changes the gate's size, by finding windows that give it."""
    windows = _windows_of_sizes(gate, gate_axis, axis)
    if windows is None:
        return None
    if windows == Windows():
        return axis, None
    length = min(max(axis.usual_length, MIN_PROBED_LENGTH, 4 * windows.stride), axis.max_length)
    if not gate.experiments.shapes_at(axis, length):
        length = axis.usual_length
    reach = _reach(gate.reads(grid_axis, axis, length), windows.stride)
    return axis, windows.model_copy(update={"reach": reach})


def _windows_of_sizes(gate: MeasuredGate, gate_axis: int, axis: SequenceAxis) -> Windows | None:
    """Returns the windows, without their reach, of a slice or a chain of convolutions and pools."""
    sizes = gate.sizes(gate_axis, axis)
    longest = max(sizes)
    limit = max(sizes.values())
    if limit < longest and all(size == min(length, limit) for length, size in sizes.items()):
        keeps_start = gate.response(axis, 0, longest).any()
        return Windows(limit=limit) if keeps_start else None

    for stride in range(1, MAX_STRIDE + 1):
        if not _possible_extras(sizes, stride):
            continue
        nearby = range(axis.usual_length - stride + 1, axis.usual_length + stride)
        extras = _possible_extras(gate.sizes(gate_axis, axis, nearby), stride)
        if extras:
            return Windows(stride=stride, offset=stride - extras[0] - 1)
    return None


def _possible_extras(sizes: Sizes, stride: int) -> range:
    """Returns each `extra` for which every size is `(length + extra) // stride`."""
    least = [size * stride - length for length, size in sizes.items()]
    return range(max(least), min(least) + stride)


def _match_by_response(
    gate: MeasuredGate, grid_axis: int, free: list[SequenceAxis]
) -> Match | None:
    """For a model of one length, matches the axis whose changes show most at the same position."""

    def share_in_place(along: int, axis: SequenceAxis) -> float:
        return float(sum(gate.profile(along, axis, at)[at] for at in (0, 1)))

    length = gate.layout.grid[grid_axis]
    rivals = [along for along, size in enumerate(gate.layout.grid) if size == length]
    shares = {}
    for axis in free:
        if axis.usual_length == length and len(gate.experiments.lengths(axis)) == 1:
            share = share_in_place(grid_axis, axis)
            if share > 0 and all(share >= share_in_place(along, axis) for along in rivals):
                shares[axis] = share
    if not shares:
        return None
    return max(shares, key=lambda axis: shares[axis]), None


def _match_by_windows(gate: MeasuredGate, grid_axis: int, free: list[SequenceAxis]) -> Match | None:
    """For a model of one length, matches the axis along which the layer's windows step evenly."""
    for axis in free:
        if not axis.is_variable:
            reads = gate.reads(grid_axis, axis, axis.usual_length)
            windows = _evenly_spaced_windows(reads, axis.usual_length)
            if windows:
                return axis, windows
    return None


def _evenly_spaced_windows(reads: Array, length: int) -> Windows | None:
    """Returns the windows, if the last position that each reads moves on by a fixed step."""
    probed, count = reads.shape
    last_read = np.where(reads, np.arange(probed)[:, None], 0).max(0)
    ends = last_read[reads.any(0)]
    uncut_ends = ends[ends < probed - 1]
    if len(uncut_ends) > 1:
        ends = uncut_ends
    steps = set(np.diff(ends).tolist())
    if len(steps) != 1 or min(steps) < 1:
        return None
    [stride] = steps
    reach = _reach(reads, stride)
    # They may be counted from the row's end, as in `x[:, -3:]`.
    if reach[0] > 1:
        return None
    # A convolution's own padding moves both ends of its reach back.
    # Only some offsets give this many positions.
    least = length - stride * count
    offset = min(max(sum(reach), least), least + stride - 1)
    drops_the_end = offset > reach[1]
    if drops_the_end:
        return Windows(stride=stride, offset=reach[1], limit=count, reach=reach)
    return Windows(stride=stride, offset=offset, reach=reach)


def _reach(reads: Array, stride: int) -> tuple[int, int]:
    """Returns how far before and after `stride * j` a layer's position j reads."""
    read, reader = np.nonzero(reads)
    distances = read - stride * reader
    if not len(distances):
        return 0, 0
    return int(distances.min()), int(distances.max())


def _is_reversed(gate: MeasuredGate, grid_axis: int, axis: SequenceAxis) -> bool:
    """Returns whether the layer gets the sequence flipped, so that its padding comes first."""
    length = axis.usual_length
    if length < 3:
        return False
    peaks = [gate.profile(grid_axis, axis, position).argmax() for position in (0, 1)]
    return peaks == [length - 1, length - 2]
