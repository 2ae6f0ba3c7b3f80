"""Compares a program with the reference under teacher forcing, so an error shows only in the layer that made it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.batch import Batch
from ...core.types import Array
from ..gates.finder import Gate, HighwayLayer
from ..gates.structure import ModelStructure, gate_values
from ..trace.dataflow import Op, Value
from ..trace.head import Head
from .pairing import Counterpart

INPUT, PRE_ACTIVATION, GATE, CARRY_PRE_ACTIVATION, CARRY, TRANSFORM, PROJECTION, OUTPUT, LOGITS = (
    "x", "gate pre-activation", "T", "carry pre-activation", "C", "H", "P(x)", "y", "logits",
)  # fmt: skip

TensorId = tuple[int, str]
"""A layer's index and a quantity. The head comes after the last layer."""


@dataclass(frozen=True)
class Deviation:
    """The maximum absolute difference from the reference in one tensor."""

    error: float
    unit: int | None
    rows: Batch


@dataclass(frozen=True)
class Extractor:
    """Gets one quantity, such as T or H, from the tensors that a program computed."""

    value: Value
    convert: Callable[[dict[Value, Array]], Array] | None = None

    def __call__(self, computed: dict[Value, Array]) -> Array:
        return self.convert(computed) if self.convert else computed[self.value]


def extractors(
    structure: ModelStructure, layers: list[Counterpart], head: Head
) -> dict[TensorId, Extractor]:
    """Returns an extractor for each quantity of each layer, and for the head."""
    found = {
        (index, quantity): extractor
        for index, layer in enumerate(layers)
        for quantity, extractor in _layer_extractors(layer)
    }
    scores = head.tensor(structure.trace)
    return found | {
        (len(layers), LOGITS): Extractor(scores, lambda computed: head.by_class(computed[scores]))
    }


def _layer_extractors(layer: Counterpart) -> Iterator[tuple[str, Extractor]]:
    if isinstance(layer, Value):
        yield OUTPUT, Extractor(layer)
    elif layer:
        yield INPUT, Extractor(layer.x)
        yield from zip((PRE_ACTIVATION, GATE), _gate_extractors(layer.gate), strict=True)
        yield from zip((CARRY_PRE_ACTIVATION, CARRY), _gate_extractors(layer.carry), strict=True)
        yield TRANSFORM, Extractor(layer.transform)
        if layer.projected:
            yield PROJECTION, Extractor(layer.carried)
        yield OUTPUT, Extractor(layer.y)


def _gate_extractors(gate: Gate) -> tuple[Extractor, Extractor]:
    z = gate.pre_activation
    return (
        Extractor(z, lambda computed: -computed[z] if gate.flipped else computed[z]),
        Extractor(gate.activation, lambda computed: gate_values(gate, computed)),
    )


class TeacherForced:
    """Runs a program with each layer's input replaced by the reference's, which checks every layer in one run."""

    def __init__(
        self,
        reference: ModelStructure,
        structure: ModelStructure,
        layers: list[Counterpart],
        heads: tuple[Head, Head],
    ) -> None:
        """`heads` are the reference's and the program's."""
        self._reference, self._structure = reference, structure
        self._expected = extractors(reference, list(reference.layers), heads[0])
        actual = extractors(structure, layers, heads[1])
        self._actual = {
            key: extractor for key, extractor in actual.items() if key in self._expected
        }
        self._orders: dict[Value, Array] = {}
        """For a layer's input whose elements are in another order than the reference's, where each one is there."""
        for reference_layer, layer in zip(reference.layers, layers, strict=True):
            if (
                isinstance(layer, HighwayLayer)
                and (order := _element_order(layer, reference_layer)) is not None
            ):
                self._orders.setdefault(layer.x, order)

        self.boundaries: dict[Value, Value] = {}
        """Maps each layer's input and output to the reference's. The first layer that reads a tensor decides."""
        for quantity in (INPUT, OUTPUT):
            for key in self._actual:
                value, source = self._actual[key].value, self._expected[key].value
                if key[1] == quantity and value.size == source.size:
                    self.boundaries.setdefault(value, source)

        output_pairs = {
            (self._actual[p].value, self._expected[p].value) for p in self._actual if p[1] == OUTPUT
        }
        self._layer_outputs = {value for value, _ in output_pairs}
        for index, (reference_layer, layer) in enumerate(
            zip(reference.layers, layers, strict=True)
        ):
            if isinstance(layer, HighwayLayer):
                if (
                    layer.x,
                    reference_layer.x,
                ) in output_pairs:  # Compared already, as an earlier layer's y.
                    del self._actual[index, INPUT]
                if layer.coupled and reference_layer.coupled:
                    del self._actual[index, CARRY_PRE_ACTIVATION], self._actual[index, CARRY]

    def deviations(
        self, rows: Batch, expected: dict[Value, Array], injected: Mapping[Value, Array]
    ) -> dict[TensorId, Deviation]:
        """Runs the program, and returns each quantity's deviation from the reference.

        `expected` is what the reference computed from `rows` when `injected` replaced some of its tensors.
        """
        force = {
            value: injected.get(source, expected[source])
            for value, source in self.boundaries.items()
        }
        force |= {
            value: force[value].ravel()[order]
            for value, order in self._orders.items()
            if value in force
        }
        computed = self._structure.program.run(
            rows, {extractor.value for extractor in self._actual.values()}, force
        )
        deviations = {}
        for key, extractor in self._actual.items():
            # If an optimiser dropped a no-op between two layers, one tensor stands for two that got different noise.
            if injected and key[1] == INPUT and extractor.value in self._layer_outputs:
                continue
            # Where the model ends in a layer, the logits are its y as the next layer would have read it.
            actual = extractor(computed | force if key[1] == LOGITS else computed)
            if key[1] == INPUT and extractor.value in self._orders:
                actual = actual.ravel()[self._orders[extractor.value].argsort()]
            wanted = self._expected[key]({**expected, **injected} if key[1] == LOGITS else expected)
            deviations[key] = self._deviation(key, actual, wanted, rows)
        return deviations

    def _deviation(self, key: TensorId, actual: Array, expected: Array, rows: Batch) -> Deviation:
        if actual.size != expected.size:
            return Deviation(np.inf, None, rows)
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(
                np.abs(actual.ravel() - expected.ravel()), nan=np.inf, posinf=np.inf
            )
        errors[np.isnan(actual.ravel()) & np.isnan(expected.ravel())] = (
            0  # As attention may leave at the padding.
        )
        worst = int(errors.argmax())
        unit = (
            worst % expected.shape[1]
            if key[1] == LOGITS
            else self._reference.unit_of(self._expected[key].value, worst)
        )
        return Deviation(float(errors[worst]), unit, rows)


def _element_order(layer: HighwayLayer, reference: HighwayLayer) -> Array | None:
    """Returns, for each element of a layer's x, its index in the reference's x, or None if the order is the same.

    An RNN's output differs so: ONNX keeps its directions on an axis of their own, and transposes them afterwards.
    """
    views = [each.views_of_x() for each in (layer, reference)]
    transposed = any(view.op is Op.TRANSPOSE for own in views for view in own)
    if layer.x.shape == reference.x.shape or layer.x.size != reference.x.size or not transposed:
        return None

    def as_read(own: list[Value]) -> Array:
        indices = np.arange(layer.x.size)
        for view in (view for view in own if view.op is Op.TRANSPOSE):
            indices = indices.reshape(view.inputs[0].shape).transpose(view.axes).ravel()
        return indices

    return as_read(views[1])[as_read(views[0]).argsort()]
