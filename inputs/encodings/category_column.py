"""A table's column of categories: what it learns in training, and how it encodes its cells."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field

from ...core.defaults import DateOrder
from ...core.disclosure import MIN_SHARING_ROWS
from ...core.encoding import Uniform
from ...core.errors import InputError, RowWarning, counted, listed, quoted
from ...core.locations import Locator
from ...core.record import Record
from ...core.types import Array
from .cells import (
    MARKERS,
    could_be_a_value,
    is_free_text,
    is_number,
    match_key,
    normalize,
    text_hint,
)
from .dates import read_date, read_epoch_milliseconds
from .notation import Cells, Notation
from .spellings import UNKNOWN, Spellings, merge_spellings
from .typed_cells import cell_text

MAX_CATEGORIES = 256
OTHER = "(other)"
"""Stands for a category that the model has not learnt."""


class CategoryColumn(Record):
    kind: Literal["category"] = "category"
    name: str
    categories: tuple[str, ...] = Field(
        description="One value each, in this order. Any other category sets none."
    )
    commonest: int = Field(default=0, description="The index of the commonest category.")
    marks_missing: bool = Field(
        description="Whether an empty cell has a last value of its own, or is the commonest."
    )
    other_rows: int = Field(default=0, description="How many training rows had another category.")
    markers: tuple[str, ...] = Field(
        default=tuple(sorted(MARKERS)),
        description="The words that stood for an empty cell in training, in lower case.",
    )
    date_order: DateOrder | None = Field(
        default=None, description="Of the training file, if it had dates such as 25/03/2024."
    )

    @classmethod
    def learn(cls, name: str, cells: Sequence[str], notation: Notation) -> Self:
        """The column that it returns has no categories if none is common enough."""
        filled = Counter(cells)
        empty = _empty_cells(filled, notation)
        for cell in empty:
            del filled[cell]
        order = notation.dates.settle()
        has_order = any(len(set(read_date(cell))) > 1 for cell in filled)
        filled = _with_iso_dates(filled, order)

        counts = Counter[str]()
        for cell, category in merge_spellings(filled).items():
            counts[category] += filled[cell]
        # A rare category may be private, and any client of a server can read the categories.
        common = [category for category, count in counts.items() if count >= MIN_SHARING_ROWS]
        common.sort(key=lambda category: (-counts[category], match_key(category), category))
        # By name, so that training again gives clients that send encoded rows the same layout.
        categories = sorted(common[:MAX_CATEGORIES])
        return cls(
            name=name,
            categories=tuple(categories),
            commonest=categories.index(common[0]) if common else 0,
            marks_missing=bool(empty),
            other_rows=counts.total() - sum(counts[category] for category in categories),
            markers=tuple(sorted(set(map(match_key, empty)) & MARKERS)),
            date_order=order if has_order else None,
        )

    @property
    def width(self) -> int:
        return len(self.categories) + self.marks_missing

    @property
    def layout(self) -> tuple[object, ...]:
        """What a client that sends encoded rows relies on."""
        return self.kind, self.marks_missing, self.categories

    @property
    def usual_cell(self) -> str:
        return self.categories[self.commonest]

    def __str__(self) -> str:
        text = f"{len(self.categories)} categories ({listed(self.categories, 3)})"
        if self.other_rows:
            text += f", and {counted(self.other_rows, 'row')} with rarer ones, which count as none"
        if self.marks_missing:
            text += "; an empty cell is a category of its own"
        else:
            text += f"; an empty cell is taken as {quoted(self.usual_cell)}"
        if is_free_text(self.categories):
            text += f"; {text_hint(self.name)}"
        return text

    def encode(
        self, cells: Cells, locator: Locator, notation: Notation, out: Array
    ) -> RowWarning | None:
        """Writes the cells' values to `out`, which is [rows, width] and holds zeros."""
        found = []
        index_of: dict[tuple[type, str], int] = {}
        try:
            for cell in cells:
                text = cell if isinstance(cell, str) else _typed_cell(cell)
                key = (type(text), text)
                if key not in index_of:
                    index_of[key] = self._index(text, notation)
                found.append(index_of[key])
        except InputError as problem:
            place = locator.row(len(found)).cell(self.name)
            raise InputError.at(place, f"is {quoted(cell)}{problem}") from None

        indices = np.array(found)
        is_known = indices != UNKNOWN
        out[is_known, indices[is_known]] = 1
        if is_known.all():
            return None
        first = int(is_known.argmin())
        return RowWarning(
            locator.row(first).cell(self.name),
            f"is {quoted(normalize(cell_text(cells[first])))}, a category that the model has not "
            "learnt",
            rows=int((~is_known).sum()),
            ending=", so it counts as none of those that it has",
        )

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.categories)

    @cached_property
    def _has_dates(self) -> bool:
        return _are_dates(self.categories)

    def _index(self, text: str, notation: Notation) -> int:
        if self._is_empty(text, notation):
            return len(self.categories) if self.marks_missing else self.commonest
        index = self._spellings.find(text)
        if index != UNKNOWN:
            return index
        if self._has_dates:
            text = self._as_iso_date(text, notation)
            index = self._spellings.find(text)
        similar = self._spellings.may_mean(text)
        if index != UNKNOWN or not similar:
            return index
        fix = "write it as the model does"
        if len(read_date(text).dates) > 1 and notation.is_file:
            fix += ", or pass --dates day-first or --dates month-first"
        elif len(read_date(similar[0]).dates) > 1:
            fix += ", or train with --dates day-first or --dates month-first"
        raise InputError(f", which may or may not be the category {listed(similar, 3)}; {fix}")

    def _is_empty(self, text: str, notation: Notation) -> bool:
        if text in self.categories and not notation.na:
            return False
        key = match_key(text)
        if key not in MARKERS:
            return not key
        if notation.na:
            return notation.na == "empty"
        if normalize(text) in self.categories:
            return False
        return key in self.markers or not notation.is_typed

    def _as_iso_date(self, text: str, notation: Notation) -> str:
        """Returns the text as it is, if it is no date or nothing settles which."""
        order = notation.dates.settle(self.date_order)
        date = read_date(text).date(order) or read_epoch_milliseconds(normalize(text))
        if not date and is_number(text):
            raise InputError(", in a column of dates; write it as in 2024-03-25")
        return date or text

    def decode(self, values: Array) -> str | None:
        if not values.any():
            return OTHER
        return (*self.categories, None)[int(values.argmax())]

    def random_cells(self, count: int, uniform: Uniform, random: np.random.Generator) -> Array:
        return random.choice(self.categories, count)


