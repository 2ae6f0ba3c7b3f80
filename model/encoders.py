"""The text encoders, which turn ids into a vector for each token."""

import numpy as np
import torch
from torch import Tensor, nn

from ..inputs.encodings.tokenizers import CAPITAL

CHARACTER_FEATURES = 24
KERNELS, FILTERS = (2, 3, 4, 5), 64
BLOCK = 1024
"""A character's vector is the sum of two: that of its block of this many ids, and that of its place in the block."""


class CharacterCnn(nn.Module):
    """Convolutions over each word's characters, with a maximum over the word, as in Kim et al. (2016).

    Two small tables cover the characters of every script, and a capital starts out as its small letter.
    """

    features = len(KERNELS) * FILTERS
    pad_id = 0

    def __init__(self) -> None:
        super().__init__()
        self.place = nn.Embedding(BLOCK, CHARACTER_FEATURES)
        self.block = nn.Embedding(2 * CAPITAL // BLOCK, CHARACTER_FEATURES)
        nn.init.zeros_(self.block.weight)
        self.convolutions = nn.ModuleList(nn.Conv1d(CHARACTER_FEATURES, FILTERS, k, padding=k // 2) for k in KERNELS)
        self.norm = nn.LayerNorm(self.features)

    def is_real(self, ids: Tensor) -> Tensor:
        return (ids != self.pad_id).any(2)

    def forward(self, ids: Tensor) -> Tensor:
        """Takes [rows, words, characters], and gives [rows, words, features]."""
        words = ids.flatten(0, 1)
        if not self.training:
            return self._encode_words(words).view(*ids.shape[:2], self.features)
        distinct, index = _distinct_rows(words)  # Most of a batch's words are repeats.
        return nn.functional.embedding(index.view(ids.shape[:2]), self._encode_words(distinct))

    def _encode_words(self, words: Tensor) -> Tensor:
        characters = (self.place(words % BLOCK) + self.block(words // BLOCK)) * (words != self.pad_id).unsqueeze(2)
        maps = [convolution(characters.transpose(1, 2)) for convolution in self.convolutions]
        vectors: Tensor = self.norm(torch.cat([each.max(2).values for each in maps], 1))
        return vectors


def _distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Does what `unique(dim=0, return_inverse=True)` does, many times as fast on a CPU."""
    as_bytes = rows.cpu().contiguous().numpy().view(f"V{rows.size(1) * rows.itemsize}").ravel()
    _, first, index = np.unique(as_bytes, return_index=True, return_inverse=True)
    return rows[torch.from_numpy(first)], torch.from_numpy(index).to(rows.device)
