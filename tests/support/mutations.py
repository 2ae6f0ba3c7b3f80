"""A highway network written straight as ONNX, and faults to plant in it."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SHUT_UNIT = 2


@dataclass
class Blueprint:
    """How one layer is written into the graph."""

    w_h: np.ndarray
    b_h: np.ndarray
    w_t: np.ndarray
    b_t: np.ndarray
    gate_op: str = "Sigmoid"
    activation: str = "Relu"
    one: float = 1.0
    blend: str = "paper"
    carries_older: bool = False


def _set(**changes):
    return lambda layers, at: vars(layers[at]).update(changes)


def _edit(name, change):
    return lambda layers, at: setattr(layers[at], name, change(getattr(layers[at], name)))


def _nudge(unit):
    return lambda bias: bias + 0.01 * (np.arange(len(bias)) == unit)


def _exchange(layers, at):
    other = at + 1 if at + 1 < len(layers) else at - 1
    layers[at], layers[other] = layers[other], layers[at]


FAULTS = {
    "one gate bias off by 0.01": _edit("b_t", _nudge(1)),
    "one H bias off by 0.01": _edit("b_h", _nudge(1)),
    "T and 1-T swapped": _set(blend="swapped"),
    "transposed weight": _edit("w_t", np.transpose),
    "fp16-rounded weight": _edit("w_h", lambda weight: weight.astype(np.float16)),
    "HardSigmoid": _set(gate_op="HardSigmoid"),
    "exchanged layers": _exchange,
    "another activation": _set(activation="LeakyRelu"),
    "wrong carried tensor": _set(carries_older=True),
    "dropped bias": _edit("b_h", np.zeros_like),
    "0.9999 for 1": _set(one=0.9999),
    "shut gate's bias off by 0.01": _edit("b_t", _nudge(SHUT_UNIT)),
    "wrong H behind a shut gate": _edit(
        "w_h", lambda w: w * np.where(np.arange(len(w)) == SHUT_UNIT, -1, 1)[:, None]
    ),
    "dropped carry": _set(blend="no carry"),
    "dropped layer": lambda layers, at: layers.pop(at),
}


def blueprints(pairs):
    """From each layer's two Linear modules, H's first."""
    return [
        Blueprint(*(p.detach().numpy() for linear in pair for p in linear.parameters()))
        for pair in pairs
    ]


def write_graph(path, stem, layers, head, *, stem_activation="Relu", between=None):
    """`stem` and `head` are a weight and a bias. `between` is a layer whose input is scaled."""
    nodes, weights = [], []

    def node(op, *inputs, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                weights.append(
                    numpy_helper.from_array(np.asarray(value, np.float32), f"w{len(weights)}")
                )
            names.append(value if isinstance(value, str) else weights[-1].name)
        nodes.append(
            helper.make_node(op, names, [f"v{len(nodes)}"], f"n{len(nodes)}", **attributes)
        )
        return nodes[-1].output[0]

    older = node("Gemm", "x", *stem, transB=1)
    x = node(stem_activation, older)
    for index, layer in enumerate(layers):
        x = node("Mul", x, 1.001) if index == between else x
        h = node(layer.activation, node("Gemm", x, layer.w_h, layer.b_h, transB=1))
        t = node(layer.gate_op, node("Gemm", x, layer.w_t, layer.b_t, transB=1))
        carried = older if layer.carries_older else x
        if layer.blend == "difference":
            y = node("Add", carried, node("Mul", t, node("Sub", h, carried)))
        elif layer.blend == "no carry":
            y = node("Mul", h, t)
        else:
            opened, shut = (carried, h) if layer.blend == "swapped" else (h, carried)
            y = node("Add", node("Mul", opened, t), node("Mul", shut, node("Sub", layer.one, t)))
        older, x = x, y
    output = node("Gemm", x, *head, transB=1)

    def batch_of(name, width):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", width])]

    graph = helper.make_graph(
        nodes, "g", batch_of("x", stem[0].shape[1]), batch_of(output, len(head[1])), weights
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path
    )
    return path
