"""What the metrics count of a model's answers: gates, confidence and predicted classes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..bundle.outputs import GATE_MEANS, PROBABILITIES, UNUSUAL
from ..core.types import Array

CONFIDENCE_BOUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
MAX_COUNTED_CLASSES = 256
"""Later classes are counted as one, so that the series are bounded."""
MAX_UNSUMMED_ROWS = 256

Unsummed = tuple[bytes, bytes, bytes, bytes]
"""A batch's gate means, probabilities and unusual flags, and for a tagger each row's positions."""


class RowSums(NamedTuple):
    """`confidence` and `classes` count labels, of which a tagger gives one for each position."""

    gates: Array
    """Each layer's mean gate summed over the rows, and then the number of rows."""
    confidence: Array
    """Each bucket's own count, then that above the last bound, and then the sum."""
    classes: Array
    """For each class in turn, how many were of a usual row and how many of an unusual one."""
    unusual: Array
    """How many rows were unusual, and then the number of rows."""


class RowCounts:
    """Adds up batches when it has many, since a sum takes nearly as long for one row."""

    def __init__(self, layers: int, classes: int) -> None:
        self._layers = layers
        self._classes = classes
        zeros = RowSums(
            gates=np.zeros(layers + 1),
            confidence=np.zeros(len(CONFIDENCE_BOUNDS) + 2),
            classes=np.zeros(2 * min(classes, MAX_COUNTED_CLASSES + 1)),
            unusual=np.zeros(2),
        )
        self._state: tuple[RowSums, list[Unsummed]] = (zeros, [])
        """The sums, and the batches since. It is replaced whole, so any thread may read it."""
        self._unsummed_rows = 0

    def observe(self, outputs: Mapping[str, Array]) -> None:
        # onnxruntime's own arrays would keep all of their session's memory, even after an unload.
        gate_means = outputs[GATE_MEANS]
        rows = len(gate_means)
        unusual = outputs[UNUSUAL].tobytes() if UNUSUAL in outputs else bytes(rows)
        probabilities = outputs[PROBABILITIES]
        positions = b""
        if rows and probabilities.ndim == 1:  # A tagger's are ragged.
            positions = np.array(list(map(len, probabilities)), np.int64).tobytes()
            probabilities = np.concatenate(list(probabilities))
        self._state[1].append((gate_means.tobytes(), probabilities.tobytes(), unusual, positions))
        self._unsummed_rows += max(len(probabilities), 1)
        if self._unsummed_rows >= MAX_UNSUMMED_ROWS:
            self._state = (self.sums(), [])
            self._unsummed_rows = 0

    def sums(self) -> RowSums:
        earlier, batches = self._state
        if not batches:
            return earlier
        by_output = zip(*batches.copy(), strict=True)
        gate_bytes, probability_bytes, unusual_bytes, position_bytes = map(b"".join, by_output)
        gate_means = np.frombuffer(gate_bytes, np.float32).reshape(-1, self._layers)
        probabilities = np.frombuffer(probability_bytes, np.float32).reshape(-1, self._classes)
        unusual = np.frombuffer(unusual_bytes, np.bool_)
        of_labels = unusual
        if position_bytes:
            of_labels = unusual.repeat(np.frombuffer(position_bytes, np.int64))

        best = probabilities.argmax(1)
        confidence = probabilities[np.arange(len(best)), best]
        buckets = np.searchsorted(np.array(CONFIDENCE_BOUNDS, np.float32), confidence)
        by_bucket = np.bincount(buckets, minlength=len(CONFIDENCE_BOUNDS) + 1)
        places = 2 * np.minimum(best, MAX_COUNTED_CLASSES) + of_labels
        return RowSums(
            gates=earlier.gates + np.append(gate_means.sum(0, np.float64), len(gate_means)),
            confidence=earlier.confidence + np.append(by_bucket, confidence.sum(dtype=np.float64)),
            classes=earlier.classes + np.bincount(places, minlength=len(earlier.classes)),
            unusual=earlier.unusual + np.array([unusual.sum(), len(unusual)]),
        )
