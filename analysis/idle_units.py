"""Finds the units that are shut, or saturated, at every real position of every row."""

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

SHUT, SATURATED = 0.05, 0.95
LOW, HIGH = "highwaynet_low", "highwaynet_high"
MARK = 1e12  # So large that one of them lifts a mean over any number of positions above 1.


class IdleUnitFinder:
    """`shut` and `saturated` are masks over all units, for the rows added so far.

    A bundle's `gates` output is T's mean over each row's real positions, clipped to [0, 1]. In this copy of the graph
    it averages MARK where T is outside a range, and 0 elsewhere. So it is 1 if T left the range at any real position,
    and the bundle's own nodes decide which positions are padding.
    """

    def __init__(
        self, model: onnx.ModelProto, structure: ModelStructure, units: int, device: Device
    ) -> None:
        """`structure` must come from `model`."""
        self.shut, self.saturated = np.ones(units, bool), np.ones(units, bool)
        self._session = open_session(_with_marked_gates(model, structure), device)

    def add(self, rows: Batch) -> None:
        self.shut &= self._stays_between(rows, -np.inf, SHUT)
        self.saturated &= self._stays_between(rows, SATURATED, np.inf)

    def _stays_between(self, rows: Batch, low: float, high: float) -> Array:
        limits = {LOW: np.array(low, np.float32), HIGH: np.array(high, np.float32)}
        [has_left] = self._session.run(None, rows.arrays | limits)
        return np.asarray((has_left < 0.5).all(0))


def _with_marked_gates(model: onnx.ModelProto, structure: ModelStructure) -> onnx.ModelProto:
    marked = ir.from_proto(onnx.load_from_string(model.SerializeToString()))
    graph = marked.graph
    values, build = ir.convenience.create_value_mapping(graph), Builder(graph)
    low, high = (ir.val(name, ir.DataType.FLOAT, ir.Shape([])) for name in (LOW, HIGH))
    graph.inputs.extend([low, high])
    classifier = _ancestors(graph, values["logits"])
    graph.outputs[:] = [values["gates"]]
    for layer in structure.layers:
        activation = values[layer.gate.activation.key]
        averaging = [use for use in activation.uses() if use.node not in classifier]
        assert averaging, "a bundle's graph averages each of its gates"
        gate = build("Sub", 1.0, activation) if layer.gate.flipped else activation
        marks = build(
            "Where", build("And", build("Less", low, gate), build("Less", gate, high)), 0.0, MARK
        )
        marks = (
            build("Sub", 1.0, marks) if layer.gate.flipped else marks
        )  # The graph flips the mean back.
        for node, index in averaging:
            node.replace_input_with(index, marks)
    ir.passes.Sequential(passes.TopologicalSortPass(), passes.RemoveUnusedNodesPass())(marked)
    return ir.to_proto(marked)


def _ancestors(graph: ir.Graph, value: ir.Value) -> set[ir.Node | None]:
    """Returns the nodes that a value is computed by, in a graph that is sorted."""
    nodes = {value.producer()}
    for node in reversed(list(ir.traversal.RecursiveGraphIterator(graph))):
        if (
            node in nodes or node.graph is not graph
        ):  # A branch or a loop can only be the classifier's.
            nodes.update([node, *node.predecessors()])
    return nodes
