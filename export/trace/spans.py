"""Recognises outputs that have one score for each position, such as the two ends of a span."""

from .dataflow import WEIGHTED_OPS, Trace, Value, walk_back
from .score_shapes import input_lengths


def scores_each_position(trace: Trace, output: Value, rows: int) -> bool:
    """Returns whether an output is [rows, positions], in either order, from a map of each position.

    A classifier's last map takes one vector for each row, and has weights for each class.
    """
    sizes = [size for size in output.shape if size > 1]
    if not (output.is_float and len(sizes) == 2 and rows in sizes):
        return False
    scores = output.size // rows
    # One more score may stand for no answer.
    lengths = input_lengths(trace).intersection((scores, scores - 1)) - {1}
    products = filter(_is_product, walk_back([output], stop_at=_is_product))
    operands = [operand for product in products for operand in product.varying_inputs]
    return any(_has_positions(operand, rows, length) for operand in operands for length in lengths)


def _is_product(value: Value) -> bool:
    return value.op in WEIGHTED_OPS


def _has_positions(operand: Value, rows: int, length: int) -> bool:
    """They are an axis beside the rows and the features, or are folded into the rows."""
    if len(operand.shape) == 2:
        return operand.shape[0] == rows * length
    return length in operand.shape and operand.size > rows * length
