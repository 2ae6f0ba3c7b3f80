"""Decides which of the rows from a table's start on are data."""

from array import array
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from ....core.errors import FileWarning, InputError, more_rows, quoted
from .grid import SAMPLE_ROWS, Layout, Row, column_cells, filled, is_blank, is_foreign
from .notes import MAX_NOTE_ROWS, count_notes
from .sample import is_underline
from .summaries import MAX_SHOWN_ROWS, find_summaries


@dataclass(frozen=True)
class Body:
    """A table's rows of data."""

    layout: Layout
    left_out: Collection[int] = ()
    """The lines of its header and its repeats, its summaries and its notes."""
    warnings: tuple[str | FileWarning, ...] = ()

    def rows(self) -> Iterator[Row]:
        """Yields each row of data. One of empty cells is such, unless it is a margin.

        A margin is at the end, beside a summary, or above a note or a repeated header.
        """
        layout = self.layout
        rows = layout.grid.rows()
        if layout.grid.has_schema:
            yield from (row for row in rows if row[0] not in self.left_out)
            return
        is_one_column = len(layout.names) == 1
        has_lines = is_one_column and bool(layout.grid.delimiter)
        empty_lines = array("q")
        follows_summary = False
        for row in rows:
            line, cells = row
            if line < layout.first_line:
                continue
            # In one column, a program writes two quotes to tell an empty cell from an empty line.
            if is_blank(cells) and not (has_lines and cells):
                if (is_one_column or len(cells) >= layout.width) and not follows_summary:
                    empty_lines.append(line)
                continue
            is_data = line not in self.left_out
            follows_summary = not is_data and cells != layout.header and not is_underline(cells)
            if empty_lines:
                if is_data:
                    yield from self._empty_rows(empty_lines)
                del empty_lines[:]
            if is_data:
                yield row
        if layout.all_rows:
            yield from self._empty_rows(empty_lines)

    def _empty_rows(self, lines: Collection[int]) -> Iterator[Row]:
        layout = self.layout
        for line in lines:
            if len(layout.names) == 1 and layout.grid.delimiter and not layout.all_rows:
                raise InputError(
                    f"{layout.grid.where(line)} is empty, which in a table of one column may be a "
                    "gap or a row; delete it, or pass --all-rows if it is data"
                )
            yield line, [""] * len(layout.names)


def find_body(layout: Layout) -> Body:
    """Reads the whole table, to find its repeated headers, its notes and its summaries."""
    survey = _Survey(layout)
    summaries = []
    if layout.all_rows or len(layout.names) == 1:
        deque(survey.filled_rows(), maxlen=0)
    else:
        rows = survey.filled_rows if layout.grid.has_schema else survey.rows_above_notes
        summaries = find_summaries(layout, rows)
    skipped = sorted([*summaries, *survey.notes])

    where = layout.grid.where
    warnings: list[str | FileWarning] = []
    if survey.headings:
        problem = f" was skipped as a title or a header{more_rows(len(survey.headings))}"
        warnings.append(FileWarning(where(survey.headings[0]), after=problem))
    for line, cells in skipped[:MAX_SHOWN_ROWS]:
        shown = quoted(", ".join(filled(cells)))
        problem = f" was skipped as a total or a note: {shown}"
        warnings.append(FileWarning(where(line), after=problem))
    if len(skipped) > MAX_SHOWN_ROWS:
        warnings.append(f"so were {len(skipped) - MAX_SHOWN_ROWS:,} more after it")
    if survey.margin and layout.grid.delimiter and not layout.all_rows:
        problem = (
            " was skipped, since it and the rest have only empty cells; --all-rows makes them rows"
        )
        warnings.append(FileWarning(where(survey.margin), after=problem))
    left_out = {*survey.headings, *(line for line, _ in skipped)}
    if layout.header:
        left_out.add(layout.first_line)
    return Body(layout, left_out, tuple(warnings))


class _Survey:
    """Yields the rows that have a value, and remembers the titles, headers and notes."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.headings: list[int] = []
        self.notes: list[Row] = []
        self.margin = 0
        """The first of the rows of empty cells at the end, if there are any."""
        self._after_gaps = deque[int](maxlen=2 * MAX_NOTE_ROWS)

    def filled_rows(self) -> Iterator[Row]:
        layout = self._layout
        self.headings = []
        self.margin = 0
        self._after_gaps.clear()
        follows_gap = False
        for row in layout.grid.rows():
            line, cells = row
            if is_blank(cells):
                follows_gap = True
                if len(cells) >= layout.width > 1:
                    self.margin = self.margin or line
                continue
            self.margin = 0
            if self._is_heading(row):
                self.headings.append(line)
            elif line > layout.first_line or not layout.header:
                if follows_gap:
                    self._after_gaps.append(line)
                yield row
            follows_gap = False

    def _is_heading(self, row: Row) -> bool:
        """Returns whether a row is a title, the header's underline, or the header again."""
        layout = self._layout
        line, cells = row
        if line <= layout.first_line or not layout.header or layout.grid.has_schema:
            return line < layout.first_line
        if cells != layout.header:
            return line == layout.first_line + 1 and is_underline(cells)
        if self._header_is_foreign:
            return True
        if layout.all_rows:
            return False
        raise InputError(
            f"{layout.grid.show(row)} may be the header again or a row of data; "
            "delete it, or pass --all-rows if it is data"
        )

    @cached_property
    def _header_is_foreign(self) -> bool:
        """Whether the header has a cell that cannot be data."""
        layout = self._layout
        below = (cells for line, cells in layout.grid.rows() if line > layout.first_line)
        rows = list(islice((cells for cells in below if cells != layout.header), SAMPLE_ROWS))
        names = enumerate(layout.header or ())
        return any(is_foreign(name, column_cells(rows, index)) for index, name in names)

    def rows_above_notes(self) -> Iterator[Row]:
        rows = self.filled_rows()
        first_rows = list(islice(rows, SAMPLE_ROWS))
        last_rows = deque[Row]()
        for row in chain(first_rows, rows):
            last_rows.append(row)
            if len(last_rows) > 2 * MAX_NOTE_ROWS:
                yield last_rows.popleft()
        tail = list(last_rows)
        end = len(tail) - count_notes(self._layout, first_rows, tail, self._after_gaps)
        self.notes = tail[end:]
        yield from tail[:end]
