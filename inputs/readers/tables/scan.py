"""Reads a table's rows in two passes: one that checks them, and one that yields them in chunks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from ....core.errors import InputError, more_rows, quoted
from ....core.locations import Locator, NamedRowLocator
from ...encodings.cells import match_key
from ...read_options import ReadOptions
from ..dataset import OnProgress
from . import open_layout
from .grid import Grid, Layout, Row, filled, filled_width
from .rules import MAX_FOOTER_ROWS, SAMPLE_ROWS, count_footer_rows
from .text_file import holds_rows

CELL_BYTES = 64
"""About how much memory a cell takes, apart from its characters."""
BLOCK_BYTES = 2**21
"""How much of the table the first pass holds at a time."""
MAX_NAMED_FOOTER_ROWS = 5


@dataclass(frozen=True)
class TableRows:
    """Consecutive rows of the table."""

    columns: dict[str, tuple[str, ...]]
    lines: tuple[int, ...]
    start: int
    """How many rows come before these."""

    @classmethod
    def of(cls, rows: Sequence[Row], names: Sequence[str], start: int) -> Self:
        # Rows may differ in the number of empty cells at their ends.
        columns = zip(*(cells for _, cells in rows), strict=False)
        lines = tuple(line for line, _ in rows)
        return cls(dict(zip(names, columns, strict=False)), lines, start)

    def locator(self, grid: Grid, ending: str = "") -> Locator:
        """Returns a locator that names each row by its line. It holds none of the cells."""
        lines = self.lines
        start = self.start

        def name_row(row: int) -> str:
            return grid.where(lines[row - start]) + ending

        return NamedRowLocator(grid.name, name_row, numbers=np.arange(start, start + len(lines)))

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
    grid = layout.grid
    for key, count in Counter(map(match_key, layout.names)).items():
        if count > 1:
            raise InputError(f"{grid.name} has two columns named {quoted(key)}; rename one")
    state = _Scan(layout)
    length = 0
    for block in state.blocks():
        state.check_lengths(block)
        state.check_quotes(block)
        rows = TableRows.of(block, layout.names, length)
        for observe in observers:
            observe(rows)
        length += len(block)
        on_progress(min((state.characters + state.cells) / grid.size, 1))
    if not length:
        raise InputError(f"{grid.name} has a header and no rows")
    return TableFile(
        layout,
        names=tuple(layout.names[: state.width]),
        length=length,
        row_bytes=state.memory // length,
        warnings=(*grid.warnings, *layout.warnings, *state.warnings()),
    )


@dataclass
class _LineCount:
    """How many lines are of some kind, and the number of the first."""

    first: int = 0
    count: int = 0

    def add(self, line: int, count: int = 1) -> None:
        self.first = self.first or line
        self.count += count


class _Scan:
    """One pass over a file, which applies rules 5 to 7 of `rules`."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.width = layout.width
        """The number of columns, without the empty ones at the end."""
        self.cells = 0
        self.characters = 0
        self._first_line_by_length: dict[int, int] = {}
        self._line_after_gap: int | None = None
        self._skipped = _LineCount()
        self._doubtful_quotes = _LineCount()
        self._footer: list[Row] = []

    @property
    def memory(self) -> int:
        return self.characters + CELL_BYTES * self.cells

    def rows(self) -> Iterator[Row]:
        """Yields the rows from the table's start to the file's end, but no header or blank row."""
        layout = self._layout
        has_started = False
        is_after_gap = False
        # Those that could be rows with every cell empty. At the file's end they are not named.
        blanks = _LineCount()
        for line, cells in layout.grid.rows():
            if not filled_width(cells):
                is_after_gap = has_started
                if line > layout.first_line and max(len(cells), 1) >= self.width:
                    blanks.add(line)
                continue
            if blanks.count:
                self._skipped.add(blanks.first, blanks.count)
                blanks = _LineCount()
            if line < layout.first_line or cells == layout.header:
                if line != layout.first_line:
                    self._skipped.add(line)
                continue
            if is_after_gap and not self._line_after_gap:
                self._line_after_gap = line
            has_started = True
            yield line, cells

    def blocks(self) -> Iterator[list[Row]]:
        """Yields the same rows, apart from the footer, in blocks of bounded size."""
        block = []
        limit = BLOCK_BYTES
        for line, cells in self.rows():
            self.cells += len(cells)
            self.characters += len("".join(cells))
            block.append((line, cells))
            if self.memory >= limit and len(block) > MAX_FOOTER_ROWS:
                yield block[:-MAX_FOOTER_ROWS]
                block = block[-MAX_FOOTER_ROWS:]
                limit = self.memory + BLOCK_BYTES
        last_rows = block[-MAX_FOOTER_ROWS:]
        all_rows = _Scan(self._layout).rows
        end = len(block) - count_footer_rows(last_rows, self.width, self._line_after_gap, all_rows)
        self._footer = block[end:]
        if end:
            yield block[:end]

    def check_lengths(self, block: list[Row]) -> None:
        most = len(self._layout.names)
        for line, cells in block:
            if len(cells) > self.width:
                self.width = max(self.width, filled_width(cells))
            if self.width > most:
                raise self._length_error(line, self.width, most)
            self._first_line_by_length.setdefault(len(cells), line)
        # A later row may fill a column at the end, which makes an earlier row short.
        for length, line in self._first_line_by_length.items():
            if length < self.width:
                raise self._length_error(line, length, self.width)

    def _length_error(self, line: int, length: int, expected: int) -> InputError:
        grid = self._layout.grid
        other = "the header" if self._layout.header else grid.place(self._layout.first_line)
        message = f"{grid.where(line)} has {length} cells, and {other} has {expected}"
        if grid.delimiter == " ":
            message += "; write NA in an empty cell, and put quotes around one that has spaces"
            message += ", or pass --delimiter if spaces do not separate the cells"
        elif grid.delimiter and length > expected:
            message += "; put quotes around a cell that holds the delimiter"
        return InputError(message)

    def check_quotes(self, block: list[Row]) -> None:
        grid = self._layout.grid
        if grid.delimiter is None:
            return
        others = [cells for _, cells in block[:SAMPLE_ROWS]]
        for line, cells in block:
            text = "".join(cells)
            if "\n" not in text and "\r" not in text:
                continue
            verdict = "perhaps" if self.width == 1 else holds_rows(cells, grid.delimiter, others)
            if verdict == "perhaps":
                self._doubtful_quotes.add(line)
            elif verdict == "yes":
                raise InputError(
                    f"{grid.where(line)} cannot be read: a quote is opened there and closed on "
                    f"line {line + len(text.splitlines()) - 1}, around what look like rows; remove "
                    "the stray quotes, or if it is really one cell, save the table as .xlsx or "
                    "Parquet"
                )

    def warnings(self) -> Iterator[str]:
        """Names what was left out, since a row is easily mistaken for a title or a note."""
        where = self._layout.grid.where
        if self._skipped.count:
            yield (
                f"{where(self._skipped.first)} was skipped as blank, a title or a header"
                f"{more_rows(self._skipped.count)}"
            )
        for line, cells in self._footer[:MAX_NAMED_FOOTER_ROWS]:
            shown = quoted(", ".join(filled(cells)))
            yield f"{where(line)} was skipped as a total or a note: {shown}"
        if len(self._footer) > MAX_NAMED_FOOTER_ROWS:
            yield f"so were the {len(self._footer) - MAX_NAMED_FOOTER_ROWS} after it"
        if self._doubtful_quotes.count:
            yield (
                f"{where(self._doubtful_quotes.first)} has a quoted cell of several lines"
                f"{more_rows(self._doubtful_quotes.count)}; "
                "if those are rows, remove the stray quotes"
            )
