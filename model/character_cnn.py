"""The default text encoder, which makes a word's vector from its characters."""

import torch
from torch import Tensor, nn

from ..inputs.encodings.tokenizers import CAPITAL
from .layers import windows

# Checkpoints depend on these.
MAX_CHARACTER_FEATURES = 24
KERNELS = (2, 3, 4, 5)
BLOCK = 1024
"""A character's vector is the sum of two: that of its block of this many ids, and that of its place in the block."""


class CharacterCnn(nn.Module):
    """Convolutions over each word's characters, with a maximum over the word, as in Kim et al. (2016).

    Two small tables cover the characters of every script, and a capital starts out as its small letter.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features, character_features = features, min(features, MAX_CHARACTER_FEATURES)
        self.place = nn.Embedding(BLOCK, character_features)
        self.block = nn.Embedding(2 * CAPITAL // BLOCK, character_features)
        nn.init.zeros_(self.block.weight)
        filters = {
            kernel: (features + index) // len(KERNELS) for index, kernel in enumerate(KERNELS)
        }
        self.convolutions = nn.ModuleList(
            nn.Linear(kernel * character_features, count)
            for kernel, count in filters.items()
            if count
        )
        self.norm = nn.LayerNorm(features)

    def is_real(self, ids: Tensor) -> Tensor:
        return (ids != 0).any(2)

    def forward(self, ids: Tensor) -> Tensor:
        """Takes [rows, words, characters], and gives [rows, words, features]."""
        words = ids.flatten(0, 1)
        characters = (self.place(words % BLOCK) + self.block(words // BLOCK)) * (
            words != 0
        ).unsqueeze(2)
        widest = windows(characters, max(KERNELS))
        maps = [
            convolution(widest[..., : convolution.in_features]) for convolution in self.convolutions
        ]
        vectors: Tensor = self.norm(torch.cat([each.max(1).values for each in maps], 1))
        return vectors.view(*ids.shape[:2], self.features)
