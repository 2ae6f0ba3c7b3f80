"""The graph pass that writes each blend as `x + T*(H - x)`: three nodes, where the paper's spelling has four."""

import onnx_ir as ir

from ..gates.finder import HighwayLayer
from ..trace.dataflow import ARITHMETIC, MOVES, Value
from .builder import Builder


def streamline_blends(build: Builder, values: dict[str, ir.Value], layers: list[HighwayLayer]) -> None:
    """Appends the new nodes, so the graph needs sorting afterwards. `values` is kept up to date."""
    for layer in layers:
        leaves = (layer.x, layer.transform, layer.gate.sigmoid)
        if layer.coupled and _is_plain_arithmetic(layer.y, leaves):
            x, h, sigmoid = (values[leaf.key] for leaf in leaves)
            shut, open_ = (h, x) if layer.gate.flipped else (x, h)
            y = build("Add", shut, build("Mul", sigmoid, build("Sub", open_, shut)))
            values[layer.y.key].replace_all_uses_with(y, replace_graph_outputs=True)
            values[layer.y.key] = y


def _is_plain_arithmetic(value: Value, leaves: tuple[Value, ...]) -> bool:
    """With no reshape or transpose on the way, the leaves line up element for element."""
    if value in leaves or not value.varies:
        return True
    return value.op in ARITHMETIC - MOVES and all(_is_plain_arithmetic(operand, leaves) for operand in value.inputs)
