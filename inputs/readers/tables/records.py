"""Reads a table as a data set, and decides which columns hold numbers and which categories."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ....core.arrays import dimensions
from ....core.batch import Encoded
from ....core.disclosure import MIN_SHARING_ROWS
from ....core.encoding import InstanceEncoding, TableColumns
from ....core.errors import InputError, listed, quoted
from ....core.locations import Locator
from ....core.types import Array, Shape
from ...encodings.category_column import CategoryColumn
from ...encodings.cells import is_free_text, is_missing_number, is_number, match_key, text_hint
from ...encodings.image import ImageEncoding, PixelTable
from ...encodings.notation import NumberReader
from ...encodings.number_column import NumberColumn
from ...encodings.table import Column, TableEncoding
from ...read_options import ReadOptions
from ..dataset import ExampleReader, Examples, OnProgress
from . import open_layout
from .columns import ColumnRoles
from .grid import Layout, is_word
from .ids import ID_NAME, has_padded_codes, is_mixed_id, is_row_index
from .label_column import LabelColumn
from .notations import Notations
from .positions import PositionMatcher
from .scan import Observer, TableRows, scan

NO_COLUMNS = TableColumns(inputs=(), label=None, unused=())
FEW_VALUES = 20
"""A column with no more distinct values than this can be categories, whatever they look like."""
MIN_DISTINCT_SHARE = 0.9


def open_table(
    path: Path,
    options: ReadOptions,
    encoding: InstanceEncoding,
    classes: Sequence[str],
    on_progress: OnProgress,
    *,
    is_training: bool,
) -> ExampleReader:
    """Opens a table for a model with this encoding and these classes."""
    shape = options.image_shape()
    model = encoding.table_columns or NO_COLUMNS
    if shape and encoding.has_cells:
        raise InputError(
            "--shape is for a table of pixels, and this model was not made from images"
        )
    layout = open_layout(path, options, model.names)
    layout = replace(layout, known_values=[*model.categories, *classes])
    roles = ColumnRoles.of(layout, options, model.label, is_training=is_training)
    is_by_position = bool(model.inputs) and layout.header is None
    filled_width = layout.width
    if is_by_position:
        # The model may take an empty column at the end.
        layout = replace(layout, width=len(layout.names))
    notations = Notations(layout.grid, options)
    label_column = LabelColumn(layout.grid, options, is_training=is_training)
    observers: list[Observer] = [notations.observe, partial(label_column.observe, roles.label)]
    file = scan(layout, observers, on_progress, keep_bad_rows=options.keep_bad_rows)
    if is_by_position:
        matcher = PositionMatcher(file, filled_width, model, classes)
        roles = matcher.match(roles, options, are_pixels=encoding.has_pixels)
    if options.keep_bad_rows:
        notations.take_as_numbers(_number_columns(file.names, roles, model))

    def chunks(count: int) -> Iterator[Examples]:
        for rows in file.chunks(count):
            yield Examples(
                layout.grid.name,
                Table(layout, rows, roles, notations, shape),
                label_column.labels(roles.label, rows),
                has_markers=label_column.has_markers,
                warnings=[*file.warnings, *roles.warnings, *label_column.warnings],
                start=rows.start,
                kept=rows.picked(roles.kept),
                places=rows.locator(layout.grid),
                faults=rows.faults,
            )

    return ExampleReader(layout.grid.name, file.length, chunks, file.row_bytes, file.first_fault)


def _number_columns(names: Sequence[str], roles: ColumnRoles, model: TableColumns) -> list[str]:
    """Returns those of a file's columns that a model takes as numbers."""
    if roles.inputs:
        pairs = zip(roles.inputs, model.inputs, strict=True)
        return [own for own, name in pairs if name not in model.categorical]
    if not model.inputs:
        return [name for name in names if name not in (roles.label, *roles.dropped, *roles.kept)]
    keys = {match_key(name) for name in model.inputs if name not in model.categorical}
    return [name for name in names if match_key(name) in keys]


