"""The highway layer of Srivastava, Greff and Schmidhuber (2015)."""

import math
from typing import Literal

from torch import Tensor, nn

from ..bundle.manifest import Carry

Activation = Literal["relu", "tanh", "elu", "gelu", "silu"]

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


class Highway(nn.Module):
    """y = H(x) * T(x) + x * C(x), where C is 1 - T or a gate of its own.

    A negative `gate_bias` makes a new layer mostly carry, which is what lets a deep stack train.
    """

    def __init__(
        self, width: int, *, gate_bias: float = -2.0, activation: Activation = "relu", carry: Carry = "coupled"
    ) -> None:
        super().__init__()
        self.transform = plain_layer(width, width, activation)
        self.gate = _gate(width, gate_bias)
        self.carry = _gate(width, -gate_bias) if carry == "independent" else None

    def forward(self, x: Tensor) -> Tensor:
        h: Tensor = self.transform(x)
        t: Tensor = self.gate(x).sigmoid()
        c: Tensor = 1 - t if self.carry is None else self.carry(x).sigmoid()
        return h * t + x * c


def plain_layer(inputs: int, width: int, activation: Activation) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), ACTIVATIONS[activation]())


def _gate(width: int, bias: float) -> nn.Linear:
    """Small weights leave the bias in charge. With larger ones, a large input opens gates that make it larger
    still, and a stack of 100 layers can blow up in its first epoch."""
    affine = nn.Linear(width, width)
    nn.init.normal_(affine.weight, std=0.05 / math.sqrt(width))
    nn.init.constant_(affine.bias, bias)
    return affine
