"""Finds padding that no flag names: a value that fills the rows, or an input that is a mask or lengths."""

from collections.abc import Collection, Iterator

import numpy as np

from ...bundle.format.manifest import Input
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import Array
from ...inputs.encodings.image import ImageEncoding
from ..sources import Source
from ..trace.dataflow import Program
from .axes import same_scores, try_scores
from .description import InputDescription
from .fillers import find_filler
from .padding import Reading, padding_is_uniform, readings
from .rows import RowMaker

ROWS = 4
NAME_HINTS = {"mask": "mask", "lengths": "len"}


def unnamed_padding(source: Source, inputs: InputDescription, read_by_gates: Collection[str]) -> Iterator[str]:
    """Yields a message for each sign of it in the inputs that a layer with positions is computed from."""
    open_inputs = [each for each in inputs.inputs if each.role == "values" and not each.unpadded]
    told = set(inputs.owners.values())
    sequences = [each for each in open_inputs if each.name in read_by_gates and each.name not in told]
    for each in open_inputs if not inputs.signature.text else ():
        role = _marker_role(source.exact, inputs, each, [sequence.name for sequence in sequences])
        if role:
            yield (
                f'"{each.parameter}" seems to mark the padding of another input, which the gates would count; pass '
                f"--{role} {each.parameter}. If it does not, say so with --pad-id {each.parameter}:none"
            )
    for each in sequences:
        filler = _unnamed_filler(inputs, each, source.rows.arrays[each.name])
        if filler is not None:
            fix = (
                f"pass --pad-id {filler:.0f}" if filler % 1 == 0 else "pad them with a whole number, and pass --pad-id"
            )
            yield (
                f'the rows of "{each.parameter}" seem to be padded with {filler:g}, which the gates would count; '
                f"{fix}. If that is no padding, say so with --pad-id none"
            )


def _unnamed_filler(inputs: InputDescription, each: Input, rows: Array) -> float | None:
    is_flags = rows.ndim == 2 and np.isin(rows, (0, 1)).all()
    if (
        is_flags
        or isinstance(each.encoding, ImageEncoding)
        or (each.pad_id is not None and (rows == each.pad_id).any())
    ):
        return None
    marked = {
        at for axis in inputs.axes if set(axis.markers) - {each.name} for name, at in axis.members if name == each.name
    }
    are_ids = each.is_all_ids or each.dtype in ("int32", "int64")
    for axis in set(range(1, rows.ndim)) - marked:
        filler = find_filler(rows, axis, are_ids=are_ids)
        if filler is not None:
            return filler
    return None


def _marker_role(program: Program, inputs: InputDescription, each: Input, owners: Collection[str]) -> str | None:
    """Returns `mask` or `lengths` if the input's name, its values or the model's use of it says that it is one."""
    if each.ids:
        return None
    for role, hint in NAME_HINTS.items():
        try:
            possible = [
                one for one in readings(inputs.with_input(each.name, role=role), each.name) if one.owner in owners
            ]
        except InputError:  # Its values rule the role out.
            continue
        for reading in possible:
            pads_data = not reading.real.all() and padding_is_uniform(inputs.rows.arrays[reading.owner], reading)
            if hint in each.name.lower() or pads_data or _hides_positions(program, inputs, each.name, reading):
                return role
    return None


def _hides_positions(program: Program, inputs: InputDescription, marker: str, reading: Reading) -> bool:
    """Returns whether the model's scores ignore the end of a row just when the marker says that it is padding."""
    maker = RowMaker(inputs)
    rows, others = (maker.synthetic(ROWS, padded=False).arrays for _ in range(2))
    owner = rows[reading.owner]
    at = reading.owner_axes[0]
    length = owner.shape[at]
    changed = owner.copy()
    changed.swapaxes(0, at)[length // 2 :] = others[reading.owner].swapaxes(0, at)[length // 2 :]

    def ignores_end(real_length: int) -> bool:
        if reading.pad_id is None:
            marks = np.full_like(rows[marker], real_length)
        else:
            marks = np.full_like(rows[marker], reading.pad_id)
            marks.swapaxes(0, reading.own_axes[0])[:real_length] = not reading.pad_id
        one, other = (Batch(rows | {marker: marks, reading.owner: values}) for values in (owner, changed))
        return same_scores(try_scores(program.scores, one), try_scores(program.scores, other))

    return length > 1 and ignores_end(length // 2) and not ignores_end(length)
