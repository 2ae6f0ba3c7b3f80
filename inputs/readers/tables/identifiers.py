"""Recognises the columns that tell rows apart. One can give away the class in a sorted file, and means nothing."""

import re
from collections.abc import Collection, Sequence

from ...encodings.cells import normalize

ID_NAME = re.compile(
    r"(?i:index|idx|level_\d+|row[ _.]?(names?|num(ber)?|no|index)?|(s|sr|sl|serial)[ ._]*no\.?|#|(.*[ _.-])?id)"
    r"|.*[a-z]I[dD]"
)
COUNTER_NAME = re.compile(r"X(\.\d+)?|[Nn][or]\.?|_c0|Column1|V1|1")
"""What programs call a saved index, but a measurement may be called too. A table with no header starts with 1."""
CODE = re.compile(r"[A-Z][^a-z]*\d[^a-z]*|[A-Za-z]+[-_]\d+|[A-Za-z]{2,}\d+")
MANY_CODES = 5  # So many cells that start with a letter and have a digit are not typos.
MIN_ROWS = 10


def is_row_index(name: str, cells: Sequence[str]) -> bool:
    """Returns whether a column of numbers is a saved index or an id, by its name and its values together."""
    if ID_NAME.fullmatch(name):
        return all(normalize(cell).isdecimal() for cell in cells) and 2 * len(set(cells)) > len(
            cells
        )
    return bool(COUNTER_NAME.fullmatch(name)) and counts_rows(cells)


def counts_rows(cells: Sequence[str]) -> bool:
    """Returns whether a column counts up for too long to do so by chance."""
    return len(cells) >= MIN_ROWS and counts_up(cells)


def counts_up(cells: Sequence[str]) -> bool:
    """Returns whether the cells are 0, 1, 2 and so on, or 1, 2, 3 and so on."""
    if not cells or (first := normalize(cells[0])) not in ("0", "1"):
        return False
    return all(normalize(cell) == str(number) for number, cell in enumerate(cells, int(first)))


def is_mixed_id(name: str, numbers: Collection[str], others: Collection[str], rows: int) -> bool:
    """Returns whether a column of mostly numbers is an id, and not measurements with a typo or a unit.

    `numbers` and `others` are its distinct cells.
    """
    if 2 * (len(numbers) + len(others)) <= rows or not all(
        cell.strip().isdecimal() for cell in numbers
    ):
        return False
    others = [cell.strip() for cell in others]
    suffixes = {match[1] for cell in others if (match := re.fullmatch(r"\d+[-/]?([A-Z])", cell))}
    has_codes = sum(bool(CODE.fullmatch(cell)) for cell in others) > 1 or len(suffixes) > 1
    has_many = sum(bool(re.fullmatch(r"[^\W\d]\S*\d\S*", cell)) for cell in others) >= MANY_CODES
    return bool(ID_NAME.fullmatch(name)) or has_codes or has_many
