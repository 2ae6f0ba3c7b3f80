"""A model's dataflow graph on one batch, in operations that PyTorch and ONNX share."""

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


LAYOUT_OPS = frozenset({Op.RESHAPE, Op.TRANSPOSE})
ARITHMETIC = LAYOUT_OPS | {Op.ADD, Op.SUB, Op.MUL, Op.SELECT}


@dataclass(eq=False)
class Value:
    """A tensor, and the operation that made it."""

    key: str
    """Identifies it within its Program."""
    op: Op
    inputs: tuple["Value", ...] = field(repr=False)
    shape: Shape
    depends_on_input: bool
    """Whether it depends on the values of the model's input. Weights and shapes do not."""
    scope: str = ""
    """The module or node that made it."""
    axes: Shape = ()
    """The permutation of a TRANSPOSE, or the axis of a SOFTMAX."""
    fill_value: float | None = None
    """For a constant whose elements are all one number, that number."""
    position: int = -1
    consumers: list["Value"] = field(default_factory=list, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def origin(self) -> "Value":
        """The tensor before it was reshaped or transposed."""
        value = self
        while value.op in LAYOUT_OPS:
            value = value.inputs[0]
        return value

    def users(self) -> Iterator["Value"]:
        """Yields its consumers, looking through reshapes and transposes."""
        for consumer in self.consumers:
            yield from consumer.users() if consumer.op in LAYOUT_OPS else [consumer]

    def feeds(self, later: "Value") -> bool:
        """Returns whether `later` is computed from this."""
        pending, seen = [later], set()
        while pending:
            for value in pending.pop().inputs:
                if value is self:
                    return True
                if value.depends_on_input and value.position > self.position and value not in seen:
                    seen.add(value)
                    pending.append(value)
        return False


def constant(number: float | None, shape: Shape = ()) -> Value:
    return Value("", Op.OTHER, (), shape, depends_on_input=False, fill_value=number)


def fill_value_of(array: Array) -> float | None:
    """Returns the finite number that every element equals, if there is one."""
    same = array.size > 0 and array.min() == array.max()
    return float(array.min()) if same and math.isfinite(array.min()) else None


class Trace:
    """The values that `output` is computed from, in order of execution."""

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
    """A model whose intermediate tensors can be traced, read and overridden."""

    def trace(self, rows: Array) -> Trace: ...

    def run(self, rows: Array, watch: Collection[Value], force: Mapping[Value, Array]) -> dict[Value, Array]:
        """Returns the watched values, which come from a trace at this batch size.

        A forced value is still computed, and watched as computed, but its consumers get the given array.
        """
        ...
