"""What training on text adds: choosing the encoder, and running a frozen one only once."""

from functools import partial

from rich.progress import Progress
from torch import nn

from ..core.defaults import DEFAULT_MAX_TOKENS
from ..core.errors import InputError
from ..core.types import StrPath
from ..inputs.encodings.text import TextEncoding
from .architecture import Kind
from .batches import SequenceSplit, Split
from .network import Classifier
from .pretrained import PretrainedEncoder, load_pretrained
from .splits import Splits
from .text_network import AfterEncoder, TextClassifier

MIN_TOKENS, MAX_TOKENS = 4, 4096


def choose_encoder(
    column: str | None, encoder: StrPath | None, max_length: int | None, arch: Kind
) -> tuple[PretrainedEncoder | None, TextEncoding | None]:
    """Returns the pretrained encoder, if one is named, and the encoding of a text model."""
    if column is None:
        if encoder is not None or max_length is not None:
            raise InputError("--encoder and --max-length are for text; name its column with --text")
        return None, None
    if arch != "dense":
        raise InputError(f"--arch is {arch}, and a text has a network of its own; leave out --arch")
    if (
        not MIN_TOKENS
        <= (max_length := DEFAULT_MAX_TOKENS if max_length is None else max_length)
        <= MAX_TOKENS
    ):
        raise InputError(
            f"--max-length is {max_length}; it must be from {MIN_TOKENS} to {MAX_TOKENS}"
        )
    return (
        (None, TextEncoding(max_length=max_length))
        if encoder is None
        else load_pretrained(str(encoder), max_length)
    )


def trainable_part(
    network: Classifier, splits: Splits, bar: Progress
) -> tuple[nn.Module, Split, Split]:
    """Returns what there is to train, with its training and validation rows. A frozen encoder runs only here, once."""
    if not (isinstance(network, TextClassifier) and network.architecture.pretrained):
        return network, splits.train, splits.validation
    encoder, device = network.encoder, next(network.parameters()).device
    on_rows = partial(
        bar.advance,
        bar.add_task("encoding the texts", total=len(splits.train) + len(splits.validation)),
    )

    def encoded(split: Split) -> Split:
        assert isinstance(split, SequenceSplit)
        return split.encoded(lambda ids: encoder(ids.to(device)), encoder.features, on_rows)

    return AfterEncoder(network), encoded(splits.train), encoded(splits.validation)
