"""Finds where a table starts, and whether its first row names the columns."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...encodings.cells import is_missing_number, is_number, match_key
from .grid import Row, filled, filled_width
from .identifiers import counts_up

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
    is_one_cell_short: bool = False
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
    rows, names = [cells for _, cells in sample], _names_to_find(expected, sample)
    usual_length = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    most = max(len(filled(cells)) for cells in rows if len(cells) == usual_length)
    min_filled = max(
        most - 1, min(most, 2)
    )  # One column may have no name. A title has fewer cells than this.
    matches = [_count_names(cells, names) for cells in rows]
    index = max(range(len(rows)), key=lambda n: (matches[n], len(filled(rows[n])) >= min_filled))
    (line, cells), below = sample[index], rows[index + 1 :]
    is_one_cell_short = len(cells) > 1 and 2 * sum(
        filled_width(row) == len(cells) + 1 for row in below
    ) > len(below)
    lengths = Counter(map(len, below))
    equal_rows = 1 + max(lengths[len(cells)], lengths[len(cells) + 1] if len(cells) > 1 else 0)
    return Start(index, line, cells, matches[index], equal_rows, is_one_cell_short)


def _count_names(cells: list[str], names: set[str]) -> int:
    """A row of only numbers has none, since a name that is a number may be a value too."""
    count = len(names.intersection(map(match_key, cells))) if names else 0
    return 0 if count and all(map(is_number, filled(cells))) else count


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
    names, rows = _names_to_find(expected, [(0, cells)]), [row for _, row in below if row != cells]
    numbers: list[str] = []
    recurring_numbers = data_votes = header_votes = 0
    for index, cell in enumerate(cells):
        if is_missing_number(cell):
            continue
        column = [
            row[index].strip()
            for row in rows
            if index < len(row) and not is_missing_number(row[index])
        ]
        recurs = cell.strip() in column
        if match_key(cell) in names and not recurs:
            return True
        if is_number(cell):
            numbers.append(match_key(cell))
            recurring_numbers += recurs
        elif 2 * sum(map(is_number, column)) > len(column):
            return True
        elif recurs:
            data_votes += 1
        elif column and 2 * len(set(column)) <= len(
            column
        ):  # A column of categories, and it is none of them.
            header_votes += 1
    are_new_values = len(rows) >= MIN_ROWS and 2 * recurring_numbers < len(numbers)
    if not data_votes and _are_column_numbers(
        numbers, len(filled(cells)), expected, are_new_values
    ):
        return True
    data_votes += len(numbers)
    if header_votes != data_votes:
        return header_votes > data_votes
    return not (
        expected and all(name.isdecimal() for name in expected)
    )  # Numbered columns suggest no header.


def _are_column_numbers(
    numbers: list[str], width: int, expected: Collection[str], are_new_values: bool
) -> bool:
    """Returns whether a row's numbers count up, as a data frame's default names do, or are a model's in any order."""
    if len(numbers) < width:
        return counts_up(numbers) and len(numbers) > 2
    expected_count = len(set(numbers) & set(expected))
    if counts_up(numbers) and (numbers[0] == "0" or expected_count):
        return True
    return are_new_values and expected_count == len(numbers) > 2


def _names_to_find(expected: Collection[str], sample: list[Row]) -> set[str]:
    """Returns the expected names, or none if they are all column numbers, which any row of data may hold."""
    keys = set(map(match_key, expected))
    last = max(len(keys), 1 + max(len(cells) for _, cells in sample))
    first = int(len(keys) > 1)  # A model with a column 0 was trained on a header.
    return set() if keys <= set(map(str, range(first, last + 1))) else keys
