"""Finds the rows of numbers that no cells of a table could be encoded as."""

import math
from collections.abc import Sequence

import numpy as np

from ...core.errors import quoted
from ...core.types import Array
from .category_column import CategoryColumn
from .number_column import NumberColumn

MEDIAN_TOLERANCE = 1e-3
"""A client may have rounded the median that it sends for an empty cell."""


class EncodedRowChecker:
    def __init__(
        self, columns: Sequence[NumberColumn | CategoryColumn], spans: Sequence[slice]
    ) -> None:
        binary_positions: list[int] = []
        starts = []
        self._names: list[str] = []
        self._marked: dict[int, NumberColumn] = {}
        """The columns of numbers that mark an empty cell, by the position of the number."""
        for column, span in zip(columns, spans, strict=True):
            positions = range(span.start, span.stop)
            if column.kind == "number":
                if not column.marks_missing:
                    continue
                self._marked[span.start] = column
                positions = positions[1:]
            starts.append(len(binary_positions))
            self._names.append(column.name)
            binary_positions += positions
        self._binary_positions = np.array(binary_positions, int)
        """Where an encoded row has only 0 or 1."""
        self._starts = np.array(starts, int)
        """Where each column's values start among the binary ones."""

    def first_fault(self, rows: Array) -> tuple[int, str] | None:
        """Returns the index of such a row, and what shows that it is one."""
        if not self._names:
            return None
        # For a few rows, `count_nonzero` and `argmax` are much quicker than `any` and `max`.
        values = rows.take(self._binary_positions, 1)
        is_wrong = values != values.astype(bool)
        if np.count_nonzero(is_wrong):
            row, index = np.argwhere(is_wrong)[0].tolist()
            at = self._binary_positions[index]
            return row, f"it has {rows[row, at]:g} at index {at}, where such a row has 0 or 1"

        ones = np.add.reduceat(values, self._starts, 1)
        if ones.item(ones.argmax()) > 1:
            row, index = np.argwhere(ones > 1)[0].tolist()
            return row, f"it gives {quoted(self._names[index])} several categories"

        for at, column in self._marked.items():
            for row in rows[:, at + 1].nonzero()[0].tolist():
                if not math.isclose(rows[row, at], column.median, rel_tol=MEDIAN_TOLERANCE):
                    name = quoted(column.name)
                    return row, f"it marks {name} as empty without its median, {column.median:g}"
        return None
