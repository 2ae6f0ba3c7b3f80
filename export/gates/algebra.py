"""Recognising a formula however it is spelt.

Each tensor gets a fingerprint. A tensor made by elementwise arithmetic gets the same arithmetic on its
operands' fingerprints, modulo a large prime, and any other tensor gets a random one. So `g*h + (1-g)*x`
and `x + g*(h-x)` have one fingerprint, and formulas that differ have two (the Schwartz-Zippel lemma).
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..trace.dataflow import ARITHMETIC, MOVES, Op, Trace, Value

PRIME = 2**61 - 1
REACH = 32  # How many operations past a sigmoid its blend is looked for.


@dataclass(frozen=True)
class Mix:
    """A value that is linear in a gate g: `value = shut + g * (open - shut)`."""

    value: Value
    shut: int
    open: int


class Algebra:
    def __init__(self, trace: Trace) -> None:
        self._random = random.Random(0)
        self._prints: dict[Value, int] = {}
        self._sigmoid_of: dict[int, int] = {}
        self._holders: dict[int, list[Value]] = defaultdict(list)
        for value in trace.values:
            if value.varies:
                self._holders[self[value]].append(value)

    def __getitem__(self, value: Value) -> int:
        if value not in self._prints:
            self._prints[value] = self._fingerprint(value)
        return self._prints[value]

    def _fingerprint(self, value: Value) -> int:
        if value.uniform is not None:
            numerator, denominator = value.uniform.as_integer_ratio()
            return numerator * pow(denominator, -1, PRIME) % PRIME
        fresh = self._random.randrange(PRIME)
        if value.varies and value.op is Op.SIGMOID:
            z = self[value.inputs[0]]
            self._sigmoid_of.setdefault(-z % PRIME, (1 - fresh) % PRIME)  # sigmoid(-z) = 1 - sigmoid(z)
            return self._sigmoid_of.setdefault(z, fresh)
        if value.varies and value.op in ARITHMETIC:
            result = _apply(value.op, [self[operand] for operand in value.inputs])
            return fresh if result is None else result
        return fresh

    def holder(self, fingerprint: int, before: Value | None = None) -> Value | None:
        """The last tensor with this fingerprint."""
        holders = self._holders.get(fingerprint % PRIME, [])
        earlier = [value for value in holders if before is None or value.position < before.position]
        return earlier[-1].origin if earlier else None

    def sigmoids(self, fingerprint: int) -> list[Value]:
        return [value for value in self._holders.get(fingerprint % PRIME, []) if value.op is Op.SIGMOID]

    def mixes(self, gate: Value) -> Iterator[Mix]:
        """The nearby values that are linear in a sigmoid, in order."""
        ends = dict.fromkeys(self.sigmoids(self[gate]), (0, 1))
        ends |= dict.fromkeys(self.sigmoids(1 - self[gate]), (1, 0))
        queued = {consumer.position: consumer for seed in ends for consumer in seed.consumers}
        heapq.heapify(pending := list(queued))
        for _ in range(REACH):
            if not pending:
                return
            value = queued[heapq.heappop(pending)]
            if not value.varies or value.op not in ARITHMETIC:
                continue
            shut, open_ = (
                _apply(value.op, [ends[v][end] if v in ends else self[v] for v in value.inputs]) for end in (0, 1)
            )
            if shut is None or open_ is None or (shut + self[gate] * (open_ - shut)) % PRIME != self[value]:
                continue
            ends[value] = shut, open_
            yield Mix(value, shut, open_)
            for consumer in value.consumers:
                if consumer.position not in queued:
                    queued[consumer.position] = consumer
                    heapq.heappush(pending, consumer.position)


def _apply(op: Op, operands: Sequence[int]) -> int | None:
    if op in MOVES:
        return operands[0]
    if op is Op.SELECT:  # An exported lerp chooses between two spellings of one formula.
        return operands[1] if operands[1] == operands[2] else None
    a, b = operands
    return (a + b if op is Op.ADD else a - b if op is Op.SUB else a * b) % PRIME
