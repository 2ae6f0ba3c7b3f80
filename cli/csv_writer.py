"""Writes predictions as CSV, in which text stays text in a spreadsheet."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import orjson

from ..core.errors import counted, listed
from ..core.types import Array
from .result_rows import Column, Matrix, ResultRows

FORMULA_START = re.compile(r"[\t\r]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
"""Spreadsheets for East Asia also take the full-width signs."""
SIGNED_NUMBER = re.compile(r" *[-+][0-9 .,]*((?<=[0-9.])[eE][-+]?[0-9]+)?%?")
NEEDS_QUOTES = re.compile(r'[,"\r\n]')
"""Before Python 3.13, `csv.writer` leaves a CR unquoted unless its lines end in one."""


def write_csv(write: Callable[[str], object], chunks: Iterable[ResultRows]) -> list[str]:
    """Passes each line to `write`, and returns a warning if a kept cell had to be escaped."""
    escaped = Counter[str]()
    for index, rows in enumerate(chunks):
        if index == 0:
            write(",".join(_fields(rows.names)) + "\n")
            escaped.update(filter(_is_formula, rows.names))
        columns: list[Iterable[str]] = []
        for name, values in rows.kept.items():
            cells = _as_text(values)
            columns.append(_fields(cells))
            escaped += {name: len(list(filter(_is_formula, cells)))}
        columns += map(_result_fields, rows.results)
        for fields in zip(*columns, strict=True):
            write(",".join(fields) + "\n")
    count = escaped.total()
    if not count:
        return []
    return [
        f"put ' before {counted(count, 'kept cell')} in {listed(list(escaped), 5)}, which a "
        "spreadsheet could run as a formula; --out FILE.parquet changes none"
    ]


def _result_fields(result: Column | Matrix) -> Iterable[str]:
    """Returns the text that a result adds to each line."""
    fields = _filled_fields(result)
    if result.is_empty is None:
        return fields
    empty = "," * (len(result.names) - 1) if isinstance(result, Matrix) else ""
    pairs = zip(fields, result.is_empty.tolist(), strict=True)
    return (empty if is_empty else field for field, is_empty in pairs)


def _filled_fields(result: Column | Matrix) -> Iterable[str]:
    if isinstance(result, Matrix):
        return (",".join(row.astype(str).tolist()) for row in result.values)
    if result.depth is not None:
        return (_quote(_as_json(cell)) for cell in result.cells)
    if result.dtype == "str":
        return _fields(result.cells)
    return _as_text(result.cells)


def _fields(cells: Iterable[str]) -> list[str]:
    return [_quote(f"'{cell}" if _is_formula(cell) else cell) for cell in cells]


def _is_formula(cell: str) -> bool:
    """Returns whether a cell starts as a formula does, and is more than a number."""
    return bool(FORMULA_START.match(cell)) and not SIGNED_NUMBER.fullmatch(cell)


def _quote(cell: str) -> str:
    if NEEDS_QUOTES.search(cell):
        return '"' + cell.replace('"', '""') + '"'
    return cell


def _as_text(values: Sequence[Any] | Array) -> Sequence[str]:
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype == bool:
        values = np.where(values, "true", "false")
    return list(values.astype(str).tolist())


def _as_json(cell: object) -> str:
    return orjson.dumps(cell, option=orjson.OPT_SERIALIZE_NUMPY).decode()
