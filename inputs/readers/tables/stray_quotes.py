"""Tells a quoted cell of several lines from a stray quote, which swallows the rows after it."""

import csv
import io
import re
from collections.abc import Sequence

from ...encodings.cells import MISSING_NUMBER, is_number, match_key
from .grid import filled_width

MAX_LINES_CHECKED = 200


def check_quotes(lines: list[str], cells: list[str], delimiter: str, usual: Sequence[list[str]]) -> None:
    """Raises csv.Error if these lines, which were parsed as one row, are several. `usual` are some other rows."""
    trimmed = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"' + " " * (delimiter == " "), "".join(lines))
    try:
        list(csv.reader(io.StringIO(trimmed, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise csv.Error("a quote is opened and never closed") from None
    unquoted = (line.replace('"', "") for line in lines[:MAX_LINES_CHECKED])
    pieces = [own for own in csv.reader(unquoted, delimiter=delimiter, skipinitialspace=True) if filled_width(own)]
    rows = sum(_is_like_row(own, cells, usual) for own in pieces if len(own) == len(cells))
    if rows > max(len(pieces) / 2, 1):
        raise csv.Error(
            f"a quote is opened there and closed {len(lines) - 1} line{'s' * (len(lines) > 2)} later, around what look "
            "like rows; remove the stray quotes, or if it is really one cell, save the table as .xlsx or Parquet"
        )


def _is_like_row(piece: list[str], cells: list[str], usual: Sequence[list[str]]) -> bool:
    """Returns whether a line has numbers where the row has, and at least one number or one value of another row."""
    evidence = False
    for index, (own, cell) in enumerate(zip(piece, cells, strict=True)):
        if not own.strip() or match_key(own) in MISSING_NUMBER:
            continue
        if is_number(cell) and not is_number(own):
            return False
        others = (row[index] for row in (cells, *usual) if len(row) == len(cells))
        evidence = evidence or is_number(cell) or own in others
    return evidence
