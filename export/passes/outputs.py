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
    positions_output,
)
from ...core.signature import Signature
from ...core.types import Shape
from ..gates.head import MIN_PROBABILITY, Head
from ..gates.layout import GateLayout
from ..gates.structure import ModelStructure
from ..trace.onnx_edits import Builder
from .fusing import Stack
from .gates import add_gate_outputs
from .scaling import ScaledLayer, fold_scaling
from .simplifying import simplify_blends


def build_bundle_graph(
    model: onnx.ModelProto,
    structure: ModelStructure,
    head: Head,
    layouts: list[GateLayout],
    signature: Signature,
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
    outputs[LOGITS], outputs[PROBABILITIES] = _logits_and_probabilities(build, scores, head)

    graph.outputs.clear()
    for name, shape in _output_shapes(head, layouts).items():
        graph.outputs.append(outputs[name])
        build.declare(outputs[name], name, shape)
        outputs[name].dtype = ir.DataType.FLOAT
    build.declare_inputs({spec.name: spec.shape for spec in signature.inputs})

    ir.passes.Sequential(
        passes.TopologicalSortPass(),
        passes.RemoveUnusedNodesPass(),
        passes.NameFixPass(),
    )(bundle_model)
    return ir.to_proto(bundle_model)


def _output_shapes(head: Head, layouts: list[GateLayout]) -> dict[str, Shape]:
    """Returns the shape of one row of each output, in the graph's order."""
    sizes = {
        "classes": head.classes,
        "layers": len(layouts),
        "units": sum(layout.width for layout in layouts),
    }
    shapes = {name: tuple(sizes[axis] for axis in OUTPUTS[name].axes) for name in GRAPH_OUTPUTS}
    for index, layout in enumerate(layouts):
        if layout.grid:
            shapes[positions_output(index)] = layout.grid
    return shapes


def _computes_in_float64(graph: ir.Graph) -> bool:
    casts = [node for node in graph if node.op_type == "Cast"]
    return any(cast.attributes.get_int("to") == ir.DataType.DOUBLE for cast in casts)


def _logits_and_probabilities(
    build: Builder, tensor: ir.Value, head: Head
) -> tuple[ir.Value, ir.Value]:
    """Takes the same steps as `Head.logits_and_probabilities`."""
    scores = build("Reshape", tensor, [-1, head.scores])
    if head.has_logits:
        if head.scores == 1:
            scores = build("Mul", scores, [0.0, 1.0])
        if head.is_multi_label:
            return scores, build("Sigmoid", scores)
        return scores, build("Softmax", scores, axis=1)
    if head.ending == "log probabilities":
        scores = build("Exp", scores)
    if head.scores == 1:
        scores = build("Add", build("Mul", scores, [-1.0, 1.0]), [1.0, 0.0])
    # Abs, not Clip, so that a NaN reaches the logits, where the engine looks for it.
    logits = build("Log", build("Add", build("Abs", scores), MIN_PROBABILITY))
    return logits, build("Clip", scores, 0.0, 1.0)
