"""Finds padding that no flag names: a value that fills the rows, or an input that is a mask or lengths."""

from collections.abc import Collection, Iterator

import numpy as np

from ...bundle.format.manifest import Input
from ...core.errors import InputError
from ...core.types import Array
from ...inputs.encodings.image import ImageEncoding
from ..sources.source import Source
from ..trace.dataflow import Program
from .description import InputDescription
from .fillers import as_pad_id, find_filler
from .padding import Reading, hides_positions, padding_is_uniform, readings

NAME_HINTS = {"mask": "mask", "lengths": "len"}


def unnamed_padding(
    source: Source, inputs: InputDescription, read_by_gates: Collection[str]
) -> Iterator[str]:
    """Yields a message for each sign of it in the inputs that a layer with positions is computed from."""
    open_inputs = [each for each in inputs.inputs if each.role == "values" and not each.unpadded]
    told = set(inputs.owners.values())
    sequences = [
        each for each in open_inputs if each.name in read_by_gates and each.name not in told
    ]
    for each in open_inputs if not inputs.signature.text else ():
        role = _marker_role(source.exact, inputs, each, [sequence.name for sequence in sequences])
        if role:
            yield (
                f'"{each.parameter}" seems to mark the padding of another input, which the gates would count; pass '
                f"--{role} {each.parameter}. If it does not, say so with --pad-id {each.parameter}:none"
            )
    for each in sequences:
        filler = _unnamed_filler(inputs, each, source.rows.arrays[each.name])
        if filler is None:
            continue
        pad_id = as_pad_id(filler)
        shown = "one frame" if len(filler) > 1 else f"{filler[0]:g}"
        fix = (
            "pad them with one whole number, and name it with --pad-id"
            if pad_id is None
            else f"pass --pad-id {pad_id}"
        )
        yield (
            f'the rows of "{each.parameter}" seem to be padded with {shown}, which the gates would count; {fix}. '
            "If that is no padding, say so with --pad-id none"
        )


def _unnamed_filler(inputs: InputDescription, each: Input, rows: Array) -> Array | None:
    is_flags = rows.ndim == 2 and np.isin(rows, (0, 1)).all()
    if (
        is_flags
        or isinstance(each.encoding, ImageEncoding)
        or (each.pad_id is not None and (rows == each.pad_id).any())
    ):
        return None
    marked = {
        at
        for axis in inputs.axes
        if set(axis.markers) - {each.name}
        for name, at in axis.members
        if name == each.name
    }
    are_ids = each.is_all_ids or each.dtype in ("int32", "int64")
    for axis in set(range(1, rows.ndim)) - marked:
        filler = find_filler(rows, axis, are_ids=are_ids)
        if filler is not None:
            return filler
    return None


def _marker_role(
    program: Program, inputs: InputDescription, each: Input, owners: Collection[str]
) -> str | None:
    """Returns `mask` or `lengths` if the input's name, its values or the model's use of it says that it is one."""
    if each.ids:
        return None
    for role, hint in NAME_HINTS.items():
        try:
            possible = [
                one
                for one in readings(inputs.with_input(each.name, role=role), each.name)
                if one.owner in owners
            ]
        except InputError:  # Its values rule the role out.
            continue
        for reading in possible:
            pads_data = not reading.real.all() and padding_is_uniform(
                inputs.rows.arrays[reading.owner], reading
            )
            if pads_data:
                return role
            is_named_so = hint in each.name.lower()
            if _marks_one_end(reading) and (
                is_named_so or hides_positions(program, inputs, each.name, reading)
            ):
                return role
    return None


def _marks_one_end(reading: Reading) -> bool:
    """Returns whether the real positions are each row's first, or each row's last. An entity's or a span's are not."""
    real = reading.real.reshape(*reading.real.shape[:2], -1).any(2)
    steps = np.diff(real.astype(int))
    return bool((steps <= 0).all() or (steps >= 0).all())
