"""Opens a table in any format, and reads its first rows to learn where it starts and what its columns are called."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ....core.errors import InputError, listed, quoted
from ...encodings.cells import is_number, match_key
from ...encodings.table import closest
from ...read_options import ReadOptions
from .delimited import open_delimited
from .grid import Grid, Row, filled, filled_width
from .header import Start, find_first_data_row, find_start, is_header, take_sample
from .identifiers import counts_up

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
FORMAT_OF = {suffix + packing: "CSV" for suffix in TEXT_SUFFIXES for packing in ("", ".gz")}
FORMAT_OF |= {".xlsx": "Excel", ".xlsm": "Excel", ".parquet": "Parquet", ".pq": "Parquet"}
PLACEHOLDER = re.compile(r"|Unnamed: \d+(\.\d+)*|\.\.\.\d+|__index_level_\d+__")
"""What pandas, R's readr and Arrow call a column that has no name."""
MIN_SURE_COUNT = 6  # Fewer numbers than this may count up by chance.


def table_format(path: Path) -> str | None:
    return next(
        (name for suffix, name in FORMAT_OF.items() if path.name.lower().endswith(suffix)), None
    )


@dataclass(frozen=True)
class Layout:
    grid: Grid
    first_line: int
    """Where the table starts, below any title."""
    header: list[str] | None
    """That line's cells, if they name the columns."""
    given_names: list[str]
    """One for each cell of a row. With no header they are numbers from 1."""
    width: int
    """How many columns there are, without those at the end that have no name, and are empty in the first rows."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def with_header(
        cls, grid: Grid, header: Row, *warnings: str, has_row_names: bool = False
    ) -> Self:
        names = ["", *header[1]] if has_row_names else header[1]
        return cls(grid, *header, names, filled_width(names), warnings)

    @cached_property
    def names(self) -> list[str]:
        return [
            " ".join(name.split()) or f"column {number}"
            for number, name in enumerate(self.given_names, 1)
        ]

    @cached_property
    def unnamed(self) -> set[str]:
        """The columns that have no name of their own, such as a saved row index."""
        pairs = zip(self.names, self.given_names, strict=True)
        return {name for name, given in pairs if PLACEHOLDER.fullmatch(given.strip())}

    def find(self, name: str | None) -> str | None:
        return find_name(name, self.names)

    def column_for(self, name: str, flag: str) -> str:
        """Returns this file's spelling of a column that a flag names, and which must be there."""
        if found := self.find(name):
            return found
        raise InputError(
            f"{self.grid.name} has no column {quoted(name)} for {flag}; {self.advice(name)}"
        )

    def advice(self, name: str) -> str:
        """Ends the message about a name that the file lacks."""
        if self.header is None:
            return f"it was read as having no header, so its columns are numbered from 1 to {self.width}"
        on_header = (
            ""
            if self.grid.has_schema
            else f"; if {self.grid.unit} {self.first_line} is data, pass --no-header"
        )
        return suggest(name, self.names) + (
            "" if closest(name, self.names) and not name.isdecimal() else on_header
        )


def find_name(name: str | None, names: Iterable[str]) -> str | None:
    """Returns a name as `names` spell it, if they have it."""
    return next(
        (own for own in names if name is not None and match_key(own) == match_key(name)), None
    )


def suggest(name: str, names: Sequence[str]) -> str:
    return (
        f"did you mean {quoted(close)}?"
        if (close := closest(name, names))
        else f"it has {listed(names, 20)}"
    )


def open_layout(
    path: Path,
    options: ReadOptions,
    model_names: Collection[str | None] = (),
    *,
    has_prose: bool = False,
) -> Layout:
    """The names of the model's columns, and those in the flags, help to tell the header from a title or a row."""
    wanted = (
        *model_names,
        options.label,
        options.text,
        *options.drop,
        *options.categorical,
        *options.keep,
    )
    expected = [] if options.no_header else list(filter(None, wanted))
    grid = _open_grid(path, options, expected, has_prose)
    if not (sample := take_sample(grid.rows())):
        raise InputError(f"{grid.name} is empty")
    if grid.has_schema:
        return Layout.with_header(grid, sample[0])
    start = find_start(sample, expected)
    header, *below = sample[start.position :]
    if not options.no_header:
        if _has_row_names(start, below, grid) and is_header(["", *start.cells], below, expected):
            warning = f"{grid.name} has a header that is one cell short, so each row's first cell was taken as its name"
            return Layout.with_header(grid, header, warning, has_row_names=True)
        if is_header(start.cells, below, expected):
            if not _could_be_data(start.cells, expected):
                return Layout.with_header(grid, header)
            warning = (
                f"{grid.where(start.line)} was taken as the header; if it is data, pass --no-header"
            )
            return Layout.with_header(grid, header, warning)
    line, cells = (rows := sample[find_first_data_row(sample) :])[0]
    width = max(filled_width(row) for _, row in rows if len(row) == len(cells))
    return Layout(grid, line, None, [str(number) for number in range(1, len(cells) + 1)], width)


def _open_grid(path: Path, options: ReadOptions, expected: list[str], has_prose: bool) -> Grid:
    if table_format(path) == "Excel":
        from .xlsx import open_xlsx  # It needs the xlsx extra.

        return open_xlsx(path, options.sheet)
    if table_format(path) == "Parquet":
        from .parquet import open_parquet  # It needs the parquet extra.

        return open_parquet(path)
    return open_delimited(path, expected, options.encoding, has_prose=has_prose)


def _could_be_data(header: list[str], expected: list[str]) -> bool:
    """Returns whether a header is all numbers, and is either short or known by just one flag's name."""
    is_known_by_one_name = len(expected) == 1 and header[:2] != ["0", "1"]
    return all(map(is_number, filled(header))) and (
        len(header) < MIN_SURE_COUNT or is_known_by_one_name
    )


def _has_row_names(start: Start, rows: list[Row], grid: Grid) -> bool:
    """Returns whether each row starts with a name that has no header, as R's `write.table` writes them."""
    names = [cells[0].strip() for _, cells in rows]
    counts = counts_up(names)
    if not start.is_one_cell_short:  # It may still be short, if the last column is empty.
        return (
            counts
            and grid.quotes_first_cells
            and all(len(cells) == len(start.cells) + 1 for _, cells in rows)
        )
    if len(set(names)) < len(names) or any(
        is_number(name) and not name.isdecimal() for name in names
    ):
        return False
    # Unquoted, they may be a column of their own, with a name missing from the header or a comma in another cell.
    if grid.delimiter == ",":
        return grid.quotes_first_cells or (counts and len(names) >= MIN_SURE_COUNT)
    return grid.quotes_first_cells or counts or not any(map(is_number, names))
