"""Checks a table's rows in one pass, and yields them in chunks in another."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from ....core.errors import FileWarning, InputError, quoted
from ....core.locations import Locator, NamedRowLocator
from ...encodings.cells import match_key
from ...read_options import ReadOptions
from ..dataset import OnProgress
from . import open_layout
from .body import Body, find_body
from .grid import BrokenCells, Grid, Layout, Row
from .misfits import RowChecker, misfit_problem

CELL_BYTES = 64
"""About how much memory a cell takes, apart from its characters."""
BLOCK_BYTES = 2**21
"""How much of the table the first pass holds at a time."""


@dataclass(frozen=True)
class TableRows:
    """Consecutive rows of the table."""

    columns: dict[str, tuple[str, ...]]
    lines: tuple[int, ...]
    start: int
    """How many rows come before these."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """Why a row does not fit the columns, by its index. It has only its first cell."""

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


Observer = Callable[[TableRows], None]


@dataclass(frozen=True)
class TableFile:
    """A table that has been checked, and of which no row is in memory."""

    layout: Layout
    body: Body
    names: tuple[str, ...]
    """Without the empty columns at the end."""
    length: int
    row_bytes: int
    """About how much memory a row takes, on average."""
    warnings: tuple[str | FileWarning, ...]
    first_fault: str | None
    """Of the rows that do not fit the columns, if such rows are kept."""

    def rows(self) -> Iterator[Row]:
        """Yields the rows that fit the columns."""
        return (row for row, problem in self._rows_and_problems() if not problem)

    def chunks(self, count: int) -> Iterator[TableRows]:
        """Yields all the rows."""
        remaining = self._rows_and_problems()
        for start in range(0, self.length, count):
            yield self._chunk(islice(remaining, count), start)

    def _chunk(self, given: Iterable[tuple[Row, str | None]], start: int) -> TableRows:
        rows = []
        faults = {}
        for index, ((line, cells), problem) in enumerate(given):
            if problem:
                faults[index] = problem
                # Nothing tells which columns the later cells belong to.
                cells = cells[:1]
                cells += [""] * (len(self.names) - len(cells))
            rows.append((line, cells))
        return replace(TableRows.of(rows, self.names, start), faults=faults)

    def _rows_and_problems(self) -> Iterator[tuple[Row, str | None]]:
        count = 0
        for row in islice(self.body.rows(), self.length):
            _, cells = row
            problem = misfit_problem(self.layout, row) if self.first_fault else None
            if not problem and (len(cells) < len(self.names) or isinstance(cells, BrokenCells)):
                break
            count += 1
            yield row, problem
        if count < self.length:
            raise InputError(
                f"{self.layout.grid.name} changed while it was being read; run the command again"
            )


def read_columns(path: Path, label: str | None = None) -> dict[str, tuple[str, ...]]:
    """Returns the whole table."""
    file = scan(open_layout(path, ReadOptions(label=label)))
    return next(file.chunks(file.length)).columns


def scan(
    layout: Layout,
    observers: Sequence[Observer] = (),
    on_progress: OnProgress = lambda share: None,
    *,
    keep_bad_rows: bool = False,
) -> TableFile:
    """Makes the first pass, and shows every row that fits to the observers, a block at a time."""
    grid = layout.grid
    for key, count in Counter(map(match_key, layout.names)).items():
        if count > 1:
            raise InputError(f"{grid.name} has two columns named {quoted(key)}; rename one")
    body = find_body(layout)
    checker = RowChecker(layout, keep_bad_rows=keep_bad_rows)
    length = 0
    characters = 0
    memory = 0
    for block, block_characters in _blocks(body.rows()):
        rows = TableRows.of(checker.fitting(block), layout.names, length)
        for observe in observers:
            observe(rows)
        length += len(block)
        cells = sum(len(cells) for _, cells in block)
        characters += block_characters + cells
        memory += block_characters + CELL_BYTES * cells
        on_progress(min(characters / max(grid.size, 1), 1))
    if not length:
        raise InputError(f"{grid.name} has a header and no rows")
    checker.check_usual_length()
    return TableFile(
        layout,
        body,
        names=tuple(layout.names[: checker.width]),
        length=length,
        row_bytes=memory // length,
        warnings=(*grid.warnings, *body.warnings),
        first_fault=checker.first_problem,
    )


def _blocks(rows: Iterable[Row]) -> Iterator[tuple[list[Row], int]]:
    """Yields the rows in blocks of bounded size, each with its number of characters."""
    block = []
    characters = 0
    count = 0
    for row in rows:
        _, cells = row
        block.append(row)
        characters += len("".join(cells))
        count += len(cells)
        if characters + CELL_BYTES * count >= BLOCK_BYTES:
            yield block, characters
            block = []
            characters = 0
            count = 0
    if block:
        yield block, characters
