"""Finds out by experiment whether a model returns logits or probabilities.

The results of its last learnt maps are replaced with noise of every size. Logits follow the noise
out of any range. Probabilities stay from 0 to 1, however they were computed, indexed, clamped,
averaged or joined.
"""

from collections.abc import Callable, Collection

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import Array
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from ..trace.dataflow import GATE_OPS, WEIGHTED_OPS, Op, Program, Value, walk_back
from ..trace.score_shapes import check_output_shape
from ..trace.scores import last_activation
from .head import Ending, Head

ROWS = 16
NOISE_SCALES = (0.1, 1, 30, 1e4)
SATURATING = (30.0, -30.0)
SLACK = 1e-3
"""How far past 0 or 1 a probability may be, as where a model adds a little to avoid log(0)."""
LOGARITHMS = frozenset({Op.LOG, Op.LOG_SOFTMAX})
RETURN_EITHER = (
    "return its logits, or its probabilities from 0 to 1. Clients that need its present scores "
    "must compute them from those"
)


def find_head(program: Program, inputs: InputDescription) -> Head:
    """Returns a float64 program's head. Refuses one that gives neither logits nor probabilities."""
    rows = inputs.rows.repeated(ROWS)
    axis = inputs.tagged_axis
    if axis:  # Scores at the padding tell nothing.
        rows = RowMaker(inputs).resized(rows, {axis: axis.usual_length})
    experiment = _Experiment(program, rows, answers=inputs.has_answer(rows).size)
    ending = _plain_activation(experiment) or _ending_under_noise(experiment)
    return Head(ending, experiment.scores)


class _Experiment:
    """Runs a program on real rows, with some of its tensors replaced."""

    def __init__(self, program: Program, rows: Batch, answers: int) -> None:
        """`answers` is how many vectors of scores the rows get."""
        self._program = program
        self._rows = rows
        self._random = np.random.default_rng(0)
        trace = program.trace(rows)
        check_output_shape(trace, len(rows))
        self.output = trace.output
        self.scores = trace.output.size // answers
        self.real = self._output_with({})

    def computed(self, value: Value) -> Array:
        return self._program.run(self._rows, [value], {})[value]

    def driven(self, replaced: Collection[Value]) -> Array:
        """Returns the finite rows of the real output, and of that with noise for these tensors."""
        runs = [self.real]
        for scale in NOISE_SCALES:
            noise = {value: self._random.normal(0, scale, value.shape) for value in replaced}
            runs.append(self._output_with(noise))
        for number in SATURATING:
            saturated = {value: np.full(value.shape, number) for value in replaced}
            runs.append(self._output_with(saturated))
        outputs = np.vstack(runs)
        finite: Array = outputs[np.isfinite(outputs).all(1)]
        return finite

    def only_picks_from(self, values: Collection[Value]) -> bool:
        """Returns whether each score is an element of these tensors, as after indexing them."""
        choices = (-1.0, -np.sqrt(2))
        marks = {value: self._random.choice(choices, value.shape) for value in values}
        return bool(np.isin(self._output_with(marks), choices).all())

    def _output_with(self, force: dict[Value, Array]) -> Array:
        """Returns [answers, scores], with these tensors replaced."""
        output = force.get(self.output.origin)
        if output is None:
            output = self._program.run(self._rows, [self.output], force)[self.output]
        return output.reshape(-1, self.scores)


def _plain_activation(experiment: _Experiment) -> Ending | None:
    """Returns the ending if the output is one softmax or sigmoid of logits, or its logarithm."""
    activation = last_activation(experiment.output)
    if activation is None:
        return None
    head = Head("sigmoid" if activation.op is Op.SIGMOID else "softmax", experiment.scores)
    with np.errstate(all="ignore"):
        _, by_class = head.logits_and_probabilities(experiment.computed(activation.inputs[0]))
        probabilities = by_class[:, -head.scores :]
        for reading in (experiment.real, np.exp(experiment.real)):
            if np.allclose(reading, probabilities, rtol=1e-9, atol=1e-12, equal_nan=True):
                return head.ending
    return None


def _ending_under_noise(experiment: _Experiment) -> Ending:
    maps = _nearest([experiment.output], _is_learnt_map)
    outputs = experiment.driven(maps)
    if not len(outputs):
        raise InputError(
            "the model itself gives NaN or infinity; check its weights, and the data's scale"
        )
    varies = np.ptp(outputs, 0) > 0
    if not varies.any():
        raise InputError(
            "the model gives every row the same scores, as a softmax over a single score does"
        )
    is_confined = _is_probability(outputs).all(0)
    if is_confined.all() or _averages_probabilities(experiment, maps):
        return "probabilities"
    is_probability = is_confined & varies
    if is_probability.any():
        raise InputError(
            f"score {is_probability.argmax()} of the model is a probability, and score "
            f"{is_confined.argmin()} is not; {RETURN_EITHER}"
        )
    return _unconfined_ending(experiment, low=outputs.min(), high=outputs.max())


def _unconfined_ending(experiment: _Experiment, low: float, high: float) -> Ending:
    """Tells logits from log probabilities, given the range of the scores under noise."""

    def is_source(value: Value) -> bool:
        return _is_learnt_map(value) or value.op in GATE_OPS | LOGARITHMS

    sources = _nearest([experiment.output], is_source)

    def all_sources_are(ops: Collection[Op]) -> bool:
        return bool(sources) and all(source.op in ops for source in sources)

    span = f"from {low:.3g} to {high:.3g}"
    # Sigmoids may also bound real logits, which then go further below 0.
    if all_sources_are(GATE_OPS) and low >= -1 - SLACK:
        raise InputError(
            f"the model's scores are made of probabilities, and run {span}; {RETURN_EITHER}"
        )
    is_logarithm = all_sources_are(LOGARITHMS) and high <= SLACK
    if is_logarithm and (experiment.scores == 1 or experiment.only_picks_from(sources)):
        return "log probabilities"
    if experiment.scores == 1 and not low < 0 < high:
        raise InputError(
            f"the model's one score runs {span}, so it is no probability, and as a logit it would "
            f"give every row the same class; {RETURN_EITHER}"
        )
    return "logits"


def _averages_probabilities(experiment: _Experiment, maps: list[Value]) -> bool:
    """Returns whether the last maps only average or add probabilities, as in `softmax(z) @ groups`.

    Their results then span 0 to 1 when the maps before them are driven, and never leave that range.
    """
    if not _is_probability(experiment.real).all():
        return False
    operands = [operand for value in maps for operand in value.inputs]
    outputs = experiment.driven(_nearest(operands, _is_learnt_map))
    spans_range = outputs.min() < SLACK and outputs.max() > 1 - SLACK
    adds_up = experiment.scores > 1 and np.allclose(outputs.sum(1), 1, atol=SLACK)
    return bool(_is_probability(outputs).all() and (spans_range or adds_up))


def _is_probability(outputs: Array) -> Array:
    return (outputs >= -SLACK) & (outputs <= 1 + SLACK)


def _is_learnt_map(value: Value) -> bool:
    if value.op in WEIGHTED_OPS:
        # A product of two computed tensors, as in attention, has no weights.
        return not all(factor.depends_on_input for factor in value.inputs[:2])
    return value.op is Op.LOOKUP and value.is_float


def _nearest(start: list[Value], is_wanted: Callable[[Value], bool]) -> list[Value]:
    """Returns the first wanted value on each path from these values back to the model's inputs."""
    return [value for value in walk_back(start, stop_at=is_wanted) if is_wanted(value)]
