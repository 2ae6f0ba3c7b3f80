"""Finds where a table starts, and whether its first row names the columns."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...encodings.cells import MISSING_NUMBER, is_number, match_key
from .grid import Row, filled, filled_width

SAMPLE_ROWS = 100
SAMPLE_CHARACTERS = 2**21
MIN_ROWS = 10  # To tell that a number is not among those of its column.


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
    matches = [
        0 if count and all(map(is_number, filled(cells))) else count for count, cells in zip(matches, rows, strict=True)
    ]
    index = max(range(len(rows)), key=lambda n: (matches[n], len(filled(rows[n])) >= max(most - 1, min(most, 2))))
    (line, cells), below = sample[index], rows[index + 1 :]
    is_short = len(cells) > 1 and 2 * sum(filled_width(row) == len(cells) + 1 for row in below) > len(below)
    lengths = Counter(map(len, below))
    equal_rows = 1 + max(lengths[len(cells)], lengths[len(cells) + 1] if len(cells) > 1 else 0)
    return Start(index, line, cells, matches[index], equal_rows, is_short)


def find_first_data_row(sample: list[Row]) -> int:
    """Returns the index of the first row of a table with no header. A title has no number, and is short or one cell."""
    full = find_start(sample, ())
    for index, (_, cells) in enumerate(sample[: full.position]):
        if any(map(is_number, cells)) or (len(cells) == len(full.cells) and len(filled(cells)) > 1):
            return index
    return full.position


def is_header(cells: list[str], below: list[Row], expected: Collection[str]) -> bool:
    """Returns whether a row names the columns, which it does unless it is like the rows below it.

    An expected name settles it, and so does a word over a column of numbers. Otherwise each cell has a vote.
    """
    names, rows = _names(expected, [(0, cells)]), [row for _, row in below if row != cells]
    numbers, like, unlike = dict[int, bool](), 0, 0
    for index, cell in enumerate(cells):
        if (key := match_key(cell)) in MISSING_NUMBER:
            continue
        column = [
            row[index].strip() for row in rows if index < len(row) and match_key(row[index]) not in MISSING_NUMBER
        ]
        recurs = cell.strip() in column
        if key in names and not recurs:
            return True
        if is_number(cell):
            numbers[index] = recurs
        elif 2 * sum(map(is_number, column)) > len(column):
            return True
        elif recurs:
            like += 1
        elif 2 * len(set(column)) <= len(column) > 0:
            unlike += 1
    keys = [match_key(cells[index]) for index in numbers]
    is_unlike_data = len(rows) >= MIN_ROWS and 2 * sum(numbers.values()) < len(numbers)
    if not like and _numbers_the_columns(keys, len(filled(cells)), expected, is_unlike_data):
        return True
    is_numbered = bool(expected) and all(name.isdecimal() for name in expected)
    return unlike + (not is_numbered) > like + len(numbers)


def _numbers_the_columns(numbers: list[str], width: int, expected: Collection[str], is_unlike_data: bool) -> bool:
    """Returns whether a row's numbers count up, as a data frame's default names do, or are a model's in any order."""
    from_0, from_1 = (numbers == [str(n + first) for n in range(len(numbers))] for first in (0, 1))
    if len(numbers) < width:
        return (from_0 or from_1) and len(numbers) > 2
    are_the_models = is_unlike_data and len(set(numbers) & set(expected)) == len(numbers) > 2
    return bool(numbers) and (from_0 or (from_1 and not set(numbers).isdisjoint(expected)) or are_the_models)


def _names(expected: Collection[str], sample: list[Row]) -> set[str]:
    """Returns the expected names to look for. Columns' numbers are not, since any row may hold them."""
    keys = set(map(match_key, expected))
    last = max(len(keys), 1 + max(len(cells) for _, cells in sample))
    first = int(len(keys) > 1)  # A model with a column 0 was trained on a header.
    return set() if keys <= set(map(str, range(first, last + 1))) else keys
