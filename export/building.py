"""Adding nodes to an ONNX graph."""

from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir


class Builder:
    """Appends nodes to a graph. Operands may be numbers, which become initializers."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        taken = {*ir.convenience.create_value_mapping(graph), *(node.name for node in graph)}
        self._names = (name for n in count() if (name := f"highwaynet_{n}") not in taken)

    def fresh_name(self) -> str:
        return next(self._names)

    def __call__(self, op_type: str, *operands: Any, **attributes: Any) -> ir.Value:
        name = self.fresh_name()
        inputs = [operand if isinstance(operand, ir.Value) else self._constant(operand) for operand in operands]
        self._graph.append(node := ir.node(op_type, inputs, attributes, outputs=[ir.Value(name=name)], name=name))
        return node.outputs[0]

    def _constant(self, numbers: Any) -> ir.Value:
        array = np.array(numbers)
        tensor = ir.tensor(array.astype(np.float32 if array.dtype.kind == "f" else np.int64), name=self.fresh_name())
        self._graph.register_initializer(value := ir.val(tensor.name, const_value=tensor))
        return value
