"""The graph pass that replaces each run of dense highway layers with one HighwayStack node."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...bundle.runtime.native.library import DOMAIN, OPERATOR, WITH_GATES
from ...core.input_spec import VARIABLE
from ..gates.dense import DenseLayer, DenseReader, NotFusable, before_reshapes, used_only_within
from ..gates.finder import HighwayLayer
from ..gates.layout import GateLayout
from ..gates.structure import ModelStructure
from ..trace.dataflow import LAYOUT_OPS, Op, walk_back
from ..trace.onnx_edits import Builder
from ..trace.onnx_program import SHAPE_OPS, OnnxProgram

MAX_FUSED_WIDTH = 320
"""onnxruntime's matrix products are as fast for wider layers, as benchmarks/README.md shows."""
LARGE_MODEL_PRODUCTS = 20_000_000
"""The multiplications a row above which a model is large."""
MIN_FUSED_SHARE = 0.05
"""The share of those below which fusing would only store a large model's weights twice."""
NEGLIGIBLE = (
    f"the highway layers are under {MIN_FUSED_SHARE:.0%} of a large model's work, so fusing gains "
    "nothing"
)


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
    for index, (layer, layout) in enumerate(zip(structure.layers, layouts, strict=True)):
        try:
            dense = _read_fusable(reader, structure, layer, layout)
        except NotFusable as reason:
            reasons[index] = str(reason)
            continue
        follows_stack = bool(stacks) and stacks[-1].indices.stop == index
        has_same_padding = layout.alignments == layouts[index - 1].alignments
        if follows_stack and has_same_padding and _continues(dense, stacks[-1].layers[-1]):
            stacks[-1].layers.append(dense)
        else:
            stacks.append(Stack(index, [dense]))
    return stacks, reasons


def fuse_stack(build: Builder, stack: Stack) -> tuple[ir.Value, ir.Value]:
    """Appends the node, and returns its gates and their means, which have the leading axes of x.

    The graph needs sorting afterwards, and the layers' old nodes are left unused.
    """
    first = stack.layers[0]
    weights = np.stack([layer.weights for layer in stack.layers])
    inputs = [build.values[first.x.key], weights, build.optional_input(WITH_GATES, True)]
    y, gates, means = add_stack_node(build, inputs, first.activation)
    build.replace(stack.layers[-1].y.key, y)
    _redirect_shape_readers(build, stack)
    return gates, means


def add_stack_node(build: Builder, inputs: Sequence[object], activation: str) -> list[ir.Value]:
    """Appends a HighwayStack node, and returns y, the gates and their means."""
    node = build.node(OPERATOR, inputs, {"activation": activation}, DOMAIN, outputs=3)
    return list(node.outputs)


def _is_negligible(structure: ModelStructure) -> bool:
    """Returns whether the model is large, and its highway layers a small part of its products."""
    total = 0
    for value in structure.trace.values:
        if value.op is Op.MATMUL and value.depends_on_input:
            total += value.size * value.inputs[0].shape[-1]
    in_layers = 0
    for layer in structure.layers:
        width = layer.y.shape[structure.unit_axes.get(layer.y, -1)]
        in_layers += 2 * layer.y.size * width
    is_large = total > LARGE_MODEL_PRODUCTS * len(structure.rows)
    return is_large and in_layers < MIN_FUSED_SHARE * total


def _read_fusable(
    reader: DenseReader, structure: ModelStructure, layer: HighwayLayer, layout: GateLayout
) -> DenseLayer:
    """Returns a layer as the operator takes it, or raises NotFusable."""
    gate = layer.gate.activation
    if structure.unit_axes[gate] != len(gate.shape) - 1:
        raise NotFusable("its units are not on the last axis, as a dense layer's are")
    if max(gate.shape[-1], layer.y.shape[-1]) > MAX_FUSED_WIDTH:
        raise NotFusable(f"it is wider than {MAX_FUSED_WIDTH}, where fusing gains nothing")
    dense = reader.read(layer)
    if dense.x.shape != gate.shape and VARIABLE in layout.grid[layout.folded_axes :]:
        raise NotFusable("its gate has a variable axis that x has folded")
    return dense


def _continues(layer: DenseLayer, previous: DenseLayer) -> bool:
    """Returns whether a layer is of the previous one's kind, and the only reader of its y."""
    views = [value for value in layer.body if value.origin is previous.y]
    return (
        before_reshapes(layer.x) is previous.y
        and layer.x.shape == previous.x.shape
        and layer.weights.shape == previous.weights.shape
        and layer.activation == previous.activation
        and used_only_within([previous.y, *views], layer.body)
    )


def _redirect_shape_readers(build: Builder, stack: Stack) -> None:
    """Makes nodes that read an inner tensor's shape read it from the stack's input.

    Otherwise a later `view_as(x)` would keep the old nodes running, just for a shape.
    """
    x = stack.layers[0].x
    views = walk_back([x], stop_at=lambda value: value.op not in LAYOUT_OPS)
    view_of_shape = {view.shape: build.values[view.key] for view in views}
    for layer in stack.layers:
        for inner in layer.body:
            if inner.position <= x.position or inner.shape not in view_of_shape:
                continue
            for reader, index in tuple(build.values[inner.key].uses()):
                if reader.op_type in SHAPE_OPS:
                    reader.replace_input_with(index, view_of_shape[inner.shape])
