"""Running totals over batches, so that a data set of any size takes the same memory."""

import numpy as np

from ..core.record import Record
from ..core.types import Array


class Performance(Record):
    loss: float | None
    """Mean cross-entropy. Like the accuracy, it is None without labels."""
    accuracy: float | None
    changed: float
    """The share of rows whose class is not the one that the whole model gives."""


class ScoreTally:
    def __init__(self) -> None:
        self._rows = self._labelled = self._known = self._right = self._changed = 0
        self._loss = 0.0

    def add(self, logits: Array, usual: Array, truth: Array, labelled: Array) -> None:
        """`truth` is -1 for a row that has no label, or one that the model does not know."""
        predicted, known = logits.argmax(1), truth >= 0
        exact = logits[known].astype(np.float64)
        self._loss += float((np.logaddexp.reduce(exact, 1) - exact[np.arange(len(exact)), truth[known]]).sum())
        self._rows, self._labelled = self._rows + len(logits), self._labelled + int(labelled.sum())
        self._known, self._right = self._known + len(exact), self._right + int((predicted == truth).sum())
        self._changed += int((predicted != usual).sum())

    def result(self) -> Performance:
        return Performance(
            loss=self._loss / self._known if self._known else None,
            accuracy=self._right / self._labelled if self._known else None,
            changed=self._changed / self._rows,
        )


class GateTally:
    def __init__(self, classes: int, units: int) -> None:
        self.least, self.most = np.ones(units), np.zeros(units)
        self.sums, self.rows = np.zeros((classes + 1, units)), np.zeros(classes + 1, np.int64)
        """By class. The last, which is also -1, is for the rows of no class."""

    def add(self, gates: Array, classes: Array) -> None:
        self.least, self.most = np.minimum(self.least, gates.min(0)), np.maximum(self.most, gates.max(0))
        for index in np.unique(classes):
            own = gates[classes == index]
            self.sums[index] += own.sum(0, np.float64)
            self.rows[index] += len(own)

    @property
    def mean(self) -> Array:
        mean: Array = self.sums.sum(0) / self.rows.sum()
        return mean
