"""The graph pass that folds a scaling, `(x - mean) * scale`, into the dense layer that reads it.

That saves two passes over the batch, which for a wide input take half as long as the layer.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from ...core.batch import Batch
from ...core.types import Array
from ..trace.onnx_edits import Builder
from ..trace.onnx_program import OnnxProgram, node_attribute

MAX_GROWTH = 2
"""Of the magnitudes that a unit adds up, and so of its rounding error. A mean that is large beside
its spread would give more, and is left to be subtracted first."""


@dataclass(frozen=True)
class ScaledLayer:
    """A Gemm node, as a map of the values before their scaling."""

    x: str
    y: str
    weights: Array
    bias: Array


def find_scaled_layers(program: OnnxProgram, rows: Batch) -> list[ScaledLayer]:
    """Returns the layers that lose no accuracy on these rows by taking in their scaling."""
    tensors = program.tensors(rows)
    graph = program.model.graph
    constants = {weight.name for weight in graph.initializer}
    # Only nodes whose other operands are all weights.
    nodes = {node.output[0]: node for node in graph.node if constants.issuperset(node.input[1:])}
    layers = []
    for gemm in nodes.values():
        scaling = nodes.get(gemm.input[0]) if _is_dense_layer(gemm) else None
        if not scaling or scaling.op_type not in ("Mul", "Div"):
            continue
        centring = nodes.get(scaling.input[0])
        if centring and centring.op_type == "Sub":
            layer = _folded(centring, scaling, gemm, tensors)
            if layer:
                layers.append(layer)
    return layers


def fold_scaling(build: Builder, layer: ScaledLayer) -> None:
    """The graph needs sorting afterwards, and the old nodes are left unused."""
    build.replace(layer.y, build("Gemm", build.values[layer.x], layer.weights, layer.bias))


def _is_dense_layer(node: onnx.NodeProto) -> bool:
    defaults = {"alpha": 1, "beta": 1, "transA": 0}
    has_defaults = all(node_attribute(node, name, own) == own for name, own in defaults.items())
    return node.op_type == "Gemm" and len(node.input) == 3 and has_defaults


def _folded(
    centring: onnx.NodeProto,
    scaling: onnx.NodeProto,
    gemm: onnx.NodeProto,
    tensors: Mapping[str, Array],
) -> ScaledLayer | None:
    """Returns None unless the three nodes are one map of each row, which float32 holds well."""
    x, mean = (tensors[name] for name in centring.input)
    scale = tensors[scaling.input[1]].astype(np.float64)
    scaled, weights, bias = (tensors[name].astype(np.float64) for name in gemm.input)
    is_by_row = all(each.shape[:-1] in ((), (1,)) for each in (mean, scale, bias))
    if x.dtype != np.float32 or x.shape != scaled.shape or not is_by_row:
        return None
    if node_attribute(gemm, "transB", 0):
        weights = weights.T
    if scaling.op_type == "Div":
        scale = 1 / scale
    folded = weights * scale.reshape(-1, 1)
    shift = (folded * mean.reshape(-1, 1)).sum(0)

    limits = np.finfo(np.float32)
    sizes = np.abs(folded[folded != 0])
    is_in_range = ((limits.smallest_normal <= sizes) & (sizes <= limits.max)).all()
    before = np.abs(scaled).mean(0) @ np.abs(weights)
    after = np.abs(x).mean(0) @ np.abs(folded) + np.abs(shift)
    if not (is_in_range and (after <= MAX_GROWTH * before).all()):
        return None
    return ScaledLayer(centring.input[0], gemm.output[0], folded, bias - shift)
