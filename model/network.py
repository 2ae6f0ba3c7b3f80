"""The dense and convolutional classifiers, which take raw rows and give logits."""

import math

import torch
from torch import Tensor, nn

from ..core.arrays import dimensions
from ..core.errors import InputError
from ..inputs.encodings.image import ImageEncoding
from .architecture import Architecture
from .layers import ConvHighway, highway_layers, plain_convolution, plain_layer
from .preprocessing import PiecewiseLinear, Standardise
from .text_network import TextClassifier

POOLINGS = 3
MAX_HEAD_SIDE = 4


class DenseClassifier(nn.Module):
    """A plain layer, `depth - 1` highway layers, and a linear head."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        features = math.prod(architecture.input_shape)
        ramps = architecture.ramps
        self.standardise = Standardise(features)
        self.ramps = PiecewiseLinear(ramps) if ramps else None
        self.dropout = nn.Dropout(architecture.dropout)
        self.stem = plain_layer(features + ramps, architecture.width, architecture.activation)
        self.layers = highway_layers(architecture, architecture.depth - 1)
        self.head = nn.Linear(architecture.width, architecture.classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.standardise(x)
        if self.ramps is not None:
            features = torch.cat([features, self.ramps(x)], 1)
        logits: Tensor = self.head(self.layers(self.stem(self.dropout(features))))
        return logits


class ConvClassifier(nn.Module):
    """The paper's network: a 5x5 convolution, three pooled groups of highway layers, and a head."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        shape = architecture.input_shape
        image = ImageEncoding.of_shape(shape)
        if image is None:
            raise InputError(
                f"--arch conv needs images, and these rows have {dimensions(shape)} values; "
                "give rows of height x width, with 1 or 3 channels first or last; "
                "for a table of pixels, pass --shape, as in --shape 28x28; or use --arch dense"
            )
        self.image = image
        self.standardise = Standardise(math.prod(shape))
        maps = architecture.width
        self.stem = plain_convolution(image.channels, maps, 5, architecture.activation)
        self.layers = nn.Sequential()
        sides = [image.height, image.width]
        for group in range(POOLINGS):
            count = (architecture.depth - 1 + group) // POOLINGS
            self.layers.extend(highway_layers(architecture, count, ConvHighway))
            if min(sides) < 4:
                continue
            window = 2
            if group == POOLINGS - 1:
                window = max(window, min(sides) // MAX_HEAD_SIDE)
            self.layers.append(nn.MaxPool2d(window))
            sides = [side // window for side in sides]
        output = nn.Linear(maps * math.prod(sides), architecture.classes)
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), output)

    def forward(self, x: Tensor) -> Tensor:
        images = to_nchw(self.standardise(x), self.image)
        logits: Tensor = self.head(self.layers(self.stem(images)))
        return logits


def to_nchw(rows: Tensor, image: ImageEncoding) -> Tensor:
    """Returns the rows as [rows, channels, height, width]."""
    if image.channels_last:
        return rows.reshape(-1, image.height, image.width, image.channels).permute(0, 3, 1, 2)
    return rows.reshape(-1, image.channels, image.height, image.width)


Classifier = DenseClassifier | ConvClassifier | TextClassifier


def build_classifier(architecture: Architecture) -> Classifier:
    """Returns the network, with random weights."""
    if architecture.kind == "text":
        return TextClassifier(architecture)
    if architecture.kind == "conv":
        return ConvClassifier(architecture)
    return DenseClassifier(architecture)
