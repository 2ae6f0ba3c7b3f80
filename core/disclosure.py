"""Keeps what only a row or two have out of the figures that are stored of the data.

- A category that fewer than three rows have is not stored, and counts as none.
- An end of a range that fewer than three rows reach is rounded outwards. It keeps two digits, or as
  many as give two digits of the range's width.
- The probe's rows are drawn at random, from each value's mean and deviation. Those, and the
  statistics of usual rows, are of values that were first clipped to what three rows reach. So a
  mark on one or two images does not show.
- The probe's ids are drawn from the whole vocabulary.
- In the statistics of usual rows, an id or a pair that fewer than three rows have counts as unseen.
- In a trained network's scaling, each spread has two digits, and each mean is rounded at the same
  place.

This is not differential privacy. Weights are learnt from every row, and can tell of one. The
scaling shows which features any row set, and about how high.
"""

import numpy as np
from numpy.typing import ArrayLike

from .types import Array

MIN_SHARING_ROWS = 3
"""A value that this many rows have is no one row's."""


def without_rare_extremes(rows: Array) -> Array:
    """Clips each feature to what several rows reach. One that a row or two set is then constant."""
    rank = min(MIN_SHARING_ROWS - 1, (len(rows) - 1) // 2)
    ordered = np.partition(rows, [rank, -1 - rank], axis=0)
    clipped: Array = np.clip(rows, ordered[rank], ordered[-1 - rank])
    return clipped


def rounded(values: ArrayLike, size: ArrayLike) -> Array:
    """Rounds each value at the second digit of its size. Where that is 0, the value is kept."""
    step = _second_digit(size)
    return np.where(np.greater(size, 0), np.round(values / step) * step, values)


def rounded_down(value: float, size: float) -> float:
    step = _second_digit(size)
    # Through text, a multiple of 0.1 loses the error of the product.
    return float(f"{np.floor(value / step) * step:.15g}")


def covering_range(rows: Array) -> tuple[float, float]:
    """Returns a range that holds every value. An end that few rows reach is rounded outwards."""
    values = rows.reshape(len(rows), -1)
    lowest = values.min(1).astype(np.float64)
    highest = values.max(1).astype(np.float64)
    width = highest.max() - lowest.min()
    # Subtracting from 0 gives no negative zero.
    return _lower_end(lowest, width), 0 - _lower_end(-highest, width)


def _lower_end(by_row: Array, width: float) -> float:
    end = float(by_row.min())
    if np.count_nonzero(by_row == end) >= MIN_SHARING_ROWS:
        return end
    return rounded_down(end, min(abs(end), width) or abs(end))


def _second_digit(size: ArrayLike) -> Array:
    """Returns the place value of a size's second significant digit."""
    positive = np.where(np.greater(size, 0), size, 1).astype(np.float64)
    step: Array = 10 ** (np.floor(np.log10(positive)) - 1)
    return step
