"""`Tokenizing`: how texts become a source's inputs, as its tokenizer, its checkpoint or its bundle says."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ..bundle.format.manifest import Manifest
from ..bundle.format.store import TOKENIZER
from ..core.batch import Batch
from ..core.defaults import DEFAULT_MAX_LENGTH
from ..core.errors import InputError, quoted
from ..core.input_spec import VARIABLE, DType, InputSpec, Role
from ..core.sequences import SequenceAxis
from ..core.tokens import TokenInputs
from ..core.types import Array
from ..inputs.encodings.text import TextEncoding
from ..inputs.encodings.tokenizers import SubwordTokenizer
from ..inputs.readers.dataset import Parameters
from .signature.options import InputOptions

MIN_ROW_TOKENS, MAX_ROW_TOKENS = 4, 64
"""Bounds on the length of the real rows that an export is verified on. The extreme lengths are verified too."""
PAD_TOKENS = ("[PAD]", "<pad>", "<PAD>", "[pad]")
# A `head_mask` is not about padding, and a `max_len` is not a row's length.
MASK_NAME = re.compile(r"(?!.*head).*mask.*")
LENGTHS_NAME = re.compile(r"(?!.*(max|min))(.*_)?len(s|gths?)?")
TOKEN_TYPES_NAME = re.compile(r".*(type|segment).*")


@dataclass(frozen=True)
class Tokenizing:
    encoding: TextEncoding
    pad_id: int | None
    fixed_length: int | None = None
    """What every text is padded to, if anything."""
    options: InputOptions = InputOptions()  # noqa: RUF009
    """The user's, which may name a mask or lengths."""

    @classmethod
    def of_file(cls, path: Path, options: InputOptions) -> Self:
        path = path / TOKENIZER if path.is_dir() else path
        try:
            content = json.dumps(json.loads(path.read_bytes()), ensure_ascii=False, separators=(",", ":"))
        except OSError as error:
            raise InputError(f"the tokenizer {path} cannot be read: {error.strerror}") from None
        except (ValueError, RecursionError):
            raise InputError(f"{path} is not JSON; --tokenizer takes the file that Tokenizer.save writes") from None
        tokenizer = SubwordTokenizer(content, str(path))
        padding, vocabulary = tokenizer.padding, tokenizer.vocabulary
        fixed_length = None if options.variable else padding.get("length")
        own_length = tokenizer.truncation.get("max_length") or fixed_length or DEFAULT_MAX_LENGTH
        encoding = TextEncoding.of_tokenizer(content, options.max_length or own_length)
        pad_ids = [n for _, n in options.pad_ids] + [padding.get("pad_id"), *map(vocabulary.get, PAD_TOKENS)]
        return cls(
            encoding.model_copy(update={"pads_start": padding.get("direction") == "left"}),
            next((pad_id for pad_id in pad_ids if pad_id is not None), None),
            fixed_length,
            options,
        )

    @classmethod
    def of_bundle(cls, manifest: Manifest, options: InputOptions) -> Self | None:
        first = manifest.inputs[0]
        if manifest.text is None:
            return None
        return cls(manifest.text, first.pad_id, None if VARIABLE in first.shape else first.shape[0], options)

    def arrays(self, ids: Array, parameters: Parameters) -> dict[str, Array]:
        """Returns tokenized texts as rows of one length, by parameter."""
        longest = min(max(MIN_ROW_TOKENS, *map(len, ids)), MAX_ROW_TOKENS, self.encoding.max_length)
        length, (first, *others) = self.fixed_length or longest, self._parameters_to_fill(parameters)
        specs = {first: self._spec(first, (length, *ids[0].shape[1:]), "int64", "values", self.pad_id)}
        specs |= {name: self._other_spec(name, length) for name in others}
        axis = SequenceAxis(
            members=((first, 1),), min_length=length, max_length=length, usual_length=length, markers=(first,)
        )
        inputs = TokenInputs(specs, axis, self.encoding)
        # With nothing to pad with, a short text is repeated.
        rows = [np.resize(row, length) if self.pad_id is None else row[:length] for row in ids]
        return Batch.concatenate([Batch(inputs.arrays(row)) for row in rows]).arrays

    def implied_options(self, parameters: Collection[str], *, from_texts: bool) -> InputOptions:
        """Returns the options that the tokenizer implies. Rows of ids imply no variable length."""
        first, *others = parameters
        return InputOptions(
            variable=((first, 1),) if from_texts and not self.fixed_length else (),
            max_length=self.encoding.max_length,
            pad_ids=() if self.pad_id is None else ((first, self.pad_id),),
            masks=tuple(name for name in others if self._role(name) == "mask"),
            lengths=tuple(name for name in others if self._role(name) == "lengths"),
        )

    def encoding_for(self, ids: Array) -> TextEncoding:
        """Returns the encoding for a model whose data is these rows of ids, which say how long a text may be."""
        return self.encoding.model_copy(update={"max_length": self.options.max_length or ids[0].size})

    def _parameters_to_fill(self, parameters: Parameters) -> list[str]:
        """Returns the required and flagged parameters, and an optional mask or lengths if they include none."""
        flagged = (*self.options.masks, *self.options.lengths)
        names = [*parameters.required, *(name for name in parameters.optional if name in flagged)]
        for name in sorted(parameters.optional, key=lambda name: "pad" not in name.lower()):
            if self._role(name) not in ("values", *map(self._role, names[1:])):
                names.append(name)
        return [name for name in (*parameters.required, *parameters.optional) if name in names]

    def _role(self, name: str) -> Role:
        if name in self.options.lengths or (name not in self.options.masks and LENGTHS_NAME.fullmatch(name.lower())):
            return "lengths"
        return "mask" if name in self.options.masks or MASK_NAME.fullmatch(name.lower()) else "values"

    def _other_spec(self, name: str, length: int) -> InputSpec:
        if (role := self._role(name)) == "lengths":
            return self._spec(name, (), "int64", role, None)
        if role == "mask":  # As `src_key_padding_mask` is, one that is named for the padding is true there.
            return self._spec(name, (length,), "bool", role, int("pad" in name.lower()))
        if not TOKEN_TYPES_NAME.fullmatch(name.lower()):
            raise cannot_fill(name)
        return self._spec(name, (length,), "int64", role, None)

    def _spec(self, name: str, shape: tuple[int, ...], dtype: DType, role: Role, pad_id: int | None) -> InputSpec:
        return InputSpec(name, shape, self.encoding, dtype=dtype, role=role, pad_id=pad_id)


def cannot_fill(parameter: str) -> InputError:
    return InputError(
        f"the model's input {quoted(parameter)} cannot be made from a text. The first input takes the ids, and any "
        "other must be their --mask, their --lengths, or token types that are all 0"
    )
