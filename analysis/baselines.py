"""The three kinds of network in the depth study. They differ only in the layers between the stem and the head."""

import math
from typing import Literal

from torch import Tensor, nn

from ..model.defaults import default_gate_bias
from ..model.layers import Highway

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

    return nn.Sequential(
        _plain(features, width), *(layer() for _ in range(depth - 1)), nn.Linear(width, classes)
    )


def matched_width(kind: Kind, features: int, classes: int, depth: int, highway_width: int) -> int:
    """Returns the width that gives as many parameters as the highway network has, with its two maps a layer."""

    def parameters(width: int, maps: int) -> int:
        return (
            (features + 1) * width
            + (depth - 1) * maps * (width + 1) * width
            + (width + 1) * classes
        )

    if kind == "highway":
        return highway_width
    target = parameters(highway_width, maps=2)
    return min(
        range(highway_width, 2 * highway_width + 1),
        key=lambda width: abs(parameters(width, maps=1) - target),
    )


def _plain(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(_affine(inputs, width), nn.ReLU())


def _affine(inputs: int, width: int, gain: float = 1) -> nn.Linear:
    """Returns a Linear with He initialisation, as in the paper. Without it a deep plain network does not learn."""
    affine = nn.Linear(inputs, width)
    nn.init.normal_(affine.weight, std=gain * math.sqrt(2 / inputs))
    nn.init.zeros_(affine.bias)
    return affine
