"""Warns of an input whose values are on another scale than the model's data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .types import Array


@dataclass(frozen=True)
class Scale:
    """The values seen at export."""

    low: float
    high: float
    min_peak: float
    """Every row had a value at least this far from 0."""

    @cached_property
    def _plausible(self) -> tuple[float, float, float]:
        """The lowest and highest value, and the smallest peak, that get no warning."""
        margin = 4 * max(self.high - self.low, abs(self.low), abs(self.high))
        return self.low - margin, self.high + margin, self.min_peak / 8

    def warnings(self, low: float, high: float, name: str) -> list["ScaleWarning"]:
        """Warns if an input's values, from `low` to `high`, are plainly on another scale."""
        lowest, highest, min_peak = self._plausible
        if low < lowest or high > highest or 0 < max(high, -low) < min_peak:
            return [ScaleWarning(name, low, high, self)]
        return []

    def is_plausible(self, low: Array, high: Array) -> Array:
        """Returns whether each row, by its lowest and highest value, would get no warning."""
        lowest, highest, _ = self._plausible
        return (low >= lowest) & (high <= highest) & ~self.is_too_small(np.maximum(high, -low))

    def is_too_small(self, peaks: Array) -> Array:
        """Returns whether each row, by its largest magnitude, would be warned of as too near 0."""
        *_, min_peak = self._plausible
        return (peaks > 0) & (peaks < min_peak)


@dataclass(frozen=True)
class ScaleWarning:
    """A warning about the range of all the rows that were encoded together."""

    input: str
    low: float
    high: float
    scale: Scale
    which_rows: str = ""
    """Follows the range, if it is that of only some rows."""

    def __str__(self) -> str:
        name = "input" if self.input == "input" else f"input {self.input}"
        return (
            f"the {name} runs from {self.low:.3g} to {self.high:.3g}{self.which_rows}, and the "
            f"model's data from {self.scale.low:.3g} to {self.scale.high:.3g}; send values on the "
            "scale of that data"
        )
