"""The text classifier: an encoder, highway layers on each token, and pooling. Padding never changes its answer."""

from torch import Tensor, nn

from .architecture import Architecture
from .encoders import CharacterCnn
from .layers import highway_stack, plain_layer
from .pretrained import PretrainedEncoder

CONTEXT_FEATURES = 256
ENCODER_DROPOUT = 0.1
WORD_DROPOUT = 0.1


class TextClassifier(nn.Module):
    """Takes ids, padded with `encoder.pad_id`, and gives logits."""

    def __init__(self, architecture: Architecture, encoder: PretrainedEncoder | None = None) -> None:
        super().__init__()
        self.architecture = a = architecture
        self.encoder = encoder or (PretrainedEncoder.from_config(a.pretrained) if a.pretrained else CharacterCnn())
        self.stem = nn.Sequential(
            nn.Dropout(ENCODER_DROPOUT), plain_layer(self.encoder.features, a.width, a.activation)
        )
        self.layers = highway_stack(a)
        self.pool = MeanPool(a.width) if a.pretrained else ContextPool(a.width)
        self.head = nn.Sequential(nn.Dropout(a.dropout), nn.Linear(self.pool.features, a.classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.encoder(x), self.encoder.is_real(x))

    def classify(self, vectors: Tensor, is_real: Tensor) -> Tensor:
        logits: Tensor = self.head(self.pool(self.layers(self.stem(vectors)), is_real.unsqueeze(2).to(vectors.dtype)))
        return logits


class AfterEncoder(nn.Module):
    """The same classifier on vectors that its frozen encoder gave earlier, padded with zeros."""

    def __init__(self, network: TextClassifier) -> None:
        super().__init__()
        self.trained = nn.ModuleList([network.stem, network.layers, network.pool, network.head])
        self._classify = network.classify

    def forward(self, vectors: Tensor) -> Tensor:
        return self._classify(vectors, vectors.any(2))


class MeanPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.features = width

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """`real` is [rows, tokens, 1], and is 0 at padding."""
        return (x * real).sum(1) / real.sum(1)


class ContextPool(nn.Module):
    """A convolution over each three words, and then the maximum over the text. It is for words with no context."""

    features = CONTEXT_FEATURES

    def __init__(self, width: int) -> None:
        super().__init__()
        self.word_dropout = nn.Dropout1d(WORD_DROPOUT)
        self.convolution = nn.Conv1d(width, CONTEXT_FEATURES, 3, padding=1)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        # Padding is 0 going in, as the convolution's own is. It is 0 coming out, which no ReLU's output is below.
        context: Tensor = self.convolution(self.word_dropout(x * real).transpose(1, 2)).relu()
        return (context * real.transpose(1, 2)).max(2).values
