"""A model's dataflow graph on one batch, in operations that PyTorch and ONNX share."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from ...core.batch import Batch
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
    SOFTMAX = auto()
    LOG_SOFTMAX = auto()
    LOG = auto()  # Or any other that ends in a logarithm, such as log1p.
    EXP = auto()
    MATMUL = auto()
    CONV = auto()
    AFFINE = auto()  # Any other that is affine in its first input: a slice, a mean, a BatchNorm.
    CAST = auto()  # Between kinds of number.
    LOOKUP = auto()  # Of rows in a constant table. Its inputs are the table and the indices.
    OTHER = auto()


LAYOUT_OPS = frozenset({Op.RESHAPE, Op.TRANSPOSE})
ARITHMETIC = LAYOUT_OPS | {Op.ADD, Op.SUB, Op.MUL, Op.SELECT}
GATE_OPS = frozenset({Op.SIGMOID, Op.SOFTMAX})
WEIGHTED_OPS = frozenset({Op.MATMUL, Op.CONV})

OutputNames = tuple[str, ...]
"""What `--output` may call one of a model's outputs: its index, and last its name, if it has one."""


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
    """The permutation of a TRANSPOSE, or the axis of a softmax."""
    fill_value: float | None = None
    """For a constant whose elements are all one number, that number."""
    is_float: bool = True
    table_size: int = 0
    """For a LOOKUP, how many rows there are to choose from."""
    pad_id: int | None = None
    """For a LOOKUP, the embedding's `padding_idx`."""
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
    """The values that the outputs are computed from, in order of execution."""

    def __init__(self, values: list[Value], outputs: dict[OutputNames, Value]) -> None:
        live = set(outputs.values())
        for value in reversed(values):
            if value in live:
                live.update(value.inputs)
        self.values, self.outputs = [value for value in values if value in live], outputs
        for position, value in enumerate(self.values):
            value.position = position
            for operand in dict.fromkeys(value.inputs):
                operand.consumers.append(value)

    @property
    def output(self) -> Value:
        """The scores, once the program knows which output holds them."""
        return next(iter(self.outputs.values()))

    @property
    def inputs(self) -> dict[str, Value]:
        """Those of the model's inputs that the outputs depend on, by name."""
        return {value.key: value for value in self.values if value.op is Op.INPUT}


class Program(Protocol):
    """A model whose intermediate tensors can be traced, read and overridden."""

    def trace(self, rows: Batch) -> Trace: ...

    def scores(self, rows: Batch) -> Array:
        """Returns the output, as the model gives it."""
        ...

    def run(
        self, rows: Batch, watch: Collection[Value], force: Mapping[Value, Array]
    ) -> dict[Value, Array]:
        """Returns the watched values, which come from a trace of rows of these shapes. It runs no further.

        A forced value is still computed, and watched as computed, but its consumers get the given array.
        """
        ...
