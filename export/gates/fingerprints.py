"""Fingerprints of tensors, which recognise a formula however it is written.

Each tensor gets a fingerprint. A tensor made by elementwise arithmetic gets the same arithmetic on its
operands' fingerprints, modulo a large prime, and any other tensor gets a random one. So `g*h + (1-g)*x`
and `x + g*(h-x)` have one fingerprint, and formulas that differ have two (the Schwartz-Zippel lemma).
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...core.types import Shape
from ..trace.dataflow import ARITHMETIC, GATE_OPS, LAYOUT_OPS, Op, Trace, Value

PRIME = 2**61 - 1
MAX_BLEND_OPS = 32  # How many operations past a sigmoid its blend is looked for.


@dataclass(frozen=True)
class LinearInGate:
    """A value that is linear in a gate g: `value = at_zero + g * (at_one - at_zero)`, in fingerprints."""

    value: Value
    at_zero: int
    at_one: int


class Fingerprints:
    """Maps each value of a trace to its fingerprint, and back."""

    def __init__(self, trace: Trace) -> None:
        self._random = random.Random(0)
        self._by_value: dict[Value, int] = {}
        self._sigmoid_of: dict[int, int] = {}
        self._softmax_of: dict[tuple[int, Shape], int] = {}
        self._by_fingerprint: dict[int, list[Value]] = defaultdict(list)
        for value in trace.values:
            if value.depends_on_input:
                self._by_fingerprint[self[value]].append(value)

    def __getitem__(self, value: Value) -> int:
        if value not in self._by_value:
            self._by_value[value] = self._fingerprint(value)
        return self._by_value[value]

    def _fingerprint(self, value: Value) -> int:
        if value.fill_value is not None:
            numerator, denominator = value.fill_value.as_integer_ratio()
            return numerator * pow(denominator, -1, PRIME) % PRIME
        unique = self._random.randrange(PRIME)
        if value.depends_on_input and value.op is Op.SIGMOID:
            z = self[value.inputs[0]]
            self._sigmoid_of.setdefault(
                -z % PRIME, (1 - unique) % PRIME
            )  # sigmoid(-z) = 1 - sigmoid(z)
            return self._sigmoid_of.setdefault(z, unique)
        if value.depends_on_input and value.op is Op.SOFTMAX:
            return self._softmax_of.setdefault((self[value.inputs[0]], value.axes), unique)
        if value.depends_on_input and value.op in ARITHMETIC:
            result = _apply(value.op, [self[operand] for operand in value.inputs])
            return unique if result is None else result
        return unique

    def find(self, fingerprint: int, before: Value | None = None) -> Value | None:
        """Returns the last tensor with this fingerprint, or the last that is computed before `before`."""
        matches = self._by_fingerprint.get(fingerprint % PRIME, [])
        earlier = [value for value in matches if before is None or value.position < before.position]
        return earlier[-1].origin if earlier else None

    def gates(self, fingerprint: int) -> list[Value]:
        return [
            value
            for value in self._by_fingerprint.get(fingerprint % PRIME, [])
            if value.op in GATE_OPS
        ]

    def linear_values(self, gate: Value) -> Iterator[LinearInGate]:
        """Yields the nearby values that are linear in a sigmoid, in order."""
        endpoints = dict.fromkeys(self.gates(self[gate]), (0, 1))
        endpoints |= dict.fromkeys(self.gates(1 - self[gate]), (1, 0))
        queued = {consumer.position: consumer for seed in endpoints for consumer in seed.consumers}
        heapq.heapify(pending := list(queued))
        for _ in range(MAX_BLEND_OPS):
            if not pending:
                return
            value = queued[heapq.heappop(pending)]
            if not value.depends_on_input or value.op not in ARITHMETIC:
                continue
            at_zero, at_one = (
                _apply(
                    value.op,
                    [endpoints[v][end] if v in endpoints else self[v] for v in value.inputs],
                )
                for end in (0, 1)
            )
            if (
                at_zero is None
                or at_one is None
                or (at_zero + self[gate] * (at_one - at_zero)) % PRIME != self[value]
            ):
                continue
            endpoints[value] = at_zero, at_one
            yield LinearInGate(value, at_zero, at_one)
            for consumer in value.consumers:
                if consumer.position not in queued:
                    queued[consumer.position] = consumer
                    heapq.heappush(pending, consumer.position)


def _apply(op: Op, operands: Sequence[int]) -> int | None:
    if op in LAYOUT_OPS:
        return operands[0]
    if op is Op.SELECT:  # An exported lerp chooses between two forms of one formula.
        return operands[1] if operands[1] == operands[2] else None
    a, b = operands
    return (a + b if op is Op.ADD else a - b if op is Op.SUB else a * b) % PRIME
