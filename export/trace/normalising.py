"""The passes that give any graph the one form that the rest of the export expects.

That form has the bundle's input names, a free batch size, standard operators, its weights inside it, and no metadata,
which is where exporters leave stack traces and local paths.
"""

from collections.abc import Mapping

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ...bundle.runtime.devices import Device
from ...core.batch import Batch
from ...core.input_spec import VARIABLE
from ...core.types import Shape
from .builder import Builder
from .onnx_program import OnnxProgram

OPSET = 20  # From 22, the CUDA provider leaves MaxPool and Elu to the CPU.
BATCH = "batch"


def normalise(model: ir.Model, shapes: Mapping[str, Shape]) -> onnx.ModelProto:
    """Removes unused nodes, metadata and recorded shapes. `shapes` has each input's name and row shape, in order."""
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.ClearMetadataAndDocStringPass(),
        passes.NameFixPass(),
    )(model)
    graph = model.graph
    model.doc_string = None
    model.metadata_props.clear()
    computed = [value for node in graph for value in node.outputs]
    for value in (*graph.inputs, *graph.initializers.values(), *computed):
        value.metadata_props.clear()
    for value in computed:  # These may hold the sizes of the exporter's example.
        value.shape = None
    declare_inputs(graph, Builder(graph), shapes)
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]
    return proto


def with_input_shapes(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> onnx.ModelProto:
    declared = ir.from_proto(model)
    declare_inputs(declared.graph, Builder(declared.graph), shapes)
    return ir.to_proto(declared)


def declare_inputs(graph: ir.Graph, build: Builder, shapes: Mapping[str, Shape]) -> None:
    for value, (name, shape) in zip(graph.inputs, shapes.items(), strict=False):
        build.give_name(value, name)
        value.shape = batch_shape(name, shape)


def batch_shape(name: str, row: Shape) -> ir.Shape:
    return ir.Shape(
        [BATCH, *(f"{name}_{at}" if size == VARIABLE else size for at, size in enumerate(row, 1))]
    )


def with_explicit_squeezes(model: onnx.ModelProto, rows: Batch) -> onnx.ModelProto:
    """Makes a bare `squeeze()` drop the axes that it drops for these rows, and so never the batch axis of one row."""
    if not any(node.op_type == "Squeeze" and len(node.input) == 1 for node in model.graph.node):
        return model
    tensors, explicit = OnnxProgram(model, Device(None)).tensors(rows), ir.from_proto(model)
    build = Builder(explicit.graph)
    for node in [
        node for node in explicit.graph if node.op_type == "Squeeze" and len(node.inputs) == 1
    ]:
        [operand] = node.inputs
        assert operand and operand.name
        if axes := [axis for axis, size in enumerate(tensors[operand.name].shape) if size == 1]:
            node.resize_inputs(2)
            node.replace_input_with(1, build.constant(axes))
        else:
            node.op_type = "Identity"
    return ir.to_proto(explicit)
