"""The structure of a traced program: its highway layers, its head, and the axes of its gates."""

from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError
from ...core.types import Array
from ..trace.dataflow import Program, Value
from .finder import Gate, find_layers
from .head import find_head
from .units import unit_axes


class ModelStructure:
    """A program's trace at one batch size, with the highway layers and the head found in it.

    PyTorch runs different operations at different batch sizes, so each size needs its own.
    """

    def __init__(self, program: Program, rows: Array) -> None:
        self.program, self.rows = program, rows
        self.trace = program.trace(rows)
        self.layers, self.sigmoids = find_layers(self.trace)
        self.head = find_head(self.trace, len(rows))
        self.unit_axes = unit_axes(self.trace)

    def unit_of(self, value: Value, element: int) -> int:
        """Returns the unit that an element of the flattened value belongs to."""
        return int(np.unravel_index(element, value.shape or (1,))[self.unit_axes.get(value, -1)])

    def layer_names(self) -> list[str]:
        """Returns a distinct name for each layer: the module that holds it or computes its gate, or else a number."""
        for names in (
            [layer.gate.sigmoid.scope for layer in self.layers],
            [layer.y.scope for layer in self.layers],
            [layer.gate.pre_activation.origin.scope for layer in self.layers],
        ):
            if all(names) and len(set(names)) == len(names):
                return names
        return [f"layer_{index}" for index in range(len(self.layers))]


def gate_values(gate: Gate, computed: dict[Value, Array]) -> Array:
    return 1 - computed[gate.sigmoid] if gate.flipped else computed[gate.sigmoid]


@dataclass(frozen=True)
class GateLayout:
    """Where the rows and the units are in a layer's gate. Every other axis holds positions."""

    rank: int
    batch_axis: int
    unit_axis: int
    width: int
    folded_positions: int
    """How many positions of each row were folded into the batch axis, as by `x.view(-1, width)`."""

    @property
    def position_axes(self) -> list[int]:
        return [axis for axis in range(self.rank) if axis not in (self.batch_axis, self.unit_axis)]

    def by_row(self, gate: Array) -> Array:
        """Returns the gate as [rows, positions, units]."""
        rows = gate.shape[self.batch_axis] // self.folded_positions
        return np.moveaxis(gate, (self.batch_axis, self.unit_axis), (0, -1)).reshape(rows, -1, self.width)


def gate_layouts(structure: ModelStructure, larger: ModelStructure) -> list[GateLayout]:
    """Returns each layer's layout. The batch axis is the one that grows in `larger`, a trace of more rows."""
    if len(structure.layers) != len(larger.layers):
        raise InputError("the model runs other layers at another batch size; its forward must not branch on that")
    layouts = []
    for index, (layer, other) in enumerate(zip(structure.layers, larger.layers, strict=True)):
        gate, grown = layer.gate.sigmoid, other.gate.sigmoid
        growing = [axis for axis, size in enumerate(gate.shape) if grown.shape[axis : axis + 1] != (size,)]
        unit_axis = structure.unit_axes.get(gate)
        if unit_axis is None or len(growing) != 1 or unit_axis in growing:
            raise InputError(
                f"cannot tell the rows from the units in the gate of layer {index}, of shape {gate.shape}; "
                "compute it with a Linear or a convolution"
            )
        folded_positions = gate.shape[growing[0]] // len(structure.rows)
        layouts.append(GateLayout(len(gate.shape), growing[0], unit_axis, gate.shape[unit_axis], folded_positions))
    return layouts
