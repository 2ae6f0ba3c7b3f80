"""The graph pass that gives a classifier the bundle's input name and its four outputs."""

from collections.abc import Sequence
from itertools import groupby

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ..bundle.manifest import INPUT, OUTPUTS
from .anatomy import Anatomy, GateLayout
from .building import Builder
from .ending import Ending
from .graphs import BATCH
from .streamlining import streamline_blends

MOST_CONCAT_INPUTS = 32  # With more, the CUDA provider makes a copy that a CUDA graph cannot capture.


def expose(model: onnx.ModelProto, anatomy: Anatomy, layouts: list[GateLayout], *, streamline: bool) -> onnx.ModelProto:
    """`anatomy` and `layouts` are those of `model`, which is left as it is."""
    (copy := onnx.ModelProto()).CopyFrom(model)
    exposed = ir.from_proto(copy)
    graph = exposed.graph
    values, build = ir.convenience.create_value_mapping(graph), Builder(graph)

    if streamline:
        streamline_blends(build, values, anatomy.layers)
    logits, probabilities = _scores(build, values[anatomy.ending.logits.key], anatomy.ending)
    by_layer = [
        _gate(build, values[layer.gate.sigmoid.key], layer.gate.flipped, layout)
        for layer, layout in zip(anatomy.layers, layouts, strict=True)
    ]
    widths = [layout.width for layout in layouts]
    gate_means, gates = _gather(build, by_layer, widths)

    outputs = [logits, probabilities, gate_means, gates]
    classes = anatomy.ending.classes
    for output, width in zip(outputs, (classes, classes, len(widths), sum(widths)), strict=True):
        output.dtype, output.shape = ir.DataType.FLOAT, ir.Shape([BATCH, width])
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    public = dict(zip((INPUT, *OUTPUTS), (graph.inputs[0], *outputs), strict=True))
    for name, value in public.items():
        if name in values and values[name] is not value:
            values[name].name = build.fresh_name()
    for name, value in public.items():
        value.name = name
    ir.passes.Sequential(passes.TopologicalSortPass(), passes.RemoveUnusedNodesPass(), passes.NameFixPass())(exposed)
    return ir.to_proto(exposed)


def _scores(build: Builder, scores: ir.Value, ending: Ending) -> tuple[ir.Value, ir.Value]:
    logits = build("Reshape", scores, [-1, ending.scores])
    if ending.scores == 1:
        logits = build("Mul", logits, [0.0, 1.0])
    return logits, build("Sigmoid", logits) if ending.multi_label else build("Softmax", logits, axis=1)


def _gate(build: Builder, gate: ir.Value, flipped: bool, layout: GateLayout) -> ir.Value:
    """T as [rows, units]: the mean over positions, where there are any."""
    if layout.position_axes:
        gate = build("ReduceMean", gate, layout.position_axes, keepdims=0)
    if layout.batch_axis > layout.unit_axis:
        gate = build("Transpose", gate, perm=[1, 0])
    if layout.folded > 1:
        gate = build("ReduceMean", build("Reshape", gate, [-1, layout.folded, layout.width]), [1], keepdims=0)
    return build("Sub", 1.0, gate) if flipped else gate


def _gather(build: Builder, gates: list[ir.Value], widths: list[int]) -> tuple[ir.Value, ir.Value]:
    """`gate_means` and `gates`. A run of layers of one width costs the same few nodes as one layer."""
    means, runs = [], []
    for width, run in groupby(zip(gates, widths, strict=True), key=lambda pair: pair[1]):
        members = [gate for gate, _ in run]
        runs.append(build("Clip", _concat(build, members), 0.0, 1.0))  # The CPU's sigmoid can give 1.0000001.
        means.append(build("ReduceMean", build("Reshape", runs[-1], [-1, len(members), width]), [2], keepdims=0))
    return _concat(build, means), _concat(build, runs)


def _concat(build: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    """As few parts as can be are copied twice."""
    parts, start = list(parts), 0
    while len(parts) > MOST_CONCAT_INPUTS:
        count = min(MOST_CONCAT_INPUTS, len(parts) - MOST_CONCAT_INPUTS + 1)
        parts[start : start + count] = [build("Concat", *parts[start : start + count], axis=1)]
        start = (start + 1) % MOST_CONCAT_INPUTS
    return parts[0] if len(parts) == 1 else build("Concat", *parts, axis=1)