def _typed_cell(value: object) -> str:
    if isinstance(value, list | dict):
        raise InputError("; it takes one category")
    return cell_text(value)


def _empty_cells(cells: Collection[str], notation: Notation) -> set[str]:
    """Returns those of a column's distinct cells that have no value."""
    blank = {cell for cell in cells if not match_key(cell)}
    markers = {cell for cell in cells if match_key(cell) in MARKERS}
    if notation.na == "text" or (notation.is_typed and not notation.na):
        return blank
    if notation.na == "empty" or len(set(map(normalize, blank | markers))) == 1:
        return blank | markers
    # Beside another way to write an empty cell, the NA among EU and AS is a place.
    values = set(cells) - blank - markers
    return blank | {cell for cell in markers if not could_be_a_value(normalize(cell), values)}


def _are_dates(cells: Collection[str]) -> bool:
    return 2 * sum(bool(read_date(cell).dates) for cell in cells) > len(cells)


def _with_iso_dates(counts: Counter[str], order: DateOrder | None) -> Counter[str]:
    """Rewrites the dates of a column of them, wherever the cell or the order settles the date."""
    if not _are_dates(counts):
        return counts
    rewritten = Counter[str]()
    for cell, count in counts.items():
        rewritten[read_date(cell).date(order) or cell] += count
    return rewritten
