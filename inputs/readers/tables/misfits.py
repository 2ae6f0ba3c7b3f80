"""Finds the rows that do not fit a table's columns, and decides whether the fault is theirs."""

from collections import Counter

from ....core.errors import InputError
from .grid import BrokenCells, Layout, Row, filled_width


def misfit_problem(layout: Layout, row: Row) -> str | None:
    """Returns why a row does not fit, if it does not."""
    line, cells = row
    if isinstance(cells, BrokenCells):
        return cells.problem
    if len(cells) < layout.width:
        return _length_problem(layout, line, len(cells), layout.width)
    most = len(layout.names)
    if len(cells) > most and filled_width(cells) > most:
        return _length_problem(layout, line, filled_width(cells), most)
    # A delimiter inside a cell pushes an empty last cell past the end, and moves those between.
    if len(cells) > layout.max_cells and filled_width(cells):
        return (
            f"{layout.grid.where(line)} has {len(cells)} cells, where {layout.max_cells} are "
            "expected; remove the delimiter at its end, or put quotes around a cell that holds one"
        )
    return None


class RowChecker:
    """Checks each row in turn. With `keep_bad_rows`, it refuses only what puts others in doubt."""

    def __init__(self, layout: Layout, *, keep_bad_rows: bool) -> None:
        self._layout = layout
        self._keep_bad_rows = keep_bad_rows
        self.width = layout.width
        """The number of columns, without the empty ones at the end."""
        self.first_problem: str | None = None
        self._rows_by_length = Counter[int]()
        self._first_line_by_length: dict[int, int] = {}
        """Of the rows that fit."""
        self._first_problem_by_length: dict[int, str] = {}

    def fitting(self, block: list[Row]) -> list[Row]:
        """Returns the rows that fit."""
        rows = []
        for row in block:
            line, cells = row
            problem = misfit_problem(self._layout, row)
            if problem:
                self._add_misfit(cells, problem)
                continue
            if len(cells) > self.width:
                self.width = max(self.width, filled_width(cells))
            self._first_line_by_length.setdefault(len(cells), line)
            rows.append(row)
        self._rows_by_length.update(len(cells) for _, cells in rows)
        # A later row may fill a column at the end, which makes an earlier row short.
        for length, line in self._first_line_by_length.items():
            if length < self.width:
                raise InputError(_length_problem(self._layout, line, length, self.width))
        return rows

    def check_usual_length(self) -> None:
        """Refuses a table whose commonest length does not fit, once all its rows have been seen.

        The header may then lack a name, and a row fit only because its last cell is empty.
        """
        counts = self._rows_by_length
        problems = self._first_problem_by_length
        most = max((counts[length] for length in counts if length not in problems), default=0)
        for length, count in counts.most_common(1):
            if count > most:
                raise InputError(f"{problems[length]}; that is the file's usual length of a row")

    def _add_misfit(self, cells: list[str], problem: str) -> None:
        if not self._keep_bad_rows:
            raise InputError(problem)
        self.first_problem = self.first_problem or problem
        if isinstance(cells, BrokenCells):
            return
        doubt = self._doubt(cells)
        if doubt:
            raise InputError(f"{problem}; {doubt}")
        self._rows_by_length[len(cells)] += 1
        self._first_problem_by_length.setdefault(len(cells), problem)

    def _doubt(self, cells: list[str]) -> str | None:
        """Returns why a row of the wrong length may mean that others are misread or lost."""
        layout = self._layout
        if layout.grid.delimiter == " ":
            return "other rows may be split wrongly too"
        if any("\n" in cell or "\r" in cell for cell in cells):
            return "it runs over several lines, which may be rows between stray quotes"
        if layout.header and len(cells) == len(layout.header) < len(layout.names):
            return "the other rows were taken to start with a row's name, and this one has none"
        return None


def _length_problem(layout: Layout, line: int, length: int, expected: int) -> str:
    grid = layout.grid
    other = "the header" if layout.header else grid.place(layout.first_line)
    message = f"{grid.where(line)} has {length} cells, and {other} has {expected}"
    if grid.delimiter == " ":
        message += "; write NA in an empty cell, and put quotes around one that has spaces"
        message += ", or pass --delimiter if spaces do not separate the cells"
    elif grid.delimiter and length > expected:
        message += "; put quotes around a cell that holds the delimiter"
    elif grid.delimiter:
        message += "; complete the row, or delete it if it is a note"
    if layout.header and length == expected + 1:
        message += ", or give the header a name for each column, even for the rows' names"
    return message
