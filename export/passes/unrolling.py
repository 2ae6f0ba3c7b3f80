"""The graph pass that expands each HighwayStack node into its layers, for verification."""

import copy
from typing import NamedTuple

import onnx
import onnx_ir as ir

from ...bundle.runtime.native.library import DOMAIN, OPERATOR
from ...core.types import Array
from ..trace.onnx_edits import Builder
from .fusing import add_stack_node

ACTIVATION_NODES = {
    "relu": "Relu",
    "tanh": "Tanh",
    "elu": "Elu",
    "gelu": "Gelu",
    "sigmoid": "Sigmoid",
}


class _Layer(NamedTuple):
    x: ir.Value
    weights: Array
    activation: str
    gate: ir.Value
    y: ir.Value


def unroll_stacks(model: onnx.ModelProto, *, with_kernel: bool) -> onnx.ModelProto:
    """Returns a copy in which standard operators compute each layer from the stack's own weights.

    With `with_kernel`, a one-layer stack computes each T and y instead. The tensors have the same
    names either way.
    """
    unrolled = ir.from_proto(copy.deepcopy(model))
    graph = unrolled.graph
    build = Builder(graph)
    layers = []
    for node in list(graph):
        if node.domain == DOMAIN and node.op_type == OPERATOR:
            layers += _unroll(build, node)
            graph.remove(node, safe=True)
    if with_kernel:
        # From the last, so that replacing a layer's y also reaches the next layer's kernel.
        for layer in reversed(layers):
            y, gate, _ = add_stack_node(build, [layer.x, layer.weights[None]], layer.activation)
            _replace(layer.y, y)
            _replace(layer.gate, gate)
    graph.sort()
    return ir.to_proto(unrolled)


def _unroll(build: Builder, stack: ir.Node) -> list[_Layer]:
    """Adds a stack's layers, and makes whatever reads its outputs read theirs."""
    x, weights = stack.inputs[:2]
    assert x and weights and weights.const_value is not None, "the operator takes no other weights"
    activation = stack.attributes["activation"].as_string()
    layers = []
    for layer_weights in weights.const_value.numpy():
        layers.append(_add_layer(build, x, layer_weights, activation))
        x = layers[-1].y

    gates = [layer.gate for layer in layers]
    means = [build("ReduceMean", gate, [-1], keepdims=1) for gate in gates]
    outputs = [x, build("Concat", *gates, axis=-1), build("Concat", *means, axis=-1)]
    for old, new in zip(stack.outputs, outputs, strict=True):
        _replace(old, new)
    return layers


def _add_layer(build: Builder, x: ir.Value, weights: Array, activation: str) -> _Layer:
    """Adds `H*T + x*C`. The weights are as in `DenseLayer`."""
    maps = weights.swapaxes(0, 1)
    h, t, *c = (build("Add", build("MatMul", x, each[:-1]), each[-1]) for each in maps)
    if activation == "silu":
        h = build("Mul", h, build("Sigmoid", h))
    elif activation != "identity":
        h = build(ACTIVATION_NODES[activation], h)
    gate = build("Sigmoid", t)
    carry = build("Sigmoid", *c) if c else build("Sub", 1.0, gate)
    y = build("Add", build("Mul", h, gate), build("Mul", x, carry))
    return _Layer(x, weights, activation, gate, y)


def _replace(old: ir.Value, new: ir.Value) -> None:
    """Gives the old value's consumers, name and type to the new value."""
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    old.name, new.name = new.name, old.name
    new.type = old.type
    new.shape = old.shape
