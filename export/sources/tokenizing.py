"""`Tokenizing`: how texts become a source's inputs, as its tokenizer, its checkpoint or its bundle says."""

import json
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationError

from ...bundle.format.manifest import Manifest
from ...bundle.format.store import TOKENIZER
from ...core.batch import Batch
from ...core.defaults import DEFAULT_MAX_LENGTH
from ...core.errors import InputError, quoted
from ...core.input_spec import VARIABLE, DType, InputSpec, Role
from ...core.record import Record
from ...core.sequences import SequenceAxis
from ...core.tokens import TokenField, TokenInputs
from ...core.types import Array
from ...inputs.encodings.text import TextEncoding
from ...inputs.encodings.tokenizers import SubwordTokenizer
from ...inputs.readers.dataset import Parameters
from ..options import MAX_MAX_LENGTH, InputOptions

MIN_ROW_TOKENS, MAX_ROW_TOKENS = 4, 64
"""Bounds on the length of the real rows that an export is verified on. The extreme lengths are verified too."""
PAD_TOKENS = ("[PAD]", "<pad>", "<PAD>", "[pad]")
# A `head_mask` or a `global_attention_mask` is not about padding, and a `max_len` is not a row's length.
MASK_NAME = re.compile(r"(?!.*(head|special|global)).*mask.*")
LENGTHS_NAME = re.compile(r"(?!.*(max|min))(.*_)?len(s|gths?)?")
TOKEN_TYPES_NAME = re.compile(r".*(type|segment).*")
SPECIAL_TOKENS_NAME = re.compile(r".*special.*")
CONFIG = "tokenizer_config.json"
"""Where `transformers` keeps the settings that it applies to the tokenizer.json beside it."""


