"""Parses a CSV file's rows, and finds its delimiter and its header from the first of them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...core.errors import InputError, quoted
from ..encodings.cells import is_number, match_key

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 100
MAX_CELL_CHARACTERS = 2**24
DECLARED_DELIMITER = re.compile(r"sep=(.)\r?\n")

Row = tuple[int, list[str]]
"""A row's line number in the file, and its cells."""


@dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str | None
    delimiter: str
    first_line: int
    """Where the table starts, below any title."""
    header: list[str]
    """Column numbers from 1, if the file has no header."""
    has_header: bool

    def rows(self) -> Iterator[Row]:
        """Yields every row of the file, whether or not it belongs to the table."""
        return _rows(_lines(self.path, self.encoding), self.delimiter, self.path, strict=True)

    def is_header(self, cells: list[str]) -> bool:
        """Returns whether a row is the header, which concatenated files repeat."""
        return self.has_header and cells[0].strip("\ufeff ") == self.header[0].strip() and cells[1:] == self.header[1:]

    def may_be_note(self, cells: list[str]) -> bool:
        """Returns whether a row is a note, if no row of the table follows it."""
        return len(cells) == 1 < filled_width(self.header) and not _is_data(cells)


def find_layout(path: Path, expected: Collection[str], encoding: str | None) -> Layout:
    """`expected` are names that the header may hold, which tell it from a title."""
    declared, expected_keys = DECLARED_DELIMITER.match(next(_lines(path, encoding), "")), set(map(match_key, expected))
    scores = {}
    for candidate in declared[1] if declared else DELIMITERS:
        sample = islice(_not_blank(_rows(_lines(path, encoding), candidate, path, strict=False)), SAMPLE_ROWS)
        scores[candidate] = _score_delimiter([cells for _, cells in sample], expected_keys)
    delimiter = max(scores, key=lambda candidate: scores[candidate][0])
    (matches, *_), start = scores[delimiter]
    first = next(islice(_not_blank(_rows(_lines(path, encoding), delimiter, path, strict=True)), start, None), None)
    if first is None:
        raise InputError(f"{path} is empty")
    line, cells = first
    has_header = bool(matches) or not _is_data(cells)
    header = cells if has_header else [str(number) for number in range(1, filled_width(cells) + 1)]
    return Layout(path, encoding, delimiter, line, header, has_header)


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    problem = f"{path} is not {encoding or 'UTF-8'} text"
    fix = "save it as CSV UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    if encoding == "utf-16":
        fix += " (utf-16-le, if it has no byte order mark)"
    try:
        with path.open(encoding=encoding or "utf-8-sig", newline="") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line.rstrip("\0"):
                    raise InputError(f"{problem}, or line {number} has a stray NUL character; {fix}")
                # Only the last line can end in anything but a line break.
                if text := (line.lstrip("\ufeff") if number == 1 else line).rstrip("\0\x1a"):
                    yield text
    except UnicodeError:
        raise InputError(f"{problem}; {fix}") from None
    except LookupError:
        raise InputError(f"there is no text encoding named {quoted(encoding)}") from None


def _rows(lines: Iterable[str], delimiter: str, path: Path, *, strict: bool) -> Iterator[Row]:
    row_lines: list[str] = []

    def recorded() -> Iterator[str]:
        for text in lines:
            row_lines.append(text)
            yield text

    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    line = 1
    try:
        for cells in csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True):
            if strict and len(row_lines) > 1:
                _check_quotes("".join(row_lines), delimiter)
            yield line, cells
            line += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, line {line} cannot be read: {error}") from None


def _check_quotes(row: str, delimiter: str) -> None:
    """Refuses a row of several lines unless a quote ends its cell. A stray one would swallow the rows after it."""
    trimmed = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', row)
    try:
        list(csv.reader(io.StringIO(trimmed, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise csv.Error("a quote is opened and never closed") from None


def _not_blank(rows: Iterable[Row]) -> Iterator[Row]:
    return ((line, cells) for line, cells in rows if filled_width(cells))


def _score_delimiter(rows: list[list[str]], expected_keys: set[str]) -> tuple[tuple[int, ...], int]:
    """Returns how well the delimiter that gave these rows fits, and the index of the header row if it is used."""
    if not rows:
        return (0,), 0
    matches = [len(expected_keys.intersection(map(match_key, cells))) for cells in rows]
    width = Counter(map(filled_width, reversed(rows))).most_common(1)[0][0]
    full = [sum(bool(cell.strip()) for cell in cells) >= max(width - 1, min(width, 2)) for cells in rows]
    start = max(
        range(len(rows)), key=lambda n: (full[n] and matches[n] > 0, matches[n] * (not _is_data(rows[n])), full[n])
    )
    agreeing = sum(len(cells) == len(rows[start]) for cells in rows[start:])
    return (matches[start], len(rows[start]) > 1, agreeing, len(rows[start])), start


def _is_data(cells: list[str]) -> bool:
    """Returns whether a row is all numbers, and so no header. A data frame's 0, 1, 2, ... is a header."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    return filled != [str(number) for number in range(len(filled))] and all(map(is_number, filled))


def filled_width(cells: list[str]) -> int:
    """Returns the number of cells up to the last that is not empty."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count
