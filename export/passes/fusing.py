"""The graph pass that replaces each run of dense highway layers with one HighwayStack node."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...bundle.runtime.native.library import DOMAIN, OPERATOR, WITH_GATES
from ...core.input_spec import VARIABLE
from ..gates.dense import DenseLayer, DenseReader, NotDense, before_reshapes, used_only_within
from ..gates.layout import GateLayout
from ..gates.structure import ModelStructure
from ..trace.dataflow import Op
from ..trace.onnx_edits import Builder
from ..trace.onnx_program import SHAPE_OPS, OnnxProgram

MAX_FUSED_WIDTH = 320
"""onnxruntime's own matrix products are as fast for wider layers. docs/performance.md has the measurements."""
LARGE_MODEL_PRODUCTS, MIN_FUSED_SHARE = 20_000_000, 0.05
"""Multiplications a row, and the share of them below which fusing would only store a large model's weights twice."""
NEGLIGIBLE = f"the highway layers are under {MIN_FUSED_SHARE:.0%} of a large model's work, so fusing gains nothing"


@dataclass(frozen=True, eq=False)
class Stack:
    """Consecutive layers of one kind, each of which is the only reader of the one before."""

    first: int
    layers: list[DenseLayer]

    @property
    def indices(self) -> range:
        return range(self.first, self.first + len(self.layers))


def find_stacks(
    program: OnnxProgram, structure: ModelStructure, layouts: list[GateLayout]
) -> tuple[list[Stack], dict[int, str]]:
    """Returns what can be fused, and by layer, why the rest cannot."""
    if _is_negligible(structure):
        return [], dict.fromkeys(range(len(structure.layers)), NEGLIGIBLE)
    reader = DenseReader(program.model.graph, program.tensors(structure.rows))
    stacks: list[Stack] = []
    reasons = {}
    for index, layer in enumerate(structure.layers):
        if structure.unit_axes[layer.gate.activation] != len(layer.gate.activation.shape) - 1:
            reasons[index] = "its units are not on the last axis, as a dense layer's are"
        elif max(layer.gate.activation.shape[-1], layer.y.shape[-1]) > MAX_FUSED_WIDTH:
            reasons[index] = f"it is wider than {MAX_FUSED_WIDTH}, where fusing gains nothing"
        else:
            try:
                dense = reader.read(layer)
            except NotDense as reason:
                reasons[index] = str(reason)
                continue
            layout, follows = layouts[index], stacks and stacks[-1].indices.stop == index
            if (
                dense.x.shape != layer.gate.activation.shape
                and VARIABLE in layout.grid[layout.folded_axes :]
            ):
                reasons[index] = "its gate has a variable axis that x has folded"
            elif (
                follows
                and layout.alignments == layouts[index - 1].alignments
                and _extends_stack(dense, stacks[-1].layers[-1])
            ):
                stacks[-1].layers.append(dense)
            else:
                stacks.append(Stack(index, [dense]))
    return stacks, reasons


def _is_negligible(structure: ModelStructure) -> bool:
    """Returns whether the model is large, and its highway layers a small part of its matrix products."""
    products = [
        value
        for value in structure.trace.values
        if value.op is Op.MATMUL and value.depends_on_input
    ]
    total = sum(value.size * value.inputs[0].shape[-1] for value in products)
    in_layers = sum(
        2 * layer.y.size * layer.y.shape[structure.unit_axes.get(layer.y, -1)]
        for layer in structure.layers
    )
    return (
        total > LARGE_MODEL_PRODUCTS * len(structure.rows) and in_layers < MIN_FUSED_SHARE * total
    )


def _extends_stack(layer: DenseLayer, previous: DenseLayer) -> bool:
    between = [previous.y, *(value for value in layer.body if value.origin is previous.y)]
    return (
        before_reshapes(layer.x) is previous.y
        and layer.x.shape == previous.x.shape
        and (layer.weights.shape, layer.activation) == (previous.weights.shape, previous.activation)
        and used_only_within(between, layer.body)
    )


def fuse_stack(
    build: Builder, values: dict[str, ir.Value], stack: Stack
) -> tuple[ir.Value, ir.Value]:
    """Appends the node, and returns its gates and their means, which have the leading axes of x.

    The graph needs sorting afterwards, and the layers' old nodes are left unused. `values` is kept up to date.
    """
    first, last = stack.layers[0], stack.layers[-1]
    weights = np.stack([layer.weights for layer in stack.layers])
    inputs = [values[first.x.key], weights, build.optional_input(WITH_GATES, True)]
    y, gates, means = build.node(
        OPERATOR, inputs, {"activation": first.activation}, DOMAIN, outputs=3
    ).outputs
    values[last.y.key].replace_all_uses_with(y, replace_graph_outputs=True)
    values[last.y.key] = y
    _redirect_shape_readers(values, stack)
    return gates, means


def _redirect_shape_readers(values: dict[str, ir.Value], stack: Stack) -> None:
    """Makes nodes that read an inner tensor's shape read it from the stack's input.

    Otherwise a later `view_as(x)` would keep the old nodes running, just for a shape.
    """
    copies, value = {}, stack.layers[0].x
    while value is not value.origin:
        copies[value.shape], value = value, value.inputs[0]
    copies[value.shape] = value
    for inner in (inner for layer in stack.layers for inner in layer.body if inner.shape in copies):
        for reader, index in tuple(values[inner.key].uses()):
            if reader.op_type in SHAPE_OPS and inner.position > stack.layers[0].x.position:
                reader.replace_input_with(index, values[copies[inner.shape].key])
