"""The graph pass that expands each HighwayStack node into its layers, so that it can be verified."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from ...bundle.runtime.native.library import DOMAIN, OPERATOR
from ...core.types import Array
from ..trace.onnx_edits import Builder

ACTIVATION_NODES = {
    "relu": "Relu",
    "tanh": "Tanh",
    "elu": "Elu",
    "gelu": "Gelu",
    "sigmoid": "Sigmoid",
}


def unroll_stacks(model: onnx.ModelProto, *, with_kernel: bool) -> onnx.ModelProto:
    """Returns a copy in which standard operators compute each layer from the stack's own weights.

    With `with_kernel`, a one-layer stack computes each T and y instead. The tensors have the same names either way.
    """
    (copy := onnx.ModelProto()).CopyFrom(model)
    unrolled = ir.from_proto(copy)
    graph = unrolled.graph
    build, layers = Builder(graph), []
    for node in [node for node in graph if (node.domain, node.op_type) == (DOMAIN, OPERATOR)]:
        (x, weights), activation = node.inputs[:2], node.attributes["activation"].as_string()
        assert x and weights and weights.const_value is not None, (
            "the operator takes no other weights"
        )
        gates = []
        for layer_weights in weights.const_value.numpy():
            y, gate = _layer(build, x, layer_weights, activation)
            layers.append((x, layer_weights, activation, y, gate))
            gates.append(gate)
            x = y
        means = [build("ReduceMean", gate, [-1], keepdims=1) for gate in gates]
        _replace(
            node.outputs, [x, build("Concat", *gates, axis=-1), build("Concat", *means, axis=-1)]
        )
        graph.remove(node, safe=True)
    for x, layer_weights, activation, y, gate in reversed(layers) if with_kernel else ():
        kernel = build.node(
            OPERATOR, [x, layer_weights[None]], {"activation": activation}, DOMAIN, outputs=3
        )
        _replace([y, gate], kernel.outputs[:2])
    graph.sort()
    return ir.to_proto(unrolled)


def _layer(
    build: Builder, x: ir.Value, weights: Array, activation: str
) -> tuple[ir.Value, ir.Value]:
    """Returns y and T."""
    h, t, *c = (
        build("Add", build("MatMul", x, affine[:-1]), affine[-1])
        for affine in weights.swapaxes(0, 1)
    )
    if activation == "silu":
        h = build("Mul", h, build("Sigmoid", h))
    elif activation != "identity":
        h = build(ACTIVATION_NODES[activation], h)
    gate = build("Sigmoid", t)
    carry = build("Sigmoid", *c) if c else build("Sub", 1.0, gate)
    return build("Add", build("Mul", h, gate), build("Mul", x, carry)), gate


def _replace(old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
    """Gives the old values' consumers and names to the new values."""
    for before, after in zip(old, new, strict=True):
        before.replace_all_uses_with(after, replace_graph_outputs=True)
        before.name, after.name, after.type, after.shape = (
            after.name,
            before.name,
            before.type,
            before.shape,
        )
