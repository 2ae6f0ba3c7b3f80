"""The graph pass that writes each blend as `x + T*(H - x)`: three nodes, where the paper has 4."""

from ..gates.finder import HighwayLayer
from ..trace.dataflow import ARITHMETIC, LAYOUT_OPS, walk_back
from ..trace.onnx_edits import Builder

ELEMENTWISE = ARITHMETIC - LAYOUT_OPS


def simplify_blends(build: Builder, layers: list[HighwayLayer]) -> None:
    """Rewrites the blends of coupled layers.

    The new nodes take the old blend's place, so that layers side by side keep their order.
    """
    for layer in layers:
        if not (layer.coupled and _operands_line_up(layer)):
            continue
        x = build.values[layer.carried.key]
        h = build.values[layer.transform.key]
        sigmoid = build.values[layer.gate.activation.key]
        # The sigmoid of a flipped gate is 1 - T, which gives x and H each other's parts.
        if layer.gate.flipped:
            x, h = h, x
        with build.before(build.values[layer.y.key]):
            step = build("Mul", sigmoid, build("Sub", h, x))
            y = build("Add", x, step)
        build.replace(layer.y.key, y)


def _operands_line_up(layer: HighwayLayer) -> bool:
    """Returns whether y comes from x, H and T with no reshape or transpose on the way."""
    operands = (layer.carried, layer.transform, layer.gate.activation)
    blend = walk_back([layer.y], stop_at=lambda value: value in operands)
    return all(value in operands or value.op in ELEMENTWISE for value in blend)
