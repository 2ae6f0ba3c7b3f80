"""A frozen encoder from Hugging Face, through `transformers`. No code from its repository is ever run."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..core.errors import InputError, first_line, listed
from ..inputs.encodings.text import TextEncoding
from .architecture import PretrainedConfig

# Another attention could be a kernel that is fetched from the hub, or one that has no ONNX form.
MODEL_OPTIONS = {"trust_remote_code": False, "attn_implementation": "eager", "dtype": "float32"}


class PretrainedEncoder(nn.Module):
    def __init__(self, model: Any, config: PretrainedConfig) -> None:
        super().__init__()
        self.config, self.pad_id, self.features = (
            config,
            config.pad_id,
            int(model.config.hidden_size),
        )
        self.model = (
            (model.get_encoder() if model.config.is_encoder_decoder else model)
            .eval()
            .requires_grad_(False)
        )
        self.model.config.use_cache = False

    @classmethod
    def from_config(cls, config: PretrainedConfig) -> Self:
        """Builds it with random weights."""
        from transformers import AutoConfig, AutoModel

        settings: dict[str, Any] = config.config
        return cls(AutoModel.from_config(AutoConfig.for_model(**settings), **MODEL_OPTIONS), config)

    def train(self, mode: bool = True) -> Self:
        """It is frozen, so its dropout stays off."""
        return super().train(False)

    def is_real(self, ids: Tensor) -> Tensor:
        return ids != self.pad_id

    def forward(self, ids: Tensor) -> Tensor:
        """Takes [rows, tokens], and gives [rows, tokens, features]."""
        vectors: Tensor = self.model(
            input_ids=ids, attention_mask=self.is_real(ids).long()
        ).last_hidden_state
        return vectors


def load_pretrained(name: str, max_length: int) -> tuple[PretrainedEncoder, TextEncoding]:
    """Loads an encoder and its tokenizer, by a name on the hub or from a folder."""
    from tokenizers import normalizers
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    if not Path(name).is_dir() and (Path(name).exists() or name.startswith((".", "/", "~"))):
        raise InputError(
            f"--encoder is {name}, which is not a folder; give one that save_pretrained wrote, or a name"
        )
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if getattr(config, "quantization_config", None):
            raise ValueError("it is quantised, and only float32 is supported")
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        with _quiet():
            model, loading = AutoModel.from_pretrained(
                name, output_loading_info=True, **MODEL_OPTIONS
            )
        backend = tokenizer.backend_tokenizer
    except Exception as error:  # From the hub, the files or the model's class.
        cause = (
            "it needs code from its repository, which is never run"
            if "trust_remote_code" in str(error)
            else ""
        )
        raise InputError(
            f"the encoder {name} cannot be loaded: {cause or first_line(error)}"
        ) from None
    # Either fault would leave a model that runs, and knows nothing.
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise InputError(f"the encoder {name} has no weights for {listed(missing, 3)}")
    if backend.get_vocab_size() <= len(tokenizer.all_special_tokens):
        raise InputError(
            f"the encoder {name} has no tokenizer; save one beside it with save_pretrained"
        )
    if (
        pad_id := tokenizer.eos_token_id
        if tokenizer.pad_token_id is None
        else tokenizer.pad_token_id
    ) is None:
        raise InputError(f"the tokenizer of {name} has no token to pad with")

    backend.no_padding()
    backend.no_truncation()
    backend.normalizer = normalizers.Sequence(
        [normalizers.NFC(), *filter(None, [backend.normalizer])]
    )
    settings = {
        key: value
        for key, value in json.loads(config.to_json_string(False)).items()
        if key[0] != "_"
    }
    encoder = PretrainedEncoder(
        model, PretrainedConfig(name=Path(name).name, config=settings, pad_id=pad_id)
    )
    # RoBERTa and its like start their positions at 2.
    positions = getattr(config, "max_position_embeddings", None) or max_length + 2
    limit = tokenizer.model_max_length if tokenizer.model_max_length <= positions else positions - 2
    try:
        with torch.no_grad():
            encoder(torch.tensor([[0, max(backend.get_vocab().values())]]))
    except Exception as error:
        raise InputError(
            f"{name} does not run as a text encoder on its tokenizer's ids: {first_line(error)}"
        ) from None
    return encoder, TextEncoding.of_tokenizer(backend.to_str(), min(max_length, limit))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hides the report of the weights that only a task's head uses."""
    from transformers.utils import logging

    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)
