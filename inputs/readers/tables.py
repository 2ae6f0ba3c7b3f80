"""A CSV file as a data set: which column is the label, and which hold numbers."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ...core.arrays import as_rows
from ...core.errors import InputError, listed, quoted
from ...core.signature import Encoded, InstanceEncoding
from ...core.types import Array
from ..encodings.cells import MISSING, MISSING_NUMBER, DecimalMark, fold, read_number
from ..encodings.table import CategoryColumn, Cells, Column, NumberColumn, Place, TableEncoding, closest
from .csv_files import Sheet, read_sheet
from .dataset import Dataset, Examples, Reading
from .labels import typed_labels

FEW_VALUES = 20  # A column with no more kinds of value than this can be categories, whatever they look like.


def read_table(path: Path, reading: Reading, known: TableEncoding | None) -> Dataset:
    """`known` is the encoding of the model that the table is for, if there is one yet."""
    names = [*(column.name for column in known.columns), known.label] if known else []
    sheet = read_sheet(path, list(filter(None, [*names, reading.label])), reading.encoding)
    table = Table(sheet, reading)
    usual = fold(known.label) if known and known.label else None
    label = table.label or next((name for name in sheet.columns if fold(name) == usual), None)
    return Dataset(Examples(str(path), table, typed_labels(sheet.columns[label]) if label else None))


class Table:
    def __init__(self, sheet: Sheet, reading: Reading) -> None:
        self._sheet, self._decimal = sheet, reading.decimal
        self.label = None if reading.label is None else self._find(reading.label, "--label")
        self._dropped = {self._find(name, "--drop") for name in reading.drop}
        self._categorical = {self._find(name, "--categorical") for name in reading.categorical}
        self._read: dict[str, _Numbers] = {}

    def __len__(self) -> int:
        return len(self._sheet.lines)

    def _find(self, name: str, flag: str) -> str:
        names = list(self._sheet.columns)
        if found := next((own for own in names if fold(own) == fold(name)), None):
            return found
        mend = f"did you mean {quoted(close)}?" if (close := closest(name, names)) else f"it has {listed(names, 20)}"
        raise InputError(f"{self._sheet.path} has no column {quoted(name)} for {flag}; {mend}")

    def learn(self, chosen: Array) -> TableEncoding:
        columns, unused = [], {}
        for name in self._sheet.columns:
            if name != self.label:
                learnt = self._learn_column(name, chosen)
                unused.update({name: learnt}) if isinstance(learnt, str) else columns.append(learnt)
        if not columns:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in unused.items())
            raise InputError(f"{self._sheet.path} has no column to learn from{reasons}")
        return TableEncoding(columns=tuple(columns), label=self.label, unused=unused)

    def _learn_column(self, name: str, chosen: Array) -> Column | str:
        """The column, or why it is left out."""
        if name in self._dropped:
            return "as asked"
        if name in self._sheet.unnamed:
            return "it has no name"
        if name not in self._categorical and self._holds_numbers(name):
            cells = self._cells(name, chosen, as_numbers=True)
            return self._number_column(name, cells, chosen) if set(cells) - {None} else "it is empty"
        texts = [self._sheet.columns[name][row] for row in chosen.tolist()]
        distinct = len({fold(text) for text in set(texts)} - MISSING)
        if distinct > max(FEW_VALUES, len(texts) / 2) and name not in self._categorical:
            return "most rows have a value of their own, as with names or dates"
        return CategoryColumn.learn(name, texts) if distinct else "it is empty"

    def _number_column(self, name: str, cells: Cells, chosen: Array) -> NumberColumn:
        commas = self._mark(name) == "comma" or "comma" in self._marks_elsewhere
        return NumberColumn.learn(name, cells, self._place(chosen), decimal_comma=commas)

    def learn_as_numbers(self, chosen: Array) -> TableEncoding:
        """For a model that was trained elsewhere: the columns as they are, but known by name."""
        cells = self._all_numbers(chosen)
        columns = tuple(self._number_column(name, own, chosen) for name, own in cells.items())
        unused = {name: "as asked" for name in self._sheet.columns if name not in cells}
        return TableEncoding(columns=columns, label=None, unused=unused)

    def _holds_numbers(self, name: str) -> bool:
        numbers = self._numbers(name)
        share = numbers.share()
        if 0.5 < share < 1 and (share >= 0.9 or len(numbers.counts) - len(numbers.strays) > FEW_VALUES):
            line = self._sheet.lines[self._sheet.columns[name].index(numbers.strays[0])]
            raise InputError(
                f"{self._sheet.path}, line {line}: {quoted(name)} is {quoted(numbers.strays[0])}, in a column of "
                f"numbers; mend it, or pass --categorical {quoted(name)} or --drop {quoted(name)}"
            )
        return share == 1

    def encode(self, encoding: InstanceEncoding, chosen: Array) -> Encoded:
        """A model that was not trained on a table takes every column but the label, as numbers, in order."""
        if not isinstance(encoding, TableEncoding):
            return Encoded(as_rows(np.array(list(self._all_numbers(chosen).values())).T, str(self._sheet.path)), [])
        names, _ = encoding.locate(list(self._sheet.columns), str(self._sheet.path))
        cells = [
            self._cells(name, chosen, as_numbers=isinstance(column, NumberColumn))
            for name, column in zip(names, encoding.columns, strict=True)
        ]
        return encoding.encode(cells, self._place(chosen))

    def _all_numbers(self, chosen: Array) -> dict[str, Cells]:
        names = [name for name in self._sheet.columns if name not in (self.label, *self._dropped, *self._sheet.unnamed)]
        columns = {name: self._cells(name, chosen, as_numbers=True) for name in names}
        if not columns:
            raise InputError(f"{self._sheet.path} has no column left")
        for name, cells in columns.items():
            for row, cell in enumerate(cells):
                if not isinstance(cell, float):
                    raise InputError(
                        f"{self._place(chosen)(row)}: {quoted(name)} is {quoted(cell or '')}, and this model takes a "
                        f"number in every cell; mend it, or pass --drop {quoted(name)}"
                    )
        return columns

    def _place(self, chosen: Array) -> Place:
        return lambda row: f"{self._sheet.path}, line {self._sheet.lines[chosen[row]]}"

    def _cells(self, name: str, chosen: Array, *, as_numbers: bool) -> Cells:
        column = self._sheet.columns[name]
        if not as_numbers:
            return [column[row] for row in chosen.tolist()]
        meanings = self._numbers(name).meanings[self._mark(name)]
        return [meanings[column[row]] for row in chosen.tolist()]

    def _numbers(self, name: str) -> "_Numbers":
        return self._read.get(name) or self._read.setdefault(name, _Numbers(self._sheet.columns[name]))

    def _mark(self, name: str) -> DecimalMark:
        """A column's own cells tell, or else the other columns' do. Nothing is guessed that would change a value."""
        numbers = self._numbers(name)
        if self._decimal:
            return self._decimal
        if numbers.ambiguous is None:
            return "comma" if "comma" in numbers.marks else "point"
        if len(marks := numbers.marks or self._marks_elsewhere) == 1:
            return next(iter(marks))
        if not marks and self._sheet.delimiter != ";" and "," not in numbers.ambiguous:
            return "point"
        line = self._sheet.lines[self._sheet.columns[name].index(numbers.ambiguous)]
        raise InputError(
            f"{self._sheet.path}, line {line}: {quoted(name)} is {quoted(numbers.ambiguous)}, which could have "
            "decimals or thousands; name the decimal mark with --decimal point or --decimal comma"
        )

    @cached_property
    def _marks_elsewhere(self) -> set[DecimalMark]:
        columns = [self._numbers(name) for name in self._sheet.columns]
        return {mark for numbers in columns if numbers.share() == 1 for mark in numbers.marks}


class _Numbers:
    """A column's distinct cells, read as numbers with either decimal mark."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.counts = Counter(cells)
        self.meanings: dict[DecimalMark, dict[str, float | str | None]] = {"point": {}, "comma": {}}
        """A number, None for an empty cell, or else the cell itself."""
        self.marks: set[DecimalMark] = set()
        """Those that some cell can only be read with."""
        self.ambiguous: str | None = None
        self.strays: list[str] = []
        for cell in list(self.counts):
            point, comma = read_number(cell, "point"), read_number(cell, "comma")
            unread: str | None = cell
            if point is None and comma is None:
                if fold(cell) in MISSING_NUMBER:
                    unread = None
                    del self.counts[cell]
                else:
                    self.strays.append(cell)
            elif point is None or comma is None:
                self.marks.add("comma" if point is None else "point")
            elif point != comma and (self.ambiguous is None or "," in cell):
                self.ambiguous = self.ambiguous if "," in (self.ambiguous or "") else cell
            self.meanings["point"][cell] = unread if point is None else point
            self.meanings["comma"][cell] = unread if comma is None else comma

    def share(self) -> float:
        """Of the cells that are not empty, those that are numbers."""
        return 1 - sum(self.counts[cell] for cell in self.strays) / max(self.counts.total(), 1)
