"""Reads the table in a CSV file in two passes: one that checks it, and one that yields its rows in chunks."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from ...core.errors import InputError, listed, quoted
from ..encodings.cells import match_key
from ..encodings.table import closest
from .csv_layout import Layout, Row, filled_width, find_layout

CELL_BYTES = 64
"""About how much memory a cell takes, apart from its characters."""
BLOCK_BYTES = 2**21
"""How much of the table the first pass holds at a time."""

OnProgress = Callable[[float], None]
"""Is given the share of the work that is done."""


@dataclass(frozen=True)
class CsvRows:
    """Consecutive rows of the table."""

    columns: dict[str, tuple[str, ...]]
    lines: tuple[int, ...]
    start: int
    """How many rows come before these."""

    @classmethod
    def of(cls, rows: Sequence[Row], names: Sequence[str], start: int) -> Self:
        columns: dict[str, tuple[str, ...]] = {}
        for name, column in zip(names, zip(*(cells for _, cells in rows), strict=False), strict=False):
            columns.setdefault(name, column)
        return cls(columns, tuple(line for line, _ in rows), start)


@dataclass(frozen=True)
class CsvFile:
    """A table that has been checked, and of which no row is in memory."""

    layout: Layout
    names: tuple[str, ...]
    unnamed: tuple[str, ...]
    """Columns with an empty header cell, under the names that they were given."""
    length: int
    row_bytes: int
    """About how much memory a row takes, on average."""
    skipped: int
    """How many lines start neither the header nor a row, apart from blank ones at the end."""
    first_skipped: int | None

    @property
    def path(self) -> Path:
        return self.layout.path

    def find(self, name: str | None) -> str | None:
        return find_column(name, self.names)

    def column_for(self, name: str, flag: str) -> str:
        """Returns this file's spelling of a column that a flag names, and which must be there."""
        if found := self.find(name):
            return found
        raise InputError(f"{self.path} has no column {quoted(name)} for {flag}; {suggest(name, self.names)}")

    def rows(self) -> Iterator[Row]:
        count = 0
        for line, cells in islice(_Scan(self.layout).rows(), self.length):
            if len(cells) < len(self.names):
                break
            count += 1
            yield line, cells
        if count < self.length:
            raise InputError(f"{self.path} changed while it was being read; run the command again")

    def chunks(self, count: int) -> Iterator[CsvRows]:
        rows = self.rows()
        for start in range(0, self.length, count):
            yield CsvRows.of(list(islice(rows, count)), self.names, start)


def find_column(name: str | None, names: Iterable[str]) -> str | None:
    """Returns a column's name as `names` spell it, if they have it."""
    return next((own for own in names if name is not None and match_key(own) == match_key(name)), None)


def suggest(name: str, names: Sequence[str]) -> str:
    """Ends the message about a name that a file lacks."""
    return f"did you mean {quoted(close)}?" if (close := closest(name, names)) else f"it has {listed(names, 20)}"


def read_csv(path: Path, expected: Collection[str], encoding: str | None) -> CsvRows:
    """Returns the whole table."""
    file = open_csv(path, expected, encoding)
    return next(file.chunks(file.length))


def open_csv(
    path: Path,
    expected: Collection[str],
    encoding: str | None,
    observers: Sequence[Callable[[CsvRows], None]] = (),
    on_progress: OnProgress = lambda share: None,
) -> CsvFile:
    """Makes the first pass, and shows every row to the observers, a block at a time.

    `expected` are names that the header may hold, which tell it from a title.
    """
    layout, file_bytes = find_layout(path, expected, encoding), path.stat().st_size
    names = [" ".join(name.split()) or f"column {number}" for number, name in enumerate(layout.header, 1)]
    scan, length = _Scan(layout), 0
    for block in scan.blocks():
        rows = CsvRows.of(block, names, length)
        for observe in observers:
            observe(rows)
        length += len(block)
        on_progress(min((scan.characters + scan.cells) / file_bytes, 1))
    if not length:
        raise InputError(f"{path} has a header and no rows")
    names = names[: scan.width]
    if duplicates := [key for key, count in Counter(map(match_key, names)).items() if count > 1]:
        raise InputError(f"{path} has two columns named {quoted(duplicates[0])}; rename one")
    if short := [(line, count) for count, line in scan.first_line_with.items() if count < scan.width]:
        line, count = min(short)
        raise InputError(f"{path}, line {line} has {count} cells, and the header has {scan.width}")
    unnamed = tuple(name for name, cell in zip(names, layout.header, strict=False) if not cell.strip())
    return CsvFile(layout, tuple(names), unnamed, length, scan.memory // length, scan.skipped, scan.first_skipped)


class _Scan:
    """One pass over a file, and what it has counted so far."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.width = filled_width(layout.header)
        """The number of columns, without the empty ones at the end."""
        self.first_line_with: dict[int, int] = {}
        """By number of cells."""
        self.first_skipped: int | None = None
        self.skipped = self.cells = self.characters = 0

    @property
    def memory(self) -> int:
        return self.characters + CELL_BYTES * self.cells

    def rows(self) -> Iterator[Row]:
        """Yields the table's rows, without titles, blank rows, repeated headers, or notes below it."""
        layout, blanks = self._layout, 0
        note: Row | None = None
        for line, cells in layout.rows():
            if not filled_width(cells):
                blanks += 1
                self.first_skipped = self.first_skipped or line
                continue
            self.skipped, blanks = self.skipped + blanks, 0
            if line == layout.first_line and layout.has_header:
                continue
            if line >= layout.first_line:
                if layout.may_be_note(cells):
                    note = note or (line, cells)
                else:
                    if note:  # It is inside the table, so it is a row that lacks cells.
                        yield note
                        note = None
                    if not layout.is_header(cells):
                        yield line, cells
                        continue
            self.skipped += 1
            self.first_skipped = self.first_skipped or line

    def blocks(self) -> Iterator[list[Row]]:
        """Yields the same rows in blocks of bounded size, and measures them."""
        layout, block, limit = self._layout, [], BLOCK_BYTES
        for line, cells in self.rows():
            if len(cells) > self.width:
                self.width = max(self.width, filled_width(cells))
            if self.width > len(layout.header):
                raise InputError(
                    f"{layout.path}, line {line} has {self.width} cells, and the header has {len(layout.header)}; "
                    "put quotes around a cell that holds the delimiter"
                )
            self.first_line_with.setdefault(len(cells), line)
            self.cells += len(cells)
            self.characters += len("".join(cells))
            block.append((line, cells))
            if self.memory >= limit:
                yield block
                block, limit = [], self.memory + BLOCK_BYTES
        if block:
            yield block
