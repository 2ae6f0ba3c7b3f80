"""Finds which axis of a tensor holds the units. The operator that made it decides, since sizes can coincide."""

import math

from ..trace.dataflow import Op, Trace, Value


def unit_axes(trace: Trace) -> dict[Value, int]:
    """Returns the unit axis of each value that has one: a matrix product's outputs, or a convolution's channels."""
    axes: dict[Value, int] = {}
    for value in trace.values:
        if value.depends_on_input and (axis := _unit_axis(value, axes)) is not None:
            axes[value] = axis
    return axes


def _unit_axis(value: Value, known: dict[Value, int]) -> int | None:
    rank = len(value.shape)
    if value.op is Op.CONV:
        return 1
    if (
        value.op is Op.MATMUL and rank > 1
    ):  # The inputs are the two factors, and the weights may be either.
        return rank - 1 if value.inputs[0].depends_on_input else rank - 2
    for operand in sorted(value.inputs, key=lambda operand: -operand.size):
        if (axis := known.get(operand)) is None:
            continue
        if value.op is Op.TRANSPOSE:
            return value.axes.index(axis)
        if operand.shape == value.shape or (
            value.op is not Op.RESHAPE and len(operand.shape) == rank
        ):
            return axis
        stride = math.prod(operand.shape[axis + 1 :])
        same_stride = [n for n in range(rank) if math.prod(value.shape[n + 1 :]) == stride]
        if same_stride:
            return next(
                (n for n in reversed(same_stride) if value.shape[n] == operand.shape[axis]),
                same_stride[0],
            )
    return 1 if rank == 2 else None
