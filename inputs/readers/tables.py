"""Reads a CSV file as a data set, and decides which column is the label and which hold numbers."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ...core.arrays import as_rows
from ...core.errors import InputError, quoted
from ...core.input_spec import Encoded, InstanceEncoding
from ...core.types import Array
from ..encodings.cells import MISSING, MISSING_NUMBER, DecimalMark, match_key, read_number
from ..encodings.table import CategoryColumn, Cells, Column, DescribeRow, NumberColumn, TableEncoding
from .csv_files import CsvFile, read_csv
from .dataset import Dataset, Examples, ReadOptions
from .labels import labels_from_cells
from .texts import is_free_text, text_hint

FEW_VALUES = 20  # A column with no more distinct values than this can be categories, whatever they look like.


def read_table(path: Path, read_options: ReadOptions, model_encoding: TableEncoding | None) -> Dataset:
    """Reads a CSV file. `model_encoding` is the encoding of the model that the table is for, if there is one yet."""
    names = [*(column.name for column in model_encoding.columns), model_encoding.label] if model_encoding else []
    file = read_csv(path, list(filter(None, [*names, read_options.label])), read_options.encoding)
    table = Table(file, read_options)
    label = table.label or file.find(model_encoding.label if model_encoding else None)
    return Dataset(Examples(str(path), table, labels_from_cells(file.columns[label]) if label else None))


class Table:
    def __init__(self, file: CsvFile, read_options: ReadOptions) -> None:
        self._file, self._decimal = file, read_options.decimal
        self.label = None if read_options.label is None else file.column_for(read_options.label, "--label")
        self._dropped = {file.column_for(name, "--drop") for name in read_options.drop}
        self._categorical = {file.column_for(name, "--categorical") for name in read_options.categorical}
        self._parsed_columns: dict[str, _ParsedColumn] = {}

    def __len__(self) -> int:
        return len(self._file.lines)

    def learn(self, indices: Array) -> TableEncoding:
        columns, unused = [], {}
        for name in self._file.columns:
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
        texts = [self._file.columns[name][row] for row in indices.tolist()]
        distinct = len({match_key(text) for text in set(texts)} - MISSING)
        if distinct > max(FEW_VALUES, len(texts) / 2) and name not in self._categorical:
            return (
                text_hint(name)
                if is_free_text(texts)
                else "most rows have a value of their own, as with names or dates"
            )
        return CategoryColumn.learn(name, texts) if distinct else "it is empty"

    def _number_column(self, name: str, cells: Cells, indices: Array) -> NumberColumn:
        commas = self._decimal_mark(name) == "comma" or "comma" in self._marks_in_file
        return NumberColumn.learn(name, cells, self._row_describer(indices), decimal_comma=commas)

    def learn_as_numbers(self, indices: Array) -> TableEncoding:
        """Returns an encoding that takes each column as a number, by name, for a model that was trained elsewhere."""
        cells = self._all_numbers(indices)
        columns = tuple(self._number_column(name, column, indices) for name, column in cells.items())
        unused = {name: "as asked" for name in self._file.columns if name not in cells}
        return TableEncoding(columns=columns, label=None, unused=unused)

    def _holds_numbers(self, name: str) -> bool:
        parsed = self._parsed(name)
        numeric_share = parsed.numeric_share()
        if 0.5 < numeric_share < 1 and (
            numeric_share >= 0.9 or len(parsed.counts) - len(parsed.non_numbers) > FEW_VALUES
        ):
            line = self._file.lines[self._file.columns[name].index(parsed.non_numbers[0])]
            raise InputError(
                f"{self._file.path}, line {line}: {quoted(name)} is {quoted(parsed.non_numbers[0])}, in a column of "
                f"numbers; fix it, or pass --categorical {quoted(name)} or --drop {quoted(name)}"
            )
        return numeric_share == 1

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        """Encodes rows. A model not trained on a table gets every column but the label, as numbers, in order."""
        if not isinstance(encoding, TableEncoding):
            return Encoded(as_rows(np.array(list(self._all_numbers(indices).values())).T, str(self._file.path)), [])
        names, _ = encoding.match_columns(list(self._file.columns), str(self._file.path))
        cells = [
            self._cells(name, indices, as_numbers=isinstance(column, NumberColumn))
            for name, column in zip(names, encoding.columns, strict=True)
        ]
        return encoding.encode(cells, self._row_describer(indices))

    def _all_numbers(self, indices: Array) -> dict[str, Cells]:
        names = [name for name in self._file.columns if name not in (self.label, *self._dropped, *self._file.unnamed)]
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
        return lambda row: f"{self._file.path}, line {self._file.lines[indices[row]]}"

    def _cells(self, name: str, indices: Array, *, as_numbers: bool) -> Cells:
        column = self._file.columns[name]
        if not as_numbers:
            return [column[row] for row in indices.tolist()]
        values = self._parsed(name).values[self._decimal_mark(name)]
        return [values[column[row]] for row in indices.tolist()]

    def _parsed(self, name: str) -> "_ParsedColumn":
        return self._parsed_columns.get(name) or self._parsed_columns.setdefault(
            name, _ParsedColumn(self._file.columns[name])
        )

    def _decimal_mark(self, name: str) -> DecimalMark:
        """Returns a column's decimal mark, from its own cells or else from the other columns'.

        It raises InputError where a guess could change a value.
        """
        parsed = self._parsed(name)
        if self._decimal:
            return self._decimal
        if parsed.ambiguous is None:
            return "comma" if "comma" in parsed.marks else "point"
        if len(marks := parsed.marks or self._marks_in_file) == 1:
            return next(iter(marks))
        if not marks and self._file.delimiter != ";" and "," not in parsed.ambiguous:
            return "point"
        line = self._file.lines[self._file.columns[name].index(parsed.ambiguous)]
        raise InputError(
            f"{self._file.path}, line {line}: {quoted(name)} is {quoted(parsed.ambiguous)}, which could have "
            "decimals or thousands; name the decimal mark with --decimal point or --decimal comma"
        )

    @cached_property
    def _marks_in_file(self) -> set[DecimalMark]:
        columns = [self._parsed(name) for name in self._file.columns]
        return {mark for parsed in columns if parsed.numeric_share() == 1 for mark in parsed.marks}


class _ParsedColumn:
    """A column's distinct cells, read as numbers with either decimal mark."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.counts = Counter(cells)
        self.values: dict[DecimalMark, dict[str, float | str | None]] = {"point": {}, "comma": {}}
        """A number, None for an empty cell, or else the cell itself."""
        self.marks: set[DecimalMark] = set()
        """The decimal marks that some cell can only be read with."""
        self.ambiguous: str | None = None
        self.non_numbers: list[str] = []
        for cell in list(self.counts):
            point, comma = read_number(cell, "point"), read_number(cell, "comma")
            fallback: str | None = cell
            if point is None and comma is None:
                if match_key(cell) in MISSING_NUMBER:
                    fallback = None
                    del self.counts[cell]
                else:
                    self.non_numbers.append(cell)
            elif point is None or comma is None:
                self.marks.add("comma" if point is None else "point")
            elif point != comma and (self.ambiguous is None or "," in cell):
                self.ambiguous = self.ambiguous if "," in (self.ambiguous or "") else cell
            self.values["point"][cell] = fallback if point is None else point
            self.values["comma"][cell] = fallback if comma is None else comma

    def numeric_share(self) -> float:
        """Returns the share of the non-empty cells that are numbers."""
        return 1 - sum(self.counts[cell] for cell in self.non_numbers) / max(self.counts.total(), 1)
