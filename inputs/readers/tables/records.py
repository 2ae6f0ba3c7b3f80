"""Reads a table as a data set, and decides which columns hold numbers and which categories."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ....core.arrays import FLOAT32_MAX, dimensions
from ....core.batch import Encoded
from ....core.encoding import InstanceEncoding, TableColumns
from ....core.errors import InputError, listed, quoted
from ....core.locations import Locator
from ....core.types import Array, Shape
from ...encodings.cells import (
    MISSING,
    is_free_text,
    is_number,
    match_key,
    text_hint,
)
from ...encodings.columns import CategoryColumn, Cells, Column, NumberColumn
from ...encodings.image import ImageEncoding, PixelTable
from ...encodings.table import TableEncoding
from ...read_options import ReadOptions
from ..dataset import ExampleReader, Examples, OnProgress
from . import open_layout
from .columns import (
    ID_NAME,
    ColumnRoles,
    all_names,
    counts_rows,
    is_mixed_id,
    is_row_index,
    match_by_position,
)
from .grid import Layout, is_word
from .scan import TableRows, scan
from .values import DecimalMarks, LabelColumn

NO_COLUMNS = TableColumns(inputs=(), label=None, unused=())
FEW_VALUES = 20
"""A column with no more distinct values than this can be categories, whatever they look like."""


def open_table(
    path: Path,
    options: ReadOptions,
    encoding: InstanceEncoding,
    on_progress: OnProgress,
    *,
    is_training: bool,
) -> ExampleReader:
    """Opens a table for a model with this encoding."""
    shape = options.image_shape()
    model = encoding.table_columns or NO_COLUMNS
    if shape and encoding.has_cells:
        raise InputError(
            "--shape is for a table of pixels, and this model was not made from images"
        )
    layout = open_layout(path, options, all_names(model))
    roles = ColumnRoles.of(layout, options, model.label, is_training=is_training)
    if model.inputs and layout.header is None:
        roles = match_by_position(layout, options, roles, model, are_pixels=encoding.has_pixels)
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

    @cached_property
    def locator(self) -> Locator:
        return self.rows.locator(self.layout.grid)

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
        model = encoding.table_columns or NO_COLUMNS
        if encoding.has_cells:
            names = self.roles.inputs
            if not names:
                names, _ = encoding.match_columns(list(self.rows.columns), self.name)
            cells = []
            for name, own in zip(names, model.inputs, strict=True):
                read = self._texts if own in model.categorical else self._numbers
                cells.append(read(name, indices))
            return encoding.encode_cells(cells, self.locator.take(indices))
        names = self.roles.inputs or self._by_name(model.inputs) or self._unflagged()
        # Numbers other than pixels may be long ids.
        dtype = np.float32 if encoding.has_pixels else np.float64
        rows = self._as_array(names, indices, dtype)
        return Encoded(rows.reshape(len(rows), *self.shape or [-1]))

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
            cells = self._numbers(name, indices)
            if not set(cells) - {None}:
                return "it is empty"
            return self._number_column(name, cells, indices)

        texts = self._texts(name, indices)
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
        return NumberColumn.learn(name, cells, self.locator.take(indices), decimal_comma=commas)

    def _refuse_stray_word(self, name: str) -> None:
        """Refuses a column that has words, if it is mostly numbers and is no id."""
        cells = self.rows.columns[name]
        counts = Counter(cells)
        numbers = list(filter(is_number, counts))
        words = list(filter(is_word, counts))
        rows = sum(counts[cell] for cell in (*numbers, *words))
        share = sum(counts[cell] for cell in numbers) / rows
        is_mostly_numbers = share >= 0.9 or (share > 0.5 and len(numbers) > FEW_VALUES)
        if is_mostly_numbers and not is_mixed_id(name, numbers, words, rows):
            raise InputError.at(
                self.locator.row(cells.index(words[0])).cell(name),
                f"is {quoted(words[0])}, in a column of numbers; "
                f"fix it, or pass --categorical {quoted(name)} or --drop {quoted(name)}",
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
        if max(rows.max(), -rows.min()) > FLOAT32_MAX:
            row, column = np.argwhere(np.abs(rows) > FLOAT32_MAX)[0]
            name = names[column]
            cell = self.rows.columns[name][indices[row]]
            problem = f"is {quoted(cell)}, which is not a finite float32"
            raise InputError.at(self.locator.row(indices[row]).cell(name), problem)
        return rows

    def _only_numbers(self, name: str, indices: Array) -> Cells:
        cells = self._numbers(name, indices)
        if set(map(type, cells)) != {float}:
            row = next(row for row, cell in enumerate(cells) if not isinstance(cell, float))
            raise InputError.at(
                self.locator.row(indices[row]).cell(name),
                f"is {quoted(cells[row] or '')}, and this model takes a number in every cell; "
                f"fix it, or pass --drop {quoted(name)}",
            )
        return cells

    def _numbers(self, name: str, indices: Array) -> Cells:
        return self.marks.read(name, self._texts(name, indices))

    def _texts(self, name: str, indices: Array) -> list[str]:
        column = self.rows.columns[name]
        return [column[row] for row in indices.tolist()]
