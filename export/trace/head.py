"""`Head`: what a classifier returns, and how that becomes a bundle's logits and probabilities."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core.errors import InputError
from ...core.types import Array
from .dataflow import WEIGHTED_OPS, Op, Trace, Value

ACTIVATIONS = frozenset({Op.SOFTMAX, Op.LOG_SOFTMAX, Op.SIGMOID})
MIN_PROBABILITY = 1e-30
"""Is added to a probability before its logarithm is taken, so that every logit is finite."""
PER_POSITION = "An output for each position is not supported; wrap the model in a module that pools the positions, or picks one"
TIME_FIRST = (
    "It seems to take its input time first, which is not supported; give the data batch first, and wrap the model in "
    "a module that transposes it"
)

Ending = Literal["logits", "softmax", "sigmoid", "probabilities", "log probabilities"]
"""`softmax` and `sigmoid` are that one activation of the logits, or its logarithm. The last two have no logits."""


@dataclass(frozen=True)
class Head:
    ending: Ending
    scores: int
    """How many numbers the model gives a row. A single one is that of the second of two classes."""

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

    def in_bundle(self) -> "Head":
        """Returns the head of the bundle's graph, up to its output `logits`."""
        return Head("logits" if self.has_logits else "log probabilities", self.classes)

    def tensor(self, trace: Trace) -> Value:
        """Returns the tensor that the bundle's logits and probabilities are computed from."""
        if self.ending not in ("softmax", "sigmoid"):
            return trace.output
        # A graph may keep a step after the activation that PyTorch skips, such as a slice of all the scores.
        value = trace.output
        while value.op not in ACTIVATIONS | WEIGHTED_OPS:
            operands = [operand for operand in value.inputs if operand.depends_on_input]
            if len(operands) != 1 or operands[0].size != value.size:
                break
            [value] = operands
        return value.inputs[0] if value.op in ACTIVATIONS else trace.output

    def by_class(self, computed: Array) -> Array:
        """Returns that tensor as [rows, classes]: the model's logits if it has any, or else its probabilities."""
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


def check_output_shape(trace: Trace, rows: int) -> None:
    """Refuses an output that is not one vector of scores for each row."""
    if not trace.output.is_float:
        raise InputError(
            "the model's output is not a tensor of scores; return logits or probabilities"
        )
    if not trace.output.depends_on_input:
        raise InputError(
            "the model's scores cannot be followed back to its input; they may pass through numpy or a Python list, "
            "where an export needs tensors throughout"
        )
    if not has_classifier_shape(trace.output, rows):
        raise InputError(
            f"the model gives shape {trace.output.shape} for {rows} rows; a classifier gives (rows, classes). "
            + _why_not_a_classifier(trace, rows)
        )


def has_classifier_shape(output: Value, rows: int) -> bool:
    return rows == 1 or (
        output.shape[:1] == (rows,) and output.size // rows in (1, *output.shape[1:])
    )


def last_activation(output: Value) -> Value | None:
    """Returns the softmax or sigmoid that gives the output, with at most a logarithm or an exponential after it."""
    last = output.origin
    if last.op in (Op.LOG, Op.EXP):
        last = last.inputs[0].origin
    return last if last.op in ACTIVATIONS else None


def before_activation(output: Value) -> Value:
    activation = last_activation(output)
    return activation.inputs[0] if activation else output


def _why_not_a_classifier(trace: Trace, rows: int) -> str:
    second_axes = [value.shape[1:2] for value in trace.values if value.op is Op.INPUT]
    if trace.output.shape[:1] in second_axes and rows not in trace.output.shape[1:-1]:
        return TIME_FIRST
    return (
        PER_POSITION
        if trace.output.size > rows and trace.output.size % rows == 0
        else "Keep the batch axis first"
    )
