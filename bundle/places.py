"""`Places`: which row each of a run's labels is for, and for a tagger which position."""

from array import array
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.errors import InputError
from ..core.types import Array
from .outputs import IS_REAL
from .predictions import Predictions

OTHER_ROWS = "the two versions read other columns, so they cannot be given the same rows"
OTHER_POSITIONS = "the two versions do not label the same positions, so no two labels can be paired"


@dataclass(frozen=True)
class Places:
    """Each array has four bytes a label."""

    rows: Array
    """Each one's index in the data."""
    positions: Array | None
    """A tagger's: each one's index in its row, counting any padding."""

    @classmethod
    def of(cls, predictions: Predictions, rows: Array) -> Self:
        """`rows` has the index in the data of each row that was predicted."""
        is_real = predictions.arrays.get(IS_REAL)
        if is_real is None:
            return cls(rows, None)
        by_row = list(map(np.flatnonzero, is_real))
        return cls(rows.repeat(list(map(len, by_row))), np.concatenate(by_row))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array) -> "Places":
        positions = None if self.positions is None else self.positions[chosen]
        return Places(self.rows[chosen], positions)

    @property
    def row_count(self) -> int:
        if self.positions is None:
            return len(self)
        return len(np.unique(self.rows))

    @property
    def position_count(self) -> int | None:
        return None if self.positions is None else len(self)

    def position(self, at: int) -> int | None:
        return None if self.positions is None else int(self.positions[at])

    def check_same(self, other: "Places") -> None:
        """Raises InputError unless two versions' labels are for the same things, however padded."""
        if not np.array_equal(self.rows, other.rows):
            raise InputError(OTHER_ROWS if self.positions is None else OTHER_POSITIONS)

    def design_effect(self, values: Array) -> float:
        """Returns how many labels are worth one independent one, for the mean of these values.

        A row's positions tend to be right or wrong together, so they are less evidence than as many
        rows. It is Kish's ratio of the variance with rows as clusters to that without.
        """
        if self.positions is None or not len(values):
            return 1.0
        deviations = values - values.mean()
        independent = np.square(deviations).sum()
        clustered = np.square(np.bincount(self.rows, deviations)).sum()
        return max(1.0, float(clustered / independent)) if independent else 1.0


class PlaceList:
    """Collects places. Its arrays grow in place, where joining parts takes twice the memory."""

    def __init__(self) -> None:
        self._rows = array("i")
        self._positions = array("i")

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, places: Places) -> None:
        self._rows.extend(places.rows.tolist())
        if places.positions is not None:
            self._positions.extend(places.positions.tolist())

    def joined(self) -> Places:
        positions = np.asarray(self._positions) if self._positions else None
        return Places(np.asarray(self._rows), positions)
