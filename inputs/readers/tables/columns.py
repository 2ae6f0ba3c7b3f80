"""Decides what each of a table's columns is: the label, a model's input, or an id."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ....core.encoding import TableColumns
from ....core.errors import InputError, listed
from ...encodings.cells import normalize
from ...read_options import ReadOptions
from .grid import Layout, find_name
from .rules import counts_up

ID_NAME = re.compile(
    r"(?i:index|idx|level_\d+|row[ _.]?(names?|num(ber)?|no|index)?|(s|sr|sl|serial)[ ._]*no\.?"
    r"|#|(.*[ _.-])?id)|.*[a-z]I[dD]"
)
COUNTER_NAME = re.compile(r"X(\.\d+)?|[Nn][or]\.?|_c0|Column1|V1|1")
"""What programs call a saved index, but a measurement may be called too."""
CODE = re.compile(r"[A-Z][^a-z]*\d[^a-z]*|[A-Za-z]+[-_]\d+|[A-Za-z]{2,}\d+")
LETTER_SUFFIX = re.compile(r"\d+[-/]?[A-Z]")
LETTER_THEN_DIGIT = re.compile(r"[^\W\d]\S*\d\S*")
MANY_CODES = 5  # So many cells that start with a letter and have a digit are not typos.
MIN_COUNTED_ROWS = 10


@dataclass(frozen=True)
class ColumnRoles:
    """Columns, as the file spells them."""

    label: str | None
    dropped: list[str]
    categorical: list[str]
    kept: list[str]
    inputs: list[str] | None = None
    """The file's column for each of the model's, if they were matched by position."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, layout: Layout, options: ReadOptions, model_label: str | None, *, is_training: bool
    ) -> Self:
        label = find_name(model_label, layout.names)
        if options.label is not None:
            label = layout.column_for(options.label, "--label")
        elif is_training and options.no_header:
            label = layout.names[layout.width - 1]
        return cls(
            label,
            dropped=[layout.column_for(name, "--drop") for name in options.drop],
            categorical=[layout.column_for(name, "--categorical") for name in options.categorical],
            kept=[layout.column_for(name, "--keep") for name in options.keep],
        )


def all_names(model: TableColumns) -> list[str]:
    """Returns the columns of the table that a model was trained on."""
    return [*model.inputs, *model.unused, *filter(None, [model.label])]


def match_by_position(
    layout: Layout,
    options: ReadOptions,
    roles: ColumnRoles,
    model: TableColumns,
    *,
    are_pixels: bool,
) -> ColumnRoles:
    """Matches a model's columns to those of a file with no header. Pixels need no names."""
    count = len(all_names(model))
    is_numbered = set(all_names(model)) == {str(number) for number in range(1, count + 1)}
    # A flag that names one of the model's inputs shows that the columns have moved.
    has_moved = roles.label in model.inputs or (
        layout.width > count and not set(roles.dropped).isdisjoint(model.inputs)
    )
    if is_numbered and not has_moved:
        if model.label and not options.label:
            return _match_numbered(layout, roles, count, model)
        return roles

    name = layout.grid.name
    wanted = f"{len(model.inputs)} columns ({listed(model.inputs, 8)})"
    is_in_order = options.no_header or is_numbered
    if not (is_in_order or are_pixels):
        raise InputError(
            f"{name} seems to have no header, and the model takes {wanted}; add a header, or if "
            "the columns are in that order, pass --no-header"
        )
    label = roles.label if options.label else None
    inputs = [own for own in layout.names if own != label and own not in roles.dropped]
    # Columns that are to spare are left out: empty ones at the end, kept ones, and then a label.
    while len(inputs) > len(model.inputs) and int(inputs[-1]) > layout.width:
        inputs.pop()
    if len(inputs) - len(roles.kept) >= len(model.inputs):
        inputs = [own for own in inputs if own not in roles.kept]
    if is_in_order and label is None and len(inputs) == len(model.inputs) + 1:
        label = inputs.pop()
    if len(inputs) != len(model.inputs):
        raise InputError(
            f"{name} has {len(inputs)} columns to match by position, and the model takes {wanted}; "
            "name any others by number, with --label or --drop"
        )
    warning = f"took the columns {inputs[0]} to {inputs[-1]} of {name} as the model's {wanted}"
    if label:
        warning += f", and column {label} as the label"
    return replace(roles, label=label, inputs=inputs, warnings=(warning,))


def _match_numbered(
    layout: Layout, roles: ColumnRoles, count: int, model: TableColumns
) -> ColumnRoles:
    """Matches a model that was trained on that many columns with no header."""
    name = layout.grid.name
    label = int(model.label or 0)
    if layout.width == count - 1 < len(layout.names) and label < count:
        raise InputError(
            f"{name} has {count} columns of which the last is empty, so it may or may not have "
            f"the label; pass --label {label} if it has, or else remove the delimiter that ends "
            "each row"
        )
    if layout.width > count:
        warning = f"read only the first {count} columns of {name}, as many as in training"
        return replace(roles, warnings=(warning,))
    if len(layout.names) != count - 1:
        return roles
    # In a file without the label, the columns after it move up.
    others = [str(number) for number in range(1, count + 1) if number != label]
    moved = dict(zip(others, layout.names, strict=True))
    inputs = [moved[own] for own in model.inputs]
    return replace(roles, label=None, inputs=inputs)


def is_row_index(name: str, cells: Sequence[str]) -> bool:
    """Returns whether a column of numbers is a saved index or an id, by its name and its values.

    Such a column means nothing, and in a sorted file it gives away the class.
    """
    if ID_NAME.fullmatch(name):
        are_whole = all(normalize(cell).isdecimal() for cell in cells)
        return are_whole and 2 * len(set(cells)) > len(cells)
    return bool(COUNTER_NAME.fullmatch(name)) and counts_rows(cells)


def counts_rows(cells: Sequence[str]) -> bool:
    """Returns whether a column counts up for too long to do so by chance."""
    return len(cells) >= MIN_COUNTED_ROWS and counts_up(cells)


def is_mixed_id(name: str, numbers: Collection[str], others: Collection[str], rows: int) -> bool:
    """Returns whether a column of mostly numbers is an id, and not measurements with a typo.

    `numbers` and `others` are its distinct cells.
    """
    mostly_differ = 2 * (len(numbers) + len(others)) > rows
    if not (mostly_differ and all(cell.strip().isdecimal() for cell in numbers)):
        return False
    others = [cell.strip() for cell in others]
    codes = list(filter(CODE.fullmatch, others))
    # One suffix may be a unit.
    suffixes = {cell[-1] for cell in filter(LETTER_SUFFIX.fullmatch, others)}
    has_many = len(list(filter(LETTER_THEN_DIGIT.fullmatch, others))) >= MANY_CODES
    return bool(ID_NAME.fullmatch(name)) or len(codes) > 1 or len(suffixes) > 1 or has_many
