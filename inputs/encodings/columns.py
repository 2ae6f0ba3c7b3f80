"""A table's two kinds of column: what each learns in training, and how it encodes its cells."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from ...core.arrays import FLOAT32_MAX
from ...core.encoding import Uniform
from ...core.errors import InputError, RowWarning, listed, quoted
from ...core.input_spec import MAX_EXACT_FLOAT64, MAX_INTEGER, ONLY_AS_INTEGER
from ...core.locations import Locator, Place
from ...core.record import Record
from ...core.types import Array
from .cells import (
    MISSING,
    is_free_text,
    is_missing_number,
    match_key,
    normalize,
    read_number,
    text_hint,
)

MAX_CATEGORIES = 256
DIGITS = re.compile(r"-?[0-9]{1,40}")

Cells = Sequence[object]
"""Text, numbers or booleans. None and NaN are empty cells."""


class NumberColumn(Record):
    kind: Literal["number"] = "number"
    name: str
    median: float
    imputed: bool = Field(
        default=True,
        description="Whether the median stands in for an empty cell, or it is refused.",
    )
    range: tuple[float, float]
    marks_missing: bool = Field(
        description="Whether a second value follows, which is 1 for an empty cell."
    )
    decimal_comma: bool = Field(default=False, description="Whether the training file had them.")

    @classmethod
    def learn(cls, name: str, cells: Cells, locator: Locator, *, decimal_comma: bool) -> Self:
        numbers = _parse_numbers(cells, name, locator, decimal_comma)
        known = numbers[~np.isnan(numbers)]
        return cls(
            name=name,
            median=np.median(known),
            range=(known.min(), known.max()),
            marks_missing=len(known) < len(numbers),
            decimal_comma=decimal_comma,
        )

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    @property
    def layout(self) -> tuple[object, ...]:
        """What a client that sends encoded rows relies on."""
        return self.kind, self.marks_missing

    @property
    def usual_cell(self) -> float:
        return self.median

    def __str__(self) -> str:
        low, high = self.range
        return f"numbers from {low:g} to {high:g}; an empty cell is taken as {self.median:g}"

    def encode(self, cells: Cells, locator: Locator, out: Array) -> RowWarning | None:
        """Writes the cells' values to `out`, which is [rows, width] and holds zeros."""
        numbers = _parse_numbers(cells, self.name, locator, self.decimal_comma)
        is_missing = np.isnan(numbers)
        if not self.imputed and is_missing.any():
            raise InputError.at(
                _first_cell(is_missing, self.name, locator),
                "is empty, and nothing tells what the model was given for an empty cell in "
                "training; give a number, or export the model with --impute",
            )
        filled = np.where(is_missing, self.median, numbers)
        if out.dtype == np.int64:
            out[:, 0] = _exact_integers(cells, filled, self.name, locator)
        else:
            out[:, 0] = filled
        out[:, 1:] = is_missing[:, None]
        return self._unit_warning(numbers, locator)

    def _unit_warning(self, numbers: Array, locator: Locator) -> RowWarning | None:
        low, high = self.range
        margin = 4 * max(high - low, abs(low), abs(high))
        is_too_small = (numbers > 0) & (numbers < low / 10)
        is_far = (numbers > high + margin) | (numbers < low - margin) | is_too_small
        if not is_far.any():
            return None
        return RowWarning(
            _first_cell(is_far, self.name, locator),
            f"is {numbers[is_far][0]:g}, far from the {low:g} to {high:g} of the training data",
            rows=int(is_far.sum()),
            ending="; check its unit",
        )

    def decode(self, values: Array) -> float | None:
        if values[1:].any():
            return None
        if values.dtype.kind != "f":
            return int(values[0])
        # Through text, a float32 keeps its shortest decimal form.
        return float(str(values[0]))

    def random_cells(self, count: int, uniform: Uniform, random: np.random.Generator) -> Array:
        return uniform(*self.range, (count,))


