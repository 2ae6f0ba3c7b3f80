"""Edited copies of a bundle's graph: one lesions a layer, and the other finds idle units."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxruntime import InferenceSession

from ..bundle.outputs import GATES, LOGITS
from ..bundle.runtime.devices import Device
from ..core.batch import Batch
from ..core.types import Array
from ..export.gates.structure import ModelStructure
from ..export.trace.onnx_edits import Builder
from ..export.trace.onnx_program import open_session

SHUT = 0.05
SATURATED = 0.95
MARK = 1e12
"""So large that one of them lifts a mean over any number of positions above 1."""

# The inputs that the copies gain:
LESION = "highwaynet_lesion"
LOW = "highwaynet_low"
HIGH = "highwaynet_high"


class LesionableModel:
    """Runs a model with any one layer made to carry only: y = x, or P(x) if it projects x."""

    def __init__(self, model: onnx.ModelProto, structure: ModelStructure, device: Device) -> None:
        """`structure` must come from `model`."""
        copy = _editable_copy(model)
        graph = copy.graph
        build = Builder(graph)
        lesion = _add_scalar_input(graph, LESION, ir.DataType.INT64)
        graph.outputs[:] = [build.values[LOGITS]]
        for index, layer in enumerate(structure.layers):
            carried = build.values[layer.carried.key]
            for view in layer.views_of_carried():
                node = build.values[view.key].producer()
                if node:
                    carried = build(node.op_type, carried, *node.inputs[1:], **node.attributes)
            y = build.values[layer.y.key]
            # y is connected afterwards, or replacing its uses would rewire the switch's own input.
            switch = build("Where", build("Equal", lesion, index), carried, carried)
            build.replace(layer.y.key, switch)
            graph[-1].replace_input_with(2, y)
        self._session = _open(copy, device)

    def logits(self, rows: Batch, layer: int) -> Array:
        [logits] = self._session.run(None, rows.arrays | {LESION: np.array(layer)})
        return np.asarray(logits)


class IdleUnitFinder:
    """Finds the units that are shut, or saturated, at every real position of the rows added.

    A bundle's `gates` output is T's mean over each row's real positions, clipped to [0, 1]. In this
    copy of the graph it averages MARK where T is outside a range, and 0 elsewhere. So it is 1 if T
    left the range at any real position, and the bundle's own nodes decide what is padding.
    """

    def __init__(
        self, model: onnx.ModelProto, structure: ModelStructure, units: int, device: Device
    ) -> None:
        """`structure` must come from `model`."""
        self.shut = np.ones(units, bool)
        self.saturated = np.ones(units, bool)
        copy = _editable_copy(model)
        _mark_gates(copy.graph, structure)
        self._session = _open(copy, device)

    def add(self, rows: Batch) -> None:
        self.shut &= self._stays_between(rows, -np.inf, SHUT)
        self.saturated &= self._stays_between(rows, SATURATED, np.inf)

    def _stays_between(self, rows: Batch, low: float, high: float) -> Array:
        limits = {LOW: np.array(low, np.float32), HIGH: np.array(high, np.float32)}
        [has_left] = self._session.run(None, rows.arrays | limits)
        return np.asarray((has_left < 0.5).all(0))


def _mark_gates(graph: ir.Graph, structure: ModelStructure) -> None:
    build = Builder(graph)
    low = _add_scalar_input(graph, LOW, ir.DataType.FLOAT)
    high = _add_scalar_input(graph, HIGH, ir.DataType.FLOAT)
    classifier = _ancestors(graph, build.values[LOGITS])
    graph.outputs[:] = [build.values[GATES]]
    for layer in structure.layers:
        gate = build.values[layer.gate.activation.key]
        averaging = [use for use in gate.uses() if use.node not in classifier]
        assert averaging, "a bundle's graph averages each of its gates"
        if layer.gate.flipped:
            gate = build("Sub", 1.0, gate)
        is_inside = build("And", build("Less", low, gate), build("Less", gate, high))
        marks = build("Where", is_inside, 0.0, MARK)
        if layer.gate.flipped:
            # The graph flips the mean back.
            marks = build("Sub", 1.0, marks)
        for node, index in averaging:
            node.replace_input_with(index, marks)


def _ancestors(graph: ir.Graph, value: ir.Value) -> set[ir.Node | None]:
    """Returns the nodes that a value is computed by, in a graph that is sorted."""
    nodes = {value.producer()}
    for node in reversed(list(ir.traversal.RecursiveGraphIterator(graph))):
        # A branch or a loop can only be the classifier's.
        if node in nodes or node.graph is not graph:
            nodes.update([node, *node.predecessors()])
    return nodes


def _editable_copy(model: onnx.ModelProto) -> ir.Model:
    return ir.from_proto(onnx.load_from_string(model.SerializeToString()))


def _add_scalar_input(graph: ir.Graph, name: str, dtype: ir.DataType) -> ir.Value:
    value = ir.val(name, dtype, ir.Shape([]))
    graph.inputs.append(value)
    return value


def _open(model: ir.Model, device: Device) -> InferenceSession:
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    return open_session(ir.to_proto(model), device)
