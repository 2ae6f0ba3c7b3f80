"""The highway layer of Srivastava, Greff and Schmidhuber (2015)."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from ..core.defaults import Carry
from .architecture import Architecture
from .options import Activation

Affine = nn.Linear | nn.Conv2d

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


class HighwayBase(nn.Module):
    """y = H(x) * T(x) + x * C(x), where C is 1 - T or a gate of its own."""

    def __init__(
        self, transform: nn.Module, affine: Callable[[], Affine], gate_bias: float, carry: Carry
    ) -> None:
        """`affine` makes the map that a gate's sigmoid follows."""
        super().__init__()
        self.transform = transform
        self.gate = _init_gate(affine(), gate_bias)
        self.carry = _init_gate(affine(), -gate_bias) if carry == "independent" else None

    def forward(self, x: Tensor) -> Tensor:
        h: Tensor = self.transform(x)
        t: Tensor = self.gate(x).sigmoid()
        c: Tensor = 1 - t if self.carry is None else self.carry(x).sigmoid()
        return h * t + x * c


class Highway(HighwayBase):
    """A dense highway layer.

    A negative `gate_bias` makes it mostly carry at first, so that a deep stack trains.
    """

    def __init__(
        self,
        width: int,
        *,
        gate_bias: float = -2.0,
        activation: Activation = "relu",
        carry: Carry = "coupled",
    ) -> None:
        transform = plain_layer(width, width, activation)
        super().__init__(transform, lambda: nn.Linear(width, width), gate_bias, carry)


class ConvHighway(HighwayBase):
    """A highway layer of 3x3 convolutions over `width` maps."""

    def __init__(
        self, width: int, *, gate_bias: float, activation: Activation, carry: Carry
    ) -> None:
        transform = plain_convolution(width, width, 3, activation)
        super().__init__(transform, lambda: nn.Conv2d(width, width, 3, padding=1), gate_bias, carry)


def highway_layers(
    architecture: Architecture, count: int, layer: type[Highway | ConvHighway] = Highway
) -> nn.Sequential:
    """Returns a stack of new layers, of the architecture's width and settings."""
    stack = nn.Sequential()
    for _ in range(count):
        stack.append(
            layer(
                architecture.width,
                gate_bias=architecture.gate_bias,
                activation=architecture.activation,
                carry=architecture.carry,
            )
        )
    return stack


def plain_layer(inputs: int, width: int, activation: Activation) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), ACTIVATIONS[activation]())


def plain_convolution(
    inputs: int, width: int, kernel: int, activation: Activation
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, width, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), ACTIVATIONS[activation]())


def _init_gate(affine: Affine, bias: float) -> nn.Module:
    """Gives a gate its bias, and weights small enough that the bias dominates.

    With larger weights, a large input opens gates that make it larger still, and a stack of 100
    layers can diverge in its first epoch.
    """
    nn.init.normal_(affine.weight, std=0.05 / math.sqrt(affine.weight[0].numel()))
    nn.init.constant_(affine.get_parameter("bias"), bias)
    return affine
