"""The dense highway classifier."""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ..bundle.manifest import Carry
from ..bundle.sealing import Record
from ..inputs.rows import Shape
from .layers import Activation, Highway, plain_layer


class Architecture(Record):
    kind: Literal["dense"] = "dense"
    input_shape: Shape
    classes: int
    depth: int = Field(ge=2, description="Counts the plain first layer, as the paper does.")
    width: int = Field(ge=1)
    activation: Activation
    carry: Carry
    gate_bias: float = Field(allow_inf_nan=False)


def default_gate_bias(depth: int) -> float:
    """At the start, the gates of all layers add up to about 2, so the signal's path is as short at any depth."""
    return -max(1.0, math.log(max(depth, 2) / 2))


class Standardise(nn.Module):
    """Takes raw values, so that the scaling is exported with the model and a client cannot get it wrong."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit(self, rows: Tensor) -> None:
        """An image's pixels share one scale. The features of a flat row each have their own."""
        if rows.dim() > 2:
            spread, mean = torch.std_mean(rows)
        else:
            spread, mean = torch.std_mean(rows, 0)
            # A feature that is rarely set has a tiny deviation, which would make its rare values huge.
            spread = spread.maximum((rows.amax(0) - rows.amin(0)) / 10)
        self.mean.copy_(mean)
        # Training learns nothing from a constant feature, so it is ignored if it ever varies.
        self.scale.copy_(torch.where(spread > 0, 1 / spread, 0))

    def forward(self, x: Tensor) -> Tensor:
        return (x.flatten(1) - self.mean) * self.scale


class HighwayClassifier(nn.Module):
    """Raw rows in, logits out: a plain layer, `depth - 1` highway layers, and a linear head."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = a = architecture
        features = math.prod(a.input_shape)
        self.standardise = Standardise(features)
        self.stem = plain_layer(features, a.width, a.activation)
        self.layers = nn.Sequential(
            *(
                Highway(a.width, gate_bias=a.gate_bias, activation=a.activation, carry=a.carry)
                for _ in range(a.depth - 1)
            )
        )
        self.head = nn.Linear(a.width, a.classes)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.layers(self.stem(self.standardise(x))))
        return logits
