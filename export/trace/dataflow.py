"""A model's dataflow graph on one batch, in operations that PyTorch and ONNX share."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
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
FINAL_ACTIVATIONS = GATE_OPS | {Op.LOG_SOFTMAX}
WEIGHTED_OPS = frozenset({Op.MATMUL, Op.CONV})
AFFINE_OPS = LAYOUT_OPS | WEIGHTED_OPS | {Op.ADD, Op.SUB, Op.MUL, Op.AFFINE}
"""Each is affine if only one of its operands depends on the input."""

OutputNames = tuple[str, ...]
"""What `--output` may call one of a model's outputs: its index, then its name if it has one."""


@dataclass(eq=False)
class Value:
    """A tensor, and the operation that made it."""

    key: str
    """Identifies it within its Program."""
    op: Op
    inputs: tuple["Value", ...] = field(repr=False)
    shape: Shape
    depends_on_input: bool
    """Whether it varies with the values of the model's input. Weights and shapes do not."""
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
    """Its place in the order of execution."""
    consumers: list["Value"] = field(default_factory=list, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def varying_inputs(self) -> list["Value"]:
        """Its operands that depend on the model's input."""
        return [operand for operand in self.inputs if operand.depends_on_input]

    @property
    def only_varying_input(self) -> "Value | None":
        varying = self.varying_inputs
        return varying[0] if len(varying) == 1 else None

    @property
    def origin(self) -> "Value":
        """The tensor before it was reshaped or transposed."""
        return self.before(LAYOUT_OPS)

    def before(self, ops: Collection[Op]) -> "Value":
        """Returns the tensor before any of these operations were applied to it."""
        value = self
        while value.op in ops:
            value = value.inputs[0]
        return value

    def users(self) -> Iterator["Value"]:
        """Yields its consumers, looking through reshapes and transposes."""
        for consumer in self.consumers:
            if consumer.op in LAYOUT_OPS:
                yield from consumer.users()
            else:
                yield consumer

    def feeds(self, later: "Value") -> bool:
        """Returns whether `later` is computed from this."""
        between = walk_back([later], stop_at=lambda value: value.position <= self.position)
        return any(self in value.inputs for value in between)


def constant(number: float | None, shape: Shape = ()) -> Value:
    return Value("", Op.OTHER, (), shape, depends_on_input=False, fill_value=number)


def fill_value_of(array: Array) -> float | None:
    """Returns the finite number that every element equals, if there is one."""
    if array.size and array.min() == array.max() and math.isfinite(array.min()):
        return float(array.min())
    return None


def walk_back(start: Iterable[Value], stop_at: Callable[[Value], bool]) -> Iterator[Value]:
    """Yields these values and those that they are computed from, each once, without constants.

    A value for which `stop_at` holds is yielded, and its own inputs are not followed.
    """
    pending = list(start)
    seen = set()
    while pending:
        value = pending.pop()
        if value.depends_on_input and value not in seen:
            seen.add(value)
            yield value
            if not stop_at(value):
                pending += value.inputs


def affine_chain(value: Value) -> list[Value]:
    """Returns the value, and then each earlier one that it is an affine function of."""
    chain = [value]
    while chain[-1].op in AFFINE_OPS and chain[-1].only_varying_input:
        chain.append(chain[-1].only_varying_input)
    return chain


def projected_from(value: Value) -> list[Value]:
    """Returns the tensors that the value is a learnt affine map of, the nearest first."""
    chain = affine_chain(value)
    for index, step in enumerate(chain):
        if step.op in WEIGHTED_OPS:
            return [earlier for earlier in chain[index + 1 :] if earlier.op not in LAYOUT_OPS]
    return []


class Trace:
    """The values that the outputs are computed from, in order of execution."""

    def __init__(self, values: list[Value], outputs: dict[OutputNames, Value]) -> None:
        live = set(outputs.values())
        for value in reversed(values):
            if value in live:
                live.update(value.inputs)
        self.values = [value for value in values if value in live]
        self.outputs = outputs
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
        """Runs as far as the watched values, and returns them.

        The values must come from a trace of rows of these shapes. A forced value is still
        computed, and watched as computed, but its consumers get the given array.
        """
        ...
