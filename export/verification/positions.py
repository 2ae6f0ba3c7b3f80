"""Finds at which of a row's positions a layer or the head deviates most."""

import numpy as np

from ...core.types import Shape
from ..trace.dataflow import Op
from .comparison import Deviation, Quantity, TensorId
from .reference import Reference


def position_of(reference: Reference, key: TensorId, deviation: Deviation) -> Shape:
    """Returns its index along each axis of positions. It is empty if there is none to tell."""
    index, quantity = key
    rows = deviation.rows
    if quantity is Quantity.LOGITS:
        shape = (*reference.inputs.has_answer(rows).shape, reference.head.classes)
        return tuple(map(int, np.unravel_index(deviation.element, shape)[1:-1]))

    layer = reference.exact(rows).layers[index]
    gate = layer.gate.activation
    if quantity is Quantity.INPUT:
        value = layer.x
    else:
        value = {Quantity.TRANSFORM: layer.transform, Quantity.OUTPUT: layer.y}.get(quantity, gate)
    is_worst = np.arange(value.size) == deviation.element
    if quantity is Quantity.INPUT and value.size == gate.size:
        for view in layer.views_of_x():
            if view.op is Op.TRANSPOSE:
                is_worst = is_worst.reshape(view.inputs[0].shape).transpose(view.axes)
    elif value.shape != gate.shape:
        return ()
    by_row = reference.layouts[index].by_row(is_worst.reshape(gate.shape), rows)
    return tuple(map(int, np.argwhere(by_row)[0, 1:-1]))
