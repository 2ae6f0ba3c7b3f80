"""`TokenizerFile`: one file of `--tokenizer`, with the settings that are saved beside it."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError

from ...core.errors import InputError, first_line
from ...core.record import Record
from ...inputs.encodings.text import TOKENIZER
from ...inputs.encodings.tokenizers import SubwordTokenizer
from ..options import MAX_MAX_LENGTH
from .vocabularies import VOCABULARY_FILES, are_characters, refuse_vocabulary

PAD_TOKENS = ("[PAD]", "<pad>", "<PAD>", "[pad]")
CONFIG = "tokenizer_config.json"
"""Where `transformers` keeps the settings that it applies to the tokenizer.json beside it."""


class Config(Record):
    """The settings of a tokenizer_config.json that change a text's ids."""

    model_max_length: float | None = Field(default=None, gt=0)
    padding_side: str = "right"
    truncation_side: str = "right"

    @classmethod
    def beside(cls, tokenizer: Path) -> Self:
        path = tokenizer.with_name(CONFIG)
        if not path.is_file():
            return cls()
        try:
            return cls.model_validate(_as_json(_read(path), path))
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{path} is not valid: {problem['loc']}: {problem['msg']}") from None

    @property
    def max_length(self) -> int | None:
        """None where `transformers` has written a huge number."""
        length = self.model_max_length
        return int(length) if length and length <= MAX_MAX_LENGTH else None


@dataclass(frozen=True)
class TokenizerFile:
    path: Path
    stored: dict[str, Any]
    tokenizer: SubwordTokenizer
    config: Config

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a file, or the tokenizer.json of a folder."""
        if path.is_dir():
            found = [path / name for name in (TOKENIZER, *VOCABULARY_FILES)]
            path = next(filter(Path.exists, found), path / TOKENIZER)
        content = _read(path)
        refuse_vocabulary(path, content)
        stored = _as_json(content, path)
        if not (isinstance(stored, dict) and isinstance(stored.get("model"), dict)):
            raise InputError(
                f"{path} is not a tokenizer.json of the tokenizers library, nor a vocabulary to "
                "convert, which is an array of tokens or an object of their whole ids"
            )
        tokenizer = SubwordTokenizer(json.dumps(stored), str(path))
        return cls(path, stored, tokenizer, Config.beside(path))

    @cached_property
    def is_of_characters(self) -> bool:
        return are_characters(self.tokenizer.vocabulary)

    @property
    def pad_id(self) -> int | None:
        own = [
            self.tokenizer.padding.get("pad_id"),
            *map(self.tokenizer.vocabulary.get, PAD_TOKENS),
        ]
        return next((each for each in own if each is not None), None)

    @property
    def pad_multiple(self) -> int:
        return self.tokenizer.padding.get("pad_to_multiple_of") or 1

    @property
    def fixed_length(self) -> int | None:
        """What it pads to, if that is one length."""
        length = self.tokenizer.padding.get("length")
        return round_up(length, self.pad_multiple) if length else None

    @property
    def truncation(self) -> int | None:
        """What it cuts to."""
        return self.tokenizer.truncation.get("max_length")

    def content(self, **changes: Any) -> str:
        """Returns it as a bundle stores it, with some of its fields changed."""
        return json.dumps(self.stored | changes, ensure_ascii=False, separators=(",", ":"))


def round_up(length: int, multiple: int) -> int:
    return math.ceil(length / multiple) * multiple


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"the tokenizer {path} cannot be read: {error.strerror}") from None


def _as_json(content: bytes, path: Path) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not JSON ({first_line(error)}); --tokenizer takes what Tokenizer.save or "
            "save_pretrained writes"
        ) from None
