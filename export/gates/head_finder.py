"""Finds out by experiment whether a model returns logits or probabilities.

The results of its last learnt maps are replaced with noise of every size. Logits follow the noise out of any range.
Probabilities stay from 0 to 1, however they were computed, indexed, clamped, averaged or joined.
"""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import Array, Shape
from ..trace.dataflow import GATE_OPS, WEIGHTED_OPS, Op, Program, Value
from ..trace.scores import check_output_shape, last_activation
from .head import Ending, Head

ROWS = 16
NOISE_SCALES = (0.1, 1, 30, 1e4)
SATURATING = 30.0
SLACK = 1e-3
"""How far past 0 or 1 a probability may be, as it is where a model adds a small number to avoid log(0)."""
LOGARITHMS = frozenset({Op.LOG, Op.LOG_SOFTMAX})
RETURN_EITHER = "return its logits, or its probabilities from 0 to 1"


def find_head(program: Program, rows: Batch) -> Head:
    """Returns the head of a float64 program. Raises InputError if its output is neither logits nor probabilities."""
    experiment = _Experiment(program, rows.repeated(ROWS))
    ending = _plain_activation(experiment) or _ending_under_noise(experiment)
    return Head(ending, experiment.scores)


class _Experiment:
    """Runs a program on real rows, with some of its tensors replaced."""

    def __init__(self, program: Program, rows: Batch) -> None:
        self._program = program
        self._rows = rows
        self._random = np.random.default_rng(0)
        trace = program.trace(rows)
        check_output_shape(trace, len(rows))
        self.output = trace.output
        self.scores = trace.output.size // len(rows)
        self.real = self.outputs({})

    def computed(self, value: Value) -> Array:
        return self._program.run(self._rows, [value], {})[value]

    def outputs(self, force: dict[Value, Array]) -> Array:
        """Returns [rows, scores]."""
        if self.output.origin in force:
            return force[self.output.origin].reshape(-1, self.scores)
        return self._program.run(self._rows, [self.output], force)[self.output].reshape(
            -1, self.scores
        )

    def outputs_with(self, replaced: Collection[Value], make: Callable[[Shape], Array]) -> Array:
        return self.outputs({value: make(value.shape) for value in replaced})

    def driven(self, replaced: Collection[Value]) -> Array:
        """Returns the real outputs, and those with noise in place of these tensors. Any that overflow are left out."""
        outputs = np.vstack(
            [self.real, *(self.outputs_with(replaced, make) for make in self._noise())]
        )
        finite: Array = outputs[np.isfinite(outputs).all(1)]
        return finite

    def _noise(self) -> Iterator[Callable[[Shape], Array]]:
        for scale in NOISE_SCALES:
            yield lambda shape, scale=scale: self._random.normal(0, scale, shape)  # type: ignore[misc]
        yield lambda shape: np.full(shape, SATURATING)
        yield lambda shape: np.full(shape, -SATURATING)

    def only_picks_from(self, values: Collection[Value]) -> bool:
        """Returns whether each output is an element of these tensors, as after indexing or concatenating them."""
        choices = (-1.0, -np.sqrt(2))
        outputs = self.outputs_with(values, lambda shape: self._random.choice(choices, shape))
        return bool(np.isin(outputs, choices).all())


def _plain_activation(experiment: _Experiment) -> Ending | None:
    """Returns the ending of a model whose output is one softmax or sigmoid of its logits, or the logarithm of that."""
    activation = last_activation(experiment.output)
    if activation is None:
        return None
    head = Head("sigmoid" if activation.op is Op.SIGMOID else "softmax", experiment.scores)
    with np.errstate(all="ignore"):
        _, by_class = head.logits_and_probabilities(experiment.computed(activation.inputs[0]))
        probabilities = by_class[:, -head.scores :]
        readings = (experiment.real, np.exp(experiment.real))
    agrees = any(
        np.allclose(own, probabilities, rtol=1e-9, atol=1e-12, equal_nan=True) for own in readings
    )
    return head.ending if agrees else None


def _ending_under_noise(experiment: _Experiment) -> Ending:
    maps = _nearest([experiment.output], _is_learnt_map)
    outputs = experiment.driven(maps)
    if not len(outputs):
        raise InputError(
            "the model itself gives NaN or infinity; check its weights, and the data's scale"
        )
    is_confined = _is_probability(outputs).all(0)
    varies = np.ptp(outputs, 0) > 0
    if not varies.any():
        raise InputError(
            "the model gives every row the same scores, as a softmax over a single score does"
        )
    if is_confined.all() or _averages_probabilities(experiment, maps):
        return "probabilities"
    if (is_confined & varies).any():
        raise InputError(
            f"score {(is_confined & varies).argmax()} of the model is a probability, and score {is_confined.argmin()} "
            f"is not; {RETURN_EITHER}"
        )

    sources = _nearest(
        [experiment.output],
        lambda value: _is_learnt_map(value) or value.op in GATE_OPS | LOGARITHMS,
    )
    kinds = {value.op for value in sources}
    span = f"from {outputs.min():.3g} to {outputs.max():.3g}"
    if (
        kinds and kinds <= GATE_OPS and outputs.min() >= -1 - SLACK
    ):  # Sigmoids may also bound real logits.
        raise InputError(
            f"the model's scores are made of probabilities, and run {span}; {RETURN_EITHER}"
        )
    is_logarithm = bool(kinds) and kinds <= LOGARITHMS and outputs.max() <= SLACK
    if is_logarithm and (experiment.scores == 1 or experiment.only_picks_from(sources)):
        return "log probabilities"
    if experiment.scores == 1 and not outputs.min() < 0 < outputs.max():
        raise InputError(
            f"the model's one score runs {span}, so it is no probability, and as a logit it would give every row the "
            f"same class; {RETURN_EITHER}"
        )
    return "logits"


def _averages_probabilities(experiment: _Experiment, maps: list[Value]) -> bool:
    """Returns whether the last maps only average or add up probabilities, as `softmax(z) @ groups` does.

    Their results then span the range from 0 to 1 when the maps before them are driven, and never leave it.
    """
    if not _is_probability(experiment.real).all():
        return False
    earlier = _nearest([operand for value in maps for operand in value.inputs], _is_learnt_map)
    outputs = experiment.driven(earlier)
    spans_range = outputs.min() < SLACK and outputs.max() > 1 - SLACK
    adds_up = experiment.scores > 1 and np.allclose(outputs.sum(1), 1, atol=SLACK)
    return bool(_is_probability(outputs).all() and (spans_range or adds_up))


def _is_probability(outputs: Array) -> Array:
    return (outputs >= -SLACK) & (outputs <= 1 + SLACK)


def _is_learnt_map(value: Value) -> bool:
    """A product of two computed tensors, as in attention, has no weights."""
    if value.op in WEIGHTED_OPS:
        return not all(operand.depends_on_input for operand in value.inputs[:2])
    return value.op is Op.LOOKUP and value.is_float


def _nearest(start: list[Value], is_wanted: Callable[[Value], bool]) -> list[Value]:
    """Returns the first wanted value on each path from these values back to the model's inputs."""
    pending = list(start)
    seen: set[Value] = set()
    found = []
    while pending:
        value = pending.pop()
        if value in seen or not value.depends_on_input:
            continue
        seen.add(value)
        if is_wanted(value):
            found.append(value)
        else:
            pending += value.inputs
    return found
