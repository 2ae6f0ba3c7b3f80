"""`Grid`, a file's cells as text in any format, and `Layout`, the table's place in them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ....core.errors import FileWarning, InputError, InputTooLarge, listed, quoted
from ...encodings.cells import closest, is_missing_number, is_number, match_key

MAX_RATIO = 200  # Real tables compress to between a third and a fiftieth.
ALWAYS_ALLOWED_BYTES = 2**25
MAX_UNPACKED_BYTES = 2**30  # Unpacking this much to measure it takes a few seconds.
PLACEHOLDER = re.compile(r"|Unnamed: \d+(\.\d+)*|\.\.\.\d+|__index_level_\d+__")
"""What pandas, R's readr and Arrow call a column that has no name."""
NOTE = re.compile(r"[*#©†]|\(\d+ rows?( affected)?\)|\[\d+ rows|[^\W\d][^:]{0,30}:(\s|$)")
"""How a note starts: with a sign, a program's count of rows, or a word such as `Source:`."""
UNDERLINE = re.compile(r"[ :+|]*[-=]{2}[-= :+|]*\s*")
SAMPLE_ROWS = 100

Row = tuple[int, list[str]]
"""A row's number in the file, and its cells."""


class BrokenCells(list[str]):
    """As much as can be read of a line that is no row."""

    def __init__(self, cells: Iterable[str], problem: str) -> None:
        super().__init__(cells)
        self.problem = problem
        """A whole message, which names the line."""


@dataclass(frozen=True)
class Grid:
    name: str
    """For messages."""
    rows: Callable[[], Iterator[Row]]
    """Yields every row of the file, whether or not it belongs to the table."""
    size: int
    """About how many characters it has."""
    delimiter: str | None = None
    """Of a text file. It is a space where runs of spaces and tabs separate the cells."""
    quotes_first_cells: bool = False
    has_lines: bool = False
    """Whether its rows are lines, although it has no delimiter."""
    has_schema: bool = False
    """Whether the format itself says that the first row is the header."""
    warnings: tuple[FileWarning, ...] = ()
    is_aligned: bool = False
    """Whether it is a text file in padded columns."""
    doubt: str = ""
    """Why it must be refused, if it is the best way to split its file."""

    @property
    def is_typed(self) -> bool:
        """Whether the format tells a number from a text, and an empty cell from both."""
        return not self.delimiter

    def place(self, number: int) -> str:
        return f"line {number}" if self.delimiter or self.has_lines else f"row {number}"

    def where(self, number: int) -> str:
        return f"{self.name}, {self.place(number)}"

    def show(self, row: Row) -> str:
        """Returns a row's place and its first cells, for a message."""
        number, cells = row
        return f"{self.where(number)} ({quoted(', '.join(filled(cells)))})"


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
    """The number of columns, without the unnamed ones at the end whose first rows are empty."""
    max_cells: int
    """Of a row. It counts the empty ones at the end, if the header or most rows have them."""
    known_values: Collection[str] = ()
    """The categories and classes of the model that it is for."""
    all_rows: bool = False
    """Whether no row is a total or a note, as the user says."""

    @cached_property
    def names(self) -> list[str]:
        numbered = enumerate(self.given_names, 1)
        return [" ".join(name.split()) or f"column {number}" for number, name in numbered]

    @cached_property
    def unnamed(self) -> set[str]:
        """The columns that have no name of their own, such as a saved row index."""
        pairs = zip(self.names, self.given_names, strict=True)
        return {name for name, given in pairs if PLACEHOLDER.fullmatch(given.strip())}

    def column_for(self, name: str, flag: str) -> str:
        """Returns this file's spelling of a column that a flag names, and which must be there."""
        found = find_name(name, self.names)
        if found:
            return found
        if self.header is None:
            fix = (
                "it was read as having no header, "
                f"so its columns are numbered from 1 to {self.width}"
            )
        else:
            fix = suggest(name, self.names)
            is_misspelt = closest(name, self.names) and not name.isdecimal()
            if not (is_misspelt or self.grid.has_schema):
                fix += f"; if {self.grid.place(self.first_line)} is data, pass --no-header"
        raise InputError(f"{self.grid.name} has no column {quoted(name)} for {flag}; {fix}")


def find_name(name: str | None, names: Collection[str]) -> str | None:
    """Returns a name as `names` spell it, if they have it."""
    if name is None or name in names:
        return name
    return next((own for own in names if match_key(own) == match_key(name)), None)


def suggest(name: str, names: Sequence[str]) -> str:
    """Returns the end of a message about a name that is not among `names`."""
    close = closest(name, names)
    if close:
        return f"did you mean {quoted(close)}?"
    return f"it has {listed(names, 20)}"


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_missing_number(cell)


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def column_cells(rows: Iterable[list[str]], index: int) -> list[str]:
    """Returns the cells of one column that have a value."""
    cells = (row[index].strip() for row in rows if index < len(row))
    return [cell for cell in cells if not is_missing_number(cell)]


def are_mostly_numbers(cells: Collection[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > len(cells)


def is_foreign(cell: str, column: Collection[str]) -> bool:
    """Returns whether a cell is a word among numbers, or is none of a column's few categories."""
    if not column or not is_word(cell):
        return False
    keys = set(map(match_key, column))
    are_categories = 2 * len(keys) <= len(column)
    return match_key(cell) not in keys and (are_categories or are_mostly_numbers(column))


def filled_width(cells: list[str]) -> int:
    """Returns the number of cells up to the last that is not empty."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


class SizeLimit:
    """How much a compressed file may unpack to, so that a small one cannot fill the memory."""

    def __init__(
        self, path: Path, max_bytes: int = MAX_UNPACKED_BYTES, files: Sequence[Path] = ()
    ) -> None:
        """`files` are the parts, if the path is a folder."""
        self._path = path
        packed = sum(file.stat().st_size for file in files or [path])
        self._bytes = min(max(MAX_RATIO * packed, ALWAYS_ALLOWED_BYTES), max_bytes)

    def check(self, unpacked_bytes: int) -> None:
        if unpacked_bytes > self._bytes:
            raise InputTooLarge(
                f"{self._path} unpacks to more than {self._bytes // 2**20:,} MiB, the limit for "
                "such a file of its size; if it is really that large, save it as a plain CSV "
                "file, which has no limit"
            )

    def checked(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields rows until their text is past the limit. Many cells may share one stored text."""
        characters = 0
        for number, cells in rows:
            characters += len(cells) + sum(map(len, cells))
            self.check(characters)
            yield number, cells
