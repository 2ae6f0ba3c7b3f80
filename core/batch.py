"""`Batch`: rows that are ready for a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .arrays import dimensions
from .errors import FileWarning, RowWarning
from .scale import ScaleWarning
from .types import Array, Shape

DataWarning = str | FileWarning | RowWarning | ScaleWarning
"""What was doubtful about some data. `str` gives its message."""


class Encoded(NamedTuple):
    """The rows of one array."""

    rows: Array
    warnings: Sequence[DataWarning] = ()


@dataclass(slots=True)
class Batch:
    arrays: dict[str, Array]
    """One for each of the model's inputs, by name. All have the rows on their first axis.

    An input whose rows may differ in length is `ragged`, until `group_rows` has made it ready.
    """
    warnings: Sequence[DataWarning] = ()

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, rows: slice | Array) -> "Batch":
        return Batch({name: array[rows] for name, array in self.arrays.items()})

    @property
    def array(self) -> Array:
        """The array of a model that has only one input."""
        [array] = self.arrays.values()
        return array

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple([array.shape for array in self.arrays.values()])

    def describe_shapes(self) -> str:
        """Returns the shape of a row in each input, for a message."""
        return " and ".join(dimensions(shape[1:]) for shape in self.shapes)

    def with_warnings(self, earlier: Sequence[DataWarning]) -> "Batch":
        """Returns the batch with these warnings before its own."""
        return Batch(self.arrays, [*earlier, *self.warnings])

    def repeated(self, count: int, start: int = 0) -> "Batch":
        """Returns that many rows, from `start` on, and from the first again if they run out."""
        return self[np.arange(start, start + count) % len(self)]

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        names = batches[0].arrays
        return Batch(
            {name: np.concatenate([batch.arrays[name] for batch in batches]) for name in names}
        )


def ragged(rows: Sequence[Array]) -> Array:
    """Returns a vector of arrays, which is sliced and joined as any array of rows is."""
    return np.fromiter(rows, object, len(rows))
