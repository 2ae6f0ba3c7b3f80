"""Finds a classifier's logits, whatever activation it ends with."""

from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError
from ...core.types import Array
from ..trace.dataflow import Op, Trace, Value


@dataclass(frozen=True)
class Head:
    """A classifier's logits, and how they become probabilities."""

    logits: Value
    scores: int
    """How many numbers the model gives a row. A single score z stands for the logits [0, z]."""
    multi_label: bool
    """Whether each of several scores has a sigmoid of its own, so that they need not add up to 1."""

    @property
    def classes(self) -> int:
        return max(self.scores, 2)

    def as_logits(self, computed: Array) -> Array:
        scores = computed.reshape(-1, self.scores)
        return scores if self.scores > 1 else np.hstack([np.zeros_like(scores), scores])

    def probabilities(self, logits: Array) -> Array:
        total = np.logaddexp(0, logits) if self.multi_label else np.logaddexp.reduce(logits, 1, keepdims=True)
        probabilities: Array = np.exp(logits - total)
        return probabilities


def find_head(trace: Trace, batch_size: int) -> Head:
    output = trace.output
    scores = output.size // batch_size
    if batch_size > 1 and (output.shape[:1] != (batch_size,) or scores not in (1, *output.shape[1:])):
        raise InputError(
            f"the model gives shape {output.shape} for {batch_size} rows; a classifier gives (rows, classes)"
        )
    last = output.origin
    if last.op is Op.LOG_OR_EXP:
        last = last.inputs[0].origin
    over_classes = last.op is Op.SOFTMAX and last.axes[0] != 0 and last.shape[last.axes[0]] == scores
    if over_classes or last.op is Op.SIGMOID:
        return Head(last.inputs[0], scores, multi_label=not over_classes and scores > 1)
    return Head(output, scores, multi_label=False)
