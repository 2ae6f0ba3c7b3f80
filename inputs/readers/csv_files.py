"""Finds the table in a CSV file: its delimiter, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...core.errors import InputError, listed, quoted
from ..encodings.cells import match_key, read_number
from ..encodings.table import closest

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 100
MAX_CELL_CHARACTERS = 2**24
DECLARED_DELIMITER = re.compile(r"sep=(.)\r?\n")

Row = tuple[int, list[str]]
"""A row's line number in the file, and its cells."""


@dataclass(frozen=True)
class CsvFile:
    path: Path
    delimiter: str
    columns: dict[str, tuple[str, ...]]
    lines: tuple[int, ...]
    unnamed: tuple[str, ...]
    """Columns with an empty header cell, under the names that they were given."""
    skipped: tuple[int, ...]
    """The lines that start neither the header nor a row, apart from blank ones at the end."""

    def find(self, name: str | None) -> str | None:
        """Returns a column's name as this file spells it, if it has that column."""
        return next((own for own in self.columns if name is not None and match_key(own) == match_key(name)), None)

    def column_for(self, name: str, flag: str) -> str:
        """Does the same for a column that a flag names, and which must be there."""
        if found := self.find(name):
            return found
        names = list(self.columns)
        fix = f"did you mean {quoted(close)}?" if (close := closest(name, names)) else f"it has {listed(names, 20)}"
        raise InputError(f"{self.path} has no column {quoted(name)} for {flag}; {fix}")


def read_csv(path: Path, expected: Collection[str], encoding: str | None) -> CsvFile:
    """Reads the table. `expected` are names that the header may hold, which tell it from a title."""
    text, expected_keys = _read_text(path, encoding), set(map(match_key, expected))
    declared = DECLARED_DELIMITER.match(text)
    scores = {
        candidate: _score_delimiter(text, candidate, expected_keys, path)
        for candidate in (declared[1] if declared else DELIMITERS)
    }
    delimiter = max(scores, key=lambda candidate: scores[candidate][0])
    (matches, *_), start = scores[delimiter]
    every_row = list(_rows(text, delimiter, path, strict=True))
    rows = list(_not_blank(every_row))[start:]
    if not rows:
        raise InputError(f"{path} is empty")
    first_line, last_line = rows[0][0], rows[-1][0]
    if matches or not _is_data(rows[0][1]):
        header = rows.pop(0)[1]
    else:
        header = [str(number) for number in range(1, _filled_width(rows[0][1]) + 1)]
    body = _data_rows(rows, header, path)
    width = max(_filled_width(header), max(_filled_width(cells) for _, cells in body))
    names = [" ".join(name.split()) for name in header[:width]]
    unnamed = {index: f"column {index + 1}" for index, name in enumerate(names) if not name}
    names = [unnamed.get(index, name) for index, name in enumerate(names)]
    if duplicates := [key for key, count in Counter(map(match_key, names)).items() if count > 1]:
        raise InputError(f"{path} has two columns named {quoted(duplicates[0])}; rename one")
    for line, cells in body:
        if len(cells) < width:
            raise InputError(f"{path}, line {line} has {len(cells)} cells, and the header has {width}")
    columns = dict(zip(names, zip(*(cells for _, cells in body), strict=False), strict=False))
    lines = tuple(line for line, _ in body)
    skipped = sorted({line for line, _ in every_row if line <= last_line} - {first_line, *lines})
    return CsvFile(path, delimiter, columns, lines, tuple(unnamed.values()), tuple(skipped))


def _read_text(path: Path, encoding: str | None) -> str:
    fix = "save it as CSV UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    try:
        text = path.read_bytes().decode(encoding or "utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text; {fix}") from None
    except LookupError:
        raise InputError(f"there is no text encoding named {quoted(encoding)}") from None
    if (nul := text.rstrip("\0").find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text, or line {line} has a stray NUL character; {fix}")
    return text.lstrip("\ufeff").rstrip("\0\x1a")


def _rows(text: str, delimiter: str, path: Path, *, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), MAX_CELL_CHARACTERS)))
    lines = io.StringIO(text, newline="")
    reader, line, offset = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1, 0
    try:
        for cells in reader:
            if strict and reader.line_num > line:
                _check_quotes(text[offset : lines.tell()], delimiter)
            yield line, cells
            line, offset = reader.line_num + 1, lines.tell()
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
    return ((line, cells) for line, cells in rows if any(map(str.strip, cells)))


def _score_delimiter(text: str, delimiter: str, expected_keys: set[str], path: Path) -> tuple[tuple[int, ...], int]:
    """Returns how well a delimiter fits the start of the file, and the index of the header row if it is used."""
    rows = [cells for _, cells in islice(_not_blank(_rows(text, delimiter, path, strict=False)), SAMPLE_ROWS)]
    if not rows:
        return (0,), 0
    matches = [len(expected_keys.intersection(map(match_key, cells))) for cells in rows]
    width = Counter(map(_filled_width, reversed(rows))).most_common(1)[0][0]
    full = [sum(bool(cell.strip()) for cell in cells) >= max(width - 1, min(width, 2)) for cells in rows]
    start = max(
        range(len(rows)), key=lambda n: (full[n] and matches[n] > 0, matches[n] * (not _is_data(rows[n])), full[n])
    )
    agreeing = sum(len(cells) == len(rows[start]) for cells in rows[start:])
    return (matches[start], len(rows[start]) > 1, agreeing, len(rows[start])), start


def _is_data(cells: list[str]) -> bool:
    """Returns whether a row is all numbers, and so no header. A data frame's 0, 1, 2, ... is a header."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if filled == [str(number) for number in range(len(filled))]:
        return False
    return all(read_number(cell, "point") is not None or read_number(cell, "comma") is not None for cell in filled)


def _data_rows(rows: list[Row], header: list[str], path: Path) -> list[Row]:
    """Returns the rows without a note under the table, or the repeated headers of concatenated files."""
    while rows and len(rows[-1][1]) == 1 < _filled_width(header) and not _is_data(rows[-1][1]):
        rows.pop()
    first = [header[0].strip(), *header[1:]]
    body = [(line, cells) for line, cells in rows if cells[1:] != first[1:] or cells[0].strip("\ufeff ") != first[0]]
    if not body:
        raise InputError(f"{path} has a header and no rows")
    for line, cells in body:
        if _filled_width(cells) > len(header):
            raise InputError(
                f"{path}, line {line} has {_filled_width(cells)} cells, and the header has {len(header)}; "
                "put quotes around a cell that holds the delimiter"
            )
    return body


def _filled_width(cells: list[str]) -> int:
    """Returns the number of cells up to the last that is not empty."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count
