"""Lesioning: a bundle's graph with an extra input that chooses one layer to carry only, so that y = x.

A layer with a projected carry gives y = P(x).
"""

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ..bundle.runtime.devices import Device
from ..core.batch import Batch
from ..core.types import Array
from ..export.gates.structure import ModelStructure
from ..export.trace.builder import Builder
from ..export.trace.onnx_program import open_session

LESION = "highwaynet_lesion"


class LesionableModel:
    """Runs `model` with any one layer lesioned. `structure` must come from `model`."""

    def __init__(self, model: onnx.ModelProto, structure: ModelStructure, device: Device) -> None:
        switched = ir.from_proto(onnx.load_from_string(model.SerializeToString()))
        graph = switched.graph
        values, build = ir.convenience.create_value_mapping(graph), Builder(graph)
        graph.inputs.append(lesion := ir.val(LESION, ir.DataType.INT64, ir.Shape([])))
        del graph.outputs[1:]
        for index, layer in enumerate(structure.layers):
            carried, y = values[layer.carried.key], values[layer.y.key]
            for op in layer.views_of_carried():
                node = values[op.key].producer()
                carried = (
                    build(node.op_type, carried, *node.inputs[1:], **node.attributes)
                    if node
                    else carried
                )
            # y is connected afterwards, or replacing its uses would rewire the switch's own input.
            switch = build("Where", build("Equal", lesion, index), carried, carried)
            y.replace_all_uses_with(switch, replace_graph_outputs=True)
            graph[-1].replace_input_with(2, y)
            values[layer.y.key] = switch
        ir.passes.Sequential(passes.TopologicalSortPass(), passes.RemoveUnusedNodesPass())(switched)
        self._session = open_session(ir.to_proto(switched), device)

    def logits(self, rows: Batch, layer: int) -> Array:
        logits: Array = self._session.run(None, rows.arrays | {LESION: np.array(layer)})[0]
        return logits