class CategoryColumn(Record):
    kind: Literal["category"] = "category"
    name: str
    categories: tuple[str, ...] = Field(
        description="One value each, commonest first. An unseen one sets none."
    )
    marks_missing: bool = Field(
        description="Whether an empty cell has a last value of its own, or is the commonest."
    )

    @classmethod
    def learn(cls, name: str, cells: Sequence[str]) -> Self:
        counts = Counter[str]()
        spellings: dict[str, str] = {}
        for cell, count in Counter(cells).most_common():
            key = match_key(cell)
            counts[key] += count
            spellings.setdefault(key, normalize(cell))
        keys = sorted(counts.keys() - MISSING, key=lambda key: (-counts[key], key))
        categories = tuple(spellings[key] for key in keys[:MAX_CATEGORIES])
        return cls(name=name, categories=categories, marks_missing=len(keys) < len(counts))

    @property
    def width(self) -> int:
        return len(self.categories) + self.marks_missing

    @property
    def layout(self) -> tuple[object, ...]:
        return self.kind, self.marks_missing, self.categories

    @property
    def usual_cell(self) -> str:
        return self.categories[0]

    def __str__(self) -> str:
        text = f"{len(self.categories)} categories ({listed(self.categories, 3)})"
        if self.marks_missing:
            text += "; an empty cell is a category of its own"
        else:
            text += f"; an empty cell is taken as {quoted(self.usual_cell)}"
        if is_free_text(self.categories):
            text += f"; {text_hint(self.name)}"
        return text

    @cached_property
    def _index_of(self) -> dict[str, int]:
        of_empty = len(self.categories) if self.marks_missing else 0
        of_category = {match_key(category): index for index, category in enumerate(self.categories)}
        return dict.fromkeys(MISSING, of_empty) | of_category

    def encode(self, cells: Cells, locator: Locator, out: Array) -> RowWarning | None:
        texts = []
        for row, cell in enumerate(cells):
            if isinstance(cell, list | dict):
                place = locator.row(row).cell(self.name)
                raise InputError.at(place, f"is {quoted(cell)}; it takes one category")
            # NaN becomes "nan", which is one of MISSING.
            texts.append("" if cell is None else str(cell))
        index_of = {text: self._index_of.get(match_key(text), -1) for text in set(texts)}
        indices = np.array([index_of[text] for text in texts])
        is_seen = indices >= 0
        out[is_seen, indices[is_seen]] = 1
        if is_seen.all():
            return None
        unseen = normalize(texts[is_seen.argmin()])
        return RowWarning(
            _first_cell(~is_seen, self.name, locator),
            f"is {quoted(unseen)}, a category that the model has not seen",
            rows=int((~is_seen).sum()),
            ending=", so it counts as none of those that it has",
        )

    def decode(self, values: Array) -> str | None:
        if not values[: len(self.categories)].any():
            return None
        return self.categories[int(values.argmax())]

    def random_cells(self, count: int, uniform: Uniform, random: np.random.Generator) -> Array:
        return random.choice(self.categories, count)


Column = Annotated[NumberColumn | CategoryColumn, Field(discriminator="kind")]


def _first_cell(is_chosen: Array, column: str, locator: Locator) -> Place:
    return locator.row(int(is_chosen.argmax())).cell(column)


def _parse_numbers(cells: Cells, column: str, locator: Locator, decimal_comma: bool) -> Array:
    """Returns the cells as numbers, with NaN for an empty one."""
    numbers = np.full(len(cells), math.nan)
    for row, cell in enumerate(cells):
        if cell is None:
            continue
        number = cell
        problem = ""
        # Text comes from a request. A file's reader has already read its numbers.
        if isinstance(cell, str):
            if is_missing_number(cell):
                continue
            with_point = read_number(cell, "point")
            with_comma = read_number(cell, "comma")
            number = with_comma if with_point is None else with_point
            if with_comma not in (None, number) and (decimal_comma or "," in cell):
                problem = "could have decimals or thousands; send it as a number"
        if not isinstance(number, int | float) or isinstance(number, bool):
            problem = "is not a number"
        elif abs(number) > FLOAT32_MAX:
            problem = "is not a finite float32"
        if problem:
            place = locator.row(row).cell(column)
            raise InputError.at(place, f"is {quoted(cell)}, which {problem}")
        numbers[row] = number
    return numbers


def _exact_integers(cells: Cells, numbers: Array, column: str, locator: Locator) -> list[int]:
    """Returns each cell as an integer. `numbers` may have lost the last digits of an id."""
    integers = []
    for row, (cell, number) in enumerate(zip(cells, numbers.tolist(), strict=True)):
        problem = ""
        if isinstance(cell, int) or (isinstance(cell, str) and DIGITS.fullmatch(cell.strip())):
            number = int(cell)
            if abs(number) > MAX_INTEGER:
                problem = ", which is not an int64"
        elif not number.is_integer():
            problem = ", which is not a whole number"
        elif abs(number) > MAX_EXACT_FLOAT64:
            problem = f"; it takes {ONLY_AS_INTEGER.format(bits=53)}"
        if problem:
            raise InputError.at(locator.row(row).cell(column), f"is {quoted(cell)}{problem}")
        integers.append(int(number))
    return integers
