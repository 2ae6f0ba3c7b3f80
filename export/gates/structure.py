"""The structure of a traced program: its highway layers, and the axes of their units."""

import copy

import numpy as np

from ...core.batch import Batch
from ...core.types import Array
from ..trace.dataflow import Program, Value
from ..trace.scores import check_output_shape
from .finder import Gate, find_layers
from .units import unit_axes


class ModelStructure:
    """A program's trace on rows of one shape, with the highway layers found in it.

    PyTorch runs different operations for different shapes, so each needs its own.
    """

    def __init__(self, program: Program, rows: Batch) -> None:
        self.program, self.rows = program, rows
        self.trace = program.trace(rows)
        self.layers, self.sigmoids = find_layers(self.trace)
        check_output_shape(self.trace, len(rows))
        self.unit_axes = unit_axes(self.trace)

    def on(self, rows: Batch) -> "ModelStructure":
        """Returns the same structure, for other rows of the same shapes."""
        (other := copy.copy(self)).rows = rows
        return other

    def unit_of(self, value: Value, element: int) -> int:
        """Returns the unit that an element of the flattened value belongs to."""
        return int(np.unravel_index(element, value.shape or (1,))[self.unit_axes.get(value, -1)])

    def layer_names(self) -> list[str]:
        """Returns a distinct name for each layer: the module that holds it or computes its gate, or else a number."""
        for names in (
            [layer.gate.activation.scope for layer in self.layers],
            [layer.y.scope for layer in self.layers],
            [layer.gate.pre_activation.origin.scope for layer in self.layers],
        ):
            if all(names) and len(set(names)) == len(names):
                return names
        return [f"layer_{index}" for index in range(len(self.layers))]


def gate_values(gate: Gate, computed: dict[Value, Array]) -> Array:
    return 1 - computed[gate.activation] if gate.flipped else computed[gate.activation]
