"""Reads a table as a data set, and decides which columns hold numbers and which categories."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....core.arrays import check_finite, dimensions
from ....core.errors import InputError, listed, quoted
from ....core.input_spec import Encoded, InstanceEncoding
from ....core.types import Array, Shape
from ...encodings.cells import MISSING, is_missing_number, is_number, match_key
from ...encodings.image import ImageEncoding, PixelTable
from ...encodings.table import (
    CategoryColumn,
    Cells,
    Column,
    DescribeRow,
    NumberColumn,
    TableEncoding,
)
from ...read_options import ReadOptions
from ..dataset import ExampleReader, Examples
from .columns import ColumnRoles, Match, ModelColumns, match_by_position
from .decimal_marks import DecimalMarks
from .identifiers import ID_NAME, counts_rows, is_mixed_id, is_row_index
from .label_column import LabelColumn
from .layout import open_layout
from .scan import OnProgress, TableFile, TableRows, scan
from .texts import is_free_text, text_hint

FEW_VALUES = 20  # A column with no more distinct values than this can be categories, whatever they look like.


def open_table(
    path: Path,
    options: ReadOptions,
    encoding: InstanceEncoding | None,
    on_progress: OnProgress,
    *,
    is_training: bool,
) -> ExampleReader:
    """`encoding` is that of the model that the table is for, if there is one yet."""
    shape, model = options.image_shape(), _model_columns(encoding)
    if shape and isinstance(encoding, TableEncoding):
        raise InputError(
            "--shape is for a table of pixels, and this model was not made from images"
        )
    layout = open_layout(path, options, model.names if model else ())
    match = Match(
        ColumnRoles.of(layout, options, model.label if model else None, is_training=is_training)
    )
    if model and layout.header is None:
        match = match_by_position(layout, options, match.roles, model)
        layout = replace(
            layout, width=len(layout.names)
        )  # The model may take an empty column at the end.
    marks, label_column = DecimalMarks(options.decimal, layout.grid), LabelColumn(match.roles.label)
    file = scan(layout, [marks.observe, label_column.observe], on_progress)

    def chunks(count: int) -> Iterator[Examples]:
        for rows in file.chunks(count):
            table = Table(file, rows, match, marks, shape)
            warnings = [
                *file.warnings,
                *match.warnings,
                *(table.counter_warnings() if is_training else ()),
            ]
            labels, kept = label_column.labels(rows), rows.picked(match.roles.kept)
            yield Examples(
                layout.grid.name, table, labels, warnings=warnings, start=rows.start, kept=kept
            )

    return ExampleReader(layout.grid.name, file.length, chunks, file.row_bytes)


def _model_columns(encoding: InstanceEncoding | None) -> ModelColumns | None:
    if isinstance(encoding, TableEncoding):
        return ModelColumns(
            [column.name for column in encoding.columns], encoding.label, encoding.unused
        )
    if isinstance(encoding, ImageEncoding) and encoding.table:
        return ModelColumns(
            encoding.table.pixels, encoding.table.label, encoding.table.unused, are_pixels=True
        )
    return None


class Table:
    """Records that are some of a table's rows, or all of them."""

    def __init__(
        self,
        file: TableFile,
        rows: TableRows,
        match: Match,
        marks: DecimalMarks,
        shape: Shape | None,
    ) -> None:
        self._layout, self._name, self._rows, self._marks = (
            file.layout,
            file.layout.grid.name,
            rows,
            marks,
        )
        self._roles, self._matched, self._shape = match.roles, match.inputs, shape

    def __len__(self) -> int:
        return len(self._rows.lines)

    def learn(self, indices: Array) -> TableEncoding | ImageEncoding:
        if self._shape:
            return self._learn_pixels(self._shape, indices)
        columns, unused = [], {}
        for name in self._rows.columns:
            if name != self._roles.label:
                learnt = self._learn_column(name, indices)
                unused.update({name: learnt}) if isinstance(learnt, str) else columns.append(learnt)
        if not columns:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in unused.items())
            raise InputError(f"{self._name} has no column to learn from{reasons}")
        return TableEncoding(columns=tuple(columns), label=self._roles.label, unused=unused)

    def learn_as_numbers(self, indices: Array) -> TableEncoding | ImageEncoding:
        """Returns an encoding that takes each column as a number, by name, for a model that was trained elsewhere."""
        if self._shape:
            return self._learn_pixels(self._shape, indices)
        names = self._unflagged()
        columns = tuple(
            self._number_column(name, self._only_numbers(name, indices), indices) for name in names
        )
        unused = dict.fromkeys(self._others(names), "as asked")
        return TableEncoding(columns=columns, label=self._roles.label, unused=unused)

    def counter_warnings(self) -> Iterator[str]:
        """Warns of a column that will be learnt although it counts the rows."""
        left_out = {self._roles.label, *self._roles.dropped, *self._layout.unnamed}
        for name, cells in self._rows.columns.items():
            if name not in left_out and counts_rows(cells) and not is_row_index(name, cells):
                yield f"{quoted(name)} counts the rows of {self._name}; if it is an index, pass --drop {quoted(name)}"

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        """Encodes rows. A model not trained on a table gets the columns that no flag names, as numbers, in order."""
        if not isinstance(encoding, TableEncoding):
            pixels = (
                encoding.table.pixels
                if isinstance(encoding, ImageEncoding) and encoding.table
                else ()
            )
            dtype = (
                np.float32 if isinstance(encoding, ImageEncoding) else np.float64
            )  # Other numbers may be long ids.
            rows = self._as_array(
                self._matched or self._by_name(pixels) or self._unflagged(), indices, dtype
            )
            return Encoded(rows.reshape(len(rows), *self._shape or [-1]), [])
        names = self._matched or encoding.match_columns(list(self._rows.columns), self._name)[0]
        cells = [
            self._cells(name, indices, as_numbers=isinstance(column, NumberColumn))
            for name, column in zip(names, encoding.columns, strict=True)
        ]
        return encoding.encode(cells, self._row_describer(indices))

    def _learn_column(self, name: str, indices: Array) -> Column | str:
        """Returns the column's encoding, or the reason why it is left out."""
        is_asked_for = name in self._roles.categorical
        if name in self._roles.dropped:
            return "as asked"
        if name in self._layout.unnamed:
            return "it has no name"
        if not is_asked_for and is_row_index(name, self._rows.columns[name]):
            return "it is a row index or an id; rename it if it is a measurement"
        if not is_asked_for and self._holds_numbers(name):
            cells = self._cells(name, indices, as_numbers=True)
            return (
                self._number_column(name, cells, indices) if set(cells) - {None} else "it is empty"
            )
        texts = [self._rows.columns[name][row] for row in indices.tolist()]
        distinct = len({match_key(text) for text in set(texts)} - MISSING)
        if distinct > max(FEW_VALUES, len(texts) / 2) and not is_asked_for:
            return (
                text_hint(name)
                if is_free_text(texts)
                else "most rows have a value of their own, as with ids or dates"
            )
        return CategoryColumn.learn(name, texts) if distinct else "it is empty"

    def _number_column(self, name: str, cells: Cells, indices: Array) -> NumberColumn:
        commas = self._marks.mark_of(name) == "comma" or "comma" in self._marks.in_file
        return NumberColumn.learn(name, cells, self._row_describer(indices), decimal_comma=commas)

    def _holds_numbers(self, name: str) -> bool:
        if self._marks.is_numeric(name):
            return True
        cells = self._rows.columns[name]
        counts = {
            cell: count for cell, count in Counter(cells).items() if not is_missing_number(cell)
        }
        others, rows = [cell for cell in counts if not is_number(cell)], sum(counts.values())
        numbers, numeric_share = (
            counts.keys() - others,
            1 - sum(counts[cell] for cell in others) / rows,
        )
        is_mostly_numbers = numeric_share > 0.5 and (
            numeric_share >= 0.9 or len(numbers) > FEW_VALUES
        )
        if is_mostly_numbers and not is_mixed_id(name, numbers, others, rows):
            raise InputError(
                f"{self._layout.grid.where(self._rows.lines[cells.index(others[0])])}: {quoted(name)} is "
                f"{quoted(others[0])}, in a column of numbers; fix it, or pass --categorical {quoted(name)} or "
                f"--drop {quoted(name)}"
            )
        return False

    def _learn_pixels(self, shape: Shape, indices: Array) -> ImageEncoding:
        names = self._unflagged()
        image = ImageEncoding.of_pixels(
            self._as_array(names, indices, np.float32).reshape(len(indices), *shape)
        )
        table = PixelTable(
            pixels=tuple(names), label=self._roles.label, unused=tuple(self._others(names))
        )
        return image.model_copy(update={"table": table})

    def _unflagged(self) -> list[str]:
        """Returns the columns that have a name, which no flag gives. With a shape, ids are left out if they must be."""
        left_out = {
            self._roles.label,
            *self._roles.dropped,
            *self._roles.kept,
            *self._layout.unnamed,
        }
        if not (names := [name for name in self._rows.columns if name not in left_out]):
            raise InputError(f"{self._name} has no column left")
        if self._shape and len(names) != (count := math.prod(self._shape)):
            names = [name for name in names if not ID_NAME.fullmatch(name)]
            if len(names) != count:
                raise InputError(
                    f"--shape {dimensions(self._shape)} needs {count} columns of pixels, and {self._name} has "
                    f"{len(names)} ({listed(names, 3)}); name any others with --label or --drop"
                )
        return names

    def _others(self, inputs: list[str]) -> list[str]:
        used = {*inputs, self._roles.label}
        return [name for name in self._rows.columns if name not in used]

    def _by_name(self, pixels: Sequence[str]) -> list[str]:
        """Returns the file's spelling of each of a model's columns, or nothing if it has none of them."""
        spelling = {match_key(name): name for name in self._rows.columns}
        found = [spelling.get(match_key(name)) for name in pixels]
        if None in found and any(found):
            raise InputError(
                f"{self._name} has no column {quoted(pixels[found.index(None)])}, which holds a pixel"
            )
        return list(filter(None, found))

    def _as_array(self, names: list[str], indices: Array, dtype: type[np.floating]) -> Array:
        with np.errstate(over="ignore"):
            rows = np.stack(
                [np.array(self._only_numbers(name, indices), dtype) for name in names], 1
            )
        check_finite(rows, self._name)
        return rows

    def _only_numbers(self, name: str, indices: Array) -> Cells:
        cells = self._cells(name, indices, as_numbers=True)
        if set(map(type, cells)) != {float}:
            row = next(row for row, cell in enumerate(cells) if not isinstance(cell, float))
            raise InputError(
                f"{self._row_describer(indices)(row)}: {quoted(name)} is {quoted(cells[row] or '')}, and this model "
                f"takes a number in every cell; fix it, or pass --drop {quoted(name)}"
            )
        return cells

    def _row_describer(self, indices: Array) -> DescribeRow:
        return lambda row: self._layout.grid.where(self._rows.lines[indices[row]])

    def _cells(self, name: str, indices: Array, *, as_numbers: bool) -> Cells:
        column = self._rows.columns[name]
        cells = [column[row] for row in indices.tolist()]
        return self._marks.read(name, cells) if as_numbers else cells
