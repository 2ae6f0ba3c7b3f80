"""Compares a program with the reference under teacher forcing, so an error stays in its layer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

import numpy as np

from ...core.batch import Batch
from ...core.types import Array
from ..gates.finder import Gate, HighwayLayer
from ..gates.head import Head
from ..gates.structure import ModelStructure, gate_values
from ..trace.dataflow import Op, Value
from .pairing import Counterpart


class Quantity(Enum):
    """What is compared, in the order and under the names of a report."""

    INPUT = "x"
    PRE_ACTIVATION = "gate pre-activation"
    GATE = "T"
    CARRY_PRE_ACTIVATION = "carry pre-activation"
    CARRY = "C"
    TRANSFORM = "H"
    PROJECTION = "P(x)"
    OUTPUT = "y"
    LOGITS = "logits"


TensorId = tuple[int, Quantity]
"""A layer's index and a quantity. The head comes after the last layer."""
ByAnswer = Callable[[Array, Batch], Array]
"""Returns some rows' scores without whatever a tagger leaves at their padding."""


@dataclass(frozen=True)
class Deviation:
    """The maximum absolute difference from the reference in one tensor."""

    error: float
    unit: int | None
    rows: Batch
    element: int = 0
    """Where it is in the reference's flattened tensor."""


@dataclass(frozen=True)
class Extractor:
    """Gets one quantity, such as T or H, from the tensors that a program computed."""

    value: Value
    convert: Callable[[dict[Value, Array]], Array] | None = None

    def __call__(self, computed: dict[Value, Array]) -> Array:
        return self.convert(computed) if self.convert else computed[self.value]


class TeacherForced:
    """Runs a program with each layer's input replaced by the reference's, to check all at once."""

    def __init__(
        self,
        reference: ModelStructure,
        reference_head: Head,
        structure: ModelStructure,
        head: Head,
        layers: list[Counterpart],
        by_answer: ByAnswer,
    ) -> None:
        self._reference = reference
        self._by_answer = by_answer
        self._program = structure.program
        self.expected = _extractors(reference, list(reference.layers), reference_head)
        self.watched = {extract.value for extract in self.expected.values()}
        """What the reference must compute."""
        found = _extractors(structure, layers, head)
        self._actual = {key: extract for key, extract in found.items() if key in self.expected}

        inputs = self._pairs(Quantity.INPUT)
        outputs = self._pairs(Quantity.OUTPUT)
        self._layer_outputs = {value for value, _ in outputs}
        self.boundaries: dict[Value, Value] = {}
        """Maps each layer's x and y to the reference's. The first layer that reads one decides."""
        for value, source in (*inputs, *outputs):
            if value.size == source.size:
                self.boundaries.setdefault(value, source)

        self._orders: dict[Value, Array] = {}
        """For an x whose elements are in another order, where each is in the reference's."""
        for index, (original, layer) in enumerate(zip(reference.layers, layers, strict=True)):
            if not isinstance(layer, HighwayLayer):
                continue
            order = _element_order(layer, original)
            if order is not None:
                self._orders.setdefault(layer.x, order)
            if (layer.x, original.x) in outputs:
                # It is compared already, as an earlier layer's y.
                del self._actual[index, Quantity.INPUT]
            if layer.coupled and original.coupled:
                del self._actual[index, Quantity.CARRY_PRE_ACTIVATION]
                del self._actual[index, Quantity.CARRY]

    def _pairs(self, quantity: Quantity) -> list[tuple[Value, Value]]:
        """Returns the program's tensor and the reference's, for each layer that has a quantity."""
        keys = [key for key in self._actual if key[1] is quantity]
        return [(self._actual[key].value, self.expected[key].value) for key in keys]

    def expected_tensor(self, key: TensorId, computed: dict[Value, Array], rows: Batch) -> Array:
        tensor = self.expected[key](computed)
        return self._by_answer(tensor, rows) if key[1] is Quantity.LOGITS else tensor

    def deviations(
        self, rows: Batch, expected: dict[Value, Array], injected: Mapping[Value, Array]
    ) -> dict[TensorId, Deviation]:
        """Runs the program, and returns each quantity's deviation from the reference.

        `expected` is what the reference computed from `rows`, with `injected` in place of some of
        its tensors.
        """
        as_read = {**expected, **injected}
        force = {}
        for value, source in self.boundaries.items():
            force[value] = as_read[source]
            if value in self._orders:
                force[value] = force[value].ravel()[self._orders[value]]
        watched = {extract.value for extract in self._actual.values()}
        computed = self._program.run(rows, watched, force)

        deviations = {}
        for key, extract in self._actual.items():
            is_input = key[1] is Quantity.INPUT
            # If an optimiser dropped a no-op between two layers, one tensor stands for two that
            # got different noise.
            if injected and is_input and extract.value in self._layer_outputs:
                continue
            if key[1] is Quantity.LOGITS:
                # Where the model ends in a layer, they are its y as the next would have read it.
                actual = extract(computed | force)
                wanted = self.expected_tensor(key, as_read, rows)
                if actual.size == wanted.size:
                    actual = self._by_answer(actual, rows)
            else:
                actual = extract(computed)
                wanted = self.expected[key](expected)
            if is_input and extract.value in self._orders:
                actual = actual.ravel()[self._orders[extract.value].argsort()]
            deviations[key] = self._deviation(key, actual, wanted, rows)
        return deviations

    def _deviation(self, key: TensorId, actual: Array, expected: Array, rows: Batch) -> Deviation:
        if actual.size != expected.size:
            return Deviation(np.inf, None, rows)
        with np.errstate(invalid="ignore"):
            errors = np.abs(actual.ravel() - expected.ravel())
        errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        # Attention may leave NaN at the padding, in both.
        errors[np.isnan(actual.ravel()) & np.isnan(expected.ravel())] = 0
        worst = int(errors.argmax())
        if key[1] is Quantity.LOGITS:
            unit = worst % expected.shape[-1]
        else:
            unit = self._reference.unit_of(self.expected[key].value, worst)
        return Deviation(float(errors[worst]), unit, rows, worst)


