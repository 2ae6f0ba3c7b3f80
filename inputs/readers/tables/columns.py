"""Finds the columns of a table that the flags name."""

from dataclasses import dataclass
from typing import Self

from ....core.errors import FileWarning
from ...read_options import ReadOptions
from .grid import Layout, find_name


@dataclass(frozen=True)
class ColumnRoles:
    """Columns, as the file spells them."""

    label: str | None
    dropped: list[str]
    categorical: list[str]
    numeric: list[str]
    kept: list[str]
    inputs: list[str] | None = None
    """The file's column for each of the model's, if they were matched by position."""
    warnings: tuple[FileWarning, ...] = ()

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
            numeric=[layout.column_for(name, "--numeric") for name in options.numeric],
            kept=[layout.column_for(name, "--keep") for name in options.keep],
        )
