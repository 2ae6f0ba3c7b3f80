"""Fingerprints of tensors, which recognise a formula however it is written.

A tensor made by elementwise arithmetic gets the same arithmetic on its operands' fingerprints,
modulo a large prime, and any other tensor gets a random one. So `g*h + (1-g)*x` and `x + g*(h-x)`
have one fingerprint, and formulas that differ have two (the Schwartz-Zippel lemma).
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...core.types import Shape
from ..trace.dataflow import ARITHMETIC, GATE_OPS, Op, Trace, Value

PRIME = 2**61 - 1
MAX_BLEND_OPS = 32
"""How many operations past a sigmoid its blend is looked for."""


@dataclass(frozen=True)
class LinearInGate:
    """A value that is `at_zero + g * slope` for a gate g. The numbers are fingerprints."""

    value: Value
    at_zero: int
    at_one: int

    @property
    def slope(self) -> int:
        return self.at_one - self.at_zero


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

    def find(self, fingerprint: int, before: Value | None = None) -> Value | None:
        """Returns the last tensor with this fingerprint, or the last that comes before `before`.

        A tensor that is always 0 is never found, or any product would be a blend with it.
        """
        if fingerprint % PRIME == 0:
            return None
        for value in reversed(self._by_fingerprint[fingerprint % PRIME]):
            if before is None or value.position < before.position:
                return value.origin
        return None

    def activations_equal_to(self, value: Value, *, flipped: bool) -> list[Value]:
        """Returns each sigmoid or softmax that equals the value, or 1 minus it if `flipped`."""
        fingerprint = 1 - self[value] if flipped else self[value]
        return [each for each in self._by_fingerprint[fingerprint % PRIME] if each.op in GATE_OPS]

    def linear_values(self, gate: Value) -> Iterator[LinearInGate]:
        """Yields the values soon after a gate that are linear in it, in order."""
        # What each value would be if the gate were 0, and if it were 1.
        at_zero = dict.fromkeys(self.activations_equal_to(gate, flipped=False), 0)
        at_zero |= dict.fromkeys(self.activations_equal_to(gate, flipped=True), 1)
        at_one = {value: 1 - number for value, number in at_zero.items()}

        pending = {consumer for value in at_zero for consumer in value.consumers}
        for _ in range(MAX_BLEND_OPS):
            if not pending:
                return
            value = min(pending, key=lambda value: value.position)
            pending.remove(value)
            zero = self._arithmetic(value, given=at_zero)
            one = self._arithmetic(value, given=at_one)
            if zero is None or one is None:
                continue
            if (zero + self[gate] * (one - zero)) % PRIME == self[value]:
                at_zero[value] = zero
                at_one[value] = one
                pending.update(value.consumers)
                yield LinearInGate(value, zero, one)

    def _fingerprint(self, value: Value) -> int:
        if value.fill_value is not None:
            numerator, denominator = value.fill_value.as_integer_ratio()
            return numerator * pow(denominator, -1, PRIME) % PRIME
        fresh = self._random.randrange(PRIME)
        if not value.depends_on_input:
            return fresh
        if value.op is Op.SIGMOID:
            z = self[value.inputs[0]]
            # sigmoid(-z) = 1 - sigmoid(z)
            self._sigmoid_of.setdefault(-z % PRIME, (1 - fresh) % PRIME)
            return self._sigmoid_of.setdefault(z, fresh)
        if value.op is Op.SOFTMAX:
            return self._softmax_of.setdefault((self[value.inputs[0]], value.axes), fresh)
        result = self._arithmetic(value, given={})
        return fresh if result is None else result

    def _arithmetic(self, value: Value, given: Mapping[Value, int]) -> int | None:
        """Applies a value's operation to its operands' fingerprints, or to those that are given.

        Returns None unless the operation is elementwise arithmetic.
        """
        if not value.depends_on_input or value.op not in ARITHMETIC:
            return None
        operands = [given.get(operand, self[operand]) for operand in value.inputs]
        match value.op, operands:
            case Op.ADD, [a, b]:
                return (a + b) % PRIME
            case Op.SUB, [a, b]:
                return (a - b) % PRIME
            case Op.MUL, [a, b]:
                return a * b % PRIME
            # An exported lerp chooses between two forms of one formula.
            case Op.SELECT, [_, a, b] if a == b:
                return a
            case Op.RESHAPE | Op.TRANSPOSE, [a]:
                return a
        return None
