"""`Tokenizing`: how texts become a source's inputs, by its tokenizer, checkpoint or bundle."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ...bundle.format.manifest import Manifest, make_signature
from ...core.batch import Batch
from ...core.errors import InputError, listed, quoted
from ...core.input_spec import VARIABLE, InputSpec, Role
from ...core.sequences import SequenceAxis
from ...core.types import Array, Shape
from ...inputs.encodings.text import TextEncoding, as_text
from ...inputs.encodings.tokenizers import SubwordTokenizer
from ...inputs.encodings.tokens import TokenField, TokenInputs, split_ids
from ...inputs.readers.dataset import Parameters, TextRecords
from ..options import InputOptions
from .tokenizer_file import round_up

# Bounds on the lengths of the real rows that are verified. The extreme lengths are verified too.
MIN_ROW_TOKENS = 4
MAX_ROW_TOKENS = 64
MIN_ROW_CHARACTERS = 10
MAX_ROW_CHARACTERS = 32
# A `head_mask` or a `global_attention_mask` is not about padding, nor is `max_len` a row's length.
MASK_NAME = re.compile(r"(?!.*(head|special|global)).*mask.*", re.IGNORECASE)
LENGTHS_NAME = re.compile(r"(?!.*(max|min))(.*_)?len(s|gths?)?", re.IGNORECASE)
TOKEN_TYPES_NAME = re.compile(r".*(type|segment).*", re.IGNORECASE)
SPECIAL_TOKENS_NAME = re.compile(r".*special.*", re.IGNORECASE)
CHARACTERS_NAME = re.compile(r".*(char|letter).*", re.IGNORECASE)


@dataclass(frozen=True)
class Tokenizing:
    encoding: TextEncoding
    pad_ids: Mapping[str, int | None]
    """For each parameter that takes ids, in the encoding's order."""
    fixed_length: int | None = None
    """What every text is padded to, if anything."""
    options: InputOptions = field(default_factory=InputOptions)
    """The user's, which may name a mask or lengths."""
    has_limit: bool = True
    """False if the encoding's `max_length` is only our default."""
    fixed_widths: Mapping[str, int] = field(default_factory=dict)
    """What every word's characters are padded to, for the parameters that have such a length."""
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """Of a row, by parameter, where that is known."""

    @classmethod
    def of_bundle(cls, manifest: Manifest, options: InputOptions) -> Self | None:
        encoding = as_text(manifest.encoding)
        if encoding is None:
            return None
        ids = encoding.ids_inputs(make_signature(manifest.inputs, manifest.axes))
        length = ids[0].shape[0]
        shapes = {each.parameter: each.shape for each in manifest.inputs}
        widths = {each.parameter: shapes[each.parameter][1] for each in encoding.spelled_inputs}
        return cls(
            encoding,
            pad_ids={spec.parameter: spec.pad_id for spec in ids},
            fixed_length=None if length == VARIABLE else length,
            options=options,
            fixed_widths={name: width for name, width in widths.items() if width != VARIABLE},
            shapes=shapes,
        )

    def with_shapes(self, shapes: Mapping[str, Shape]) -> Self:
        """A bundle or a checkpoint has settled its shapes already."""
        return self

    def for_parameters(self, parameters: Sequence[str]) -> Self:
        """Gives a lone input of ids the name that a source has for it."""
        if len(self.pad_ids) > 1:
            if not self.pad_ids.keys() <= set(parameters):
                raise InputError(
                    f"the bundle takes ids in {listed(list(self.pad_ids), 20)}, "
                    f"and its source takes {listed(parameters, 20)}"
                )
            return self
        [own] = self.pad_ids
        first = parameters[0]
        inputs = [
            each.model_copy(update={"parameter": first}) for each in self.encoding.word_inputs
        ]
        return replace(
            self,
            encoding=self.encoding.model_copy(update={"word_inputs": tuple(inputs)}),
            pad_ids={first: self.pad_ids[own]},
            fixed_widths={first: self.fixed_widths[own]} if self.fixed_widths else {},
        )

    def encode(self, records: TextRecords, indices: Array) -> Array:
        """Returns some texts' ids, in which all words have one number of characters."""
        encoding = self.encoding
        varying = [
            each for each in encoding.spelled_inputs if each.parameter not in self.fixed_widths
        ]
        for each in varying:
            longest = min(each.max_length, MAX_ROW_CHARACTERS)
            encoding = encoding.with_word_input(each.parameter, max_length=longest, cuts=True)
        ids = records.encode(encoding, indices).rows
        if not varying:
            return ids
        for each in varying:
            part = list(self.pad_ids).index(each.parameter)
            width = max(MIN_ROW_CHARACTERS, *(split_ids(row)[part].shape[1] for row in ids))
            encoding = encoding.with_word_input(each.parameter, padded_length=width)
        return records.encode(encoding, indices).rows

    def arrays(self, ids: Array, parameters: Parameters) -> dict[str, Array]:
        """Returns tokenized texts as rows of one length, by parameter."""
        for each in self.encoding.spelled_inputs:
            if each.pad_id is None:
                raise no_pad_id(each.parameter)
        longest = max(MIN_ROW_TOKENS, *map(len, ids))
        length = self.fixed_length or min(longest, MAX_ROW_TOKENS, self.encoding.max_length)
        parts = zip(self.pad_ids, split_ids(ids[0]), strict=True)
        shapes = {name: (length, *part.shape[1:]) for name, part in parts}
        specs = {name: self._spec(name, shapes) for name in self._parameters_to_fill(parameters)}
        first = next(iter(specs))
        axis = SequenceAxis(
            members=((first, 1),),
            min_length=length,
            max_length=length,
            usual_length=length,
            markers=(first,),
        )
        others = [name for name in specs if name not in shapes]
        fields = {name: self._field(name) for name in others if self._role(name) == "values"}
        inputs = TokenInputs(specs, list(shapes), axis, fields, self.encoding.pads_start)
        # With nothing to pad with, a short text is repeated.
        is_repeated = None in self.pad_ids.values()
        rows = [np.resize(row, length) if is_repeated else row[:length] for row in ids]
        return Batch.concatenate([Batch(inputs.arrays(row)) for row in rows]).arrays

    def implied_options(self, parameters: Collection[str], *, from_texts: bool) -> InputOptions:
        """Returns the options that the tokenizer implies. Rows of ids imply no variable length."""
        variable = []
        if from_texts and not self.fixed_length:
            variable += [f"{name}:1" for name in self.pad_ids]
        for each in self.encoding.spelled_inputs:
            if from_texts and each.parameter not in self.fixed_widths:
                variable.append(f"{each.parameter}:2")
        max_length = round_up(self.encoding.max_length, self.encoding.pad_multiple)
        return InputOptions(
            variable=variable,
            max_length=max_length if self.has_limit else None,
            pad_id={name: pad_id for name, pad_id in self.pad_ids.items() if pad_id is not None},
            mask=[name for name in parameters if self._role(name) == "mask"],
            lengths=[name for name in parameters if self._role(name) == "lengths"],
        )

    def encoding_for(self, ids: Array) -> TextEncoding:
        """Returns the encoding for data that is rows of ids, which say how long a text may be."""
        tokens = ids.shape[1] if self.encoding.word_inputs else ids[0].size
        max_length = self.options.max_length or tokens
        return self.encoding.model_copy(update={"max_length": max_length, "pad_multiple": 1})

    def _parameters_to_fill(self, parameters: Parameters) -> list[str]:
        """Returns those that are required or flagged, and others that the tokenizer can fill."""
        flagged = (*self.pad_ids, *self.options.mask, *self.options.lengths)
        names = [*parameters.required, *(name for name in parameters.optional if name in flagged)]
        for name in sorted(parameters.optional, key=lambda name: "pad" not in name.lower()):
            is_marker = self._role(name) != "values"
            has_new_job = is_marker and self._job(name) not in map(self._job, names)
            if has_new_job or (TOKEN_TYPES_NAME.fullmatch(name) and self._has_token_types()):
                names.append(name)
        return [name for name in (*parameters.required, *parameters.optional) if name in names]

    def _job(self, name: str) -> tuple[Role, bool]:
        return self._role(name), self._is_for_characters(name)

    def _is_for_characters(self, name: str) -> bool:
        """Returns whether a mask or lengths tell a word's characters, and not a text's words."""
        if not self.encoding.spelled_inputs:
            return False
        if name in self.shapes:
            axes = sum(size != 1 for size in self.shapes[name])
            return axes == (2 if self._role(name) == "mask" else 1)
        return bool(CHARACTERS_NAME.fullmatch(name))

    def _role(self, name: str) -> Role:
        if name in self.pad_ids:
            return "values"
        if name in self.options.lengths:
            return "lengths"
        if name in self.options.mask:
            return "mask"
        if LENGTHS_NAME.fullmatch(name):
            return "lengths"
        return "mask" if MASK_NAME.fullmatch(name) else "values"

    def _spec(self, name: str, ids: Mapping[str, Shape]) -> InputSpec:
        """`ids` has a row's shape in each input that takes ids."""
        if name in ids:
            pad_id = self.pad_ids[name]
            return InputSpec(name, ids[name], self.encoding, dtype="int64", pad_id=pad_id)
        role = self._role(name)
        shape = max(ids.values(), key=len)
        if not self._is_for_characters(name):
            shape = shape[:1]
        elif role != "mask":
            raise cannot_fill(name)
        if role == "lengths":
            return InputSpec(name, (), self.encoding, dtype="int64", role=role)
        if role == "mask":
            # As with `src_key_padding_mask`, one that is named for the padding is true there.
            pad_id = int("pad" in name.lower())
            return InputSpec(name, shape, self.encoding, dtype="bool", role=role, pad_id=pad_id)
        return InputSpec(name, shape, self.encoding, dtype="int64")

    def _has_token_types(self) -> bool:
        if self.encoding.word_inputs:
            return False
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


def cannot_fill(parameter: str) -> InputError:
    return InputError(
        f"the model's input {quoted(parameter)} cannot be made from a text. If it takes ids, give "
        f"it a file with --tokenizer {parameter}:FILE. Any other must be a --mask, a text's "
        "--lengths, its token types, or the mask of special tokens; compute the rest, such as each "
        "word's length, from the ids in the model's forward"
    )


def no_pad_id(parameter: str) -> InputError:
    return InputError(
        f"nothing tells which id pads a word's characters in {quoted(parameter)}; "
        f"pass it, as in --pad-id {parameter}:0"
    )
