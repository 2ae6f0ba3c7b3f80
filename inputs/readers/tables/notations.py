"""Finds how a file writes each column's numbers and dates, from all its rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ....core.defaults import DateOrder, DecimalMark
from ...encodings.cells import is_missing_number, read_number
from ...encodings.dates import read_date
from ...encodings.notation import Choice, Clues, Notation
from ...encodings.typed_cells import StoredNumber
from ...read_options import ReadOptions
from .grid import Grid
from .scan import TableRows


@dataclass
class _Evidence:
    is_numeric: bool = True
    """Whether every cell is a number or empty."""
    marks: set[DecimalMark] = field(default_factory=set)
    """The decimal marks that some cell can only be read with."""
    orders: set[DateOrder] = field(default_factory=set)
    """The same for the orders of day and month."""

    def observe(self, cells: Sequence[str]) -> None:
        for cell in set(cells):
            if isinstance(cell, StoredNumber):
                continue
            has_mark = "." in cell or "," in cell
            if (has_mark or self.is_numeric) and self._observe_number(cell, has_mark):
                continue
            self.is_numeric = self.is_numeric and is_missing_number(cell)
            order = read_date(cell).order
            if order:
                self.orders.add(order)

    def _observe_number(self, cell: str, has_mark: bool) -> bool:
        """Returns whether the cell is one."""
        fits_point = read_number(cell, "point") is not None
        fits_comma = read_number(cell, "comma") is not None if has_mark else fits_point
        if fits_point != fits_comma:
            self.marks.add("point" if fits_point else "comma")
        return fits_point or fits_comma


class Notations:
    """It must observe every row before anything is asked of it. It keeps no row."""

    def __init__(self, grid: Grid, options: ReadOptions) -> None:
        self._grid = grid
        self._options = options
        self._columns = defaultdict[str, _Evidence](_Evidence)
        self._marks: set[DecimalMark] = set()
        self._orders: set[DateOrder] = set()

    def observe(self, rows: TableRows) -> None:
        for name, cells in rows.columns.items():
            self._columns[name].observe(cells)
        self._share_clues()

    def take_as_numbers(self, names: Iterable[str]) -> None:
        """Ignores the words in these columns, so that a bad cell changes how no other is read."""
        for name in names:
            self._columns[name].is_numeric = True
            self._columns[name].orders.clear()
        self._share_clues()

    def _share_clues(self) -> None:
        columns = self._columns.values()
        self._marks = {mark for column in columns if column.is_numeric for mark in column.marks}
        self._orders = {order for column in columns for order in column.orders}

    def is_numeric(self, name: str) -> bool:
        """Returns whether each of a column's cells is a number or empty."""
        return self._columns[name].is_numeric

    def of(self, name: str) -> Notation:
        column = self._columns[name]
        return Notation(
            decimal=_clues(self._options.decimal, column.marks, self._marks),
            dates=_clues(self._options.dates, column.orders, self._orders),
            na=self._options.na,
            is_file=True,
            is_typed=self._grid.is_typed,
            has_semicolons=self._grid.delimiter == ";",
        )


def _clues(flag: Choice | None, own: Iterable[Choice], nearby: Iterable[Choice]) -> Clues[Choice]:
    return Clues(frozenset([flag] if flag else own), frozenset(nearby))
