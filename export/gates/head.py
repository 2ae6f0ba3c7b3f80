"""`Head`: what a classifier returns, and how that becomes a bundle's logits and probabilities."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core.types import Array
from ..trace.dataflow import FINAL_ACTIVATIONS, WEIGHTED_OPS, Trace, Value

MIN_PROBABILITY = 1e-30
"""Is added to a probability before its logarithm is taken, so that every logit is finite."""

Ending = Literal["logits", "softmax", "sigmoid", "probabilities", "log probabilities"]
"""`softmax` and `sigmoid` are that one activation of the logits, or its logarithm.

The last two have no logits.
"""


@dataclass(frozen=True)
class Head:
    ending: Ending
    scores: int
    """How many it gives a row, or a tagger a position. One alone is the second of two classes'."""

    @property
    def classes(self) -> int:
        return max(self.scores, 2)

    @property
    def has_logits(self) -> bool:
        """If not, the bundle's logits are the logarithms of the model's probabilities."""
        return self.ending in ("logits", "softmax", "sigmoid")

    @property
    def is_multi_label(self) -> bool:
        """Whether each of several logits has a sigmoid of its own."""
        return self.ending == "sigmoid" and self.scores > 1

    @property
    def padding_score(self) -> float:
        """Replaces a tagger's scores at the padding, where it may leave anything, even NaN."""
        return {"probabilities": 0.5, "log probabilities": -1.0}.get(self.ending, 0.0)

    def in_bundle(self) -> "Head":
        """Returns the head of the bundle's graph, up to its output `logits`."""
        return Head("logits" if self.has_logits else "log probabilities", self.classes)

    def tensor(self, trace: Trace) -> Value:
        """Returns the tensor that the bundle's logits and probabilities are computed from."""
        if self.ending not in ("softmax", "sigmoid"):
            return trace.output
        # After the activation, a graph may keep a step that PyTorch skips, such as a full slice.
        value = trace.output
        while value.op not in FINAL_ACTIVATIONS:
            operand = value.only_varying_input
            if value.op in WEIGHTED_OPS or operand is None or operand.size != value.size:
                return trace.output
            value = operand
        return value.inputs[0]

    def by_class(self, computed: Array) -> Array:
        """Returns that tensor as [answers, classes]: logits if there are any, or probabilities."""
        scores = computed.reshape(-1, self.scores)
        if self.ending == "log probabilities":
            scores = np.exp(scores)
        if self.scores > 1:
            return scores
        first = np.zeros_like(scores) if self.has_logits else 1 - scores
        return np.hstack([first, scores])

    def logits_and_probabilities(self, computed: Array) -> tuple[Array, Array]:
        scores = self.by_class(computed)
        if not self.has_logits:
            return np.log(np.abs(scores) + MIN_PROBABILITY), scores.clip(0, 1)
        if self.is_multi_label:
            return scores, np.exp(scores - np.logaddexp(0, scores))
        return scores, np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True))
