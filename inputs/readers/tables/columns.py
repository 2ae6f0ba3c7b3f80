"""Decides which of a table's columns is the label, and which are a model's inputs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ....core.errors import InputError, listed
from ...read_options import ReadOptions
from .layout import Layout


@dataclass(frozen=True)
class ColumnRoles:
    """Columns, as the file spells them."""

    label: str | None
    dropped: list[str]
    categorical: list[str]
    kept: list[str]

    @classmethod
    def of(
        cls, layout: Layout, options: ReadOptions, model_label: str | None, *, is_training: bool
    ) -> Self:
        if options.label is not None:
            label: str | None = layout.column_for(options.label, "--label")
        else:
            label = (
                layout.names[layout.width - 1]
                if is_training and options.no_header
                else layout.find(model_label)
            )
        return cls(
            label,
            dropped=[layout.column_for(name, "--drop") for name in options.drop],
            categorical=[layout.column_for(name, "--categorical") for name in options.categorical],
            kept=[layout.column_for(name, "--keep") for name in options.keep],
        )


@dataclass(frozen=True)
class ModelColumns:
    """The columns of the table that a model was trained on."""

    inputs: Sequence[str]
    label: str | None
    unused: Collection[str]
    are_pixels: bool = False
    """Pixels have an order of their own, so that they need no names."""

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.unused, *filter(None, [self.label])]


@dataclass(frozen=True)
class Match:
    roles: ColumnRoles
    inputs: list[str] | None = None
    """The file's column for each of the model's, if they were matched by position."""
    warnings: tuple[str, ...] = ()


def match_by_position(
    layout: Layout, options: ReadOptions, roles: ColumnRoles, model: ModelColumns
) -> Match:
    """Matches a model's columns to those of a file with no header."""
    is_numbered = set(model.names) == {str(number) for number in range(1, len(model.names) + 1)}
    flagged = {roles.label, *(roles.dropped if layout.width > len(model.names) else ())}
    if is_numbered and flagged.isdisjoint(
        model.inputs
    ):  # Otherwise a flag shows that the columns have moved.
        return (
            _match_numbered(layout, roles, model)
            if model.label and not options.label
            else Match(roles)
        )
    wanted = f"{len(model.inputs)} columns ({listed(model.inputs, 8)})"
    if not (options.no_header or model.are_pixels or is_numbered):
        raise InputError(
            f"{layout.grid.name} seems to have no header, and the model takes {wanted}; add a header, or if the "
            "columns are in that order, pass --no-header"
        )
    label = roles.label if options.label else None
    inputs = [name for name in layout.names if name != label and name not in roles.dropped]
    while (
        len(inputs) > len(model.inputs) and int(inputs[-1]) > layout.width
    ):  # An empty column at the end.
        inputs.pop()
    if len(inputs) - len(roles.kept) >= len(model.inputs):
        inputs = [name for name in inputs if name not in roles.kept]
    if (
        (options.no_header or is_numbered)
        and label is None
        and len(inputs) == len(model.inputs) + 1
    ):
        *inputs, label = inputs
    if len(inputs) != len(model.inputs):
        raise InputError(
            f"{layout.grid.name} has {len(inputs)} columns to match by position, and the model takes {wanted}; "
            "name any others by number, with --label or --drop"
        )
    on_label = f", and column {label} as the label" if label else ""
    warning = f"took the columns {inputs[0]} to {inputs[-1]} of {layout.grid.name} as the model's {wanted}{on_label}"
    return Match(replace(roles, label=label), inputs, (warning,))


def _match_numbered(layout: Layout, roles: ColumnRoles, model: ModelColumns) -> Match:
    """Matches a model that was trained with no header. In a file without the label, the columns after it move up."""
    count, label = len(model.names), int(model.label or 0)
    if layout.width == count - 1 < len(layout.names) and label < count:
        raise InputError(
            f"{layout.grid.name} has {count} columns of which the last is empty, so it may or may not have the label; "
            f"pass --label {label} if it has, or else remove the delimiter that ends each row"
        )
    if layout.width > count:
        return Match(
            roles,
            None,
            (f"read only the first {count} columns of {layout.grid.name}, as many as in training",),
        )
    if len(layout.names) != count - 1:
        return Match(roles)
    return Match(
        replace(roles, label=None), [str(int(name) - (int(name) > label)) for name in model.inputs]
    )
