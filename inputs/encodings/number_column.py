"""A table's column of numbers: what it learns in training, and how it encodes its cells."""

import re
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field

from ...core.disclosure import MIN_SHARING_ROWS, covering_range, rounded
from ...core.encoding import Uniform
from ...core.errors import InputError, RowWarning, quoted
from ...core.input_spec import MAX_EXACT_FLOAT64, MAX_INTEGER, ONLY_AS_INTEGER
from ...core.locations import Locator, Place
from ...core.record import Record
from ...core.types import Array
from .notation import Cells, Notation, NumberReader
from .typed_cells import StoredNumber

DIGITS = re.compile(r"-?[0-9]{1,40}")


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
    separators: str = Field(
        default="", description="Which of a point and a comma the column's numbers had there."
    )

    @classmethod
    def learn(cls, name: str, cells: Sequence[str], locator: Locator, notation: Notation) -> Self:
        numbers = NumberReader(name, notation).read(cells, locator)
        if np.isnan(numbers).all():
            raise InputError(f"{locator} has no number in the column {quoted(name)}")
        marks = notation.decimal.choices()
        written = "".join(
            cell
            for cell, is_empty in zip(cells, np.isnan(numbers).tolist(), strict=True)
            if not (is_empty or isinstance(cell, StoredNumber))
        )
        separators = "".join(separator for separator in ".," if separator in written)
        known = numbers[~np.isnan(numbers)]
        median = np.median(known)
        if len(known) < MIN_SHARING_ROWS:
            median = rounded(median, abs(median))
        return cls(
            name=name,
            median=float(median),
            range=covering_range(known),
            marks_missing=len(known) < len(numbers),
            decimal_comma="comma" in marks,
            separators=separators if len(marks) < 2 else "",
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

    def encode(
        self, cells: Cells, locator: Locator, notation: Notation, out: Array
    ) -> RowWarning | None:
        """Writes the cells' values to `out`, which is [rows, width] and holds zeros."""
        reader = NumberReader(self.name, notation, self.decimal_comma, self.separators)
        numbers = reader.read(cells, locator)
        is_missing = np.isnan(numbers)
        if not self.imputed and is_missing.any():
            raise InputError.at(
                _first_cell(is_missing, self.name, locator),
                "is empty, and nothing tells what the model was given for an empty cell in "
                "training; give a number, or if training took the median, export the model with "
                "--impute",
            )
        filled = np.where(is_missing, self.median, numbers)
        if out.dtype == np.int64:
            out[:, 0] = _exact_integers(cells, filled, self.name, locator)
        else:
            out[:, 0] = filled
        out[:, 1:] = is_missing[:, None]
        return self._unit_warning(numbers, locator)

    def is_far(self, numbers: Array) -> Array:
        """Returns whether each number is plainly in another unit than the training data."""
        low, high = self.range
        margin = 4 * max(high - low, abs(low), abs(high))
        is_too_small = (numbers > 0) & (numbers < low / 10)
        return (numbers > high + margin) | (numbers < low - margin) | is_too_small

    def _unit_warning(self, numbers: Array, locator: Locator) -> RowWarning | None:
        low, high = self.range
        is_far = self.is_far(numbers)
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


def _first_cell(is_chosen: Array, column: str, locator: Locator) -> Place:
    return locator.row(int(is_chosen.argmax())).cell(column)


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
