"""`Grid`: a file's cells as text, whatever its format, and the limit on what a compressed file may unpack to."""

import datetime
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ....core.errors import InputTooLarge

MAX_RATIO = 200  # Real tables compress to between a third and a fiftieth.
ALWAYS_ALLOWED_BYTES = 2**25
MAX_UNPACKED_BYTES = 2**30  # Unpacking this much to measure it takes a few seconds.

Row = tuple[int, list[str]]
"""A row's number in the file, and its cells."""


@dataclass(frozen=True)
class Grid:
    name: str
    """For messages."""
    rows: Callable[[], Iterator[Row]]
    """Yields every row of the file, whether or not it belongs to the table."""
    size: int
    """About how many characters it has."""
    unit: str = "row"
    delimiter: str | None = None
    """Of a text file. It is a space where any run of spaces and tabs separates the cells."""
    quotes_first_cells: bool = False
    has_schema: bool = False
    """Whether the format itself says that the first row is the header."""
    warnings: tuple[str, ...] = ()

    def where(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


class StoredNumber(str):
    """The text of a cell that the file stores as a number, so that its decimal mark is a point."""


def cell_text(value: object) -> str:
    """Returns a typed value as it would be written in a CSV file."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return StoredNumber(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def filled_width(cells: list[str]) -> int:
    """Returns the number of cells up to the last that is not empty."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


class SizeLimit:
    """How much a compressed file may unpack to. A small file could otherwise take any amount of memory and time."""

    def __init__(self, path: Path, max_bytes: int = MAX_UNPACKED_BYTES) -> None:
        self._path = path
        self._bytes = min(max(MAX_RATIO * path.stat().st_size, ALWAYS_ALLOWED_BYTES), max_bytes)

    def check(self, unpacked_bytes: int) -> None:
        if unpacked_bytes > self._bytes:
            raise InputTooLarge(
                f"{self._path} unpacks to more than {self._bytes // 2**20:,} MiB, the limit for such a file of its "
                "size; if it is really that large, save it as a plain CSV file, which has no limit"
            )

    def checked(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields rows until their text is past the limit. A format may store a text once for many cells."""
        characters = 0
        for number, cells in rows:
            self.check(characters := characters + len(cells) + sum(map(len, cells)))
            yield number, cells
