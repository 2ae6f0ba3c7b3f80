"""Writes predictions as CSV, in which text stays text in a spreadsheet."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import orjson

from ..core.errors import listed
from ..core.types import Array
from .result_rows import ResultRows

STARTS_LIKE_FORMULA = re.compile(r"[=@\t\r]|[+-](?![0-9.]*$)")
COULD_RUN_AS_FORMULA = re.compile(r"=|[-+@].*[(|!]", re.DOTALL)
"""It is the narrower, so that a kept phone number, handle or negative id is unchanged."""


def write_csv(write: Callable[[str], object], chunks: Iterable[ResultRows]) -> list[str]:
    """Passes each line to `write`, and returns a warning if a kept cell had to be escaped."""
    writer, escaped = csv.writer(_LineFeeds(write), lineterminator="\r\n"), Counter[str]()
    for index, rows in enumerate(chunks):
        if index == 0:
            names = rows.names
            writer.writerow([_escape(name, COULD_RUN_AS_FORMULA) for name in names])
            escaped.update(filter(COULD_RUN_AS_FORMULA.match, names))
        before = []
        for name, values in rows.kept.items():
            cells = _as_text(values)
            before.append([_escape(cell, COULD_RUN_AS_FORMULA) for cell in cells])
            escaped += {name: sum(map(str.__ne__, cells, before[-1]))}
        before += [
            [_escape(cell, STARTS_LIKE_FORMULA) for cell in cells] for cells in rows.texts.values()
        ]
        after: list[Iterable[str]] = [
            map(_as_json, column.cells) for column in rows.nested.values()
        ]
        after += map(_as_text, rows.flags.values())
        for first, numbers, *last in zip(
            zip(*before, strict=True), rows.numbers, *after, strict=True
        ):
            writer.writerow([*first, *numbers.astype(str).tolist(), *last])
    if not (count := escaped.total()):
        return []
    return [
        f"put ' before {count:,} kept cell{'s' * (count > 1)} in {listed(list(escaped), 5)}, which a spreadsheet "
        "could run as a formula; --out FILE.parquet changes none"
    ]


@dataclass(frozen=True)
class _LineFeeds:
    """Ends each line with LF. Before Python 3.13, a writer quotes a cell with a CR only if its lines end in one."""

    target: Callable[[str], object]

    def write(self, line: str) -> None:
        self.target(line.removesuffix("\r\n") + "\n")


def _escape(cell: str, formula: re.Pattern[str]) -> str:
    return f"'{cell}" if formula.match(cell) else cell


def _as_text(values: Sequence[str] | Array) -> Sequence[str]:
    if not isinstance(values, np.ndarray):
        return values
    return list(
        (np.where(values, "true", "false") if values.dtype == bool else values.astype(str)).tolist()
    )


def _as_json(cell: object) -> str:
    return orjson.dumps(cell, option=orjson.OPT_SERIALIZE_NUMPY).decode()
