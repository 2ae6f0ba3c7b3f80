"""Reads a table's rows in two passes: one that checks them, and one that yields them in chunks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from ....core.errors import InputError, more_rows, quoted
from ...encodings.cells import match_key
from ...read_options import ReadOptions
from . import footer
from .grid import Row, filled, filled_width
from .header import SAMPLE_ROWS
from .layout import Layout, open_layout
from .stray_quotes import holds_rows

CELL_BYTES = 64
"""About how much memory a cell takes, apart from its characters."""
BLOCK_BYTES = 2**21
"""How much of the table the first pass holds at a time."""
SPACES_ADVICE = "; write NA in an empty cell, and put quotes around one that has spaces"
DELIMITER_ADVICE = "; put quotes around a cell that holds the delimiter"

OnProgress = Callable[[float], None]
"""Is given the share of the work that is done."""


@dataclass(frozen=True)
class TableRows:
    """Consecutive rows of the table."""

    columns: dict[str, tuple[str, ...]]
    lines: tuple[int, ...]
    start: int
    """How many rows come before these."""

    @classmethod
    def of(cls, rows: Sequence[Row], names: Sequence[str], start: int) -> Self:
        columns = dict(zip(names, zip(*(cells for _, cells in rows), strict=False), strict=False))
        return cls(columns, tuple(line for line, _ in rows), start)

    def picked(self, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Returns some columns. One of the empty ones at the end may be among them."""
        return {name: self.columns.get(name, ("",) * len(self.lines)) for name in names}


@dataclass(frozen=True)
class TableFile:
    """A table that has been checked, and of which no row is in memory."""

    layout: Layout
    names: tuple[str, ...]
    """Without the empty columns at the end."""
    length: int
    row_bytes: int
    """About how much memory a row takes, on average."""
    warnings: tuple[str, ...]

    def rows(self) -> Iterator[Row]:
        count = 0
        for line, cells in islice(_Scan(self.layout).rows(), self.length):
            if len(cells) < len(self.names):
                break
            count += 1
            yield line, cells
        if count < self.length:
            raise InputError(
                f"{self.layout.grid.name} changed while it was being read; run the command again"
            )

    def chunks(self, count: int) -> Iterator[TableRows]:
        rows = self.rows()
        for start in range(0, self.length, count):
            yield TableRows.of(list(islice(rows, count)), self.names, start)


def read_columns(path: Path, label: str | None = None) -> dict[str, tuple[str, ...]]:
    """Returns the whole table."""
    file = scan(open_layout(path, ReadOptions(label=label)))
    return next(file.chunks(file.length)).columns


def scan(
    layout: Layout,
    observers: Sequence[Callable[[TableRows], None]] = (),
    on_progress: OnProgress = lambda share: None,
) -> TableFile:
    """Makes the first pass, and shows every row to the observers, a block at a time."""
    grid, counts, length = layout.grid, _Scan(layout), 0
    if duplicates := [
        key for key, count in Counter(map(match_key, layout.names)).items() if count > 1
    ]:
        raise InputError(f"{grid.name} has two columns named {quoted(duplicates[0])}; rename one")
    for block in counts.blocks():
        counts.check_lengths(block)
        counts.check_quotes(block)
        rows = TableRows.of(block, layout.names, length)
        for observe in observers:
            observe(rows)
        length += len(block)
        on_progress(min((counts.characters + counts.cells) / grid.size, 1))
    if not length:
        raise InputError(f"{grid.name} has a header and no rows")
    warnings = (*grid.warnings, *layout.warnings, *counts.warnings())
    return TableFile(
        layout, tuple(layout.names[: counts.width]), length, counts.memory // length, warnings
    )


