"""The highway layer of Srivastava, Greff and Schmidhuber (2015)."""

import math

import torch
from torch import Tensor, nn

from ..bundle.format.manifest import Carry
from .architecture import Activation, Architecture

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


class HighwayBase(nn.Module):
    """y = H(x) * T(x) + x * C(x), where C is 1 - T or a gate of its own."""

    def __init__(self, transform: nn.Module, gate: nn.Module, carry: nn.Module | None) -> None:
        super().__init__()
        self.transform, self.gate, self.carry = transform, gate, carry

    def forward(self, x: Tensor) -> Tensor:
        h: Tensor = self.transform(x)
        t: Tensor = self.gate(x).sigmoid()
        c: Tensor = 1 - t if self.carry is None else self.carry(x).sigmoid()
        return h * t + x * c


class Highway(HighwayBase):
    """A dense highway layer. A negative `gate_bias` makes it mostly carry at first, so that a deep stack trains."""

    def __init__(
        self,
        width: int,
        *,
        gate_bias: float = -2.0,
        activation: Activation = "relu",
        carry: Carry = "coupled",
    ) -> None:
        super().__init__(
            plain_layer(width, width, activation),
            _init_gate(nn.Linear(width, width), gate_bias),
            _init_gate(nn.Linear(width, width), -gate_bias) if carry == "independent" else None,
        )


class ConvHighway(HighwayBase):
    """A highway layer of 3x3 convolutions over `width` maps."""

    def __init__(
        self, width: int, *, gate_bias: float, activation: Activation, carry: Carry
    ) -> None:
        super().__init__(
            plain_convolution(width, width, 3, activation),
            _init_gate(nn.Conv2d(width, width, 3, padding=1), gate_bias),
            _init_gate(nn.Conv2d(width, width, 3, padding=1), -gate_bias)
            if carry == "independent"
            else None,
        )


def highway_stack(a: Architecture) -> nn.Sequential:
    """Returns the `depth - 1` dense highway layers that follow a network's plain one."""
    layers = (
        Highway(a.width, gate_bias=a.gate_bias, activation=a.activation, carry=a.carry)
        for _ in range(a.depth - 1)
    )
    return nn.Sequential(*layers)


def windows(x: Tensor, size: int) -> Tensor:
    """Joins each position of [rows, positions, channels] with its neighbours, which are 0 past either end.

    A Linear on the result is a convolution. It trains twice as fast on a CPU as Conv1d, which plans each shape anew.
    """
    padded = nn.functional.pad(x, (0, 0, size // 2, size // 2))
    return torch.cat([padded[:, start : start + 1 - size or None] for start in range(size)], 2)


def plain_layer(inputs: int, width: int, activation: Activation) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), ACTIVATIONS[activation]())


def plain_convolution(
    inputs: int, width: int, kernel: int, activation: Activation
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, width, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), ACTIVATIONS[activation]())


def _init_gate(affine: nn.Linear | nn.Conv2d, bias: float) -> nn.Module:
    """Gives a gate its bias, and weights small enough that the bias dominates.

    With larger weights, a large input opens gates that make it larger still, and a stack of 100 layers can diverge in
    its first epoch.
    """
    nn.init.normal_(affine.weight, std=0.05 / math.sqrt(affine.weight[0].numel()))
    nn.init.constant_(affine.get_parameter("bias"), bias)
    return affine
