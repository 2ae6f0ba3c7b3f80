"""A model's dataflow on one batch, in terms that PyTorch and ONNX share."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from ...core.types import Array, Shape


class Op(Enum):
    INPUT = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    SELECT = auto()  # Where(condition, a, b)
    RESHAPE = auto()  # Or any other copy that keeps the elements in order.
    TRANSPOSE = auto()
    SIGMOID = auto()
    SOFTMAX = auto()  # Or its logarithm.
    LOG_OR_EXP = auto()
    MATMUL = auto()
    CONV = auto()
    OTHER = auto()


MOVES = frozenset({Op.RESHAPE, Op.TRANSPOSE})
ARITHMETIC = MOVES | {Op.ADD, Op.SUB, Op.MUL, Op.SELECT}


@dataclass(eq=False)
class Value:
    """A tensor, and the operation that made it."""

    key: str
    """How its Program knows it."""
    op: Op
    inputs: tuple["Value", ...] = field(repr=False)
    shape: Shape
    varies: bool
    """Whether it depends on the values of the model's input. Weights and shapes do not."""
    scope: str = ""
    """The module or node that made it."""
    axes: Shape = ()
    """The permutation of a TRANSPOSE, or the axis of a SOFTMAX."""
    uniform: float | None = None
    """For a constant that holds one number throughout, that number."""
    position: int = -1
    consumers: list["Value"] = field(default_factory=list, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def origin(self) -> "Value":
        """The tensor before it was reshaped or transposed."""
        value = self
        while value.op in MOVES:
            value = value.inputs[0]
        return value

    def users(self) -> Iterator["Value"]:
        """Its consumers, looking through reshapes and transposes."""
        for consumer in self.consumers:
            yield from consumer.users() if consumer.op in MOVES else [consumer]

    def feeds(self, later: "Value") -> bool:
        """Whether `later` is computed from this."""
        pending, seen = [later], set()
        while pending:
            for value in pending.pop().inputs:
                if value is self:
                    return True
                if value.varies and value.position > self.position and value not in seen:
                    seen.add(value)
                    pending.append(value)
        return False


def constant(number: float | None, shape: Shape = ()) -> Value:
    return Value("", Op.OTHER, (), shape, varies=False, uniform=number)


def uniform_number(array: Array) -> float | None:
    same = array.size > 0 and array.min() == array.max()
    return float(array.min()) if same and math.isfinite(array.min()) else None


class Trace:
    """The values that `output` is computed from, in the order of their making."""

    def __init__(self, values: list[Value], output: Value) -> None:
        live = {output}
        for value in reversed(values):
            if value in live:
                live.update(value.inputs)
        self.values, self.output = [value for value in values if value in live], output
        for position, value in enumerate(self.values):
            value.position = position
            for operand in dict.fromkeys(value.inputs):
                operand.consumers.append(value)


class Program(Protocol):
    """A model that can be run with its insides open."""

    def trace(self, rows: Array) -> Trace: ...

    def run(self, rows: Array, watch: Collection[Value], force: Mapping[Value, Array]) -> dict[Value, Array]:
        """Return the watched values, which come from a trace at this batch size.

        A forced value is still computed, and watched as computed, but its consumers get the given array.
        """
        ...
