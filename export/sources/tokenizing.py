"""`Tokenizing`: how texts become a source's inputs, by its tokenizer, checkpoint or bundle."""

import json
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationError

from ...bundle.format.manifest import Manifest
from ...core.batch import Batch
from ...core.defaults import DEFAULT_MAX_LENGTH
from ...core.errors import InputError, quoted
from ...core.input_spec import VARIABLE, InputSpec, Role
from ...core.record import Record
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ...inputs.encodings.text import TextEncoding, as_text
from ...inputs.encodings.tokenizers import SubwordTokenizer
from ...inputs.encodings.tokens import TokenField, TokenInputs
from ...inputs.readers.dataset import Parameters
from ..options import MAX_MAX_LENGTH, InputOptions

# Bounds on the length of the real rows that are verified. The extreme lengths are verified too.
MIN_ROW_TOKENS = 4
MAX_ROW_TOKENS = 64
PAD_TOKENS = ("[PAD]", "<pad>", "<PAD>", "[pad]")
# A `head_mask` or a `global_attention_mask` is not about padding, nor is `max_len` a row's length.
MASK_NAME = re.compile(r"(?!.*(head|special|global)).*mask.*", re.IGNORECASE)
LENGTHS_NAME = re.compile(r"(?!.*(max|min))(.*_)?len(s|gths?)?", re.IGNORECASE)
TOKEN_TYPES_NAME = re.compile(r".*(type|segment).*", re.IGNORECASE)
SPECIAL_TOKENS_NAME = re.compile(r".*special.*", re.IGNORECASE)
TOKENIZER = "tokenizer.json"
CONFIG = "tokenizer_config.json"
"""Where `transformers` keeps the settings that it applies to the tokenizer.json beside it."""


