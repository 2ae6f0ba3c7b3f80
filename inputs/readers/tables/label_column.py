"""Reads a table's column as labels."""

from collections import Counter
from functools import cached_property

import numpy as np

from ....core.types import Array
from ...encodings.cells import match_key, normalize
from .scan import TableRows


class LabelColumn:
    """Gives each class its commonest spelling in the whole file.

    Single letters keep their case, since `a` and `A` may be different classes.
    """

    def __init__(self, name: str | None) -> None:
        self._name, self._counts = name or "", Counter[str]()

    def observe(self, rows: TableRows) -> None:
        self._counts.update(rows.columns.get(self._name, ()))

    def labels(self, rows: TableRows) -> Array | None:
        """Returns these rows' labels, if the file has the column. Every row must have been observed."""
        cells = rows.columns.get(self._name)
        return (
            np.array([self._label_of.get(cell, cell) for cell in cells], object) if cells else None
        )

    @cached_property
    def _label_of(self) -> dict[str, str]:
        spellings, label_of = {"?": ""}, {}
        for cell, _ in self._counts.most_common():
            text = normalize(cell)
            label_of[cell] = spellings.setdefault(text if len(text) == 1 else match_key(text), text)
        return label_of
