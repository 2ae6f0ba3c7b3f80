"""Tells a quoted cell of several lines from a pair of stray quotes, which swallow the rows between them."""

import csv
from collections.abc import Sequence
from typing import Literal

from ...encodings.cells import is_missing_number, is_number
from .grid import filled_width

MAX_LINES_CHECKED = 200
MIN_FITTING_CELLS = 4  # Prose has fewer by chance, as in "May 5, 1990".


def holds_rows(
    cells: list[str], delimiter: str, usual: Sequence[list[str]]
) -> Literal["no", "perhaps", "yes"]:
    """Returns whether most lines of a row's cell of several lines are like rows. `usual` are some other rows."""
    index, text = next(
        (index, cell) for index, cell in enumerate(cells) if "\n" in cell or "\r" in cell
    )
    if delimiter not in text:
        return "no"
    lines = text.replace('"', "").splitlines()
    pieces = list(csv.reader(lines[:MAX_LINES_CHECKED], delimiter=delimiter, skipinitialspace=True))
    # The row's own cells complete its first and last lines. They are no evidence, so they are left empty.
    pieces[0] = [""] * index + (pieces[0] or [""])
    pieces[-1] = pieces[-1] + [""] * (len(cells) - index - 1)
    pieces = [piece for piece in pieces if filled_width(piece)]
    counts = [
        _count_fitting(piece, cells, usual) if len(piece) == len(cells) else None
        for piece in pieces
    ]
    rows = [count for count in counts if count is not None]
    if len(rows) <= max(len(pieces) / 2, 1) or not any(rows):
        return "no"
    is_like_prose = len(cells) == 2 and delimiter != "\t" and f"{delimiter} " in text
    return "yes" if sum(rows) >= MIN_FITTING_CELLS and not is_like_prose else "perhaps"


def _count_fitting(piece: list[str], cells: list[str], usual: Sequence[list[str]]) -> int | None:
    """Counts a line's cells that are a number where the row has one, or a value of their column.

    Returns None if it has a word where the row has a number.
    """
    count = 0
    for index, (own, cell) in enumerate(zip(piece, cells, strict=True)):
        if is_missing_number(own):
            continue
        if is_number(cell) and not is_number(own):
            return None
        count += is_number(cell) or any(
            row[index] == own for row in (cells, *usual) if len(row) == len(cells)
        )
    return count
