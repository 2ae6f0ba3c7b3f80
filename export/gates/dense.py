"""Reads a dense highway layer's weights and activation from an ONNX graph, however it is written.

Nothing is matched by pattern. The nodes from x to a pre-activation must all be affine, and running
them on the unit vectors gives their matrix. The nodes from there to H must all be elementwise, and
running them on a range of numbers tells which activation they are.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from ...core.types import Array
from ..trace.dataflow import Op, Value, walk_back
from ..trace.onnx_edits import OPSET
from ..trace.onnx_program import node_attribute
from ..trace.onnx_rnns import sigmoid
from .finder import Gate, HighwayLayer

AFFINE_IN_ALL_INPUTS = {"Add", "Sum", "Sub", "Neg"}
AFFINE_IN_FIRST_INPUT = {"MatMul", "Gemm", "Div", "BatchNormalization", "Split", "Slice"}
ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Max", "Clip"),
    *("Relu", "Tanh", "Elu", "Gelu", "Erf", "Sigmoid"),
}
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "elu": lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)),
    "gelu": lambda z: z * np.vectorize(math.erfc)(-z / math.sqrt(2)) / 2,
    "silu": lambda z: z * sigmoid(z),
    "sigmoid": sigmoid,
}
UNKNOWN_ACTIVATION = f"its H is not one affine map and one of {', '.join(ACTIVATIONS)}"
# These reach the ends of float32, so that a ReLU with any cap on it is not taken for a ReLU.
SAMPLE_MAGNITUDES = (0, 1e-3, 0.1, 0.5, 1, 1.5, 2, 3, 5, 10, 1e3, 3e38)
SAMPLE_POINTS = np.outer([-1, 1], SAMPLE_MAGNITUDES).reshape(-1, 1)

Samples = dict[Value, Array]
"""What some values are, as [samples, columns], at any one position."""


class NotFusable(Exception):
    """The message says why a layer is left unfused."""


@dataclass(frozen=True)
class DenseLayer:
    """A layer that is `H*T + x*C`, of affine maps of x's last axis."""

    x: Value
    y: Value
    """Both have one shape, whose last axis is the units."""
    weights: Array
    """[width + 1, maps, width]: the maps of H, T, and C unless it is 1 - T. The biases are last."""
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
        """Returns the layer's weights and activation, or raises NotFusable."""
        if layer.projected:
            raise NotFusable("it carries a projection of x")
        if Op.SOFTMAX in (layer.gate.activation.op, layer.carry.activation.op):
            raise NotFusable("its gate is a softmax")
        body = _layer_body(layer)
        copies = _copies_of_x(layer, body)
        width = layer.y.shape[-1]
        affine = self._affine_values(copies, body, width)

        def weights_of(value: Value) -> Array:
            if value not in affine or affine[value].shape[1] != width:
                op_type = self._op_type(_first_unread(value, body, affine))
                raise NotFusable(f"no dense map can be read through its {op_type} node")
            bias = affine[value][-1]
            return np.vstack([affine[value][:-1] - bias, bias])

        def gate_weights(gate: Gate) -> Array:
            weights = weights_of(gate.pre_activation)
            # 1 - sigmoid(z) = sigmoid(-z)
            return -weights if gate.flipped else weights

        t = gate_weights(layer.gate)
        c = gate_weights(layer.carry)
        pre_activation, activation = self._read_activation(layer.transform, affine)
        maps = [weights_of(pre_activation), t]
        if not np.array_equal(c, -t):
            maps.append(c)

        x = next((copy for copy in copies if copy.shape == layer.y.shape), None)
        if x is None or layer.gate.activation.shape[-1] != width:
            raise NotFusable("it changes the shape of x")
        inner = [value for value in body[:-1] if value.origin is not layer.x]
        if not used_only_within(inner, body):
            raise NotFusable("other parts of the model read its inner tensors")
        weights = np.stack(maps, 1).astype(np.float32)
        return DenseLayer(x, layer.y, weights, activation, frozenset(body))

    def _op_type(self, value: Value) -> str:
        return str(self._nodes[value.key].op_type)

    def _affine_values(self, copies: list[Value], body: list[Value], width: int) -> Samples:
        """Returns each affine function of x in a layer, at each unit vector and then at zero."""
        affine = dict.fromkeys(copies, np.eye(width + 1, width))
        for value in body:
            has_operands = all(operand in affine for operand in value.varying_inputs)
            if value not in affine and has_operands and self._is_affine(value):
                result = self._run(value, affine)
                if result is not None:
                    affine[value] = result
        return affine

    def _is_affine(self, value: Value) -> bool:
        op_type = self._op_type(value)
        if op_type == "Mul":
            return value.only_varying_input is not None
        if op_type in AFFINE_IN_FIRST_INPUT:
            return value.only_varying_input is value.inputs[0]
        return value.op is Op.RESHAPE or op_type in AFFINE_IN_ALL_INPUTS

    def _read_activation(self, h: Value, affine: Samples) -> tuple[Value, str]:
        """Returns the last affine value that all of H comes from, and the activation's name."""
        # Goes back from H, latest value first, until every path has met in one affine value.
        frontier = {h}
        steps = []
        while len(frontier) > 1 or not frontier <= affine.keys():
            last = max(frontier, key=lambda value: value.position)
            if not self._is_elementwise(last):
                raise NotFusable(UNKNOWN_ACTIVATION)
            steps.append(last)
            frontier.remove(last)
            frontier.update(last.varying_inputs)
        [source] = frontier

        sampled = {source: np.repeat(SAMPLE_POINTS, affine[source].shape[1], 1)}
        for step in reversed(steps):
            result = self._run(step, sampled)
            if result is None or result.shape != sampled[source].shape:
                raise NotFusable(UNKNOWN_ACTIVATION)
            sampled[step] = result
        for name, function in ACTIVATIONS.items():
            if np.allclose(sampled[h], function(SAMPLE_POINTS), rtol=2e-7, atol=2e-7):
                return source, name
        raise NotFusable(UNKNOWN_ACTIVATION)

    def _is_elementwise(self, value: Value) -> bool:
        if value.op is Op.INPUT:
            return False
        return value.op is Op.RESHAPE or self._op_type(value) in ELEMENTWISE

    def _run(self, value: Value, known: Samples) -> Array | None:
        """Runs a value's node in float64, on the samples of its varying inputs.

        Returns None unless the node works along the last axis, and alike at every position.
        """
        if value.op is Op.RESHAPE:
            return known[value.inputs[0]]
        if not self._keeps_positions(value, known):
            return None
        node = self._nodes[value.key]
        varying = value.varying_inputs
        samples = len(known[varying[0]])
        leading = (samples, *[1] * (len(value.shape) - 2))
        feeds = {operand.key: known[operand].reshape(*leading, -1) for operand in varying}
        for index, name in enumerate(node.input):
            if name and name not in feeds:
                is_matrix = value.op is Op.MATMUL and index == 1
                constant = _at_one_position(self._tensors[name], is_matrix=is_matrix)
                if constant is None:
                    return None
                feeds[name] = constant
        result = _evaluate(node, feeds, value.key)
        if result.shape != (*leading, value.shape[-1]):
            return None
        return result.reshape(samples, -1)

    def _keeps_positions(self, value: Value, known: Samples) -> bool:
        """Returns whether each position of a value comes from the same position of its operands."""
        for operand in value.varying_inputs:
            if operand.shape != (*value.shape[:-1], known[operand].shape[1]):
                return False
        node = self._nodes[value.key]
        if node.op_type == "Slice":
            # A negative step reverses positions, which the shapes do not show.
            return not any((self._tensors[steps] < 0).any() for steps in node.input[4:] if steps)
        return not node_attribute(node, "transA", 0)


