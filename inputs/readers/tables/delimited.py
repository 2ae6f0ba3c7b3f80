"""Reads a text file as a grid, and finds from its first lines what separates its cells."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ....core.errors import InputError
from ...encodings.cells import is_number
from .fixed_width import joins_columns, possible_fields, split_fields
from .grid import Grid, Row
from .header import Start, find_start, take_sample
from .text_lines import MAX_LINE_CHARACTERS, read_lines, unpacked_size

DELIMITERS = ",;\t|"
SPACES = " "
DECLARED_DELIMITER = re.compile(r"sep=(.)\r?\n")
MIN_SPACED_AGREEMENT = (
    0.9  # Under this share of equally long rows, the spaces are those of sentences.
)

Lines = Callable[[], Iterator[str]]


class _Trial(NamedTuple):
    """The file's first rows, split at one possible delimiter."""

    delimiter: str
    sample: list[Row]
    start: Start
    quotes_first_cells: bool

    @property
    def score(self) -> tuple[int, ...]:
        """A single column is read with tabs, which its later cells are the least likely to hold."""
        start, width = self.start, len(self.start.cells)
        return (
            start.matches,
            width > 1,
            start.equal_rows,
            self.delimiter != SPACES,
            width,
            self.delimiter == "\t",
        )

    @property
    def is_regular(self) -> bool:
        """Whether nearly all rows are equally long, and the first has no other delimiter."""
        has_delimiter = any(
            set(cell) & set(DELIMITERS) and not is_number(cell) for cell in self.start.cells
        )
        rows = len(self.sample) - self.start.position
        return not has_delimiter and self.start.equal_rows >= int(MIN_SPACED_AGREEMENT * rows + 0.5)


def open_delimited(
    path: Path, expected: Collection[str], encoding: str | None, *, has_prose: bool
) -> Grid:
    """`expected` are names that the header may hold. With prose, a space is a delimiter only if cells are quoted."""
    size, declared = (
        unpacked_size(path),
        DECLARED_DELIMITER.match(next(read_lines(path, encoding), "")),
    )

    def lines() -> Iterator[str]:
        each = read_lines(path, encoding)
        if declared:
            yield next(each)[len(declared[0].rstrip("\r\n")) :]
        yield from each

    trials = {}
    for delimiter in declared[1] if declared else DELIMITERS + SPACES:
        sample = take_sample(_parse(lines(), delimiter, path, strict=False))
        last_line = next(islice(lines(), sample[-1][0] - 1, None)) if sample else ""
        trial = _Trial(delimiter, sample, find_start(sample, expected), last_line.startswith('"'))
        if (
            declared
            or delimiter != SPACES
            or (trial.is_regular and (trial.quotes_first_cells or not has_prose))
        ):
            trials[delimiter] = trial
    if (
        (spaced := trials.get(SPACES))
        and "," in trials
        and spaced.score[:3] >= trials[","].score[:3]
    ):
        del trials[","]  # Any commas are inside numbers.
    best = max(trials.values(), key=lambda trial: trial.score)
    if not has_prose and (aligned := _aligned_rows(lines, best, expected)):
        return Grid(str(path), aligned, size, "line", SPACES)

    def rows() -> Iterator[Row]:
        return _parse(lines(), best.delimiter, path, strict=True)

    return Grid(str(path), rows, size, "line", best.delimiter, best.quotes_first_cells)


def _aligned_rows(
    lines: Lines, best: _Trial, expected: Collection[str]
) -> Callable[[], Iterator[Row]] | None:
    """Returns a reader of the rows if the columns line up, in which case a cell may be empty, or have spaces in it."""
    has_delimiter = best.delimiter != SPACES and len(best.start.cells) > 1
    if has_delimiter and (best.start.matches or all(name.isdecimal() for name in expected)):
        return None
    first_line = best.sample[0][0] if has_delimiter else best.start.line
    for fields in possible_fields(lines(), first_line):
        sample = take_sample(split_fields(lines(), fields, first_line))
        if (
            not joins_columns(sample)
            and find_start(sample, expected).matches >= best.start.matches + has_delimiter
        ):
            return lambda: split_fields(lines(), fields, first_line)
    return None


def _parse(lines: Iterable[str], delimiter: str, path: Path, *, strict: bool) -> Iterator[Row]:
    """Unless it is strict, an error just ends the rows."""
    row_lines: list[str] = []

    def recorded() -> Iterator[str]:
        for text in lines:
            row_lines.append(
                text.replace("\t", " ").strip(" \r\n") + "\n" if delimiter == SPACES else text
            )
            yield row_lines[-1]

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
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
    trimmed = (
        row if delimiter == SPACES else re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', row)
    )
    try:
        list(
            csv.reader(
                io.StringIO(trimmed, newline=""),
                delimiter=delimiter,
                skipinitialspace=True,
                strict=True,
            )
        )
    except csv.Error:
        raise csv.Error("a quote is opened and never closed") from None
