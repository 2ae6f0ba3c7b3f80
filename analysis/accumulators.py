"""Running totals over batches, so that memory does not grow with the number of rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ..core.record import Record
from ..core.types import Array

LISTED_WORDS = 12
MIN_WORD_COUNT = 5


class Performance(Record):
    loss: float | None
    """Mean cross-entropy. Like the accuracy, it is None without labels."""
    accuracy: float | None
    changed: float
    """The share of rows whose class is not the one that the intact model gives."""


class PerformanceAccumulator:
    def __init__(self) -> None:
        self._rows = self._labelled = self._known = self._correct = self._changed = 0
        self._loss = 0.0

    def add(self, logits: Array, intact_classes: Array, truth: Array, labelled: Array) -> None:
        """Adds a batch. `truth` is -1 for a row whose label is absent or unknown to the model."""
        predicted = logits.argmax(1)
        known = truth >= 0
        exact = logits[known].astype(np.float64)
        of_truth = exact[np.arange(len(exact)), truth[known]]
        self._loss += float((np.logaddexp.reduce(exact, 1) - of_truth).sum())
        self._rows += len(logits)
        self._labelled += int(labelled.sum())
        self._known += len(exact)
        self._correct += int((predicted == truth).sum())
        self._changed += int((predicted != intact_classes).sum())

    def result(self) -> Performance:
        changed = self._changed / self._rows
        if not self._known:
            return Performance(loss=None, accuracy=None, changed=changed)
        loss = self._loss / self._known
        return Performance(loss=loss, accuracy=self._correct / self._labelled, changed=changed)


class GateAccumulator:
    """Sums gates by class. The last class, which is also -1, is for the rows of no class."""

    def __init__(self, classes: int, units: int) -> None:
        self.sums = np.zeros((classes + 1, units))
        self.rows = np.zeros(classes + 1, np.int64)

    def add(self, gates: Array, classes: Array) -> None:
        for index in np.unique(classes):
            class_gates = gates[classes == index]
            self.sums[index] += class_gates.sum(0, np.float64)
            self.rows[index] += len(class_gates)

    @property
    def mean(self) -> Array:
        mean: Array = self.sums.sum(0) / self.rows.sum()
        return mean


class Word(Record):
    token: str
    gate: float
    """T's mean, wherever the token occurs."""
    count: int


class WordAccumulator:
    """One layer's mean gate for each token."""

    def __init__(self) -> None:
        self._sums = defaultdict[str, float](float)
        self._counts = Counter[str]()

    def add(self, tokens: Sequence[str], gates: object) -> None:
        """Adds a row, unless the layer's positions are not its tokens, as after pooling."""
        if isinstance(gates, np.ndarray) and gates.shape == (len(tokens),):
            self._counts.update(tokens)
            for token, gate in zip(tokens, gates.tolist(), strict=True):
                self._sums[token] += gate

    def extremes(self) -> tuple[list[Word], list[Word]]:
        """Returns the words with the highest gates, and those with the lowest."""
        words = [
            Word(token=token, gate=round(self._sums[token] / count, 6), count=count)
            for token, count in self._counts.items()
        ]
        common = [word for word in words if word.count >= MIN_WORD_COUNT]
        # Rare words count only in small data.
        if len(common) >= 2 * LISTED_WORDS:
            words = common
        words.sort(key=lambda word: (-word.gate, word.token))
        listed = min(LISTED_WORDS, len(words) // 2)
        return words[:listed], words[::-1][:listed]
