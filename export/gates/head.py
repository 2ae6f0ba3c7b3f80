"""Finds a classifier's logits, whatever activation it ends with."""

from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError
from ...core.types import Array
from ..trace.dataflow import Op, Trace, Value

SOFTMAXES = frozenset({Op.SOFTMAX, Op.LOG_SOFTMAX})
PER_POSITION = (
    "An output for each position is not supported; wrap the model in a module that pools the positions, or picks one"
)
TIME_FIRST = (
    "It seems to take its input time first, which is not supported; give the data batch first, and wrap the model in "
    "a module that transposes it"
)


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
    if not output.is_float:
        raise InputError("the model's output is not a tensor of scores; return logits or probabilities")
    if not has_classifier_shape(output, batch_size):
        raise InputError(
            f"the model gives shape {output.shape} for {batch_size} rows; a classifier gives (rows, classes). "
            + _why_not_a_classifier(trace, batch_size)
        )
    last = _last_activation(output)
    # With one row, a bare `squeeze()` leaves the classes on the first axis.
    over_classes = last.op in SOFTMAXES and last.shape[last.axes[0]] == scores and (last.axes[0] or batch_size == 1)
    if over_classes or last.op is Op.SIGMOID:
        return Head(last.inputs[0], scores, multi_label=not over_classes and scores > 1)
    return Head(output, scores, multi_label=False)


def has_classifier_shape(output: Value, rows: int) -> bool:
    return rows == 1 or (output.shape[:1] == (rows,) and output.size // rows in (1, *output.shape[1:]))


def logits_of(output: Value) -> Value:
    """Returns the output before its final softmax or sigmoid, if it has one."""
    last = _last_activation(output)
    return last.inputs[0] if last.op in SOFTMAXES | {Op.SIGMOID} else output


def _last_activation(output: Value) -> Value:
    return output.origin.inputs[0].origin if output.origin.op is Op.LOG_OR_EXP else output.origin


def _why_not_a_classifier(trace: Trace, rows: int) -> str:
    second_axes = [value.shape[1:2] for value in trace.values if value.op is Op.INPUT]
    if trace.output.shape[:1] in second_axes and rows not in trace.output.shape[1:-1]:
        return TIME_FIRST
    return PER_POSITION if trace.output.size > rows and trace.output.size % rows == 0 else "Keep the batch axis first"
