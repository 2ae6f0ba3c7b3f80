"""The structure of a traced program: its highway layers, and the axes of their units."""

import copy
import math

import numpy as np

from ...core.batch import Batch
from ...core.types import Array, Shape
from ..trace.dataflow import Op, Program, Trace, Value
from ..trace.score_shapes import check_output_shape
from .finder import Gate, find_layers


class ModelStructure:
    """A program's trace on rows of one shape, with the highway layers found in it.

    PyTorch runs different operations for different shapes, so each needs its own.
    """

    def __init__(self, program: Program, rows: Batch) -> None:
        self.program = program
        self.rows = rows
        self.trace = program.trace(rows)
        self.layers, self.sigmoids = find_layers(self.trace)
        check_output_shape(self.trace, len(rows))
        self.unit_axes = _unit_axes(self.trace)

    @property
    def gate_shapes(self) -> list[Shape]:
        return [layer.gate.activation.shape for layer in self.layers]

    def on(self, rows: Batch) -> "ModelStructure":
        """Returns the same structure, for other rows of the same shapes."""
        other = copy.copy(self)
        other.rows = rows
        return other

    def unit_of(self, value: Value, element: int) -> int:
        """Returns the unit that an element of the flattened value belongs to."""
        indices = np.unravel_index(element, value.shape or (1,))
        return int(indices[self.unit_axes.get(value, -1)])

    def layer_names(self) -> list[str]:
        """Returns a distinct name for each layer: that of its module or its gate's, or a number."""
        for names in (
            [layer.gate.activation.scope for layer in self.layers],
            [layer.y.scope for layer in self.layers],
            [layer.gate.pre_activation.origin.scope for layer in self.layers],
        ):
            if all(names) and len(set(names)) == len(names):
                return names
        return [f"layer_{index}" for index in range(len(self.layers))]


def gate_values(gate: Gate, computed: dict[Value, Array]) -> Array:
    activation = computed[gate.activation]
    return 1 - activation if gate.flipped else activation


def _unit_axes(trace: Trace) -> dict[Value, int]:
    """Returns the axis of a matrix product's outputs or a convolution's channels, in each value.

    The operators decide, since sizes can coincide.
    """
    axes: dict[Value, int] = {}
    for value in trace.values:
        if value.depends_on_input:
            axis = _unit_axis(value, axes)
            if axis is not None:
                axes[value] = axis
    return axes


def _unit_axis(value: Value, known: dict[Value, int]) -> int | None:
    rank = len(value.shape)
    if value.op is Op.CONV:
        return 1
    if value.op is Op.MATMUL and rank > 1:
        if value.inputs[0].depends_on_input:
            return rank - 1
        # The weights are the first factor.
        return rank - 2
    for operand in sorted(value.inputs, key=lambda operand: -operand.size):
        if operand in known:
            axis = _inherited_axis(value, operand, known[operand])
            if axis is not None:
                return axis
    return 1 if rank == 2 else None


def _inherited_axis(value: Value, operand: Value, axis: int) -> int | None:
    """Returns where an axis of one of its operands is in a value."""
    rank = len(value.shape)
    if value.op is Op.TRANSPOSE:
        return value.axes.index(axis)
    keeps_axes = value.op is not Op.RESHAPE and len(operand.shape) == rank
    if keeps_axes or operand.shape == value.shape:
        return axis
    stride = math.prod(operand.shape[axis + 1 :])
    same_stride = [each for each in range(rank) if math.prod(value.shape[each + 1 :]) == stride]
    for candidate in reversed(same_stride):
        if value.shape[candidate] == operand.shape[axis]:
            return candidate
    return min(same_stride, default=None)
