"""The graph pass that averages each gate over a row's real positions, and over its units."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import onnx_ir as ir

from ...bundle.outputs import GATE_MEANS, GATES, NO_GATE, positions_output
from ...core.signature import Signature
from ..gates.finder import Gate
from ..gates.layout import GateLayout
from ..trace.onnx_edits import Builder
from .fusing import Stack, fuse_stack
from .padding import PaddingNodes

MAX_CONCAT_INPUTS = 32
"""With more, the CUDA provider makes a copy that a CUDA graph cannot capture."""


class _Outputs(NamedTuple):
    """The outputs of some consecutive layers."""

    gates: ir.Value
    """[rows, all of their units]"""
    means: ir.Value
    """[rows, layers]"""
    by_position: list[ir.Value]
    """[rows, *grid], for each layer that has positions."""


def add_gate_outputs(
    build: Builder,
    signature: Signature,
    gates: Sequence[Gate],
    layouts: Sequence[GateLayout],
    stack_of: Mapping[int, Stack],
) -> dict[str, ir.Value]:
    """Returns the gates' outputs, by name. Layers that have a stack are fused on the way."""
    nodes = _GateNodes(build, signature)
    runs = []
    indices = range(len(gates))
    for (stack, _), run in groupby(indices, lambda at: (stack_of.get(at), layouts[at].width)):
        layers = [(gates[index], layouts[index]) for index in run]
        if stack:
            runs.append(nodes.fused(stack, *layers[0]))
        else:
            runs.append(nodes.unfused(layers))
    names = [positions_output(index) for index in indices if layouts[index].grid]
    by_position = [output for run in runs for output in run.by_position]
    return {
        GATE_MEANS: _concat(build, [run.means for run in runs]),
        GATES: _concat(build, [run.gates for run in runs]),
        **dict(zip(names, by_position, strict=True)),
    }


class _GateNodes:
    def __init__(self, build: Builder, signature: Signature) -> None:
        self._build = build
        self._first_input = signature.inputs[0].name
        self._padding = PaddingNodes(build, signature)

    def unfused(self, layers: list[tuple[Gate, GateLayout]]) -> _Outputs:
        """Averages layers of one width. Dense ones take as few nodes together as one does."""
        build = self._build
        by_layer = []
        by_position = []
        for gate, layout in layers:
            activation = self._by_row(build.values[gate.activation.key], layout)
            by_layer.append(self._as_gate(self._mean_over_positions(activation, layout), gate))
            if layout.grid:
                over_units = build("ReduceMean", activation, [-1], keepdims=1)
                by_position += self._by_position(self._as_gate(over_units, gate), layout, layers=1)
        # The CPU's sigmoid can give 1.0000001.
        gates = build("Clip", _concat(build, by_layer), 0.0, 1.0)
        stacked = build("Reshape", gates, [-1, len(layers), layout.width])
        return _Outputs(gates, build("ReduceMean", stacked, [2], keepdims=0), by_position)

    def fused(self, stack: Stack, gate: Gate, layout: GateLayout) -> _Outputs:
        """Fuses a stack, and averages its gates. `gate` and `layout` are its first layer's."""

        def by_row(output: ir.Value, columns: int) -> ir.Value:
            # The node's outputs have the leading axes of x, and the layout is that of the gate.
            if gate.activation.shape != stack.layers[0].x.shape:
                shape = [*gate.activation.shape[:-1], columns]
                shape[layout.batch_axis] = -1
                output = self._build("Reshape", output, shape)
            return self._by_row(output, layout)

        depth = len(stack.layers)
        gates, means = fuse_stack(self._build, stack)
        gates = by_row(gates, depth * layout.width)
        means = by_row(means, depth)
        if not layout.grid:
            return _Outputs(gates, means, by_position=[])
        return _Outputs(
            by_position=self._by_position(means, layout, depth),
            gates=self._mean_over_positions(gates, layout),
            means=self._mean_over_positions(means, layout),
        )

    def _as_gate(self, activation: ir.Value, gate: Gate) -> ir.Value:
        if gate.flipped:
            return self._build("Sub", 1.0, activation)
        return activation

    def _by_row(self, gate: ir.Value, layout: GateLayout) -> ir.Value:
        """Returns the gate as [rows, *grid, units], as `GateLayout.by_row` does in numpy."""
        if layout.folded_axes:
            gate = self._unfold(gate, layout)
        order = layout.order
        if order != sorted(order):
            gate = self._build("Transpose", gate, perm=order)
        ones = list(range(1 + len(layout.grid), len(order) - 1))
        if ones:
            gate = self._build("Squeeze", gate, ones)
        return gate

    def _unfold(self, gate: ir.Value, layout: GateLayout) -> ir.Value:
        """Splits the batch axis into the rows and the positions that were folded into it."""
        build = self._build
        rows = self._padding.input_size(self._first_input, 0)
        positions: list[object] = [[-1]]
        if layout.fold_split:
            positions.insert(0, self._padding.input_size(*layout.fold_split))
        shape = [*positions, rows] if layout.rows_last else [rows, *positions]
        if layout.batch_axis > 0:
            shape.insert(0, build("Shape", gate, end=layout.batch_axis))
        if layout.batch_axis < layout.rank - 1:
            shape.append(build("Shape", gate, start=layout.batch_axis + 1))
        return build("Reshape", gate, build("Concat", *shape, axis=0))

    def _mean_over_positions(self, gate: ir.Value, layout: GateLayout) -> ir.Value:
        """Turns [rows, *grid, columns] into [rows, columns]."""
        build = self._build
        grid = list(range(1, 1 + len(layout.grid)))
        if not grid:
            return gate
        if not layout.alignments:
            return build("ReduceMean", gate, grid, keepdims=0)
        is_real, count = self._padding.of(gate, layout)
        if layout.unaligned_axes:
            gate = build("ReduceMean", gate, layout.unaligned_axes, keepdims=1)
        # Where, not Mul, since a model may leave NaN at its padding.
        total = build("ReduceSum", build("Where", is_real, gate, 0.0), grid, keepdims=0)
        return build("Div", total, count)

    def _by_position(self, means: ir.Value, layout: GateLayout, layers: int) -> list[ir.Value]:
        """Turns T's means over units, [rows, *grid, layers], into [rows, *grid] for each layer."""
        build = self._build
        means = build("Clip", means, 0.0, 1.0)
        if layout.alignments:
            means = build("Where", self._padding.of(means, layout).is_real, means, NO_GATE)
        parts: Sequence[ir.Value] = [means]
        if layers > 1:
            attributes = {"axis": -1, "num_outputs": layers}
            parts = build.node("Split", [means], attributes, outputs=layers).outputs
        return [build("Squeeze", part, [-1]) for part in parts]


def _concat(build: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    """Concatenates along axis 1, within MAX_CONCAT_INPUTS a node, copying few parts twice."""
    parts = list(parts)
    start = 0
    while len(parts) > MAX_CONCAT_INPUTS:
        count = min(MAX_CONCAT_INPUTS, len(parts) - MAX_CONCAT_INPUTS + 1)
        group = slice(start, start + count)
        parts[group] = [build("Concat", *parts[group], axis=1)]
        start = (start + 1) % MAX_CONCAT_INPUTS
    if len(parts) == 1:
        return parts[0]
    return build("Concat", *parts, axis=1)
