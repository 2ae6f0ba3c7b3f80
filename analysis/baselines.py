"""The depth study's networks, which differ only in the layers between the stem and the head."""

import math
from typing import Literal

from torch import Tensor, nn

from ..model.layers import Highway
from ..model.options import default_gate_bias

Kind = Literal["plain", "residual", "highway"]
KINDS: tuple[Kind, ...] = ("plain", "residual", "highway")


class Residual(nn.Module):
    """y = H(x) + x. H starts small enough that the sum over the whole depth keeps its scale."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.transform = nn.Sequential(nn.ReLU(), _affine(width, width, gain=1 / math.sqrt(depth)))

    def forward(self, x: Tensor) -> Tensor:
        h: Tensor = self.transform(x)
        return h + x


def build_network(kind: Kind, features: int, classes: int, depth: int, width: int) -> nn.Sequential:
    def layer() -> nn.Module:
        if kind == "residual":
            return Residual(width, depth)
        if kind == "plain":
            return _plain(width, width)
        highway = Highway(width, gate_bias=default_gate_bias(depth))
        highway.transform = _plain(width, width)
        return highway

    stem = _plain(features, width)
    layers = [layer() for _ in range(depth - 1)]
    return nn.Sequential(stem, *layers, nn.Linear(width, classes))


def matched_width(kind: Kind, features: int, classes: int, depth: int, highway_width: int) -> int:
    """Returns the width that gives as many parameters as the highway network has."""
    if kind == "highway":
        return highway_width

    def parameters(width: int, *, maps_per_layer: int) -> int:
        stem = (features + 1) * width
        layers = (depth - 1) * maps_per_layer * (width + 1) * width
        head = (width + 1) * classes
        return stem + layers + head

    target = parameters(highway_width, maps_per_layer=2)
    widths = range(highway_width, 2 * highway_width + 1)
    return min(widths, key=lambda width: abs(parameters(width, maps_per_layer=1) - target))


def _plain(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(_affine(inputs, width), nn.ReLU())


def _affine(inputs: int, width: int, gain: float = 1) -> nn.Linear:
    """Returns a Linear with He initialisation, without which a deep plain network cannot learn."""
    affine = nn.Linear(inputs, width)
    nn.init.normal_(affine.weight, std=gain * math.sqrt(2 / inputs))
    nn.init.zeros_(affine.bias)
    return affine