@dataclass(frozen=True)
class Tokenizing:
    encoding: TextEncoding
    pad_id: int | None
    fixed_length: int | None = None
    """What every text is padded to, if anything."""
    options: InputOptions = field(default_factory=InputOptions)
    """The user's, which may name a mask or lengths."""
    has_limit: bool = True
    """False if the encoding's `max_length` is only our default."""

    @classmethod
    def of_file(cls, path: Path, options: InputOptions) -> Self:
        if path.is_dir():
            path /= TOKENIZER
        stored = _read_json(path)
        tokenizer = SubwordTokenizer(json.dumps(stored), str(path))
        config = _Config.beside(path)
        padding = tokenizer.padding

        multiple = 1
        fixed_length = None
        if not options.variable:
            multiple = padding.get("pad_to_multiple_of") or 1
            if padding.get("length"):
                fixed_length = _round_up(padding["length"], multiple)
                multiple = 1
        own_limit = tokenizer.truncation.get("max_length") or fixed_length or config.max_length
        limit = options.max_length or own_limit
        max_length = limit or DEFAULT_MAX_LENGTH
        if config.truncation_side == "left" and not tokenizer.truncation:
            stored["truncation"] = {
                "direction": "Left",
                "max_length": max_length,
                "strategy": "LongestFirst",
                "stride": 0,
            }

        content = json.dumps(stored, ensure_ascii=False, separators=(",", ":"))
        pads_start = padding.get("direction", config.padding_side) == "left"
        encoding = TextEncoding.of_tokenizer(content, max_length)
        encoding = encoding.model_copy(update={"pads_start": pads_start, "pad_multiple": multiple})
        if options.pad_id:
            _, pad_id = options.pad_ids()[0]
        else:
            own = [padding.get("pad_id"), *map(tokenizer.vocabulary.get, PAD_TOKENS)]
            pad_id = next((each for each in own if each is not None), None)
        return cls(encoding, pad_id, fixed_length, options, has_limit=limit is not None)

    @classmethod
    def of_bundle(cls, manifest: Manifest, options: InputOptions) -> Self | None:
        ids = manifest.inputs[0]
        encoding = as_text(ids.encoding)
        if encoding is None:
            return None
        fixed_length = None if VARIABLE in ids.shape else ids.shape[0]
        return cls(encoding, ids.pad_id, fixed_length, options)

    def arrays(self, ids: Array, parameters: Parameters) -> dict[str, Array]:
        """Returns tokenized texts as rows of one length, by parameter."""
        longest = max(MIN_ROW_TOKENS, *map(len, ids))
        length = self.fixed_length or min(longest, MAX_ROW_TOKENS, self.encoding.max_length)
        first, *others = self._parameters_to_fill(parameters)
        shape = (length, *ids[0].shape[1:])
        specs = {first: InputSpec(first, shape, self.encoding, dtype="int64", pad_id=self.pad_id)}
        specs |= {name: self._other_spec(name, length) for name in others}
        axis = SequenceAxis(
            members=((first, 1),),
            min_length=length,
            max_length=length,
            usual_length=length,
            markers=(first,),
        )
        fields = {name: self._field(name) for name in others if self._role(name) == "values"}
        inputs = TokenInputs(specs, axis, fields, self.encoding.pads_start)
        # With nothing to pad with, a short text is repeated.
        rows = [np.resize(row, length) if self.pad_id is None else row[:length] for row in ids]
        return Batch.concatenate([Batch(inputs.arrays(row)) for row in rows]).arrays

    def implied_options(self, parameters: Collection[str], *, from_texts: bool) -> InputOptions:
        """Returns the options that the tokenizer implies. Rows of ids imply no variable length."""
        first, *others = parameters
        max_length = _round_up(self.encoding.max_length, self.encoding.pad_multiple)
        return InputOptions(
            variable={first: 1} if from_texts and not self.fixed_length else (),
            max_length=max_length if self.has_limit else None,
            pad_id=() if self.pad_id is None else {first: self.pad_id},
            mask=[name for name in others if self._role(name) == "mask"],
            lengths=[name for name in others if self._role(name) == "lengths"],
        )

    def encoding_for(self, ids: Array) -> TextEncoding:
        """Returns the encoding for data that is rows of ids, which say how long a text may be."""
        max_length = self.options.max_length or ids[0].size
        return self.encoding.model_copy(update={"max_length": max_length, "pad_multiple": 1})

    def _parameters_to_fill(self, parameters: Parameters) -> list[str]:
        """Returns those that are required or flagged, and others that the tokenizer can fill."""
        flagged = (*self.options.mask, *self.options.lengths)
        names = [*parameters.required, *(name for name in parameters.optional if name in flagged)]
        for name in sorted(parameters.optional, key=lambda name: "pad" not in name.lower()):
            has_new_role = self._role(name) not in ("values", *map(self._role, names[1:]))
            if has_new_role or (TOKEN_TYPES_NAME.fullmatch(name) and self._has_token_types()):
                names.append(name)
        return [name for name in (*parameters.required, *parameters.optional) if name in names]

    def _role(self, name: str) -> Role:
        if name in self.options.lengths:
            return "lengths"
        if name in self.options.mask:
            return "mask"
        if LENGTHS_NAME.fullmatch(name):
            return "lengths"
        return "mask" if MASK_NAME.fullmatch(name) else "values"

    def _other_spec(self, name: str, length: int) -> InputSpec:
        role = self._role(name)
        if role == "lengths":
            return InputSpec(name, (), self.encoding, dtype="int64", role=role)
        if role == "mask":
            # As with `src_key_padding_mask`, one that is named for the padding is true there.
            pad_id = int("pad" in name.lower())
            return InputSpec(name, (length,), self.encoding, dtype="bool", role=role, pad_id=pad_id)
        return InputSpec(name, (length,), self.encoding, dtype="int64")

    def _has_token_types(self) -> bool:
        types = self._field("token_type_ids")
        return any((*types.before, types.text, *types.after, types.padding))

    def _field(self, name: str) -> TokenField:
        tokenizer = self.encoding.loaded_tokenizer
        if isinstance(tokenizer, SubwordTokenizer):
            if SPECIAL_TOKENS_NAME.fullmatch(name):
                return tokenizer.special_tokens_mask
            if TOKEN_TYPES_NAME.fullmatch(name):
                return tokenizer.token_types
        raise cannot_fill(name)


class _Config(Record):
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
            return cls.model_validate(_read_json(path))
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{path} is not valid: {problem['loc']}: {problem['msg']}") from None

    @property
    def max_length(self) -> int | None:
        """None where `transformers` has written a huge number."""
        length = self.model_max_length
        return int(length) if length and length <= MAX_MAX_LENGTH else None


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"the tokenizer {path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{path} is not JSON; --tokenizer takes what Tokenizer.save or save_pretrained writes"
        ) from None


def _round_up(length: int, multiple: int) -> int:
    return math.ceil(length / multiple) * multiple


def cannot_fill(parameter: str) -> InputError:
    return InputError(
        f"the model's input {quoted(parameter)} cannot be made from a text. The first input takes "
        "the ids, and any other must be their --mask, their --lengths, their token types, or the "
        "mask of special tokens"
    )
