"""The graph pass that gives a classifier the bundle's input name and its four outputs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ...bundle.format.manifest import OUTPUTS
from ...core.signature import INPUT
from ..conversion import BATCH
from ..gates.finder import Gate
from ..gates.head import Head
from ..gates.structure import GateLayout, ModelStructure
from .builder import Builder
from .fusing import Stack, fuse_stack
from .simplifying import simplify_blends

MAX_CONCAT_INPUTS = 32  # With more, the CUDA provider makes a copy that a CUDA graph cannot capture.


def build_bundle_graph(
    model: onnx.ModelProto,
    structure: ModelStructure,
    layouts: list[GateLayout],
    *,
    simplify: bool,
    stacks: Sequence[Stack] = (),
) -> onnx.ModelProto:
    """Returns a copy of `model` with the bundle's input name and outputs, and with `stacks` fused.

    `structure`, `layouts` and `stacks` must come from `model`. `simplify` applies `simplify_blends` to the unfused
    layers.
    """
    (copy := onnx.ModelProto()).CopyFrom(model)
    bundle_model = ir.from_proto(copy)
    graph = bundle_model.graph
    values, build = ir.convenience.create_value_mapping(graph), Builder(graph)

    stack_of = {index: stack for stack in stacks for index in stack.indices}
    if simplify:
        simplify_blends(build, values, [layer for index, layer in enumerate(structure.layers) if index not in stack_of])
    widths = [layout.width for layout in layouts]
    means, gates = [], []
    for (stack, _), group in groupby(range(len(widths)), key=lambda index: (stack_of.get(index), widths[index])):
        run = [(structure.layers[index].gate, layouts[index]) for index in group]
        run_gates, run_means = _fused_gates(build, values, stack, *run[0]) if stack else _gates(build, values, run)
        gates.append(run_gates)
        means.append(run_means)
    logits, probabilities = _logits_and_probabilities(build, values[structure.head.logits.key], structure.head)

    outputs = [logits, probabilities, _concat(build, means), _concat(build, gates)]
    classes = structure.head.classes
    for output, width in zip(outputs, (classes, classes, len(widths), sum(widths)), strict=True):
        output.dtype, output.shape = ir.DataType.FLOAT, ir.Shape([BATCH, width])
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    for name, value in zip((INPUT, *OUTPUTS), (graph.inputs[0], *outputs), strict=True):
        build.give_name(value, name)
    ir.passes.Sequential(passes.TopologicalSortPass(), passes.RemoveUnusedNodesPass(), passes.NameFixPass())(
        bundle_model
    )
    return ir.to_proto(bundle_model)


def _logits_and_probabilities(build: Builder, scores: ir.Value, head: Head) -> tuple[ir.Value, ir.Value]:
    logits = build("Reshape", scores, [-1, head.scores])
    if head.scores == 1:
        logits = build("Mul", logits, [0.0, 1.0])
    return logits, build("Sigmoid", logits) if head.multi_label else build("Softmax", logits, axis=1)


def _gates(
    build: Builder, values: dict[str, ir.Value], run: list[tuple[Gate, GateLayout]]
) -> tuple[ir.Value, ir.Value]:
    """Returns the gates and their means for a run of layers of one width, with as few nodes as for one layer."""
    by_layer = []
    for gate, layout in run:
        sigmoid = _mean_over_positions(build, values[gate.sigmoid.key], layout)
        by_layer.append(build("Sub", 1.0, sigmoid) if gate.flipped else sigmoid)
    gates = build("Clip", _concat(build, by_layer), 0.0, 1.0)  # The CPU's sigmoid can give 1.0000001.
    return gates, build("ReduceMean", build("Reshape", gates, [-1, len(run), layout.width]), [2], keepdims=0)


def _fused_gates(
    build: Builder, values: dict[str, ir.Value], stack: Stack, gate: Gate, layout: GateLayout
) -> tuple[ir.Value, ir.Value]:
    """Fuses a stack, and returns its gates and their means. `gate` and `layout` are its first layer's."""

    def by_row(output: ir.Value, columns: int) -> ir.Value:
        if gate.sigmoid.shape != stack.layers[0].x.shape:
            leading = [-1 if axis == layout.batch_axis else size for axis, size in enumerate(gate.sigmoid.shape[:-1])]
            output = build("Reshape", output, [*leading, columns])
        return _mean_over_positions(build, output, replace(layout, width=columns))

    gates, means = fuse_stack(build, values, stack)
    return by_row(gates, len(stack.layers) * layout.width), by_row(means, len(stack.layers))


def _mean_over_positions(build: Builder, gate: ir.Value, layout: GateLayout) -> ir.Value:
    """Returns [rows, units]."""
    if layout.position_axes:
        gate = build("ReduceMean", gate, layout.position_axes, keepdims=0)
    if layout.batch_axis > layout.unit_axis:
        gate = build("Transpose", gate, perm=[1, 0])
    if layout.folded_positions > 1:
        gate = build("ReduceMean", build("Reshape", gate, [-1, layout.folded_positions, layout.width]), [1], keepdims=0)
    return gate


def _concat(build: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    """Concatenates along axis 1, within MAX_CONCAT_INPUTS a node, copying as few parts twice as possible."""
    parts, start = list(parts), 0
    while len(parts) > MAX_CONCAT_INPUTS:
        count = min(MAX_CONCAT_INPUTS, len(parts) - MAX_CONCAT_INPUTS + 1)
        parts[start : start + count] = [build("Concat", *parts[start : start + count], axis=1)]
        start = (start + 1) % MAX_CONCAT_INPUTS
    return parts[0] if len(parts) == 1 else build("Concat", *parts, axis=1)
