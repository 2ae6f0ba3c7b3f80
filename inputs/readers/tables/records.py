"""Reads a table as a data set, and decides which columns hold numbers and which categories."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
from ..dataset import ExampleReader, Examples, OnProgress
from . import open_layout
from .columns import (
    ID_NAME,
    ColumnRoles,
    ModelColumns,
    counts_rows,
    is_mixed_id,
    is_row_index,
    match_by_position,
)
from .grid import Layout
from .scan import TableRows, scan
from .texts import is_free_text, text_hint
from .values import DecimalMarks, LabelColumn

FEW_VALUES = 20
"""A column with no more distinct values than this can be categories, whatever they look like."""


def open_table(
    path: Path,
    options: ReadOptions,
    encoding: InstanceEncoding | None,
    on_progress: OnProgress,
    *,
    is_training: bool,
) -> ExampleReader:
    """Opens a table. `encoding` is that of the model that it is for, if there is one yet."""
    shape = options.image_shape()
    model = _model_columns(encoding)
    if shape and model and not model.are_pixels:
        raise InputError(
            "--shape is for a table of pixels, and this model was not made from images"
        )
    layout = open_layout(path, options, model.names if model else ())
    roles = ColumnRoles.of(layout, options, model.label if model else None, is_training=is_training)
    if model and layout.header is None:
        roles = match_by_position(layout, options, roles, model)
        # The model may take an empty column at the end.
        layout = replace(layout, width=len(layout.names))
    marks = DecimalMarks(options.decimal, layout.grid)
    label_column = LabelColumn(roles.label)
    file = scan(layout, [marks.observe, label_column.observe], on_progress)

    def chunks(count: int) -> Iterator[Examples]:
        for rows in file.chunks(count):
            table = Table(layout, rows, roles, marks, shape)
            warnings = [*file.warnings, *roles.warnings]
            if is_training:
                warnings += table.counter_warnings()
            yield Examples(
                layout.grid.name,
                table,
                label_column.labels(rows),
                warnings=warnings,
                start=rows.start,
                kept=rows.picked(roles.kept),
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


@dataclass(frozen=True)
class Table:
    """Records that are some of a table's rows, or all of them."""

    layout: Layout
    rows: TableRows
    roles: ColumnRoles
    marks: DecimalMarks
    shape: Shape | None
    """Of the image that each row is, if the user gave one."""

    def __len__(self) -> int:
        return len(self.rows.lines)

    @property
    def name(self) -> str:
        return self.layout.grid.name

    def learn(self, indices: Array) -> TableEncoding | ImageEncoding:
        if self.shape:
            return self._learn_pixels(self.shape, indices)
        columns = []
        unused = {}
        for name in self._other_columns([]):
            learnt = self._learn_column(name, indices)
            if isinstance(learnt, str):
                unused[name] = learnt
            else:
                columns.append(learnt)
        if not columns:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in unused.items())
            raise InputError(f"{self.name} has no column to learn from{reasons}")
        return TableEncoding(columns=tuple(columns), label=self.roles.label, unused=unused)

    def learn_as_numbers(self, indices: Array) -> TableEncoding | ImageEncoding:
        """Returns an encoding that takes each column as a number, for a model trained elsewhere."""
        if self.shape:
            return self._learn_pixels(self.shape, indices)
        names = self._unflagged()
        columns = [
            self._number_column(name, self._only_numbers(name, indices), indices) for name in names
        ]
        unused = dict.fromkeys(self._other_columns(names), "as asked")
        return TableEncoding(columns=tuple(columns), label=self.roles.label, unused=unused)

    def counter_warnings(self) -> Iterator[str]:
        """Warns of a column that will be learnt although it counts the rows."""
        for name in self._other_columns([*self.roles.dropped, *self.layout.unnamed]):
            cells = self.rows.columns[name]
            if counts_rows(cells) and not is_row_index(name, cells):
                yield (
                    f"{quoted(name)} counts the rows of {self.name}; "
                    f"if it is an index, pass --drop {quoted(name)}"
                )

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        """Encodes rows. A model that has no columns gets those that no flag names, as numbers."""
        if not isinstance(encoding, TableEncoding):
            model = _model_columns(encoding)
            pixels = model.inputs if model else ()
            # Other numbers may be long ids.
            dtype = np.float32 if isinstance(encoding, ImageEncoding) else np.float64
            names = self.roles.inputs or self._by_name(pixels) or self._unflagged()
            rows = self._as_array(names, indices, dtype)
            return Encoded(rows.reshape(len(rows), *self.shape or [-1]), [])
        names = self.roles.inputs or encoding.match_columns(list(self.rows.columns), self.name)[0]
        cells = [
            self._cells(name, indices, as_numbers=isinstance(column, NumberColumn))
            for name, column in zip(names, encoding.columns, strict=True)
        ]
        return encoding.encode(cells, self._row_describer(indices))

    def _learn_column(self, name: str, indices: Array) -> Column | str:
        """Returns the column's encoding, or the reason why it is left out."""
        if name in self.roles.dropped:
            return "as asked"
        if name in self.layout.unnamed:
            return "it has no name"
        is_categorical = name in self.roles.categorical
        if not is_categorical and is_row_index(name, self.rows.columns[name]):
            return "it is a row index or an id; rename it if it is a measurement"
        if not is_categorical and self.marks.is_numeric(name):
            cells = self._cells(name, indices, as_numbers=True)
            if not set(cells) - {None}:
                return "it is empty"
            return self._number_column(name, cells, indices)

        texts = [self.rows.columns[name][row] for row in indices.tolist()]
        distinct = len({match_key(text) for text in set(texts)} - MISSING)
        if not is_categorical:
            self._refuse_stray_word(name)
        if not distinct:
            return "it is empty"
        if is_categorical or distinct <= max(FEW_VALUES, len(texts) / 2):
            return CategoryColumn.learn(name, texts)
        if is_free_text(texts):
            return text_hint(name)
        return "most rows have a value of their own, as with ids or dates"

    def _number_column(self, name: str, cells: Cells, indices: Array) -> NumberColumn:
        commas = self.marks.mark_of(name) == "comma" or "comma" in self.marks.in_file
        return NumberColumn.learn(name, cells, self._row_describer(indices), decimal_comma=commas)

    def _refuse_stray_word(self, name: str) -> None:
        """Refuses a column that has words, if it is mostly numbers and is no id."""
        cells = self.rows.columns[name]
        counts = Counter(cells)
        numbers = [cell for cell in counts if is_number(cell)]
        words = [cell for cell in counts if not is_number(cell) and not is_missing_number(cell)]
        rows = sum(counts[cell] for cell in (*numbers, *words))
        share = sum(counts[cell] for cell in numbers) / rows
        is_mostly_numbers = share >= 0.9 or (share > 0.5 and len(numbers) > FEW_VALUES)
        if is_mostly_numbers and not is_mixed_id(name, numbers, words, rows):
            where = self.layout.grid.where(self.rows.lines[cells.index(words[0])])
            raise InputError(
                f"{where}: {quoted(name)} is {quoted(words[0])}, in a column of numbers; "
                f"fix it, or pass --categorical {quoted(name)} or --drop {quoted(name)}"
            )

    def _learn_pixels(self, shape: Shape, indices: Array) -> ImageEncoding:
        names = self._unflagged()
        images = self._as_array(names, indices, np.float32).reshape(len(indices), *shape)
        unused = tuple(self._other_columns(names))
        table = PixelTable(pixels=tuple(names), label=self.roles.label, unused=unused)
        return ImageEncoding.of_pixels(images).model_copy(update={"table": table})

    def _unflagged(self) -> list[str]:
        """Returns the named columns that no flag gives. Ids are left out if the shape needs it."""
        names = self._other_columns([*self.roles.dropped, *self.roles.kept, *self.layout.unnamed])
        if not names:
            raise InputError(f"{self.name} has no column left")
        if not self.shape:
            return names
        count = math.prod(self.shape)
        if len(names) != count:
            names = [name for name in names if not ID_NAME.fullmatch(name)]
        if len(names) != count:
            raise InputError(
                f"--shape {dimensions(self.shape)} needs {count} columns of pixels, and "
                f"{self.name} has {len(names)} ({listed(names, 3)}); name any others with --label "
                "or --drop"
            )
        return names

    def _other_columns(self, names: list[str]) -> list[str]:
        """Returns all but these and the label."""
        left_out = {*names, self.roles.label}
        return [name for name in self.rows.columns if name not in left_out]

    def _by_name(self, pixels: Sequence[str]) -> list[str]:
        """Returns the file's spelling of each of a model's columns, or none if it has none."""
        spelling = {match_key(name): name for name in self.rows.columns}
        found = [spelling.get(match_key(name)) for name in pixels]
        if None in found and any(found):
            absent = pixels[found.index(None)]
            raise InputError(f"{self.name} has no column {quoted(absent)}, which holds a pixel")
        return list(filter(None, found))

    def _as_array(self, names: list[str], indices: Array, dtype: type[np.floating]) -> Array:
        with np.errstate(over="ignore"):
            columns = [np.array(self._only_numbers(name, indices), dtype) for name in names]
        rows = np.stack(columns, 1)
        check_finite(rows, self.name)
        return rows

    def _only_numbers(self, name: str, indices: Array) -> Cells:
        cells = self._cells(name, indices, as_numbers=True)
        if set(map(type, cells)) != {float}:
            row = next(row for row, cell in enumerate(cells) if not isinstance(cell, float))
            where = self._row_describer(indices)(row)
            raise InputError(
                f"{where}: {quoted(name)} is {quoted(cells[row] or '')}, and this model takes a "
                f"number in every cell; fix it, or pass --drop {quoted(name)}"
            )
        return cells

    def _row_describer(self, indices: Array) -> DescribeRow:
        return lambda row: self.layout.grid.where(self.rows.lines[indices[row]])

    def _cells(self, name: str, indices: Array, *, as_numbers: bool) -> Cells:
        column = self.rows.columns[name]
        cells = [column[row] for row in indices.tolist()]
        return self.marks.read(name, cells) if as_numbers else cells
