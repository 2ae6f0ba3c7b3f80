"""Running totals over batches, so that memory does not grow with the number of rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ..bundle.scoring import LogLoss
from ..core.record import Record
from ..core.types import Array

LISTED_WORDS = 12
MIN_WORD_ROWS = 5


class Performance(Record):
    loss: float | None
    """The log loss. Like the accuracy, it is None without labels."""
    accuracy: float | None
    changed: float
    """The share of rows whose class is not the one that the intact model gives."""


class LesionAccumulator:
    """Keeps only totals, since each layer has one. `Answers` would hold every row for each."""

    def __init__(self) -> None:
        self._rows = 0
        self._right = 0
        self._changed = 0
        self._loss = LogLoss()

    def add(self, logits: Array, intact_classes: Array, truth: Array) -> None:
        """Adds a batch. `truth` is -1 for a row whose label is absent or unknown to the model."""
        predicted = logits.argmax(1)
        exact = logits.astype(np.float64)
        probabilities = np.exp(exact - np.logaddexp.reduce(exact, 1, keepdims=True))
        self._loss.add(probabilities, truth)
        self._rows += len(logits)
        self._right += int((predicted == truth).sum())
        self._changed += int((predicted != intact_classes).sum())

    def result(self, labelled_rows: int) -> Performance:
        changed = self._changed / self._rows
        if not labelled_rows:
            return Performance(loss=None, accuracy=None, changed=changed)
        accuracy = self._right / labelled_rows
        return Performance(loss=self._loss.mean, accuracy=accuracy, changed=changed)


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

    def __init__(self, *, allows_rare: bool) -> None:
        """A rare word may be a name or a number, and so give away what one row holds."""
        self._allows_rare = allows_rare
        self._rows = Counter[str]()
        self._sums = defaultdict[str, float](float)
        self._counts = Counter[str]()

    def add(self, tokens: Sequence[str], gates: object) -> None:
        """Adds a row, unless the layer's positions are not its tokens, as after pooling."""
        if isinstance(gates, np.ndarray) and gates.shape == (len(tokens),):
            self._counts.update(tokens)
            self._rows.update(set(tokens))
            for token, gate in zip(tokens, gates.tolist(), strict=True):
                self._sums[token] += gate

    @property
    def min_rows(self) -> int | None:
        """How many rows a listed word must be in, or None if the layer has no words.

        Rare words count only in small data.
        """
        if not self._rows:
            return None
        common = sum(rows >= MIN_WORD_ROWS for rows in self._rows.values())
        if self._allows_rare and common < 2 * LISTED_WORDS:
            return 1
        return MIN_WORD_ROWS

    def extremes(self) -> tuple[list[Word], list[Word]]:
        """Returns the words with the highest gates, and those with the lowest."""
        min_rows = self.min_rows or 0
        words = [
            Word(token=token, gate=round(self._sums[token] / count, 6), count=count)
            for token, count in self._counts.items()
            if self._rows[token] >= min_rows
        ]
        words.sort(key=lambda word: (-word.gate, word.token))
        listed = min(LISTED_WORDS, len(words) // 2)
        return words[:listed], words[::-1][:listed]
