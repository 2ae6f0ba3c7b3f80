"""The text classifier: an encoder, highway layers on each token, and pooling. Padding never changes its answer."""

import numpy as np
import torch
from torch import Tensor, nn

from .architecture import Architecture
from .character_cnn import CharacterCnn
from .layers import highway_stack, plain_layer, windows
from .pretrained import PretrainedEncoder

CONTEXT = 3
ENCODER_DROPOUT = 0.1
WORD_DROPOUT = 0.15


class TextClassifier(nn.Module):
    """Takes ids, padded with the architecture's `pad_id`, and gives logits. `encoder` is one that is loaded already."""

    def __init__(
        self, architecture: Architecture, encoder: PretrainedEncoder | None = None
    ) -> None:
        super().__init__()
        self.architecture = a = architecture
        self.encoder: PretrainedEncoder | CharacterCnn
        self.stem = nn.Sequential(nn.Dropout(ENCODER_DROPOUT))
        if a.pretrained:
            self.encoder = encoder or PretrainedEncoder.from_config(a.pretrained)
            self.stem.append(plain_layer(self.encoder.features, a.width, a.activation))
        else:  # The character CNN is itself the plain first layer.
            self.encoder = CharacterCnn(a.width)
        self.layers = highway_stack(a)
        self.pool = MaskedPool(
            a.width, with_context=not a.pretrained
        )  # A transformer has given the context.
        self.head = nn.Sequential(nn.Dropout(a.dropout), nn.Linear(self.pool.features, a.classes))

    def forward(self, x: Tensor) -> Tensor:
        if self.training and isinstance(
            self.encoder, CharacterCnn
        ):  # Most of a batch's words are repeats.
            words, index = _distinct_words(x)
            tokens = nn.functional.embedding(index, self.transform(self.encoder(words[None]))[0])
        else:
            tokens = self.transform(self.encoder(x))
        return self.classify(tokens, self.encoder.is_real(x))

    def transform(self, vectors: Tensor) -> Tensor:
        tokens: Tensor = self.layers(self.stem(vectors))
        return tokens

    def classify(self, tokens: Tensor, is_real: Tensor) -> Tensor:
        logits: Tensor = self.head(self.pool(tokens, is_real.unsqueeze(2).to(tokens.dtype)))
        return logits


def _distinct_words(ids: Tensor) -> tuple[Tensor, Tensor]:
    """Returns them, and each word's index among them. PyTorch's `unique` is many times slower on whole rows."""
    words = ids.flatten(0, 1)
    as_bytes = words.cpu().contiguous().numpy().view(f"V{words.size(1) * words.itemsize}").ravel()
    _, first, index = np.unique(as_bytes, return_index=True, return_inverse=True)
    return words[torch.from_numpy(first)], torch.from_numpy(index).view(ids.shape[:2]).to(
        ids.device
    )


class AfterEncoder(nn.Module):
    """The same classifier, on vectors that its frozen encoder gave earlier, padded with zeros."""

    def __init__(self, network: TextClassifier) -> None:
        super().__init__()
        self.trained = nn.ModuleList([network.stem, network.layers, network.pool, network.head])
        self._transform, self._classify = network.transform, network.classify

    def forward(self, vectors: Tensor) -> Tensor:
        return self._classify(self._transform(vectors), vectors.any(2))


class MaskedPool(nn.Module):
    """The maximum and the mean over a text's tokens. `with_context` first runs a convolution over each three."""

    def __init__(self, width: int, *, with_context: bool) -> None:
        super().__init__()
        self.convolution = nn.Linear(CONTEXT * width, 2 * width) if with_context else None
        self.features = 2 * (2 * width if with_context else width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """`real` is [rows, tokens, 1], and is 0 at padding."""
        kept = real * (torch.rand_like(real) > WORD_DROPOUT) if self.training else real
        x = x * kept  # Padding is then 0, as the convolution's own is.
        if self.convolution:
            x, kept = self.convolution(windows(x, CONTEXT)).relu() * real, real
        # No ReLU's output is below 0, so padding never changes the maximum.
        return torch.cat([x.max(1).values.relu(), x.sum(1) / kept.sum(1).clamp(min=1)], 1)
