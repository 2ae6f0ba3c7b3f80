"""Splits a table whose columns are lined up with spaces."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from ...encodings.cells import is_missing_number, is_number
from .grid import Row
from .header import SAMPLE_ROWS

WORD = re.compile(r"[^ \r\n]+")
RULE = re.compile(r" *[-=]{2}[-= ]*\s*")
TWO_CELLS = re.compile(r"  |(^| )[-.0-9]+ [-.0-9]+( |$)")
MAX_CHARACTERS = 2**16  # Of a line.


@dataclass(frozen=True)
class _Span:
    """A range of characters that has spaces on both sides in every line."""

    characters: slice
    has_name: bool
    has_values: bool
    is_numeric: bool

    @property
    def is_column(self) -> bool:
        return self.has_values and (
            self.has_name or self.characters.start == 0
        )  # Row names have no name.


def possible_fields(lines: Iterable[str], first_line: int) -> Iterator[list[slice]]:
    """Yields the columns' character ranges, if they line up.

    A single space between words may be inside a cell or between two. The likelier reading comes first.
    """
    spans = _find_spans(islice(lines, first_line - 1, None))
    has_single_gaps = any(
        _is_close(left, right) and _is_number_edge(left, right) for left, right in pairwise(spans)
    )
    for split_words in (has_single_gaps, not has_single_gaps):
        if len(fields := _join_spans(spans, split_words)) > 1:
            yield fields


def _join_spans(spans: list[_Span], split_words: bool) -> list[slice]:
    """Joins the spans that are words of one column. With `split_words`, two that each have a name stay apart."""
    fields = [span.characters for span in spans[:1]]
    has_column = any(span.is_column for span in spans[:1])  # Whether the last field holds one yet.
    for left, span in pairwise(spans):
        if (
            not _is_close(left, span)
            or _is_number_edge(left, span)
            or (split_words and has_column and span.is_column)
        ):
            fields.append(span.characters)
            has_column = span.is_column
        else:
            fields[-1] = slice(fields[-1].start, span.characters.stop)
            has_column = has_column or span.is_column
    return fields


def _is_close(left: _Span, right: _Span) -> bool:
    return bool(right.characters.start == left.characters.stop + 1)


def _is_number_edge(left: _Span, right: _Span) -> bool:
    """Returns whether a column of numbers ends between two spans, or starts there after another column."""
    return (
        left.is_column
        and right.has_values
        and (left.is_numeric or (right.is_numeric and right.is_column))
    )


def _find_spans(lines: Iterable[str]) -> list[_Span]:
    """Returns none unless the lines are padded with spaces, and have no tab or quoted cell."""
    header = body = 0  # Each has a bit for each character that is not a space.
    sample: list[str] = []
    for text in lines:
        if "\t" in text or text.startswith('"') or ' "' in text or len(text) > MAX_CHARACTERS:
            return []
        used = sum((1 << word.end()) - (1 << word.start()) for word in WORD.finditer(text))
        header, body = header or used, body | (used if header else 0)
        if len(sample) < SAMPLE_ROWS and not RULE.fullmatch(text):
            sample.append(text)
    if not any("  " in text for text in sample):
        return []
    spans = []
    for match in re.finditer("1+", f"{header | body:b}"[::-1]):
        characters, bits = slice(*match.span()), (1 << match.end()) - (1 << match.start())
        values = [
            text[characters] for text in sample[1:] if not is_missing_number(text[characters])
        ]
        is_numeric = bool(values) and all(map(is_number, values))
        spans.append(_Span(characters, bool(header & bits), bool(body & bits), is_numeric))
    return spans


def joins_columns(sample: list[Row]) -> bool:
    """Returns whether a field seems to span two columns, as it does if a long value has pushed its line aside."""
    return any(TWO_CELLS.search(cell) for _, cells in sample if len(cells) > 1 for cell in cells)


def split_fields(lines: Iterable[str], fields: list[slice], first_line: int) -> Iterator[Row]:
    """A line above the table is one cell."""
    has_row_names = False
    for number, text in enumerate(lines, 1):
        cells = (
            [text[field].strip() for field in fields] if number >= first_line else [text.strip()]
        )
        has_row_names = not cells[0] if number == first_line else has_row_names
        # Under the header, pandas prints the name of the index, and a database shell a rule.
        is_heading = number == first_line + 1 and (
            RULE.fullmatch(text) or (has_row_names and not any(cells[1:]))
        )
        yield number, [] if is_heading or not text.strip() else cells
