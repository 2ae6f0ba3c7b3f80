"""The graph pass that writes each blend as `x + T*(H - x)`: three nodes, where the paper's form has four."""

import onnx_ir as ir

from ..gates.finder import HighwayLayer
from ..trace.dataflow import ARITHMETIC, LAYOUT_OPS, Value
from ..trace.onnx_edits import Builder


def simplify_blends(
    build: Builder, values: dict[str, ir.Value], layers: list[HighwayLayer]
) -> None:
    """Rewrites the blends of coupled layers, and keeps `values` up to date.

    The new nodes take the old blend's place, so that layers that stand side by side keep their order.
    """
    for layer in layers:
        leaves = (layer.carried, layer.transform, layer.gate.activation)
        if layer.coupled and _is_plain_arithmetic(layer.y, leaves):
            x, h, sigmoid = (values[leaf.key] for leaf in leaves)
            at_zero, at_one = (h, x) if layer.gate.flipped else (x, h)
            with build.before(values[layer.y.key]):
                y = build("Add", at_zero, build("Mul", sigmoid, build("Sub", at_one, at_zero)))
            values[layer.y.key].replace_all_uses_with(y, replace_graph_outputs=True)
            values[layer.y.key] = y


def _is_plain_arithmetic(value: Value, leaves: tuple[Value, ...]) -> bool:
    """Returns whether `value` comes from the leaves with no reshape or transpose, so that their elements line up."""
    if value in leaves or not value.depends_on_input:
        return True
    return value.op in ARITHMETIC - LAYOUT_OPS and all(
        _is_plain_arithmetic(operand, leaves) for operand in value.inputs
    )
