"""Tells a quoted cell of several lines from a stray quote, which swallows the rows after it."""

import csv
import io
import re
from collections.abc import Sequence

from ...encodings.cells import MISSING_NUMBER, is_number, match_key
from .grid import filled_width

MAX_LINES_CHECKED = 200
ENOUGH_EVIDENCE = 3  # That many numbers in columns of numbers. Prose has fewer by chance, as in "May 5, 1990".


def check_quotes(lines: list[str], cells: list[str], delimiter: str, usual: Sequence[list[str]]) -> None:
    """Raises csv.Error if these lines, which were parsed as one row, are several. `usual` are some other rows."""
    trimmed = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"' + " " * (delimiter == " "), "".join(lines))
    try:
        list(csv.reader(io.StringIO(trimmed, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise csv.Error("a quote is opened and never closed") from None
    if sum(line.count(delimiter) >= len(cells) - 1 for line in lines) > 1 and _are_rows(lines, cells, delimiter, usual):
        raise csv.Error(
            f"a quote is opened there and closed {len(lines) - 1} line{'s' * (len(lines) > 2)} later, around what look "
            "like rows; remove the stray quotes, or if it is really one cell, save the table as .xlsx or Parquet"
        )


def _are_rows(lines: list[str], cells: list[str], delimiter: str, usual: Sequence[list[str]]) -> bool:
    """Returns whether most of the lines are like rows, once their quotes are removed."""
    unquoted = (line.replace('"', "") for line in lines[:MAX_LINES_CHECKED])
    pieces = [own for own in csv.reader(unquoted, delimiter=delimiter, skipinitialspace=True) if filled_width(own)]
    long_cell = next((index for index, cell in enumerate(cells) if "\n" in cell or "\r" in cell), 0)
    rows = evidence = 0
    for number, piece in enumerate(pieces):
        if len(piece) == len(cells) and any(weights := _evidence(piece, cells, usual)):
            rows += 1
            # The first line starts with the row's own cells and the last ends with them, which shows nothing.
            evidence += sum(weights[long_cell if number == 0 else 0 : long_cell if number == len(pieces) - 1 else None])
    return rows > max(len(pieces) / 2, 1) and (evidence >= ENOUGH_EVIDENCE or delimiter == "\t")


def _evidence(piece: list[str], cells: list[str], usual: Sequence[list[str]]) -> list[int]:
    """Weighs each of a line's cells: most for a value of its column, and some for a number where the row has one."""
    weights = []
    for index, (own, cell) in enumerate(zip(piece, cells, strict=True)):
        is_missing = match_key(own) in MISSING_NUMBER
        if is_number(cell) and not (is_missing or is_number(own)):
            return []
        others = (row[index] for row in (cells, *usual) if len(row) == len(cells))
        weights.append(0 if is_missing else ENOUGH_EVIDENCE if own in others else int(is_number(cell)))
    return weights
