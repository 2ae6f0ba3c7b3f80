"""Splits a table whose columns are lined up with spaces."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from .grid import Row

WORD = re.compile(r"[^ \r\n]+")
RULE = re.compile(r"[-= ]+\s*")
"""A line under the header, as database shells print."""
TWO_CELLS = re.compile(r"  |(^| )[-.0-9]+ [-.0-9]+( |$)")
MAX_CHARACTERS = 2**16  # Of a line.


def possible_fields(lines: Iterable[str], first_line: int) -> Iterator[list[slice]]:
    """Yields the places in a line that are parted by spaces in every line, if the file is such a table.

    First a single space is taken to be inside a cell, and then to part two columns if each has a name and values.
    """
    header = body = 0  # Each has a bit for each place that is not a space.
    is_padded = False
    for text in islice(lines, first_line - 1, None):
        if "\t" in text or text.startswith('"') or ' "' in text or len(text) > MAX_CHARACTERS:
            return
        used = sum((1 << word.end()) - (1 << word.start()) for word in WORD.finditer(text))
        header, body, is_padded = header or used, body | (used if header else 0), is_padded or "  " in text

    def is_column(part: slice) -> bool:
        places = (1 << part.stop) - (1 << part.start)
        return bool(body & places and (header & places or part.start == 0))  # Row names have no header.

    for may_part in (False, True) if is_padded else ():
        fields: list[slice] = []
        for field in (slice(*match.span()) for match in re.finditer("1+", f"{header | body:b}"[::-1])):
            is_close = bool(fields) and field.start == fields[-1].stop + 1
            if is_close and not (may_part and is_column(fields[-1]) and is_column(field)):
                field = slice(fields.pop().start, field.stop)
            fields.append(field)
        if len(fields) > 1:
            yield fields


def joins_columns(sample: list[Row]) -> bool:
    """Returns whether a field seems to span two columns, as it does if a long value has pushed its line aside."""
    return any(TWO_CELLS.search(cell) for _, cells in sample if len(cells) > 1 for cell in cells)


def split_fields(lines: Iterable[str], fields: list[slice], first_line: int) -> Iterator[Row]:
    """A line above the table is one cell."""
    for number, text in enumerate(lines, 1):
        if not text.strip() or (number == first_line + 1 and RULE.fullmatch(text) and "--" in text.replace("=", "-")):
            yield number, []
        else:
            yield number, [text.strip()] if number < first_line else [text[field].strip() for field in fields]