def used_only_within(values: Iterable[Value], body: Collection[Value]) -> bool:
    """Returns whether nothing outside the body reads these values, other than for their shapes."""
    readers = [consumer for value in values for consumer in value.consumers]
    return all(reader in body for reader in readers if reader.depends_on_input)


def before_reshapes(value: Value) -> Value:
    """Returns the earliest value that has these elements in this order."""
    return value.before({Op.RESHAPE})


def _layer_body(layer: HighwayLayer) -> list[Value]:
    """Returns the values from x to y, in order, with y and without x."""
    start = layer.x.position
    found = list(walk_back([layer.y], stop_at=lambda value: value.position <= start))
    if any(value.position < start for value in found):
        raise NotFusable("it reads other tensors than x")
    body = [value for value in found if value is not layer.x]
    return sorted(body, key=lambda value: value.position)


def _copies_of_x(layer: HighwayLayer, body: list[Value]) -> list[Value]:
    """Returns the reshapes of x that a layer uses. x may be transposed before it, but not in it."""
    computed = [value for value in body if value.origin is not layer.x]
    operands = [operand for value in computed for operand in value.varying_inputs]
    orders = {before_reshapes(operand) for operand in operands if operand.origin is layer.x}
    if len(orders) > 1 or any(value.op is Op.TRANSPOSE for value in computed):
        raise NotFusable("it transposes its inner tensors")
    return [value for value in (layer.x, *body) if before_reshapes(value) in orders]


def _first_unread(value: Value, body: list[Value], affine: Samples) -> Value:
    """Returns a value on the way to this one that is not affine, although its operands are."""
    for operand in value.varying_inputs:
        if operand in body and operand not in affine:
            return _first_unread(operand, body, affine)
    return value


def _at_one_position(constant: Array, *, is_matrix: bool) -> Array | None:
    """Returns a constant in float64, for one position. It is None if it differs among positions."""
    if is_matrix:
        if constant.ndim != 2:
            return None
    elif constant.ndim > 1:
        constant = np.unique(constant.reshape(-1, constant.shape[-1]), axis=0)
        if len(constant) > 1:
            return None
    if constant.dtype.kind == "f":
        return constant.astype(np.float64)
    return constant


def _evaluate(node: onnx.NodeProto, feeds: dict[str, Array], output: str) -> Array:
    """Runs one node. It is put in a graph, since operators defined as functions need its types."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in feeds.items()
    ]
    graph = helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name=output)])
    with np.errstate(all="ignore"):
        [result] = ReferenceEvaluator(graph, opsets={"": OPSET}).run(None, feeds)
    return np.asarray(result)
