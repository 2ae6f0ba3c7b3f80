"""Running a program in step with the reference, so that an error shows where it is made and nowhere after."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.types import Array
from ..gates.finder import Gate, HighwayLayer
from ..gates.structure import Anatomy, gate_values
from ..trace.dataflow import Value
from .pairing import Counterpart

INPUT, PRE_ACTIVATION, GATE, CARRY_PRE_ACTIVATION, CARRY, TRANSFORM, OUTPUT, LOGITS = (
    "x", "gate pre-activation", "T", "carry pre-activation", "C", "H", "y", "logits",
)  # fmt: skip

Place = tuple[int, str]
"""A layer's index and a quantity. The head comes after the last layer."""


@dataclass(frozen=True)
class Gap:
    """The greatest difference from the reference in one tensor."""

    error: float
    unit: int | None
    batch_size: int


@dataclass(frozen=True)
class Reading:
    """How to get a quantity out of what a program computed."""

    value: Value
    convert: Callable[[dict[Value, Array]], Array] | None = None

    def __call__(self, computed: dict[Value, Array]) -> Array:
        return self.convert(computed) if self.convert else computed[self.value]


def readings(anatomy: Anatomy, layers: list[Counterpart]) -> dict[Place, Reading]:
    found = {(index, quantity): reading for index, layer in enumerate(layers) for quantity, reading in _of_layer(layer)}
    logits = anatomy.ending.logits
    return found | {(len(layers), LOGITS): Reading(logits, lambda seen: anatomy.ending.as_logits(seen[logits]))}


def _of_layer(layer: Counterpart) -> Iterator[tuple[str, Reading]]:
    if isinstance(layer, Value):
        yield OUTPUT, Reading(layer)
    elif layer:
        yield INPUT, Reading(layer.x)
        yield from zip((PRE_ACTIVATION, GATE), _of_gate(layer.gate), strict=True)
        yield from zip((CARRY_PRE_ACTIVATION, CARRY), _of_gate(layer.carry), strict=True)
        yield TRANSFORM, Reading(layer.transform)
        yield OUTPUT, Reading(layer.y)


def _of_gate(gate: Gate) -> tuple[Reading, Reading]:
    z = gate.pre_activation
    return (
        Reading(z, lambda seen: -seen[z] if gate.flipped else seen[z]),
        Reading(gate.sigmoid, lambda seen: gate_values(gate, seen)),
    )


class Follower:
    """A program whose layers are all fed the reference's tensors, in one run."""

    def __init__(self, reference: Anatomy, anatomy: Anatomy, layers: list[Counterpart]) -> None:
        self._reference, self._anatomy = reference, anatomy
        self._wanted, self._own = readings(reference, list(reference.layers)), readings(anatomy, layers)

        self.cuts: dict[Value, Value] = {}
        """For each tensor where a layer begins or ends, the reference's. The first layer to read it has the say."""
        for quantity in (INPUT, OUTPUT):
            for place in self._own:
                own, wanted = self._own[place].value, self._wanted[place].value
                if place[1] == quantity and own.size == wanted.size:
                    self.cuts.setdefault(own, wanted)

        ends = {(self._own[p].value, self._wanted[p].value) for p in self._own if p[1] == OUTPUT}
        self._own_ends = {own for own, _ in ends}
        for index, (wanted_layer, layer) in enumerate(zip(reference.layers, layers, strict=True)):
            if isinstance(layer, HighwayLayer):
                if (layer.x, wanted_layer.x) in ends:  # Compared already, as an earlier layer's y.
                    del self._own[index, INPUT]
                if layer.coupled and wanted_layer.coupled:
                    del self._own[index, CARRY_PRE_ACTIVATION], self._own[index, CARRY]

    def gaps(self, rows: Array, expected: dict[Value, Array], fed: Mapping[Value, Array]) -> dict[Place, Gap]:
        """`expected` is what the reference computed from `rows` when `fed` replaced some of its tensors."""
        force = {own: fed.get(wanted, expected[wanted]) for own, wanted in self.cuts.items()}
        seen = self._anatomy.program.run(rows, {reading.value for reading in self._own.values()}, force)
        gaps = {}
        for place, reading in self._own.items():
            # An optimiser may drop a no-op between two layers, and then one tensor stands for two that were fed apart.
            if not (fed and place[1] == INPUT and reading.value in self._own_ends):
                gaps[place] = self._gap(place, reading(seen), self._wanted[place](expected))
        return gaps

    def _gap(self, place: Place, actual: Array, expected: Array) -> Gap:
        rows = len(self._reference.rows)
        if actual.size != expected.size:
            return Gap(np.inf, None, rows)
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(np.abs(actual.ravel() - expected.ravel()), nan=np.inf, posinf=np.inf)
        worst = int(errors.argmax())
        unit = (
            worst % expected.shape[1]
            if place[1] == LOGITS
            else self._reference.unit_of(self._wanted[place].value, worst)
        )
        return Gap(float(errors[worst]), unit, rows)
