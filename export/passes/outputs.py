"""The graph pass that gives a classifier the bundle's inputs and outputs."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ...bundle.format.manifest import OUTPUTS, positions_output
from ...core.signature import Signature
from ..gates.finder import Gate
from ..gates.head import MIN_PROBABILITY, Head
from ..gates.layout import GateLayout
from ..gates.structure import ModelStructure
from ..trace.onnx_edits import Builder
from .fusing import Stack, fuse_stack
from .gates import GateNodes
from .simplifying import simplify_blends

MAX_CONCAT_INPUTS = (
    32  # With more, the CUDA provider makes a copy that a CUDA graph cannot capture.
)


class _GateOutputs(NamedTuple):
    """Of a run of layers."""

    gates: ir.Value
    means: ir.Value
    by_position: list[ir.Value]
    """One for each layer that has positions."""


def build_bundle_graph(
    model: onnx.ModelProto,
    structure: ModelStructure,
    head: Head,
    layouts: list[GateLayout],
    signature: Signature,
    *,
    simplify: bool,
    stacks: Sequence[Stack] = (),
) -> onnx.ModelProto:
    """Returns a copy of `model` with the bundle's inputs and outputs, and with `stacks` fused.

    `structure` and `stacks` must come from `model`. `simplify` applies `simplify_blends` to the unfused
    layers.
    """
    (copy := onnx.ModelProto()).CopyFrom(model)
    bundle_model = ir.from_proto(copy)
    graph = bundle_model.graph
    values, build = ir.convenience.create_value_mapping(graph), Builder(graph)

    stack_of = {index: stack for stack in stacks for index in stack.indices}
    if simplify:
        simplify_blends(
            build,
            values,
            [layer for index, layer in enumerate(structure.layers) if index not in stack_of],
        )
    widths = [layout.width for layout in layouts]
    nodes, runs = (
        GateNodes(build, {spec.name: values[spec.name] for spec in signature.inputs}, signature),
        [],
    )
    for (stack, _), group in groupby(
        range(len(widths)), key=lambda index: (stack_of.get(index), widths[index])
    ):
        run = [(structure.layers[index].gate, layouts[index]) for index in group]
        runs.append(
            _fused_gates(build, nodes, values, stack, *run[0])
            if stack
            else _gates(build, nodes, values, run)
        )
    scores = values[head.tensor(structure.trace).key]
    if any(
        node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.DOUBLE
        for node in graph
    ):
        scores = build("Cast", scores, to=ir.DataType.FLOAT)
    logits, probabilities = _logits_and_probabilities(build, scores, head)

    outputs = [
        logits,
        probabilities,
        _concat(build, [run.means for run in runs]),
        _concat(build, [run.gates for run in runs]),
    ]
    outputs += [output for run in runs for output in run.by_position]
    classes = head.classes
    shapes = {
        name: (width,)
        for name, width in zip(OUTPUTS, (classes, classes, len(widths), sum(widths)), strict=True)
    }
    grids = {
        positions_output(index): layout.grid for index, layout in enumerate(layouts) if layout.grid
    }
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    for value, (name, shape) in zip(outputs, (shapes | grids).items(), strict=True):
        build.declare(value, name, shape)
        value.dtype = ir.DataType.FLOAT
    build.declare_inputs({spec.name: spec.shape for spec in signature.inputs})
    ir.passes.Sequential(
        passes.TopologicalSortPass(), passes.RemoveUnusedNodesPass(), passes.NameFixPass()
    )(bundle_model)
    return ir.to_proto(bundle_model)


def _logits_and_probabilities(
    build: Builder, tensor: ir.Value, head: Head
) -> tuple[ir.Value, ir.Value]:
    """The same steps as `Head.logits_and_probabilities`."""
    scores = build("Reshape", tensor, [-1, head.scores])
    if head.has_logits:
        logits = scores if head.scores > 1 else build("Mul", scores, [0.0, 1.0])
        return logits, build("Sigmoid", logits) if head.is_multi_label else build(
            "Softmax", logits, axis=1
        )
    if head.ending == "log probabilities":
        scores = build("Exp", scores)
    if head.scores == 1:
        scores = build("Add", build("Mul", scores, [-1.0, 1.0]), [1.0, 0.0])
    # Abs, not Clip, so that a NaN reaches the logits, where the engine looks for it.
    logits = build("Log", build("Add", build("Abs", scores), MIN_PROBABILITY))
    return logits, build("Clip", scores, 0.0, 1.0)


def _gates(
    build: Builder,
    nodes: GateNodes,
    values: dict[str, ir.Value],
    run: list[tuple[Gate, GateLayout]],
) -> _GateOutputs:
    """Averages a run of layers of one width. Dense ones take as few nodes together as one does."""
    by_layer, by_position = [], []
    for gate, layout in run:
        activation = nodes.by_row(values[gate.activation.key], layout)
        mean = nodes.mean_over_positions(activation, layout)
        by_layer.append(build("Sub", 1.0, mean) if gate.flipped else mean)
        if layout.grid:
            mean = build("ReduceMean", activation, [-1], keepdims=1)
            by_position += nodes.by_position(
                build("Sub", 1.0, mean) if gate.flipped else mean, layout, 1
            )
    gates = build(
        "Clip", _concat(build, by_layer), 0.0, 1.0
    )  # The CPU's sigmoid can give 1.0000001.
    means = build(
        "ReduceMean", build("Reshape", gates, [-1, len(run), layout.width]), [2], keepdims=0
    )
    return _GateOutputs(gates, means, by_position)


def _fused_gates(
    build: Builder,
    nodes: GateNodes,
    values: dict[str, ir.Value],
    stack: Stack,
    gate: Gate,
    layout: GateLayout,
) -> _GateOutputs:
    """Fuses a stack, and averages its gates. `gate` and `layout` are its first layer's."""

    def by_row(output: ir.Value, columns: int) -> ir.Value:
        if (shape := gate.activation.shape) != stack.layers[0].x.shape:
            leading = [
                -1 if axis == layout.batch_axis else size for axis, size in enumerate(shape[:-1])
            ]
            output = build("Reshape", output, [*leading, columns])
        return nodes.by_row(output, layout)

    depth, (gates, means) = len(stack.layers), fuse_stack(build, values, stack)
    gates, means = by_row(gates, depth * layout.width), by_row(means, depth)
    by_position = nodes.by_position(means, layout, depth) if layout.grid else []
    return _GateOutputs(
        nodes.mean_over_positions(gates, layout),
        nodes.mean_over_positions(means, layout),
        by_position,
    )


def _concat(build: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    """Concatenates along axis 1, within MAX_CONCAT_INPUTS a node, copying as few parts twice as possible."""
    parts, start = list(parts), 0
    while len(parts) > MAX_CONCAT_INPUTS:
        count = min(MAX_CONCAT_INPUTS, len(parts) - MAX_CONCAT_INPUTS + 1)
        parts[start : start + count] = [build("Concat", *parts[start : start + count], axis=1)]
        start = (start + 1) % MAX_CONCAT_INPUTS
    return parts[0] if len(parts) == 1 else build("Concat", *parts, axis=1)
