"""Splits a table whose columns are lined up with spaces."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from ...encodings.cells import MISSING_NUMBER, is_number, match_key
from .grid import Row
from .header import SAMPLE_ROWS

WORD = re.compile(r"[^ \r\n]+")
RULE = re.compile(r" *[-=]{2}[-= ]*\s*")
TWO_CELLS = re.compile(r"  |(^| )[-.0-9]+ [-.0-9]+( |$)")
MAX_CHARACTERS = 2**16  # Of a line.


@dataclass(frozen=True)
class _Part:
    """A stretch of the line that has spaces on both sides in every line."""

    places: slice
    has_name: bool
    has_values: bool
    is_numeric: bool

    @property
    def is_column(self) -> bool:
        return self.has_values and (self.has_name or self.places.start == 0)  # Row names have no name.


def possible_fields(lines: Iterable[str], first_line: int) -> Iterator[list[slice]]:
    """Yields the places of the columns, if they line up. A single space between two words has two readings."""
    parts = _find_parts(islice(lines, first_line - 1, None))
    close = {n: pair for n, pair in enumerate(pairwise(parts), 1) if pair[1].places.start == pair[0].places.stop + 1}
    is_tight = any(_parts_a_number(*pair) for pair in close.values())
    for parts_words in (is_tight, not is_tight):
        fields: list[slice] = []
        is_named = False
        for index, part in enumerate(parts):
            if index not in close or _parts_a_number(*close[index]) or (parts_words and is_named and part.is_column):
                fields.append(part.places)
                is_named = part.is_column
            else:
                fields[-1], is_named = slice(fields[-1].start, part.places.stop), is_named or part.is_column
        if len(fields) > 1:
            yield fields


def _parts_a_number(left: _Part, right: _Part) -> bool:
    """Returns whether a single space ends a column of numbers, or starts one after another column."""
    return left.is_column and right.has_values and (left.is_numeric or (right.is_numeric and right.is_column))


def _find_parts(lines: Iterable[str]) -> list[_Part]:
    """Returns none unless the lines are padded with spaces, and have no tab or quoted cell."""
    header = body = 0  # Each has a bit for each place that is not a space.
    sample: list[str] = []
    for text in lines:
        if "\t" in text or text.startswith('"') or ' "' in text or len(text) > MAX_CHARACTERS:
            return []
        used = sum((1 << word.end()) - (1 << word.start()) for word in WORD.finditer(text))
        header, body = header or used, body | (used if header else 0)
        sample += [text] * (len(sample) < SAMPLE_ROWS and not RULE.fullmatch(text))
    if not any("  " in text for text in sample):
        return []
    parts = []
    for match in re.finditer("1+", f"{header | body:b}"[::-1]):
        places, bits = slice(*match.span()), (1 << match.end()) - (1 << match.start())
        values = [text[places] for text in sample[1:] if match_key(text[places]) not in MISSING_NUMBER]
        is_numeric = bool(values) and all(map(is_number, values))
        parts.append(_Part(places, bool(header & bits), bool(body & bits), is_numeric))
    return parts


def joins_columns(sample: list[Row]) -> bool:
    """Returns whether a field seems to span two columns, as it does if a long value has pushed its line aside."""
    return any(TWO_CELLS.search(cell) for _, cells in sample if len(cells) > 1 for cell in cells)


def split_fields(lines: Iterable[str], fields: list[slice], first_line: int) -> Iterator[Row]:
    """A line above the table is one cell."""
    has_row_names = False
    for number, text in enumerate(lines, 1):
        cells = [text[field].strip() for field in fields] if number >= first_line else [text.strip()]
        has_row_names = not cells[0] if number == first_line else has_row_names
        # Under the header, pandas prints the name of the index, and a database shell a rule.
        is_heading = number == first_line + 1 and (RULE.fullmatch(text) or (has_row_names and not any(cells[1:])))
        yield number, [] if is_heading or not text.strip() else cells
