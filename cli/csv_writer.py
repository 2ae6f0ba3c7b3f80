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

STARTS_LIKE_FORMULA = re.compile(r"[=@\t\r]|[+-](?![0-9.]*$)")
COULD_RUN_AS_FORMULA = re.compile(r"=|[-+@].*[(|!]", re.DOTALL)
"""It is the narrower, so that a kept phone number, handle or negative id is unchanged."""
NEEDS_QUOTES = re.compile(r'[,"\r\n]')
"""Before Python 3.13, `csv.writer` leaves a CR unquoted unless its lines end in one."""


def write_csv(write: Callable[[str], object], chunks: Iterable[ResultRows]) -> list[str]:
    """Passes each line to `write`, and returns a warning if a kept cell had to be escaped."""
    escaped = Counter[str]()
    for index, rows in enumerate(chunks):
        if index == 0:
            write(",".join(_fields(rows.names, COULD_RUN_AS_FORMULA)) + "\n")
            escaped.update(filter(COULD_RUN_AS_FORMULA.match, rows.names))
        columns: list[Iterable[str]] = []
        for name, values in rows.kept.items():
            cells = _as_text(values)
            columns.append(_fields(cells, COULD_RUN_AS_FORMULA))
            escaped += {name: len(list(filter(COULD_RUN_AS_FORMULA.match, cells)))}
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
    if isinstance(result, Matrix):
        return (",".join(row.astype(str).tolist()) for row in result.values)
    if result.depth is not None:
        return (_quote(_as_json(cell)) for cell in result.cells)
    if result.dtype == "str":
        return _fields(result.cells, STARTS_LIKE_FORMULA)
    return _as_text(result.cells)


def _fields(cells: Iterable[str], formula: re.Pattern[str]) -> list[str]:
    return [_quote(f"'{cell}" if formula.match(cell) else cell) for cell in cells]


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
