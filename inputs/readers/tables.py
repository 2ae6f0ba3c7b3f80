"""Reads a CSV file as a data set, and decides which column is the label and which hold numbers."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.arrays import as_rows
from ...core.errors import InputError, quoted
from ...core.input_spec import Encoded, InstanceEncoding
from ...core.types import Array
from ..encodings.cells import MISSING, MISSING_NUMBER, DecimalMark, is_number, match_key, read_number
from ..encodings.table import CategoryColumn, Cells, Column, DescribeRow, NumberColumn, TableEncoding
from .csv_files import CsvFile, CsvRows, OnProgress, open_csv
from .dataset import Examples, ReadOptions
from .decimal_marks import DecimalMarks
from .labels import LabelColumn
from .source import Source
from .texts import is_free_text, text_hint

FEW_VALUES = 20  # A column with no more distinct values than this can be categories, whatever they look like.


def open_table(
    path: Path, read_options: ReadOptions, model_encoding: TableEncoding | None, on_progress: OnProgress
) -> Source:
    """`model_encoding` is the encoding of the model that the table is for, if there is one yet."""
    names = [*(column.name for column in model_encoding.columns), model_encoding.label] if model_encoding else []
    expected = list(filter(None, [*names, read_options.label]))
    marks = DecimalMarks(read_options.decimal)
    label_column = LabelColumn(read_options.label or (model_encoding.label if model_encoding else None))
    file = open_csv(path, expected, read_options.encoding, [marks.observe, label_column.observe], on_progress)
    flagged = FlaggedColumns(
        label=None if read_options.label is None else file.column_for(read_options.label, "--label"),
        dropped=[file.column_for(name, "--drop") for name in read_options.drop],
        categorical=[file.column_for(name, "--categorical") for name in read_options.categorical],
        kept=[file.column_for(name, "--keep") for name in read_options.keep],
    )

    def chunks(count: int) -> Iterator[Examples]:
        for rows in file.chunks(count):
            table, kept = Table(file, rows, flagged, marks), {name: rows.columns[name] for name in flagged.kept}
            yield Examples(str(path), table, label_column.labels(rows), start=rows.start, kept=kept)

    return Source(str(path), file.length, chunks, file.row_bytes)


class FlaggedColumns(NamedTuple):
    """The columns that flags name, as the file spells them."""

    label: str | None
    dropped: list[str]
    categorical: list[str]
    kept: list[str]


class Table:
    """Records that are some of a CSV file's rows, or all of them."""

    def __init__(self, file: CsvFile, rows: CsvRows, flagged: FlaggedColumns, marks: DecimalMarks) -> None:
        self._file, self._rows, self._marks = file, rows, marks
        self.label, self._dropped, self._categorical, self._kept = flagged

    def __len__(self) -> int:
        return len(self._rows.lines)

    def learn(self, indices: Array) -> TableEncoding:
        columns, unused = [], {}
        for name in self._rows.columns:
            if name != self.label:
                learnt = self._learn_column(name, indices)
                unused.update({name: learnt}) if isinstance(learnt, str) else columns.append(learnt)
        if not columns:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in unused.items())
            raise InputError(f"{self._file.path} has no column to learn from{reasons}")
        return TableEncoding(columns=tuple(columns), label=self.label, unused=unused)

    def _learn_column(self, name: str, indices: Array) -> Column | str:
        """Returns the column's encoding, or the reason why it is left out."""
        if name in self._dropped:
            return "as asked"
        if name in self._file.unnamed:
            return "it has no name"
        if name not in self._categorical and self._holds_numbers(name):
            cells = self._cells(name, indices, as_numbers=True)
            return self._number_column(name, cells, indices) if set(cells) - {None} else "it is empty"
        texts = [self._rows.columns[name][row] for row in indices.tolist()]
        distinct = len({match_key(text) for text in set(texts)} - MISSING)
        if distinct > max(FEW_VALUES, len(texts) / 2) and name not in self._categorical:
            return (
                text_hint(name)
                if is_free_text(texts)
                else "most rows have a value of their own, as with names or dates"
            )
        return CategoryColumn.learn(name, texts) if distinct else "it is empty"

    def _number_column(self, name: str, cells: Cells, indices: Array) -> NumberColumn:
        commas = self._marks.mark_of(name, self._file) == "comma" or "comma" in self._marks.in_file
        return NumberColumn.learn(name, cells, self._row_describer(indices), decimal_comma=commas)

    def learn_as_numbers(self, indices: Array) -> TableEncoding:
        """Returns an encoding that takes each column as a number, by name, for a model that was trained elsewhere."""
        cells = self._all_numbers(indices)
        columns = tuple(self._number_column(name, column, indices) for name, column in cells.items())
        unused = {name: "as asked" for name in self._rows.columns if name not in cells and name != self.label}
        return TableEncoding(columns=columns, label=self.label, unused=unused)

    def _holds_numbers(self, name: str) -> bool:
        if self._marks.is_numeric(name):
            return True
        cells = self._rows.columns[name]
        counts = {cell: count for cell, count in Counter(cells).items() if match_key(cell) not in MISSING_NUMBER}
        others = [cell for cell in counts if not is_number(cell)]
        numeric_share = 1 - sum(counts[cell] for cell in others) / sum(counts.values())
        if numeric_share > 0.5 and (numeric_share >= 0.9 or len(counts) - len(others) > FEW_VALUES):
            raise InputError(
                f"{self._file.path}, line {self._rows.lines[cells.index(others[0])]}: {quoted(name)} is "
                f"{quoted(others[0])}, in a column of numbers; fix it, or pass --categorical {quoted(name)} or "
                f"--drop {quoted(name)}"
            )
        return False

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        """Encodes rows. A model not trained on a table gets the columns that no flag names, as numbers, in order."""
        if not isinstance(encoding, TableEncoding):
            return Encoded(as_rows(np.array(list(self._all_numbers(indices).values())).T, str(self._file.path)), [])
        names, _ = encoding.match_columns(list(self._rows.columns), str(self._file.path))
        cells = [
            self._cells(name, indices, as_numbers=isinstance(column, NumberColumn))
            for name, column in zip(names, encoding.columns, strict=True)
        ]
        return encoding.encode(cells, self._row_describer(indices))

    def _all_numbers(self, indices: Array) -> dict[str, Cells]:
        left_out = {self.label, *self._dropped, *self._kept, *self._file.unnamed}
        names = [name for name in self._rows.columns if name not in left_out]
        columns = {name: self._cells(name, indices, as_numbers=True) for name in names}
        if not columns:
            raise InputError(f"{self._file.path} has no column left")
        for name, cells in columns.items():
            for row, cell in enumerate(cells):
                if not isinstance(cell, float):
                    raise InputError(
                        f"{self._row_describer(indices)(row)}: {quoted(name)} is {quoted(cell or '')}, and this model "
                        f"takes a number in every cell; fix it, or pass --drop {quoted(name)}"
                    )
        return columns

    def _row_describer(self, indices: Array) -> DescribeRow:
        return lambda row: f"{self._file.path}, line {self._rows.lines[indices[row]]}"

    def _cells(self, name: str, indices: Array, *, as_numbers: bool) -> Cells:
        column = self._rows.columns[name]
        cells = [column[row] for row in indices.tolist()]
        if not as_numbers:
            return cells
        mark = self._marks.mark_of(name, self._file)
        values = {cell: _cell_value(cell, mark) for cell in set(cells)}
        return [values[cell] for cell in cells]


def _cell_value(cell: str, mark: DecimalMark) -> float | str | None:
    """Returns a number, None for an empty cell, or else the cell itself."""
    if (number := read_number(cell, mark)) is not None:
        return number
    return None if match_key(cell) in MISSING_NUMBER else cell
