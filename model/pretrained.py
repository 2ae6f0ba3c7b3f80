"""A frozen text encoder from Hugging Face. No code from its repository is ever run."""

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

MODEL_OPTIONS = {
    "trust_remote_code": False,
    # Another attention could be a kernel that is fetched from the hub, or have no ONNX form.
    "attn_implementation": "eager",
    # So could the experts that a config.json asks for. The default ones are PyTorch's own.
    "experts_implementation": None,
    "dtype": "float32",
}
ALWAYS_FETCH_KERNELS = frozenset({"mra", "rwkv", "sam3_video", "yoso"})
"""The types of model that fetch a kernel from the hub where there is CUDA, whatever the options."""


class PretrainedEncoder(nn.Module):
    def __init__(self, model: Any, config: PretrainedConfig) -> None:
        super().__init__()
        self.config = config
        self.features = int(model.config.hidden_size)
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        self.model = model.eval().requires_grad_(False)
        self.model.config.use_cache = False

    @classmethod
    def from_config(cls, config: PretrainedConfig) -> Self:
        """Builds it with random weights."""
        from transformers import AutoConfig, AutoModel

        settings: dict[str, Any] = config.config
        model_config = AutoConfig.for_model(**settings)
        _refuse_own_kernels(model_config)
        # Unlike from_pretrained, this swaps no layer for a kernel, and takes no `use_kernels`.
        model = AutoModel.from_config(model_config, **MODEL_OPTIONS)
        return cls(model, config)

    def train(self, mode: bool = True) -> Self:
        """Keeps dropout off, since the encoder is frozen."""
        return super().train(False)

    def is_real(self, ids: Tensor) -> Tensor:
        return ids != self.config.pad_id

    def forward(self, ids: Tensor) -> Tensor:
        """Takes [rows, tokens], and gives [rows, tokens, features]."""
        mask = self.is_real(ids).long()
        vectors: Tensor = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return vectors


def load_pretrained(name: str, max_length: int) -> tuple[PretrainedEncoder, TextEncoding]:
    """Loads an encoder and its tokenizer, by a name on the hub or from a folder."""
    config, tokenizer, model = _load(name)
    backend = tokenizer.backend_tokenizer
    # Without its files, transformers makes a tokenizer that runs and knows no word.
    if backend.get_vocab_size() <= len(tokenizer.all_special_tokens):
        raise InputError(
            f"the encoder {name} has no tokenizer; save one beside it with save_pretrained"
        )
    pad_id = tokenizer.pad_token_id
    if pad_id is None:
        pad_id = tokenizer.eos_token_id
    if pad_id is None:
        raise InputError(f"the tokenizer of {name} has no token to pad with")

    settings = json.loads(config.to_json_string(use_diff=False))
    public = {key: value for key, value in settings.items() if not key.startswith("_")}
    stored = PretrainedConfig(name=Path(name).name, config=public, pad_id=pad_id)
    encoder = PretrainedEncoder(model, stored)
    try:
        with torch.no_grad():
            encoder(torch.tensor([[0, max(backend.get_vocab().values())]]))
    except Exception as error:
        raise InputError(
            f"{name} does not run as a text encoder on its tokenizer's ids: {first_line(error)}"
        ) from None

    positions = getattr(config, "max_position_embeddings", None) or max_length + 2
    limit = tokenizer.model_max_length
    if limit > positions:
        # RoBERTa and its like start their positions at 2.
        limit = positions - 2
    return encoder, TextEncoding.of_tokenizer(_tokenizer_json(backend), min(max_length, limit))


def _load(name: str) -> tuple[Any, Any, Any]:
    """Returns the configuration, the tokenizer and the model, as transformers has them."""
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    is_path = Path(name).exists() or name.startswith((".", "/", "~"))
    if is_path and not Path(name).is_dir():
        raise InputError(
            f"--encoder is {name}, which is not a folder; "
            "give one that save_pretrained wrote, or a name"
        )
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if getattr(config, "quantization_config", None):
            raise ValueError("it is quantised, and only float32 is supported")
        _refuse_own_kernels(config)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError("its tokenizer cannot be saved as a tokenizer.json")
        # A pooler that the files lack is drawn at random, and stored although it is not used.
        with _quiet(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            model, loading = AutoModel.from_pretrained(
                name, output_loading_info=True, use_kernels=False, **MODEL_OPTIONS
            )
    except Exception as error:  # From the hub, the files or the model's class.
        cause = first_line(error)
        if "trust_remote_code" in str(error):
            cause = "it needs code from its repository, which is never run"
        raise InputError(f"the encoder {name} cannot be loaded: {cause}") from None
    # Missing weights are left random, which gives a model that runs and knows nothing.
    missing = sorted(key for key in loading["missing_keys"] if "pooler" not in key)
    if missing:
        raise InputError(f"the encoder {name} has no weights for {listed(missing, 3)}")
    return config, tokenizer, model


def _refuse_own_kernels(config: Any) -> None:
    """Refuses a model that would download and run code, or that has such a part."""
    if config.model_type in ALWAYS_FETCH_KERNELS and torch.cuda.is_available():
        raise InputError(
            f"a model of type {config.model_type} downloads a kernel and runs it where there is a "
            "GPU; hide the GPU with CUDA_VISIBLE_DEVICES=-1, or use another encoder"
        )
    for name in config.sub_configs:
        part = getattr(config, name, None)
        if part is not None:
            _refuse_own_kernels(part)


def _tokenizer_json(backend: Any) -> str:
    """Returns a tokenizer's file, set to compose accents first, and neither to pad nor to cut."""
    from tokenizers import normalizers

    backend.no_padding()
    backend.no_truncation()
    steps = [normalizers.NFC()]
    if backend.normalizer:
        steps.append(backend.normalizer)
    backend.normalizer = normalizers.Sequence(steps)
    return str(backend.to_str())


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
