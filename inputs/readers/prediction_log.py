"""Reads a server's prediction log, so that its requests can be given to a model again."""

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import (
    FileWarning,
    InputError,
    InputTooLarge,
    counted,
    first_line,
    listed,
    quoted,
    valid_unicode,
)
from ...core.locations import NamedRowLocator
from ...core.options import flag_name
from ..encodings.typed_cells import cell_text
from ..read_options import ReadOptions
from .dataset import ExampleReader, Examples, RequestRecords

FIELDS = frozenset({"request_id", "model", "version", "input"})
"""Those by which a log is known. A line has others too."""
OPTIONS = ("label", "keep", "keep_bad_rows")
MAX_LINE_BYTES = 2**28
HEAD_BYTES = 4096
HEAD_LINES = 10
PARSED_GROWTH = 10
"""How many times its size a line takes as Python objects."""
BOM = b"\xef\xbb\xbf"


class _Line(NamedTuple):
    number: int
    size: int
    fields: dict[str, Any]
    """Empty if there is a problem."""
    problem: str | None = None


def is_prediction_log(path: Path) -> bool:
    """A log is known by its first lines, since a rotated one may have any name."""
    try:
        if not (path.is_file() and _starts_as_an_object(path)):
            return False
        return any(not line.problem for line in islice(_lines(path), 2))
    except InputError:
        return False


def _starts_as_an_object(path: Path) -> bool:
    head = b"".join(islice(_stored_lines(path, HEAD_BYTES), HEAD_LINES))
    return head.removeprefix(BOM).lstrip().startswith(b"{")


def open_prediction_log(path: Path, model: str, options: ReadOptions) -> ExampleReader:
    """Opens a model's rows, as far as the log goes now. A log of one model may call it anything."""
    _check_options(options)
    identity = path.stat().st_ino
    rows_by_model: Counter[str] = Counter()
    broken = []
    names: dict[str, None] = {}
    longest = 0
    for line in _lines(path):
        if line.problem:
            broken.append(line.problem)
        else:
            rows_by_model[line.fields["model"]] += 1
        names |= dict.fromkeys(line.fields)
        longest = max(longest, line.size)
    for name in filter(None, [options.label, *options.keep]):
        if name not in names:
            raise InputError(
                f"{path} has no field {quoted(name)}; it has {listed(list(names), 12)}"
            )

    chosen = _choose_model(path, model, list(rows_by_model))
    length = rows_by_model[chosen]
    warnings = _warnings(path, model, chosen, rows_by_model, broken)

    def chunks(count: int) -> Iterator[Examples]:
        lines = (line for line in _lines(path) if line.fields.get("model") == chosen)
        is_same_file = path.exists() and path.stat().st_ino == identity
        for start in range(0, length, count):
            wanted = min(count, length - start)
            own = list(islice(lines, wanted)) if is_same_file else []
            if len(own) < wanted:
                raise InputError(f"{path} was rotated while it was being read; try again")
            yield _examples(path, own, start, options, warnings)

    return ExampleReader(
        str(path),
        length,
        chunks,
        row_bytes=longest * PARSED_GROWTH,
        is_log=True,
    )


def _warnings(
    path: Path, wanted: str, chosen: str, rows_by_model: Counter[str], broken: list[str]
) -> list[FileWarning]:
    name = str(path)
    warnings = []
    if broken:  # A server that is killed may leave half a line.
        lines = counted(len(broken), "line")
        reason = f" that cannot be read, first {broken[0]}"
        warnings.append(FileWarning(name, before=f"left out {lines} of ", after=reason))
    others = rows_by_model.total() - rows_by_model[chosen]
    if others:
        lines = counted(others, "line")
        warnings.append(
            FileWarning(name, before=f"left out {lines} of ", after=" for other models")
        )
    if chosen != wanted:
        problem = f" has requests for {quoted(chosen)}, and not for {quoted(wanted)}"
        warnings.append(FileWarning(name, after=problem))
    return warnings


def _check_options(options: ReadOptions) -> None:
    for name in options.given():
        if name not in OPTIONS:
            raise InputError(f"{flag_name(name)} is not for a prediction log")
    if options.label in ("label", "labels"):
        raise InputError(
            f"a prediction log's \"{options.label}\" is a model's own answer; "
            "name a field that you have added, or compare answers with `evaluate --against`"
        )


def _choose_model(path: Path, wanted: str, found: list[str]) -> str:
    if len(found) == 1:
        return found[0]
    if wanted not in found:
        raise InputError(
            f"{path} has the models {listed(found, 5)}, and no {quoted(wanted)}; "
            "give it only the lines of one"
        )
    return wanted


def _examples(
    path: Path, lines: list[_Line], start: int, options: ReadOptions, warnings: list[FileWarning]
) -> Examples:
    line_numbers = [line.number for line in lines]

    def name_row(row: int) -> str:
        return f"{path}, line {line_numbers[row - start]}: input"

    def column(name: str) -> list[str]:
        return [_as_cell(line.fields.get(name)) for line in lines]

    words = [line.fields.get("printed_nulls") for line in lines]
    printed_nulls = {row: own for row, own in enumerate(words) if isinstance(own, dict)}
    return Examples(
        str(path),
        RequestRecords([line.fields["input"] for line in lines], printed_nulls),
        labels=np.array(column(options.label), object) if options.label else None,
        warnings=warnings,
        start=start,
        kept={name: column(name) for name in options.keep},
        places=NamedRowLocator(str(path), name_row, numbers=start + np.arange(len(lines))),
    )


def _as_cell(value: Any) -> str:
    if isinstance(value, dict | list | bool):
        return json.dumps(value)
    return valid_unicode(cell_text(value))


def _lines(path: Path) -> Iterator[_Line]:
    """Yields each line that is not blank, but for a last one that is still being written."""
    for number, text in enumerate(_stored_lines(path, MAX_LINE_BYTES), 1):
        if len(text) == MAX_LINE_BYTES:
            raise InputTooLarge(f"{path}, line {number} is past the limit of {len(text):,} bytes")
        if text.isspace():
            continue
        try:
            yield _Line(number, len(text), _parse(text))
        except (ValueError, RecursionError) as error:
            if text.endswith(b"\n"):
                problem = f"line {number} ({first_line(error)})"
                yield _Line(number, len(text), {}, problem)


def _parse(text: bytes) -> dict[str, Any]:
    fields = json.loads(text)
    if not (isinstance(fields, dict) and fields.keys() >= FIELDS):
        raise ValueError(f"it needs the fields {listed(sorted(FIELDS), 4)}")
    fields["model"] = str(fields["model"])
    return fields


def _stored_lines(path: Path, max_bytes: int) -> Iterator[bytes]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            yield from iter(partial(file.readline, max_bytes), b"")
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{path} cannot be read ({reason})") from None
