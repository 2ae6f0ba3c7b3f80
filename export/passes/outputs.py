"""The graph pass that gives a classifier the bundle's input name and its four outputs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ...bundle.format.manifest import OUTPUTS
from ...core.signature import INPUT
from ..gates.finder import Gate
from ..gates.head import Ending
from ..gates.structure import Anatomy, GateLayout
from ..onnx_graphs import BATCH
from .builder import Builder
from .fusing import Stack, fuse_stack
from .simplifying import streamline_blends

MAX_CONCAT_INPUTS = 32  # With more, the CUDA provider makes a copy that a CUDA graph cannot capture.


def expose(
    model: onnx.ModelProto,
    anatomy: Anatomy,
    layouts: list[GateLayout],
    *,
    streamline: bool,
    stacks: Sequence[Stack] = (),
) -> onnx.ModelProto:
    """`anatomy`, `layouts` and the `stacks` to fuse are those of `model`, which is left as it is."""
    (copy := onnx.ModelProto()).CopyFrom(model)
    exposed = ir.from_proto(copy)
    graph = exposed.graph
    values, build = ir.convenience.create_value_mapping(graph), Builder(graph)

    stack_of = {index: stack for stack in stacks for index in stack.indices}
    if streamline:
        streamline_blends(build, values, [layer for index, layer in enumerate(anatomy.layers) if index not in stack_of])
    widths = [layout.width for layout in layouts]
    means, gates = [], []
    for (stack, _), group in groupby(range(len(widths)), key=lambda index: (stack_of.get(index), widths[index])):
        run = [(anatomy.layers[index].gate, layouts[index]) for index in group]
        run_gates, run_means = _fused_gates(build, values, stack, *run[0]) if stack else _gates(build, values, run)
        gates.append(run_gates)
        means.append(run_means)
    logits, probabilities = _scores(build, values[anatomy.ending.logits.key], anatomy.ending)

    outputs = [logits, probabilities, _concat(build, means), _concat(build, gates)]
    classes = anatomy.ending.classes
    for output, width in zip(outputs, (classes, classes, len(widths), sum(widths)), strict=True):
        output.dtype, output.shape = ir.DataType.FLOAT, ir.Shape([BATCH, width])
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    for name, value in zip((INPUT, *OUTPUTS), (graph.inputs[0], *outputs), strict=True):
        build.give_name(value, name)
    ir.passes.Sequential(passes.TopologicalSortPass(), passes.RemoveUnusedNodesPass(), passes.NameFixPass())(exposed)
    return ir.to_proto(exposed)


def _scores(build: Builder, scores: ir.Value, ending: Ending) -> tuple[ir.Value, ir.Value]:
    logits = build("Reshape", scores, [-1, ending.scores])
    if ending.scores == 1:
        logits = build("Mul", logits, [0.0, 1.0])
    return logits, build("Sigmoid", logits) if ending.multi_label else build("Softmax", logits, axis=1)


def _gates(
    build: Builder, values: dict[str, ir.Value], run: list[tuple[Gate, GateLayout]]
) -> tuple[ir.Value, ir.Value]:
    """The gates and their means for a run of layers of one width, which cost the same few nodes as one layer's."""
    by_layer = []
    for gate, layout in run:
        sigmoid = _mean_over_positions(build, values[gate.sigmoid.key], layout)
        by_layer.append(build("Sub", 1.0, sigmoid) if gate.flipped else sigmoid)
    gates = build("Clip", _concat(build, by_layer), 0.0, 1.0)  # The CPU's sigmoid can give 1.0000001.
    return gates, build("ReduceMean", build("Reshape", gates, [-1, len(run), layout.width]), [2], keepdims=0)


def _fused_gates(
    build: Builder, values: dict[str, ir.Value], stack: Stack, gate: Gate, layout: GateLayout
) -> tuple[ir.Value, ir.Value]:
    """The gates and their means for a stack. `gate` and `layout` are its first layer's."""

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
    if layout.folded > 1:
        gate = build("ReduceMean", build("Reshape", gate, [-1, layout.folded, layout.width]), [1], keepdims=0)
    return gate


def _concat(build: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    """As few parts as can be are copied twice."""
    parts, start = list(parts), 0
    while len(parts) > MAX_CONCAT_INPUTS:
        count = min(MAX_CONCAT_INPUTS, len(parts) - MAX_CONCAT_INPUTS + 1)
        parts[start : start + count] = [build("Concat", *parts[start : start + count], axis=1)]
        start = (start + 1) % MAX_CONCAT_INPUTS
    return parts[0] if len(parts) == 1 else build("Concat", *parts, axis=1)
