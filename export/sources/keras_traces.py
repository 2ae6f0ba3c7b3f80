"""Refuses an ONNX file in which Keras's exporter has changed the model.

On the torch backend, Keras traces the model on one row whose open axes all have a length of 1.
Whatever it decides in Python from that length stays in the file, which runs on any length.
"""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from ...core.errors import InputError

WINDOWED_OPS = ("Conv", "MaxPool", "AveragePool")


def refuse_traced_length(path: Path, model: ir.Model) -> None:
    if not (_has_open_length(model) and _is_traced_from_keras(model)):
        return
    inferred = onnx.shape_inference.infer_shapes(ir.to_proto(model), data_prop=True)
    fault = next(_traced_lengths(ir.from_proto(inferred)), None)
    if fault:
        raise InputError(
            f"{path} was traced by Keras at a length of 1, and is wrong at others: {fault}. "
            "With one length, clients must pad to it. To change a trained model, build it again "
            "and call rebuilt.set_weights(model.get_weights())"
        )


def _has_open_length(model: ir.Model) -> bool:
    row_sizes = [size for value in model.graph.inputs for size in tuple(value.shape or ())[1:]]
    return not all(isinstance(size, int) for size in row_sizes)


def _is_traced_from_keras(model: ir.Model) -> bool:
    """Knows the file by Dense, which casts its product before it adds its bias. Linear does not."""
    if model.producer_name != "pytorch":
        return False
    for node in model.graph:
        if node.op_type == "Cast" and _first_producer(node) == "MatMul":
            users = [user for user in node.successors() if user.op_type == "Add"]
            if any(value and value.is_initializer() for user in users for value in user.inputs):
                return True
    return False


def _traced_lengths(model: ir.Model) -> Iterator[str]:
    """Yields each part of the graph that holds for a length of 1, with its way round."""
    for node in model.graph:
        if node.op_type in WINDOWED_OPS and _has_traced_padding(node):
            yield (
                f'the {node.op_type} node {node.name} has a stride and padding="same", which '
                "depends on the length. Give keras.Input one length, or convert the model on "
                "Keras's TensorFlow backend"
            )
        if _is_stack_of_one(node):
            yield (
                f"a loop over the positions ends after the first, at the node {node.name}. "
                "Call the layer on the whole sequence, without TimeDistributed, or give "
                "keras.Input one length"
            )


def _has_traced_padding(node: ir.Node) -> bool:
    """Returns whether it pads by a constant and strides, along an axis of no fixed size."""
    strides = node.attributes.get_ints("strides", ())
    pads = node.attributes.get_ints("pads", ())
    operand = node.inputs[0]
    shape = operand.shape if operand else None
    for axis, (stride, pad) in enumerate(zip(strides, pads, strict=False), 2):
        if stride > 1 and pad and (shape is None or shape.is_dynamic(axis)):
            return True
    return False


def _is_stack_of_one(node: ir.Node) -> bool:
    if node.op_type != "Concat" or len(node.inputs) != 1:
        return False
    return _first_producer(node) == "Unsqueeze" and node.outputs[0].dtype == ir.DataType.FLOAT


def _first_producer(node: ir.Node) -> str | None:
    """Returns the operator that computes a node's first input."""
    operand = node.inputs[0]
    producer = operand and operand.producer()
    return producer.op_type if producer else None
