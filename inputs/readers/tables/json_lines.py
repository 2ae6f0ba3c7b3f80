"""Reads a JSON Lines file as a grid, a line at a time."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ....core.errors import InputError, InputTooLarge, first_line, quoted, valid_unicode
from ...encodings.typed_cells import StoredNumber, cell_text
from .grid import BrokenCells, Grid, Row, SizeLimit
from .text_file import TextFile

MAX_COLUMNS = 2**16
ONE_A_LINE = (
    'JSON Lines has one object a line, as pandas writes with to_json(orient="records", lines=True)'
)

_decoder = partial(json.JSONDecoder, parse_float=StoredNumber, parse_int=StoredNumber)


class _Line(NamedTuple):
    number: int
    record: dict[str, Any]
    problem: str | None = None
    """Why it is no row. Its record is then as much as can be read."""


def open_json_lines(path: Path, encoding: str | None) -> Grid:
    """The columns are the keys of all the rows. One that a line lacks is an empty cell."""
    file = TextFile(path, encoding, None)
    names: dict[str, None] = {}
    first_problem = None
    count = 0
    for number, record, problem in _lines(file, path):
        count += 1
        if problem:
            first_problem = first_problem or problem
            continue
        names |= dict.fromkeys(record)
        if len(names) > MAX_COLUMNS:
            raise InputTooLarge(f"{path}, line {number} is past the limit of {MAX_COLUMNS:,} keys")
    if first_problem and not names:
        raise InputError(first_problem)
    if count == 1 and all(isinstance(value, list | dict) for value in record.values()):
        raise InputError(f"{path} has one object, whose values are not cells; {ONE_A_LINE}")
    # A key of one line is a cell in all of them.
    SizeLimit(path).check(count * len(names) - file.size)

    def rows() -> Iterator[Row]:
        yield 0, list(names)
        for number, record, problem in _lines(file, path):
            cells = [cell_text(record.get(name)) for name in names]
            if problem:
                cells = BrokenCells(map(valid_unicode, cells), problem)
            yield number, cells

    return Grid(str(path), rows, file.size, has_schema=True, has_lines=True)


def _lines(file: TextFile, path: Path) -> Iterator[_Line]:
    """Yields each line that is not blank. It refuses one JSON value that has many lines."""
    decoder = _decoder(object_pairs_hook=_record)
    is_first = True
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line)
            if not isinstance(record, dict):
                raise ValueError(f"it is {quoted(record)}")
        except (ValueError, RecursionError) as error:
            problem = f"{path}, line {number} cannot be read ({first_line(error)}); {ONE_A_LINE}"
            if is_first and line.rstrip().endswith(("[", "{")):
                raise InputError(problem) from None
            yield _Line(number, _doubtful_record(line), problem)
        else:
            yield _Line(number, record)
        is_first = False


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has {quoted(key)} twice")
    # JSON can escape half of a surrogate pair, which is no text.
    "".join(text for pair in pairs for text in pair if isinstance(text, str)).encode()
    return record


def _doubtful_record(line: str) -> dict[str, Any]:
    """Returns an object that only `_record` refuses, since it may have an id to keep."""
    try:
        record = _decoder().decode(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}