@dataclass(frozen=True)
class Table:
    """Records that are some of a table's rows, or all of them."""

    layout: Layout
    rows: TableRows
    roles: ColumnRoles
    notations: Notations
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
        return self._encoding(columns, unused)

    def learn_as_numbers(self, indices: Array) -> TableEncoding | ImageEncoding:
        """Returns an encoding that takes each column as a number, for a model trained elsewhere."""
        if self.shape:
            return self._learn_pixels(self.shape, indices)
        names = self._unflagged()
        for name in names:
            self._only_numbers(name, indices)
        columns: list[Column] = [self._number_column(name, indices) for name in names]
        return self._encoding(columns, dict.fromkeys(self._other_columns(names), "as asked"))

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        """Encodes rows. A model that has no columns gets those that no flag names, as numbers."""
        if isinstance(encoding, TableEncoding):
            names = self.roles.inputs
            if not names:
                names, _ = encoding.match_columns(list(self.rows.columns), self.name)
            cells = [self._cells(name, indices) for name in names]
            notations = list(map(self.notations.of, names))
            return encoding.encode_cells(cells, self.locator.take(indices), notations)
        model = encoding.table_columns or NO_COLUMNS
        names = self.roles.inputs or self._by_name(model.inputs) or self._unflagged()
        # Numbers other than pixels may be long ids.
        dtype = np.float32 if encoding.has_pixels else np.float64
        rows = self._as_array(names, indices, dtype)
        return Encoded(rows.reshape(len(rows), *self.shape or [-1]))

    def _encoding(self, columns: list[Column], unused: dict[str, str]) -> TableEncoding:
        label = self.roles.label
        in_order = [name for name in self.rows.columns if name not in unused]
        position = in_order.index(label) if label in in_order else None
        return TableEncoding(
            columns=tuple(columns), label=label, label_position=position, unused=unused
        )

    def _learn_column(self, name: str, indices: Array) -> Column | str:
        """Returns the column's encoding, or the reason why it is left out."""
        if name in self.roles.dropped:
            return "as asked"
        if name in self.roles.categorical:
            return self._category_column(name, indices)
        if name in self.roles.numeric:
            return self._number_column(name, indices)
        if name in self.layout.unnamed:
            return "it has no name"
        all_cells = self.rows.columns[name]
        if is_row_index(name, all_cells) or self._is_index_of_copies(name):
            return f"it is a row index or an id; to learn it, pass --numeric {quoted(name)}"
        cells = self._cells(name, indices)
        are_codes = len(set(all_cells)) <= FEW_VALUES and has_padded_codes(all_cells)
        if self.notations.is_numeric(name) and not are_codes:
            if all(map(is_missing_number, cells)):
                return "it is empty"
            return self._number_column(name, indices)

        if not self.notations.is_numeric(name):
            self._refuse_stray_word(name)
        distinct = len(set(map(match_key, set(cells))) - {""})
        if distinct <= max(FEW_VALUES, len(cells) / 2):
            return self._category_column(name, indices)
        if is_free_text(cells):
            return text_hint(name)
        return "most rows have a value of their own, as with ids or dates"

    def _is_index_of_copies(self, name: str) -> bool:
        """Returns whether a column is an index once whole rows that were copied count once."""
        firsts = self._distinct_rows
        cells = self.rows.columns[name]
        if len(firsts) == len(self) or not is_row_index(name, [cells[row] for row in firsts]):
            return False
        # Rows are alike by chance too, unless the other columns would tell them apart.
        others = [self.rows.columns[other] for other in self._other_columns([name])]
        return len(set(map(hash, zip(*others, strict=True)))) > MIN_DISTINCT_SHARE * len(firsts)

    @cached_property
    def _distinct_rows(self) -> list[int]:
        """The index of one row of each set of copies."""
        hashes = map(hash, zip(*self.rows.columns.values(), strict=True))
        return list({own: row for row, own in enumerate(hashes)}.values())

    def _number_column(self, name: str, indices: Array) -> NumberColumn:
        cells = self._cells(name, indices)
        return NumberColumn.learn(name, cells, self.locator.take(indices), self.notations.of(name))

    def _category_column(self, name: str, indices: Array) -> CategoryColumn | str:
        column = CategoryColumn.learn(name, self._cells(name, indices), self.notations.of(name))
        if column.categories:
            return column
        if column.other_rows:
            return f"none of its values is in {MIN_SHARING_ROWS} rows or more"
        return "it is empty"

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
        """Returns the file's spelling of each of a model's columns, or none if one has no names."""
        spelling = {match_key(name): name for name in self.rows.columns}
        absent = [name for name in pixels if match_key(name) not in spelling]
        if not absent:
            return [spelling[match_key(name)] for name in pixels]
        if _count_up(self._unflagged()) or (_count_up(pixels) and len(absent) == len(pixels)):
            return []
        raise InputError(f"{self.name} has no column {quoted(absent[0])}, which holds a pixel")

    def _as_array(self, names: list[str], indices: Array, dtype: type[np.floating]) -> Array:
        return np.stack([self._only_numbers(name, indices).astype(dtype) for name in names], 1)

    def _only_numbers(self, name: str, indices: Array) -> Array:
        cells = self._cells(name, indices)
        locator = self.locator.take(indices)
        is_number_cell = {cell: is_number(cell) for cell in set(cells)}
        if not all(is_number_cell.values()):
            row = [is_number_cell[cell] for cell in cells].index(False)
            raise InputError.at(
                locator.row(row).cell(name),
                f"is {quoted(cells[row])}, and this model takes a number in every cell; "
                f"fix it, or pass --drop {quoted(name)}",
            )
        return NumberReader(name, self.notations.of(name)).read(cells, locator)

    def _cells(self, name: str, indices: Array) -> list[str]:
        column = self.rows.columns[name]
        return [column[row] for row in indices.tolist()]


def _count_up(names: Sequence[str]) -> bool:
    """Returns whether names are only the columns' positions."""
    first = int(names[0]) if names[0].isdecimal() else 0
    return list(names) == list(map(str, range(first, first + len(names))))
