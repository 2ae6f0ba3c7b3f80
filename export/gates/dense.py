"""Reads the weights and the activation of a dense highway layer from an ONNX graph, however it is written.

Nothing is matched by pattern. The nodes from x to a pre-activation must all be affine, and running them on the unit
vectors gives their matrix. The nodes from there to H must all be elementwise, and running them on a range of numbers
tells which activation they are.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ...core.types import Array
from ..trace.dataflow import Op, Value
from ..trace.onnx_edits import OPSET
from .finder import Gate, HighwayLayer

AFFINE_IN_ALL_INPUTS = {"Add", "Sum", "Sub", "Neg"}
AFFINE_IN_FIRST_INPUT = {"MatMul", "Gemm", "Div", "BatchNormalization", "Split", "Slice"}
ELEMENTWISE = {
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Neg",
    "Max",
    "Clip",
    "Relu",
    "Tanh",
    "Elu",
    "Gelu",
    "Erf",
    "Sigmoid",
}


def _sigmoid(z: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(z / 2)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "elu": lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)),
    "gelu": lambda z: z * np.vectorize(math.erfc)(-z / math.sqrt(2)) / 2,
    "silu": lambda z: z * _sigmoid(z),
    "sigmoid": _sigmoid,
}
# These reach the ends of float32, so that a ReLU with any cap on it is not taken for a ReLU.
SAMPLE_POINTS = np.outer([-1, 1], [0, 1e-3, 0.1, 0.5, 1, 1.5, 2, 3, 5, 10, 1e3, 3e38]).reshape(
    -1, 1
)


class NotDense(Exception):
    """The message says why the layer is not `H*T + x*C` of affine maps of x's last axis."""


@dataclass(frozen=True)
class DenseLayer:
    x: Value
    y: Value
    """Both have one shape, whose last axis is the units."""
    weights: Array
    """[width + 1, maps, width]: the maps of H, T, and C unless it is 1 - T. The last row is their biases."""
    activation: str
    body: frozenset[Value]
    """Every value that is computed on the way from the highway layer's x to y, with y."""


