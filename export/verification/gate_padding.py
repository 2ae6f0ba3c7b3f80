"""Finds whether a gate's mean could count padding: some that no flag names, or that is moved."""

from collections.abc import Collection, Iterator

import numpy as np

from ...bundle.format.manifest import Input
from ...core.errors import InputError, listed
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ..gates.layout import GateLayout
from ..signature.description import InputDescription
from ..signature.fillers import as_pad_id, find_filler
from ..signature.padding import Reading, hides_positions, padding_is_uniform, readings
from ..trace.dataflow import Program
from .padding_trial import PaddingTrial
from .reference import Reference

COUNT_ALL = "Or pass --pad-id none, which keeps the answers, and counts any padding in the gates"
MOVE_AFTER = (
    "if the layer takes each position alone, do that after it, and put any added token through the "
    "layer too. That keeps the answers only if nothing between the two mixes positions, as an LSTM "
    "or a convolution does"
)
NAME_HINTS = {"mask": "mask", "lengths": "len"}


def padding_problem(reference: Reference) -> str | None:
    """Returns why the gates could count padding, if they could."""
    if not any(layout.grid for layout in reference.layouts):
        return None
    return next(_unnamed_padding(reference), None) or next(_moved_padding(reference), None)


def _unnamed_padding(reference: Reference) -> Iterator[str]:
    """Yields each sign of padding in an input that a layer with positions is computed from."""
    inputs = reference.inputs
    read = _read_by_position(reference)
    unsettled = [each for each in inputs.inputs if each.role == "values" and not each.unpadded]
    unmarked = read.difference(inputs.owners.values())
    sequences = {each.name: each for each in unsettled if each.name in unmarked}

    # A text's other inputs all come from its tokenizer.
    if not inputs.signature.encoding.has_tokens:
        for each in unsettled:
            role = _marker_role(reference.source.exact, inputs, each, sequences)
            if role:
                yield (
                    f'"{each.parameter}" seems to mark the padding of another input, which the '
                    f"gates would count; pass --{role} {each.parameter}. If it does not, say so "
                    f"with --pad-id {each.parameter}:none"
                )
    for each in sequences.values():
        filler = _unnamed_filler(inputs, each, reference.source.rows.arrays[each.name])
        if filler is None:
            continue
        shown = "one frame" if len(filler) > 1 else f"{filler[0]:g}"
        pad_id = as_pad_id(filler)
        fix = f"pass --pad-id {pad_id}"
        if pad_id is None:
            fix = "pad them with one whole number, and name it with --pad-id"
        yield (
            f'the rows of "{each.parameter}" seem to be padded with {shown}, which the gates would '
            f"count; {fix}. If that is no padding, say so with --pad-id none"
        )


def _read_by_position(reference: Reference) -> set[str]:
    """Returns the inputs that any layer with positions is computed from."""
    inputs = reference.structure.trace.inputs
    read: set[str] = set()
    for layer, layout in zip(reference.structure.layers, reference.layouts, strict=True):
        for name, value in inputs.items():
            if layout.grid and (value is layer.x or value.feeds(layer.x)):
                read.add(name)
    return read


def _marker_role(
    program: Program, inputs: InputDescription, each: Input, owners: Collection[str]
) -> str | None:
    """Returns `mask` or `lengths` if the input's name, its values or its use says it is one."""
    if each.ids:
        return None
    for role, hint in NAME_HINTS.items():
        try:
            possible = list(readings(inputs.with_input(each.name, role=role), each.name))
        except InputError:
            # Its values rule the role out.
            continue
        for reading in possible:
            if reading.owner not in owners:
                continue
            if not reading.real.all() and padding_is_uniform(inputs, reading):
                return role
            if not _marks_one_end(reading):
                continue
            if hint in each.name.lower() or hides_positions(program, inputs, each.name, reading):
                return role
    return None


def _marks_one_end(reading: Reading) -> bool:
    """Returns whether the real positions are each row's first or last, unlike those of a span."""
    real = reading.real.reshape(*reading.real.shape[:2], -1).any(2)
    steps = np.diff(real.astype(int))
    return bool((steps <= 0).all() or (steps >= 0).all())


def _unnamed_filler(inputs: InputDescription, each: Input, rows: Array) -> Array | None:
    is_flags = rows.ndim == 2 and np.isin(rows, (0, 1)).all()
    has_its_pad_id = each.pad_id is not None and (rows == each.pad_id).any()
    if is_flags or has_its_pad_id or each.encoding.has_pixels:
        return None
    marked_by_others = [axis for axis in inputs.axes if set(axis.markers) - {each.name}]
    marked = {member for axis in marked_by_others for member in axis.members}
    are_ids = each.is_all_ids or each.dtype in ("int32", "int64")
    for at in range(1, rows.ndim):
        if (each.name, at) not in marked:
            filler = find_filler(rows, at, are_ids=are_ids)
            if filler is not None:
                return filler
    return None


def _moved_padding(reference: Reference) -> Iterator[str]:
    """Yields each sign that a layer's padding is not where its inputs' is."""
    layouts = list(enumerate(reference.layouts))
    for index, layout in layouts:
        if layout.is_unmatched:
            yield (
                f"the positions of layer {index} match those of no input, as when two texts are "
                "joined or a text's start is cut off, so its gates would count padding; "
                f"{MOVE_AFTER}. {COUNT_ALL}"
            )
    for index, layout in layouts:
        stacked = _stacked_inputs(layout)
        if stacked:
            yield (
                f"layer {index} runs on {listed(stacked, 5)} stacked, so its gates would count the "
                f"padding of the shorter; call the layer on each. {COUNT_ALL}"
            )
    for axis_index, axis in enumerate(reference.inputs.axes):
        if not axis.markers or axis.batching == "trimmed" or axis.usual_length < 2:
            continue
        trial = PaddingTrial(reference, axis_index)
        name = reference.inputs.describe_axis(axis)
        for index, layout in layouts:
            if not layout.grid or _is_within_each_position(reference.inputs, axis, layout):
                continue
            if trial.counts_padding(index):
                yield (
                    f"the model shifts, rolls or picks the positions of {name} before layer "
                    f"{index}, or they cannot be followed there, so its gates would count padding; "
                    f"{MOVE_AFTER}. {COUNT_ALL}"
                )


def _is_within_each_position(
    inputs: InputDescription, axis: SequenceAxis, layout: GateLayout
) -> bool:
    """Returns whether a layer's positions each hold all of an axis, as words hold characters.

    It may then pick along that axis, as in taking an RNN's last output, and counts no padding.
    """
    if layout.unaligned_axes:
        return False
    outer = [inputs.axes[alignment.sequence_axis] for alignment in layout.alignments]
    shares_an_input = any(other.axis_of(name) for other in outer for name, _ in axis.members)
    return shares_an_input and axis not in outer


def _stacked_inputs(layout: GateLayout) -> tuple[str, ...]:
    """Returns the padded inputs that a layer runs on stacked, as after `cat([a, b], 0)`.

    The sign is an axis of its positions that has no more of them than there are such inputs.
    """
    sizes = [layout.grid[axis - 1] for axis in layout.unaligned_axes]
    for alignment in layout.alignments:
        if any(1 < size <= len(alignment.markers) for size in sizes):
            return alignment.markers
    return ()
