"""Applies the passes that turn a classifier's graph into a bundle's, and declares its outputs."""

import copy
from collections.abc import Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ...bundle.outputs import (
    GRAPH_OUTPUTS,
    LOGITS,
    OUTPUTS,
    PROBABILITIES,
    SCORES,
    positions_output,
)
from ...core.sequences import SequenceAxis
from ...core.types import Shape
from ..gates.head import MIN_PROBABILITY, Head
from ..gates.layout import GateLayout
from ..gates.structure import ModelStructure
from ..signature.description import InputDescription
from ..trace.onnx_edits import Builder
from .fusing import Stack
from .gates import add_gate_outputs
from .padding import PaddingNodes
from .scaling import ScaledLayer, fold_scaling
from .simplifying import simplify_blends


def build_bundle_graph(
    model: onnx.ModelProto,
    structure: ModelStructure,
    head: Head,
    layouts: list[GateLayout],
    inputs: InputDescription,
    *,
    simplify: bool,
    stacks: Sequence[Stack] = (),
    scaled_layers: Sequence[ScaledLayer] = (),
) -> onnx.ModelProto:
    """Returns a copy of `model` with the bundle's inputs and outputs, and with `stacks` fused.

    `structure`, `stacks` and `scaled_layers` must come from `model`. `simplify` applies
    `simplify_blends` to the unfused layers.
    """
    # Renaming a weight would otherwise change it in `model` too.
    bundle_model = ir.from_proto(copy.deepcopy(model))
    graph = bundle_model.graph
    build = Builder(graph)
    signature = inputs.signature
    original_names = {node.name for node in graph}

    for scaled_layer in scaled_layers:
        fold_scaling(build, scaled_layer)
    stack_of = {index: stack for stack in stacks for index in stack.indices}
    if simplify:
        unfused = [layer for index, layer in enumerate(structure.layers) if index not in stack_of]
        simplify_blends(build, unfused)
    gates = [layer.gate for layer in structure.layers]
    outputs = add_gate_outputs(build, signature, gates, layouts, stack_of)
    scores = build.values[head.tensor(structure.trace).key]
    if _computes_in_float64(graph):
        scores = build("Cast", scores, to=ir.DataType.FLOAT)
    scores = _by_answer(build, scores, head, inputs)
    outputs[LOGITS], outputs[PROBABILITIES] = _logits_and_probabilities(build, scores, head)

    graph.outputs.clear()
    for name, shape in _output_shapes(head, layouts, inputs.tagged_axis).items():
        graph.outputs.append(outputs[name])
        build.declare(outputs[name], name, shape)
        outputs[name].dtype = ir.DataType.FLOAT
    build.declare_inputs({spec.name: spec.shape for spec in signature.inputs})

    ir.passes.Sequential(
        passes.TopologicalSortPass(),
        passes.RemoveUnusedNodesPass(),
        passes.NameFixPass(),
    )(bundle_model)
    if stacks:
        # The manifest names the nodes of both graphs in one list.
        for node in graph:
            if node.name and node.name not in original_names:
                node.name += "_fused"
    return ir.to_proto(bundle_model)


def _output_shapes(
    head: Head, layouts: list[GateLayout], tagged_axis: SequenceAxis | None
) -> dict[str, Shape]:
    """Returns the shape of one row of each output, in the graph's order."""
    sizes = {
        "classes": head.classes,
        "layers": len(layouts),
        "units": sum(layout.width for layout in layouts),
    }
    shapes = {name: tuple(sizes[axis] for axis in OUTPUTS[name].axes) for name in GRAPH_OUTPUTS}
    if tagged_axis:
        shapes |= {name: (tagged_axis.declared_size, *shapes[name]) for name in SCORES}
    for index, layout in enumerate(layouts):
        if layout.grid:
            shapes[positions_output(index)] = layout.grid
    return shapes


def _computes_in_float64(graph: ir.Graph) -> bool:
    casts = [node for node in graph if node.op_type == "Cast"]
    return any(cast.attributes.get_int("to") == ir.DataType.DOUBLE for cast in casts)


def _by_answer(build: Builder, tensor: ir.Value, head: Head, inputs: InputDescription) -> ir.Value:
    """Takes the same steps as `Reference.by_answer`."""
    axis = inputs.tagged_axis
    if axis is None:
        return build("Reshape", tensor, [-1, head.scores])
    padding = PaddingNodes(build, inputs.signature)
    rows = padding.input_size(axis.first_input, 0)
    positions = padding.input_size(*axis.members[0])
    scores = build("Reshape", tensor, build("Concat", rows, positions, [head.scores], axis=0))
    if not axis.markers:
        return scores
    return build("Where", padding.is_real_along(axis), scores, head.padding_score)


def _logits_and_probabilities(
    build: Builder, scores: ir.Value, head: Head
) -> tuple[ir.Value, ir.Value]:
    """Takes the same steps as `Head.logits_and_probabilities`."""
    if head.has_logits:
        if head.scores == 1:
            scores = build("Mul", scores, [0.0, 1.0])
        if head.is_multi_label:
            return scores, build("Sigmoid", scores)
        return scores, build("Softmax", scores, axis=-1)
    if head.ending == "log probabilities":
        scores = build("Exp", scores)
    if head.scores == 1:
        scores = build("Add", build("Mul", scores, [-1.0, 1.0]), [1.0, 0.0])
    # Abs, not Clip, so that a NaN reaches the logits, where the engine looks for it.
    logits = build("Log", build("Add", build("Abs", scores), MIN_PROBABILITY))
    return logits, build("Clip", scores, 0.0, 1.0)
