"""How a message names a place in the user's own data, whichever way its rows were laid out."""

from collections.abc import Sequence
from dataclasses import dataclass

from .errors import quoted


@dataclass(frozen=True)
class Locator:
    """Names the parts of an array that has an item for each row."""

    name: str

    def row(self, index: int) -> str:
        return f"{self.name}[{index}]"

    def keys(self, index: int) -> str:
        """Names the object that holds a row's keys."""
        return self.row(index)

    def input(self, index: int, name: str) -> str:
        """Names a row's values for one of a model's several inputs."""
        return f"{self.row(index)}.{name}"

    def cell(self, index: int, column: str) -> str:
        return f"{self.row(index)}: {quoted(column)}"


@dataclass(frozen=True)
class ColumnLocator(Locator):
    """Names the parts of an object that has an array for each input or column."""

    def row(self, index: int) -> str:
        return f"row {index} of {self.name}"

    def keys(self, index: int) -> str:
        return self.name

    def input(self, index: int, name: str) -> str:
        return f"{self.name}[{quoted(name)}][{index}]"

    def cell(self, index: int, column: str) -> str:
        return self.input(index, column)


@dataclass(frozen=True)
class NamedRowLocator(Locator):
    """Names rows that are in no array, such as the files of a form."""

    rows: Sequence[str]

    def row(self, index: int) -> str:
        return self.rows[index]


INSTANCES = Locator("instances")