@dataclass(frozen=True)
class Tokenizing:
    encoding: TextEncoding
    pad_id: int | None
    fixed_length: int | None = None
    """What every text is padded to, if anything."""
    options: InputOptions = InputOptions()  # noqa: RUF009
    """The user's, which may name a mask or lengths."""
    has_limit: bool = True
    """False if the encoding's `max_length` is only our default."""

    @classmethod
    def of_file(cls, path: Path, options: InputOptions) -> Self:
        path = path / TOKENIZER if path.is_dir() else path
        stored = _read_json(path)
        tokenizer = SubwordTokenizer(json.dumps(stored), str(path))
        config = _Config.beside(path)
        padding = tokenizer.padding
        multiple = 1 if options.variable else padding.get("pad_to_multiple_of") or 1
        fixed_length = None
        if padding.get("length") and not options.variable:
            fixed_length = _round_up(padding["length"], multiple)
        limit = (
            options.max_length
            or tokenizer.truncation.get("max_length")
            or fixed_length
            or config.max_length
        )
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
        encoding = encoding.model_copy(
            update={"pads_start": pads_start, "pad_multiple": 1 if fixed_length else multiple}
        )
        own_pad_ids = [padding.get("pad_id"), *map(tokenizer.vocabulary.get, PAD_TOKENS)]
        pad_ids = [pad_id for _, pad_id in options.pad_ids] + [
            pad_id for pad_id in own_pad_ids if pad_id is not None
        ]
        return cls(
            encoding, next(iter(pad_ids), None), fixed_length, options, has_limit=limit is not None
        )

    @classmethod
    def of_bundle(cls, manifest: Manifest, options: InputOptions) -> Self | None:
        first = manifest.inputs[0]
        if manifest.text is None:
            return None
        return cls(
            manifest.text,
            first.pad_id,
            None if VARIABLE in first.shape else first.shape[0],
            options,
        )

    def arrays(self, ids: Array, parameters: Parameters) -> dict[str, Array]:
        """Returns tokenized texts as rows of one length, by parameter."""
        longest = min(max(MIN_ROW_TOKENS, *map(len, ids)), MAX_ROW_TOKENS, self.encoding.max_length)
        length, (first, *others) = (
            self.fixed_length or longest,
            self._parameters_to_fill(parameters),
        )
        specs = {
            first: self._spec(first, (length, *ids[0].shape[1:]), "int64", "values", self.pad_id)
        }
        specs |= {name: self._other_spec(name, length) for name in others}
        axis = SequenceAxis(
            members=((first, 1),),
            min_length=length,
            max_length=length,
            usual_length=length,
            markers=(first,),
        )
        fields = {name: self._field(name) for name in others if self._role(name) == "values"}
        inputs = TokenInputs(
            specs, axis, self.encoding.model_copy(update={"fields": fields, "pad_multiple": 1})
        )
        # With nothing to pad with, a short text is repeated.
        rows = [np.resize(row, length) if self.pad_id is None else row[:length] for row in ids]
        return Batch.concatenate([Batch(inputs.arrays(row)) for row in rows]).arrays

    def implied_options(self, parameters: Collection[str], *, from_texts: bool) -> InputOptions:
        """Returns the options that the tokenizer implies. Rows of ids imply no variable length."""
        first, *others = parameters
        return InputOptions(
            variable=((first, 1),) if from_texts and not self.fixed_length else (),
            max_length=_round_up(self.encoding.max_length, self.encoding.pad_multiple)
            if self.has_limit
            else None,
            pad_ids=() if self.pad_id is None else ((first, self.pad_id),),
            masks=tuple(name for name in others if self._role(name) == "mask"),
            lengths=tuple(name for name in others if self._role(name) == "lengths"),
        )

    def encoding_for(self, ids: Array) -> TextEncoding:
        """Returns the encoding for a model whose data is these rows of ids, which say how long a text may be."""
        max_length = self.options.max_length or ids[0].size
        return self.encoding.model_copy(update={"max_length": max_length, "pad_multiple": 1})

    def _parameters_to_fill(self, parameters: Parameters) -> list[str]:
        """Returns the required and flagged parameters, and each optional one that the tokenizer has values for."""
        flagged = (*self.options.masks, *self.options.lengths)
        names = [*parameters.required, *(name for name in parameters.optional if name in flagged)]
        for name in sorted(parameters.optional, key=lambda name: "pad" not in name.lower()):
            if self._role(name) not in ("values", *map(self._role, names[1:])) or (
                TOKEN_TYPES_NAME.fullmatch(name.lower()) and self._has_token_types
            ):
                names.append(name)
        return [name for name in (*parameters.required, *parameters.optional) if name in names]

    def _role(self, name: str) -> Role:
        if name in self.options.lengths or (
            name not in self.options.masks and LENGTHS_NAME.fullmatch(name.lower())
        ):
            return "lengths"
        return (
            "mask" if name in self.options.masks or MASK_NAME.fullmatch(name.lower()) else "values"
        )

    def _other_spec(self, name: str, length: int) -> InputSpec:
        if (role := self._role(name)) == "lengths":
            return self._spec(name, (), "int64", role, None)
        if (
            role == "mask"
        ):  # As `src_key_padding_mask` is, one that is named for the padding is true there.
            return self._spec(name, (length,), "bool", role, int("pad" in name.lower()))
        return self._spec(name, (length,), "int64", role, None)

    @property
    def _has_token_types(self) -> bool:
        types = self._field("token_type_ids")
        return any((*types.before, types.text, *types.after, types.padding))

    def _field(self, name: str) -> TokenField:
        tokenizer = self.encoding.loaded_tokenizer
        if isinstance(tokenizer, SubwordTokenizer) and SPECIAL_TOKENS_NAME.fullmatch(name.lower()):
            return tokenizer.special_tokens_mask
        if isinstance(tokenizer, SubwordTokenizer) and TOKEN_TYPES_NAME.fullmatch(name.lower()):
            return tokenizer.token_types
        raise cannot_fill(name)

    def _spec(
        self, name: str, shape: tuple[int, ...], dtype: DType, role: Role, pad_id: int | None
    ) -> InputSpec:
        return InputSpec(name, shape, self.encoding, dtype=dtype, role=role, pad_id=pad_id)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"the tokenizer {path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{path} is not JSON; --tokenizer takes what Tokenizer.save or save_pretrained writes"
        ) from None


class _Config(Record):
    """The settings of a tokenizer_config.json that change a text's ids."""

    model_max_length: float | None = Field(default=None, gt=0)
    padding_side: str = "right"
    truncation_side: str = "right"

    @classmethod
    def beside(cls, tokenizer: Path) -> Self:
        path = tokenizer.with_name(CONFIG)
        try:
            return cls.model_validate(_read_json(path)) if path.is_file() else cls()
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{path} is not valid: {problem['loc']}: {problem['msg']}") from None

    @property
    def max_length(self) -> int | None:
        """`transformers` writes a huge number for none."""
        length = self.model_max_length
        return int(length) if length and length <= MAX_MAX_LENGTH else None


def _round_up(length: int, multiple: int) -> int:
    return math.ceil(length / multiple) * multiple


def cannot_fill(parameter: str) -> InputError:
    return InputError(
        f"the model's input {quoted(parameter)} cannot be made from a text. The first input takes the ids, and any "
        "other must be their --mask, their --lengths, their token types, or the mask of special tokens"
    )
