"""The text classifier: an encoder, highway layers on each token, and pooling.

Padding never changes its answer.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ..inputs.encodings.tokenizers import CAPITAL
from .architecture import Architecture
from .layers import highway_layers, plain_layer
from .pretrained import PretrainedEncoder

ENCODER_DROPOUT = 0.1
WORD_DROPOUT = 0.15

# Checkpoints depend on these.
CONTEXT = 3
MAX_CHARACTER_FEATURES = 24
KERNELS = (2, 3, 4, 5)
BLOCK = 1024
"""A character's vector is the sum of two: for its block of this many ids, and its place in it."""


class TextClassifier(nn.Module):
    """Takes ids, padded with the architecture's `pad_id`, and gives logits."""

    def __init__(
        self, architecture: Architecture, encoder: PretrainedEncoder | None = None
    ) -> None:
        """`encoder` is the architecture's pretrained one, if that is loaded already."""
        super().__init__()
        self.architecture = architecture
        width = architecture.width
        self.encoder: PretrainedEncoder | CharacterCnn
        self.stem = nn.Sequential(nn.Dropout(ENCODER_DROPOUT))
        if architecture.pretrained:
            self.encoder = encoder or PretrainedEncoder.from_config(architecture.pretrained)
            self.stem.append(plain_layer(self.encoder.features, width, architecture.activation))
        else:
            # The character CNN is itself the plain first layer.
            self.encoder = CharacterCnn(width)
        self.layers = highway_layers(architecture, architecture.depth - 1)
        # A transformer has given each token its context already.
        self.pool = MaskedPool(width, with_context=not architecture.pretrained)
        output = nn.Linear(self.pool.features, architecture.classes)
        self.head = nn.Sequential(nn.Dropout(architecture.dropout), output)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and not self.architecture.pretrained:
            # Most of a batch's words are repeats, so each is computed once.
            words, index = _distinct_words(x)
            vectors = self.transform(self.encoder(words[None]))[0]
            tokens = nn.functional.embedding(index, vectors)
        else:
            tokens = self.transform(self.encoder(x))
        return self.classify(tokens, self.encoder.is_real(x))

    def transform(self, vectors: Tensor) -> Tensor:
        tokens: Tensor = self.layers(self.stem(vectors))
        return tokens

    def classify(self, tokens: Tensor, is_real: Tensor) -> Tensor:
        real = is_real.unsqueeze(2).to(tokens.dtype)
        logits: Tensor = self.head(self.pool(tokens, real))
        return logits


class AfterEncoder(nn.Module):
    """The same classifier, on vectors that its frozen encoder gave earlier, padded with zeros."""

    def __init__(self, network: TextClassifier) -> None:
        super().__init__()
        self.trained = nn.ModuleList([network.stem, network.layers, network.pool, network.head])
        self._transform = network.transform
        self._classify = network.classify

    def forward(self, vectors: Tensor) -> Tensor:
        return self._classify(self._transform(vectors), vectors.any(2))


class CharacterCnn(nn.Module):
    """Convolutions over each word's characters, with a maximum over the word (Kim et al., 2016).

    Two small tables cover the characters of every script. A capital starts out as its small letter.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        character_features = min(features, MAX_CHARACTER_FEATURES)
        self.place = nn.Embedding(BLOCK, character_features)
        self.block = nn.Embedding(2 * CAPITAL // BLOCK, character_features)
        nn.init.zeros_(self.block.weight)
        self.convolutions = nn.ModuleList()
        for index, kernel in enumerate(KERNELS):
            filters = (features + index) // len(KERNELS)
            if filters:
                self.convolutions.append(nn.Linear(kernel * character_features, filters))
        self.norm = nn.LayerNorm(features)

    def is_real(self, ids: Tensor) -> Tensor:
        return (ids != 0).any(2)

    def forward(self, ids: Tensor) -> Tensor:
        """Takes [rows, words, characters], and gives [rows, words, features]."""
        words = ids.flatten(0, 1)
        characters = self.place(words % BLOCK) + self.block(words // BLOCK)
        characters = characters * (words != 0).unsqueeze(2)
        widest = _windows(characters, max(KERNELS))
        maps = [linear(widest[..., : linear.in_features]) for linear in self.convolutions]
        maxima = torch.cat([each.max(1).values for each in maps], 1)
        vectors: Tensor = self.norm(maxima)
        return vectors.view(*ids.shape[:2], self.features)


class MaskedPool(nn.Module):
    """The maximum and the mean over a text's tokens. `with_context` first runs a convolution."""

    def __init__(self, width: int, *, with_context: bool) -> None:
        super().__init__()
        self.convolution = None
        if with_context:
            self.convolution = nn.Linear(CONTEXT * width, 2 * width)
            width = self.convolution.out_features
        self.features = 2 * width

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """`real` is [rows, tokens, 1], and is 0 at padding."""
        kept = real
        if self.training:
            kept = real * (torch.rand_like(real) > WORD_DROPOUT)
        # Padding is then 0, as the convolution's own is.
        x = x * kept
        if self.convolution:
            x = self.convolution(_windows(x, CONTEXT)).relu() * real
            kept = real
        # No ReLU's output is below 0, so padding never changes the maximum.
        maximum = x.max(1).values.relu()
        mean = x.sum(1) / kept.sum(1).clamp(min=1)
        return torch.cat([maximum, mean], 1)


def _windows(x: Tensor, size: int) -> Tensor:
    """Joins each position of [rows, positions, channels] with its neighbours, 0 past either end.

    A Linear on the result is a convolution. It trains twice as fast on a CPU as Conv1d, which plans
    each shape anew.
    """
    padded = nn.functional.pad(x, (0, 0, size // 2, size // 2))
    return torch.cat([padded[:, start : start + 1 - size or None] for start in range(size)], 2)


def _distinct_words(ids: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the distinct words of a batch, and each word's index among them.

    PyTorch's `unique` is many times slower on whole rows.
    """
    words = ids.flatten(0, 1)
    word_bytes = words.size(1) * words.itemsize
    keys = words.cpu().contiguous().numpy().view(f"V{word_bytes}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    index = torch.from_numpy(inverse).view(ids.shape[:2])
    return words[torch.from_numpy(first)], index.to(ids.device)
