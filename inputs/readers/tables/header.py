"""Finds where a table starts, and whether its first row names the columns."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...encodings.cells import MISSING_NUMBER, is_number, match_key
from .grid import Row, filled, filled_width

SAMPLE_ROWS = 100
SAMPLE_CHARACTERS = 2**21
MIN_POSITIONS = 20  # A name up to this, or up to the number of columns, may be a column's number.


class Start(NamedTuple):
    """The first row of a table."""

    position: int
    """In the sample."""
    line: int
    cells: list[str]
    matches: int
    """How many expected names it holds."""
    equal_rows: int
    """How many rows from it on have the table's number of cells."""
    is_short: bool = False
    """Whether the rows under it have one cell more."""


def take_sample(rows: Iterable[Row]) -> list[Row]:
    """Returns the first rows that are not blank."""
    sample: list[Row] = []
    characters = 0
    for line, cells in rows:
        if filled_width(cells):
            sample.append((line, cells))
            characters += len(cells) + sum(map(len, cells))
        if len(sample) == SAMPLE_ROWS or (characters > SAMPLE_CHARACTERS and len(sample) > 1):
            break
    return sample


def find_start(sample: list[Row], expected: Collection[str]) -> Start:
    """Returns the row with the most expected names, or else the first that is too full to be a title."""
    if not sample:
        return Start(0, 1, [], 0, 0)
    rows, names = [cells for _, cells in sample], _names(expected, sample)
    usual_length = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    most = max(len(filled(cells)) for cells in rows if len(cells) == usual_length)
    matches = [len(names.intersection(map(match_key, cells))) if names else 0 for cells in rows]
    index = max(range(len(rows)), key=lambda n: (matches[n], len(filled(rows[n])) >= max(most - 1, min(most, 2))))
    (line, cells), below = sample[index], rows[index + 1 :]
    is_short = len(cells) > 1 and 2 * sum(filled_width(row) == len(cells) + 1 for row in below) > len(below)
    equal_rows = 1 + sum(len(row) == len(cells) + is_short for row in below)
    return Start(index, line, cells, matches[index], equal_rows, is_short)


def find_first_data_row(sample: list[Row]) -> int:
    """Returns the index of the first row of a table with no header. A row with a number in it is no title."""
    full = find_start(sample, ()).position
    return next((index for index, (_, cells) in enumerate(sample[:full]) if any(map(is_number, cells))), full)


def is_header(cells: list[str], below: list[Row], expected: Collection[str]) -> bool:
    """Returns whether a row names the columns, which it does unless it is like the rows below it.

    An expected name settles it, and so does a word over a column of numbers. Otherwise each cell has a vote.
    """
    names, rows = _names(expected, [(0, cells)]), [row for _, row in below if row != cells]
    numbers, like, unlike = [], 0, 0
    for index, key in enumerate(map(match_key, cells)):
        if key in MISSING_NUMBER:
            continue
        column = [own for row in rows if index < len(row) and (own := match_key(row[index])) not in MISSING_NUMBER]
        if key in names and key not in column:
            return True
        if is_number(key):
            numbers.append(key)
        elif 2 * sum(map(is_number, column)) > len(column):
            return True
        elif key in column:
            like += 1
        elif 2 * len(set(column)) <= len(column) > 0:
            unlike += 1
    if not like and _numbers_the_columns(numbers, cells, expected):
        return True
    return unlike > like + len(numbers) or (unlike == like + len(numbers) and bool(names or not expected))


def _numbers_the_columns(numbers: list[str], cells: list[str], expected: Collection[str]) -> bool:
    """Returns whether a row's numbers count up, as a data frame's default names do."""
    from_0, from_1 = (numbers == [str(n + first) for n in range(len(numbers))] for first in (0, 1))
    if len(numbers) < len(filled(cells)):
        return (from_0 or from_1) and len(numbers) > 2
    return bool(numbers) and (from_0 or (from_1 and not set(numbers).isdisjoint(expected)))


def _names(expected: Collection[str], sample: list[Row]) -> set[str]:
    """Returns the expected names to look for. Columns' numbers are not, since any row may hold them."""
    keys, positions = set(map(match_key, expected)), max(MIN_POSITIONS, 1 + max(len(cells) for _, cells in sample))
    first = int(len(keys) > 1)  # A model with a column 0 was trained on a header.
    return set() if keys <= set(map(str, range(first, positions + 1))) else keys