class _Scan:
    """One pass over a file, and what it has counted so far."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.width = layout.width
        """The number of columns, without the empty ones at the end."""
        self.cells = self.characters = 0
        self._first_line_with: dict[int, int] = {}
        """By number of cells."""
        self._first_gap: int | None = None
        self._skipped, self._stray_quotes = _LineCount(), _LineCount()
        self._footer: list[Row] = []

    @property
    def memory(self) -> int:
        return self.characters + CELL_BYTES * self.cells

    def rows(self) -> Iterator[Row]:
        """Yields the rows from the table's start to the file's end, without headers or blank rows."""
        layout, has_started, is_after_blank = self._layout, False, False
        blanks = _LineCount()  # Those that could be rows with every cell empty.
        for line, cells in layout.grid.rows():
            if not filled_width(cells):
                is_after_blank = has_started
                if line > layout.first_line and max(len(cells), 1) >= self.width:
                    blanks.add(line)
                continue
            if blanks.count:
                self._skipped.add(blanks.first, blanks.count)
                blanks = _LineCount()
            if line < layout.first_line or (cells == layout.header and line > layout.first_line):
                self._skipped.add(line)
            elif cells != layout.header:
                self._first_gap = self._first_gap or (line if is_after_blank else None)
                has_started = True
                yield line, cells

    def blocks(self) -> Iterator[list[Row]]:
        """Yields the same rows, apart from the footer, in blocks of bounded size."""
        block, limit = [], BLOCK_BYTES
        for line, cells in self.rows():
            self.cells += len(cells)
            self.characters += len("".join(cells))
            block.append((line, cells))
            if self.memory >= limit and len(block) > footer.MAX_ROWS:
                yield block[: -footer.MAX_ROWS]
                block, limit = block[-footer.MAX_ROWS :], self.memory + BLOCK_BYTES
        count = footer.count_footer_rows(
            block[-footer.MAX_ROWS :], self.width, self._first_gap, _Scan(self._layout).rows
        )
        block, self._footer = block[: len(block) - count], block[len(block) - count :]
        if block:
            yield block

    def check_lengths(self, block: list[Row]) -> None:
        layout, grid = self._layout, self._layout.grid
        other = "the header" if layout.header else f"{grid.unit} {layout.first_line}"
        on_spaces = SPACES_ADVICE if grid.delimiter == " " else ""
        for line, cells in block:
            if len(cells) > self.width:
                self.width = max(self.width, filled_width(cells))
            if self.width > len(layout.names):
                fix = on_spaces or (DELIMITER_ADVICE if grid.delimiter else "")
                raise InputError(
                    f"{grid.where(line)} has {self.width} cells, and {other} has {len(layout.names)}{fix}"
                )
            self._first_line_with.setdefault(len(cells), line)
        if short := [
            (line, count) for count, line in self._first_line_with.items() if count < self.width
        ]:
            line, count = min(short)
            raise InputError(
                f"{grid.where(line)} has {count} cells, and {other} has {self.width}{on_spaces}"
            )

    def check_quotes(self, block: list[Row]) -> None:
        if (delimiter := self._layout.grid.delimiter) is None:
            return
        usual = [cells for _, cells in block[:SAMPLE_ROWS]]
        for line, cells in block:
            if "\n" in (text := "".join(cells)) or "\r" in text:
                verdict = "perhaps" if self.width == 1 else holds_rows(cells, delimiter, usual)
                if verdict == "yes":
                    raise InputError(
                        f"{self._layout.grid.where(line)} cannot be read: a quote is opened there and closed on line "
                        f"{line + len(text.splitlines()) - 1}, around what look like rows; remove the stray quotes, "
                        "or if it is really one cell, save the table as .xlsx or Parquet"
                    )
                if verdict == "perhaps":
                    self._stray_quotes.add(line)

    def warnings(self) -> Iterator[str]:
        """Names what was left out, since a row is easily mistaken for a title or a note."""
        where = self._layout.grid.where
        if count := self._skipped.count:
            yield f"{where(self._skipped.first)} was skipped as blank, a title or a header{more_rows(count)}"
        for line, cells in self._footer[:5]:
            yield f"{where(line)} was skipped as a total or a note: {quoted(', '.join(filled(cells)))}"
        if len(self._footer) > 5:
            yield f"so were the {len(self._footer) - 5} after it"
        if count := self._stray_quotes.count:
            yield (
                f"{where(self._stray_quotes.first)} has a quoted cell of several lines{more_rows(count)}; "
                "if those are rows, remove the stray quotes"
            )


@dataclass
class _LineCount:
    """How many lines are of some kind, and the number of the first."""

    first: int = 0
    count: int = 0

    def add(self, line: int, count: int = 1) -> None:
        self.first, self.count = self.first or line, self.count + count