def _extractors(
    structure: ModelStructure, layers: list[Counterpart], head: Head
) -> dict[TensorId, Extractor]:
    """Returns an extractor for each quantity of each layer, and for the head."""
    found = {}
    for index, layer in enumerate(layers):
        for quantity, extract in _layer_extractors(layer):
            found[index, quantity] = extract
    scores = head.tensor(structure.trace)
    logits = Extractor(scores, lambda computed: head.by_class(computed[scores]))
    found[len(layers), Quantity.LOGITS] = logits
    return found


def _layer_extractors(layer: Counterpart) -> Iterator[tuple[Quantity, Extractor]]:
    if isinstance(layer, Value):
        yield Quantity.OUTPUT, Extractor(layer)
    elif layer:
        yield Quantity.INPUT, Extractor(layer.x)
        yield Quantity.PRE_ACTIVATION, _pre_activation(layer.gate)
        yield Quantity.GATE, _activation(layer.gate)
        yield Quantity.CARRY_PRE_ACTIVATION, _pre_activation(layer.carry)
        yield Quantity.CARRY, _activation(layer.carry)
        yield Quantity.TRANSFORM, Extractor(layer.transform)
        if layer.projected:
            yield Quantity.PROJECTION, Extractor(layer.carried)
        yield Quantity.OUTPUT, Extractor(layer.y)


def _pre_activation(gate: Gate) -> Extractor:
    if gate.flipped:
        return Extractor(gate.pre_activation, lambda computed: -computed[gate.pre_activation])
    return Extractor(gate.pre_activation)


def _activation(gate: Gate) -> Extractor:
    return Extractor(gate.activation, lambda computed: gate_values(gate, computed))


def _element_order(layer: HighwayLayer, reference: HighwayLayer) -> Array | None:
    """Returns where each element of a layer's x is in the reference's, or None if in its place.

    An RNN's output differs so: ONNX gives its directions an axis, and transposes them afterwards.
    """
    if layer.x.shape == reference.x.shape or layer.x.size != reference.x.size:
        return None
    own = [view for view in layer.views_of_x() if view.op is Op.TRANSPOSE]
    original = [view for view in reference.views_of_x() if view.op is Op.TRANSPOSE]
    if not (own or original):
        return None

    def as_read(transposes: list[Value]) -> Array:
        indices = np.arange(layer.x.size)
        for view in transposes:
            indices = indices.reshape(view.inputs[0].shape).transpose(view.axes).ravel()
        return indices

    return as_read(original)[as_read(own).argsort()]
