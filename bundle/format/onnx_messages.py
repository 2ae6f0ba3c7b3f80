"""Reads a graph's weights and writes nodes, in ONNX's protobuf encoding, with no onnx package.

A message is a series of numbered fields, and the numbers here are those of onnx.proto. Two
messages that are concatenated parse as one, whose lists hold the items of both.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.types import Array

# The wire types: an integer of seven bits a byte, or a length and then that many bytes.
VARINT = 0
DELIMITED = 2

MODEL_GRAPH = 7
GRAPH_NODE, GRAPH_INITIALIZER, GRAPH_INPUT, GRAPH_OUTPUT = 1, 5, 11, 12
NODE_INPUT, NODE_OUTPUT, NODE_NAME, NODE_OP_TYPE, NODE_DOMAIN = 1, 2, 3, 4, 7
TENSOR_DIMS, TENSOR_DATA_TYPE, TENSOR_NAME, TENSOR_RAW_DATA = 1, 2, 8, 9
VALUE_NAME, VALUE_TYPE = 1, 2
TYPE_TENSOR = 1
TYPE_ELEMENT = 1
DATA_TYPES = {"float32": 1, "int64": 7}


@dataclass(frozen=True)
class Node:
    """An operator with its default attributes. It is named after its one output."""

    output: str
    op_type: str
    inputs: Sequence[str]
    domain: str = ""


def read_float_weights(model: bytes) -> list[Array]:
    """Returns the float32 initializers of a model that an export wrote, in order."""
    [graph] = _delimited(model, MODEL_GRAPH)
    weights = []
    for tensor in _delimited(graph, GRAPH_INITIALIZER):
        if _integers(tensor, TENSOR_DATA_TYPE) == [DATA_TYPES["float32"]]:
            [data] = _delimited(tensor, TENSOR_RAW_DATA)
            weights.append(np.frombuffer(data, "<f4").reshape(_integers(tensor, TENSOR_DIMS)))
    return weights


def graph_addition(
    nodes: Sequence[Node], weights: Mapping[str, Array], optional_input: str, prefix: str
) -> bytes:
    """Returns bytes that add these nodes to any model's graph, when they are appended to it.

    The `optional_input` is one of the weights, which a run may replace with an array of any shape.
    The last node's float32 output becomes an output of the graph. Each name gets the prefix.
    """
    fields = [_field(GRAPH_NODE, _node(node, prefix)) for node in nodes]
    for name, array in weights.items():
        fields.append(_field(GRAPH_INITIALIZER, _tensor(prefix + name, array)))
    input_type = weights[optional_input].dtype.name
    fields.append(_field(GRAPH_INPUT, _value(prefix + optional_input, input_type)))
    fields.append(_field(GRAPH_OUTPUT, _value(prefix + nodes[-1].output, "float32")))
    return _field(MODEL_GRAPH, b"".join(fields))


def _node(node: Node, prefix: str) -> bytes:
    fields = [_field(NODE_INPUT, prefix + name) for name in node.inputs]
    fields.append(_field(NODE_OUTPUT, prefix + node.output))
    fields.append(_field(NODE_NAME, prefix + node.output))
    fields.append(_field(NODE_OP_TYPE, node.op_type))
    fields.append(_field(NODE_DOMAIN, node.domain))
    return b"".join(fields)


def _tensor(name: str, array: Array) -> bytes:
    fields = [_field(TENSOR_DIMS, size) for size in array.shape]
    fields.append(_field(TENSOR_DATA_TYPE, DATA_TYPES[array.dtype.name]))
    fields.append(_field(TENSOR_NAME, name))
    fields.append(_field(TENSOR_RAW_DATA, array.tobytes()))
    return b"".join(fields)


def _value(name: str, dtype: str) -> bytes:
    tensor_type = _field(TYPE_TENSOR, _field(TYPE_ELEMENT, DATA_TYPES[dtype]))
    return _field(VALUE_NAME, name) + _field(VALUE_TYPE, tensor_type)


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | VARINT) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | DELIMITED) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    if value < 128:
        return bytes([value])
    return bytes([128 + value % 128]) + _varint(value // 128)


def _integers(message: bytes, number: int) -> list[int]:
    return [value for own, value, _ in _read_fields(message) if own == number]


def _delimited(message: bytes, number: int) -> list[bytes]:
    return [content for own, _, content in _read_fields(message) if own == number]


def _read_fields(message: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yields each field's number, its integer or else its length, and that many bytes."""
    position = 0
    while position < len(message):
        key, position = _read_varint(message, position)
        value, position = _read_varint(message, position)
        length = value if key & 7 == DELIMITED else 0
        yield key >> 3, value, message[position : position + length]
        position += length


def _read_varint(message: bytes, position: int) -> tuple[int, int]:
    """Returns the integer at a position, and the position after it."""
    if message[position] < 128:
        return message[position], position + 1
    higher, end = _read_varint(message, position + 1)
    return message[position] - 128 + 128 * higher, end
