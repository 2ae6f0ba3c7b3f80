"""Places in a user's data, and the locators that name them as the user laid the data out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .errors import quoted
from .types import Array, Shape


class Place(NamedTuple):
    """A row of a user's data, or a part of one. `str` gives its name for a message."""

    locator: "Locator"
    row: int
    """Counted from 0, over all the user's rows."""
    input: str | None = None
    """Which of a model's several inputs."""
    column: str | None = None
    position: Shape = ()
    """Within the row's array."""

    def __str__(self) -> str:
        return self.locator.describe(self) + "".join(f"[{index}]" for index in self.position)

    def describe_keys(self) -> str:
        """Names the object that holds the row's keys."""
        return self.locator.describe_keys(self.row)

    def named(self, name: str) -> "Place":
        """Returns the same row under another name, such as its file's."""
        return Place(NamedRowLocator(name, lambda _: name), self.row)

    def of_input(self, name: str) -> "Place":
        return Place(self.locator, self.row, name)

    def cell(self, column: str) -> "Place":
        return Place(self.locator, self.row, self.input, column)

    def value(self, position: Shape) -> "Place":
        return Place(self.locator, self.row, self.input, self.column, position)


@dataclass(frozen=True)
class Locator:
    """Names the rows of an array, as in `instances[2]` and `instances[2].ids`."""

    name: str
    numbers: Sequence[int] | Array | None = field(default=None, kw_only=True)
    """Each row's number in the user's data, if these are only some of its rows."""
    title: str = field(default="", kw_only=True)
    """What a message calls all the rows together, if not by their name."""

    def __str__(self) -> str:
        return self.title or self.name

    def row(self, index: int) -> Place:
        return Place(self, index if self.numbers is None else int(self.numbers[index]))

    def value(self, position: Shape) -> Place:
        """Returns the place of a value in an array of rows."""
        return self.row(position[0]).value(position[1:])

    def take(self, indices: Sequence[int] | Array) -> Self:
        """Returns the locator of the rows at these indices, such as a chunk or a sample."""
        if self.numbers is None:
            return replace(self, numbers=indices)
        return replace(self, numbers=np.asarray(self.numbers)[indices])

    def of_array(self, name: str) -> "Locator":
        """Returns the locator of one of the named arrays that hold these rows, as in an .npz."""
        if self is not ROWS:
            name = f"{self.name}: {name}"
        return Locator(name, numbers=self.numbers)

    def describe(self, place: Place) -> str:
        text = self.describe_row(place.row)
        if place.input is not None:
            text += f".{place.input}"
        if place.column is not None:
            text += f": {quoted(place.column)}"
        return text

    def describe_row(self, row: int) -> str:
        return f"{self.name}[{row}]"

    def describe_keys(self, row: int) -> str:
        return self.describe_row(row)


@dataclass(frozen=True)
class ColumnLocator(Locator):
    """Names the parts of an object with an array for each column, as in `inputs["age"][2]`."""

    def describe(self, place: Place) -> str:
        key = place.input or place.column
        if key is None:
            return self.describe_row(place.row)
        return f"{self.name}[{quoted(key)}][{place.row}]"

    def describe_row(self, row: int) -> str:
        return f"row {row} of {self.name}"

    def describe_keys(self, row: int) -> str:
        return self.name


@dataclass(frozen=True)
class NamedRowLocator(Locator):
    """Names rows that are in no array, such as the lines of a file or the files of a form."""

    name_row: Callable[[int], str]

    def describe_row(self, row: int) -> str:
        return self.name_row(row)


Locate = Callable[[int], Place]
"""Returns the place of the row at an index, or of one part of that row."""

INSTANCES = Locator("instances")
ROWS = Locator("rows", title="the input")
"""Of arrays that have no source to name."""