class DenseReader:
    """Reads dense layers from a graph.

    `tensors` are the graph's weights and results, by name, at the batch size of the layers' trace.
    """

    def __init__(self, graph: onnx.GraphProto, tensors: dict[str, Array]) -> None:
        self._nodes = {name: node for node in graph.node for name in node.output}
        self._tensors = tensors

    def read(self, layer: HighwayLayer) -> DenseLayer:
        """Returns the layer's weights and activation, or raises NotDense."""
        if layer.projected:
            raise NotDense("it carries a projection of x")
        if Op.SOFTMAX in (layer.gate.activation.op, layer.carry.activation.op):
            raise NotDense("its gate is a softmax")
        body = _layer_body(layer)
        copies = _copies_of_x(layer, body)
        width = layer.y.shape[-1]
        # Each affine value, where x is each unit vector and then zero.
        affine = dict.fromkeys(copies, np.eye(width + 1, width))
        for value in body:
            is_new = value not in affine and self._is_affine(value, affine)
            if is_new and (rows := self._run(value, affine)) is not None:
                affine[value] = rows

        def weights_of(value: Value) -> Array:
            if value not in affine or affine[value].shape[1] != width:
                while unread := [
                    v for v in _varying_inputs(value) if v not in affine and v in body
                ]:
                    value = unread[0]
                raise NotDense(
                    f"no dense map can be read through its {self._nodes[value.key].op_type} node"
                )
            return np.vstack([affine[value][:-1] - affine[value][-1], affine[value][-1]])

        def gate_weights(gate: Gate) -> Array:
            return weights_of(gate.pre_activation) * (
                -1 if gate.flipped else 1
            )  # 1 - sigmoid(z) = sigmoid(-z)

        t, c = gate_weights(layer.gate), gate_weights(layer.carry)
        pre_activation, activation = self._read_activation(layer.transform, affine)
        maps = [weights_of(pre_activation), t, *([] if np.array_equal(c, -t) else [c])]
        x = next((copy for copy in copies if copy.shape == layer.y.shape), None)
        if x is None or layer.gate.activation.shape[-1] != width:
            raise NotDense("it changes the shape of x")
        if not used_only_within([v for v in body[:-1] if v.origin is not layer.x], frozenset(body)):
            raise NotDense("other parts of the model read its inner tensors")
        return DenseLayer(
            x, layer.y, np.stack(maps, 1).astype(np.float32), activation, frozenset(body)
        )

    def _is_affine(self, value: Value, affine: dict[Value, Array]) -> bool:
        op_type, varying = self._nodes[value.key].op_type, _varying_inputs(value)
        return all(operand in affine for operand in varying) and (
            value.op is Op.RESHAPE
            or op_type in AFFINE_IN_ALL_INPUTS
            or (op_type == "Mul" and len(varying) == 1)
            or (op_type in AFFINE_IN_FIRST_INPUT and varying == [value.inputs[0]])
        )

    def _read_activation(self, transform: Value, affine: dict[Value, Array]) -> tuple[Value, str]:
        """Returns the last affine value that all of H comes from, and the name of what is applied to it."""
        unknown = NotDense(f"its H is not one affine map and one of {', '.join(ACTIVATIONS)}")
        pending, steps = {transform}, []
        while len(pending) > 1 or not pending <= affine.keys():
            pending.remove(last := max(pending, key=lambda value: value.position))
            if last.op is Op.INPUT or (
                last.op is not Op.RESHAPE and self._nodes[last.key].op_type not in ELEMENTWISE
            ):
                raise unknown
            steps.append(last)
            pending.update(_varying_inputs(last))
        [source] = pending
        sampled = {source: np.repeat(SAMPLE_POINTS, affine[source].shape[1], 1)}
        for step in reversed(steps):
            if (rows := self._run(step, sampled)) is None or rows.shape != sampled[source].shape:
                raise unknown
            sampled[step] = rows
        for name, function in ACTIVATIONS.items():
            if np.allclose(sampled[transform], function(SAMPLE_POINTS), rtol=2e-7, atol=2e-7):
                return source, name
        raise unknown

    def _run(self, value: Value, known: dict[Value, Array]) -> Array | None:
        """Runs the value's node in float64, on [rows, columns] arrays that stand for its varying inputs.

        Returns None unless the node works along the last axis, and alike at every position.
        """
        node, varying = self._nodes[value.key], _varying_inputs(value)
        if value.op is Op.RESHAPE:
            return known[value.inputs[0]]
        if any(
            v.shape[-1] != known[v].shape[1] or v.shape[:-1] != value.shape[:-1] for v in varying
        ):
            return None
        if any(attribute.name == "transA" and attribute.i for attribute in node.attribute):
            return None
        if node.op_type == "Slice" and any(
            (self._tensors[steps] < 0).any() for steps in node.input[4:] if steps
        ):
            return None  # A negative step reverses positions, which a shape check would miss.
        leading = (len(known[varying[0]]), *[1] * (len(value.shape) - 2))
        feeds = {operand.key: known[operand].reshape(*leading, -1) for operand in varying}
        for index, name in enumerate(node.input):
            if name and name not in feeds:
                constant = self._tensors[name]
                if value.op is Op.MATMUL and index == 1:
                    if constant.ndim != 2:
                        return None
                elif constant.ndim > 1:
                    constant = np.unique(constant.reshape(-1, constant.shape[-1]), axis=0)
                    if len(constant) > 1:
                        return None
                feeds[name] = (
                    constant.astype(np.float64) if constant.dtype.kind == "f" else constant
                )
        with np.errstate(all="ignore"):
            result: Array = self._evaluate(node, feeds)[list(node.output).index(value.key)]
        return (
            result.reshape(leading[0], -1) if result.shape == (*leading, value.shape[-1]) else None
        )

    @staticmethod
    def _evaluate(node: onnx.NodeProto, feeds: dict[str, Array]) -> list[Any]:
        """Runs one node. It is put in a graph, since the evaluator needs types for operators defined as functions."""
        inputs = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), None
            )
            for name, array in feeds.items()
        ]
        graph = onnx.helper.make_graph(
            [node], "node", inputs, [onnx.ValueInfoProto(name=n) for n in node.output]
        )
        return list(ReferenceEvaluator(graph, opsets={"": OPSET}).run(None, feeds))


def used_only_within(values: Iterable[Value], body: frozenset[Value]) -> bool:
    """Returns whether nothing outside the body reads these values. Reading their shapes does not count."""
    return all(
        consumer in body
        for value in values
        for consumer in value.consumers
        if consumer.depends_on_input
    )


def before_reshapes(value: Value) -> Value:
    """Returns the earliest value that has these elements in this order."""
    while value.op is Op.RESHAPE:
        value = value.inputs[0]
    return value


def _varying_inputs(value: Value) -> list[Value]:
    return [operand for operand in value.inputs if operand.depends_on_input]


def _layer_body(layer: HighwayLayer) -> list[Value]:
    """Returns the values from x to y, in order, with y and without x."""
    found, pending = set(), [layer.y]
    while pending:
        if (value := pending.pop()).position < layer.x.position:
            raise NotDense("it reads other tensors than x")
        if value is not layer.x and value not in found:
            found.add(value)
            pending += _varying_inputs(value)
    return sorted(found, key=lambda value: value.position)


def _copies_of_x(layer: HighwayLayer, body: list[Value]) -> list[Value]:
    """Returns the reshapes of x that the layer uses. x may be transposed before the layer, but not inside it."""
    computed = [value for value in body if value.origin is not layer.x]
    read = {
        before_reshapes(operand)
        for value in computed
        for operand in _varying_inputs(value)
        if operand.origin is layer.x
    }
    if len(read) > 1 or any(value.op is Op.TRANSPOSE for value in computed):
        raise NotDense("it transposes its inner tensors")
    return [value for value in (layer.x, *body) if before_reshapes(value) in read]
