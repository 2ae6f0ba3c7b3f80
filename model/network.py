"""The highway classifiers: dense, convolutional, and for text. Each takes raw rows and gives logits."""

import math

import torch
from torch import Tensor, nn

from ..core.arrays import dimensions
from ..core.errors import InputError
from ..inputs.encodings.image import ImageEncoding
from .architecture import Architecture
from .layers import ConvHighway, highway_stack, plain_convolution, plain_layer
from .preprocessing import PiecewiseLinear, Standardise
from .text_network import TextClassifier

POOLINGS = 3
MAX_HEAD_SIDE = 4


class DenseClassifier(nn.Module):
    """A plain layer, `depth - 1` highway layers, and a linear head."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = a = architecture
        features = math.prod(a.input_shape)
        self.standardise = Standardise(features)
        self.ramps = PiecewiseLinear(a.ramps) if a.ramps else None
        self.dropout = nn.Dropout(a.dropout)
        self.stem = plain_layer(features + a.ramps, a.width, a.activation)
        self.layers = highway_stack(a)
        self.head = nn.Linear(a.width, a.classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.standardise(x)
        if self.ramps is not None:
            features = torch.cat([features, self.ramps(x)], 1)
        logits: Tensor = self.head(self.layers(self.stem(self.dropout(features))))
        return logits


class ConvClassifier(nn.Module):
    """The paper's network: a 5x5 convolution, three groups of highway layers that each end in pooling, and a head."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = a = architecture
        if (image := ImageEncoding.of_shape(a.input_shape)) is None:
            raise InputError(
                f"--arch conv needs images, and these rows have {dimensions(a.input_shape)} values; "
                "give rows of height x width, with 1 or 3 channels first or last; for a table of pixels, pass --shape, "
                "as in --shape 28x28; or use --arch dense"
            )
        self.image = image
        self.standardise = Standardise(math.prod(a.input_shape))
        self.stem = plain_convolution(image.channels, a.width, 5, a.activation)
        self.layers, sides = nn.Sequential(), (image.height, image.width)
        for group in range(POOLINGS):
            for _ in range((a.depth - 1 + group) // POOLINGS):
                self.layers.append(
                    ConvHighway(
                        a.width, gate_bias=a.gate_bias, activation=a.activation, carry=a.carry
                    )
                )
            if min(sides) >= 4:
                window = 2 if group < POOLINGS - 1 else max(2, min(sides) // MAX_HEAD_SIDE)
                self.layers.append(nn.MaxPool2d(window))
                sides = (sides[0] // window, sides[1] // window)
        self.head = nn.Sequential(
            nn.Flatten(), nn.Dropout(0.1), nn.Linear(a.width * math.prod(sides), a.classes)
        )

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.layers(self.stem(to_nchw(self.standardise(x), self.image))))
        return logits


def to_nchw(rows: Tensor, image: ImageEncoding) -> Tensor:
    """Returns the rows as [rows, channels, height, width]."""
    if image.channels_last:
        return rows.reshape(-1, image.height, image.width, image.channels).permute(0, 3, 1, 2)
    return rows.reshape(-1, image.channels, image.height, image.width)


Classifier = DenseClassifier | ConvClassifier | TextClassifier


def build_classifier(architecture: Architecture) -> Classifier:
    kinds: dict[str, type[Classifier]] = {
        "dense": DenseClassifier,
        "conv": ConvClassifier,
        "text": TextClassifier,
    }
    return kinds[architecture.kind](architecture)
