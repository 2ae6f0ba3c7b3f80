"""A helper that adds nodes to an ONNX graph."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir


class Builder:
    """Appends nodes to a graph. Operands may be numbers, which become initializers."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._original = ir.convenience.create_value_mapping(graph)
        self._optional_inputs: dict[str, ir.Value] = {}
        self._next_node: ir.Node | None = None
        used_names = {*self._original, *(node.name for node in graph)}
        self._names = (name for n in count() if (name := f"highwaynet_{n}") not in used_names)

    @contextlib.contextmanager
    def before(self, value: ir.Value) -> Iterator[None]:
        """Puts new nodes before the one that computes this value, and not at the end."""
        self._next_node = value.producer()
        yield
        self._next_node = None

    def fresh_name(self) -> str:
        return next(self._names)

    def __call__(self, op_type: str, *operands: Any, **attributes: Any) -> ir.Value:
        return self.node(op_type, operands, attributes).outputs[0]

    def node(
        self,
        op_type: str,
        operands: Sequence[Any],
        attributes: dict[str, Any],
        domain: str = "",
        outputs: int = 1,
    ) -> ir.Node:
        values = [ir.Value(name=self.fresh_name()) for _ in range(outputs)]
        inputs = [
            operand if isinstance(operand, ir.Value) else self.constant(operand)
            for operand in operands
        ]
        node = ir.node(
            op_type, inputs, attributes, domain=domain, outputs=values, name=values[0].name
        )
        if self._next_node:
            self._graph.insert_before(self._next_node, node)
        else:
            self._graph.append(node)
        self._graph.opset_imports.setdefault(domain, 1)
        return node

    def give_name(self, value: ir.Value, name: str) -> None:
        """Names a value. If a value of the original graph has that name, it gets a fresh one."""
        if (holder := self._original.get(name, value)) is not value and holder.name == name:
            holder.name = self.fresh_name()
        value.name = name

    def optional_input(self, name: str, default: bool) -> ir.Value:
        """Returns the graph's scalar input of this name, which is added the first time."""
        if name not in self._optional_inputs:
            value = ir.val(
                self.fresh_name(), ir.DataType.BOOL, [], const_value=ir.tensor(np.array(default))
            )
            self.give_name(value, name)
            self._graph.inputs.append(value)
            self._graph.register_initializer(value)
            self._optional_inputs[name] = value
        return self._optional_inputs[name]

    def constant(self, numbers: Any) -> ir.Value:
        array = np.array(numbers)
        tensor = ir.tensor(
            array.astype(np.float32 if array.dtype.kind == "f" else np.int64),
            name=self.fresh_name(),
        )
        self._graph.register_initializer(value := ir.val(tensor.name, const_value=tensor))
        return value
