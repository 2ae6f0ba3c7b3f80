"""Encodes a text as its tokens' ids. Training, `predict` and the server all use it."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from ...core.batch import Batch, Encoded, ragged
from ...core.defaults import DEFAULT_MAX_TOKENS
from ...core.encoding import CheckImages, InstanceEncoding, TableColumns, allow_any_images
from ...core.errors import CheckError, InputError, RowWarning, counted, listed, quoted
from ...core.input_spec import InputSpec
from ...core.locations import INSTANCES, Locator, Place
from ...core.sequences import Arrays
from ...core.signature import Signature
from ...core.types import Array
from . import python_values
from .base64_text import B64
from .cells import match_key
from .text_instances import as_string, count_characters, holds_ids, is_ids, is_text
from .tokenizers import CharacterTokenizer, SubwordTokenizer, Tokenized
from .tokens import TokenField, TokenInputs, split_ids
from .words import WordInput, WordTokenizer

USUAL_COLUMN = "text"
TOKENIZER = "tokenizer.json"
MAX_CHARACTERS_PER_TOKEN = 32
"""On average. No more of a text is read, so that the time spent on one is bounded."""
ID_BYTES = 8
# Either is a few milliseconds of work.
MAX_QUICK_TEXTS = 32
MAX_QUICK_CHARACTERS = 4000
PROBE_TEXTS = (
    "It's 9:45, and NASA's $1,200.50 re-entry <b>failed</b>!",
    "Caf\u00e9, cafe\u0301, Stra\u00dfe, \u041c\u0438\u0440, \u0633\u0644\u0627\u0645, "
    "\u0939\u093f\u0902",
    "\u4e16\u754c \u3053\u3093 \U0001f44d\U0001f3fd\ta\nb",
)


class TextEncoding(InstanceEncoding):
    """A text becomes tokens: words as their code points, or by the bundle's tokenizer files."""

    kind_name: ClassVar[str] = "texts"
    has_scale: ClassVar[bool] = False
    has_tokens: ClassVar[bool] = True
    takes_records: ClassVar[bool] = True
    example_json: ClassVar[str] = '"Some text"'
    misfit_hint: ClassVar[str] = (
        "Is it this model's tokenizer? If the model takes only one length, have the tokenizer pad "
        "to it, or give --data an .npz file of ids"
    )

    kind: Literal["text"] = "text"
    tokenizer: Literal["characters", "tokenizer.json", "words"] = "characters"
    word_inputs: tuple[WordInput, ...] = Field(
        default=(), description="With `words`, each input that takes ids. Its file is numbered."
    )
    column: str = Field(
        default="", description="The text's key in an object, and its column in a CSV file."
    )
    """It is empty until data has been read."""
    label: str | None = Field(
        default=None, description="The column that held the classes in training."
    )
    unused: tuple[str, ...] = Field(
        default=(), description="The other columns of the training file."
    )
    max_length: int = Field(default=DEFAULT_MAX_TOKENS, description="In tokens.")
    cuts: bool = Field(default=True, description="Whether a longer text is cut, or refused.")
    cuts_characters: bool = Field(
        default=True,
        description="Whether a text is cut, or refused, when it has too many characters for its "
        "few tokens.",
    )
    labels_each_token: bool = Field(
        default=False, description="Whether the model is a tagger, which may leave no token out."
    )
    pads_start: bool = Field(
        default=False, description="Whether any padding goes before the tokens."
    )
    pad_multiple: int = Field(
        default=1, description="A text is padded to a multiple of this many tokens."
    )
    fields: dict[str, TokenField] = Field(
        default={}, description="By input, those that are not all 0."
    )
    probe: dict[str, str] = Field(
        default={}, description="Some texts, and a hash of the ids that each had at export."
    )
    tokenizer_json: str | None = Field(default=None, exclude=True, repr=False)
    """The file's content, which is stored beside this record."""

    @classmethod
    def of_tokenizer(cls, content: str, max_length: int) -> Self:
        return cls(tokenizer="tokenizer.json", tokenizer_json=content, max_length=max_length)

    def with_word_input(self, parameter: str, **changes: Any) -> Self:
        inputs = {each.parameter: each for each in self.word_inputs}
        inputs[parameter] = inputs[parameter].model_copy(update=changes)
        return self.model_copy(update={"word_inputs": tuple(inputs.values())})

    @property
    def spelled_inputs(self) -> list[WordInput]:
        return [each for each in self.word_inputs if each.spells]

    @property
    def loaded_tokenizer(self) -> CharacterTokenizer | SubwordTokenizer | WordTokenizer:
        if self.tokenizer == "characters":
            return CharacterTokenizer()
        if self.tokenizer == "words":
            return WordTokenizer(self.word_inputs)
        return self._subword_tokenizer

    @cached_property
    def _subword_tokenizer(self) -> SubwordTokenizer:
        return SubwordTokenizer(self.tokenizer_json or "")

    def ids_inputs(self, signature: Signature) -> list[InputSpec]:
        """Returns the inputs that take ids. The model's first is always one of them."""
        parameters = {each.parameter for each in self.word_inputs}
        first, *others = signature.inputs
        return [first, *(spec for spec in others if spec.parameter in parameters)]

    @property
    def table_columns(self) -> TableColumns:
        return TableColumns([self.column], self.label, self.unused, {self.column: ()})

    @cached_property
    def _known_keys(self) -> frozenset[str]:
        return frozenset(map(match_key, [self.column, *self.unused, self.label or ""]))

    def token_inputs(self, signature: Signature) -> TokenInputs | None:
        """Returns how a text fills a model's inputs, or None if the ids have no sequence axis."""
        along_tokens = (signature.inputs[0].name, 1)
        for axis in signature.axes:
            if along_tokens in axis.members:
                names = [spec.name for spec in self.ids_inputs(signature)]
                return TokenInputs(
                    signature.specs, names, axis, self.fields, self.pads_start, self.pad_multiple
                )
        return None

    def accepts(self, instance: Any, signature: Signature, place: Place) -> bool:
        """Accepts a text or a record. An object with arrays and no text holds ids."""
        if type(instance) is not dict:
            return is_text(instance)
        return any(map(is_text, instance.values())) or list not in map(type, instance.values())

    def encode_instances(
        self,
        instances: Sequence[Any],
        locator: Locator = INSTANCES,
        check_images: CheckImages = allow_any_images,
    ) -> Encoded:
        """Returns each text's ids with no padding, as a ragged array."""
        rows = []
        cut = []
        cut_words = {}
        ignored: dict[str, None] = {}
        for index, instance in enumerate(instances):
            text = instance
            if not isinstance(instance, str):
                text = self._text_of(instance, locator.row(index), ignored)
            try:
                ids, was_cut, cut_word = self._tokenize(text)
            except InputError as error:
                raise InputError.at(locator.row(index), str(error)) from None
            rows.append(ids)
            if was_cut:
                cut.append(index)
            if cut_word:
                cut_words[index] = cut_word

        warnings: list[str | RowWarning] = []
        if cut:
            end = "last" if self.loaded_tokenizer.keeps_end else "first"
            problem = f"is too long, and was cut to its {end} {len(rows[cut[0]])} tokens"
            warnings.append(RowWarning(locator.row(cut[0]), problem, len(cut)))
        if cut_words:
            row, word = next(iter(cut_words.items()))
            problem = f"has the word {quoted(word)}, whose characters were cut short"
            warnings.append(RowWarning(locator.row(row), problem, len(cut_words)))
        if ignored:
            names = listed(list(ignored), 5)
            warnings.append(f"ignored {names}: the model reads only {quoted(self.column)}")
        return Encoded(ragged(rows), warnings)

    def _text_of(self, instance: Any, place: Place, ignored: dict[str, None]) -> str:
        """Returns an instance's text, and adds its keys that training never saw to `ignored`."""
        # A column may be called b64, and then the column is meant.
        if is_text(instance) and not (type(instance) is dict and match_key(self.column) == B64):
            return as_string(instance, place)
        record: Mapping[str, Any] = instance
        keys = {name: match_key(str(name)) for name in record}
        found = [name for name, key in keys.items() if key == match_key(self.column)]
        if len(found) != 1:
            problem = f"no {quoted(self.column)}"
            if found:
                problem = f"both {quoted(found[0])} and {quoted(found[1])}"
            raise InputError(
                f"{place.describe_keys()} has {problem}; "
                f"send a string, or an object with one {quoted(self.column)}"
            )
        ignored |= {str(name): None for name, key in keys.items() if key not in self._known_keys}
        return as_string(record[found[0]], place.cell(found[0]))

    def _tokenize(self, text: str) -> Tokenized:
        """Returns a text's ids. Its errors continue a sentence that names the text."""
        if not text:
            raise InputError("is empty; the model needs some text")
        if text.isspace():
            raise InputError("has only spaces; the model needs some text")
        tokenizer = self.loaded_tokenizer
        limit = self.max_length * MAX_CHARACTERS_PER_TOKEN
        kept = text[-limit:] if tokenizer.keeps_end else text[:limit]
        try:
            kept.encode()
        except UnicodeError:
            raise InputError(
                "is not valid Unicode: it has a lone surrogate, as when an emoji is cut in two"
            ) from None
        ids, was_cut, cut_word = tokenizer.encode(kept, self.max_length)
        if not len(ids):
            raise InputError(f"is {quoted(text)}, in which the model finds no token")
        is_short_of_tokens = len(kept) < len(text) and not was_cut
        if is_short_of_tokens and not self.cuts_characters:
            raise InputError(
                f"is over the limit of {limit} characters, which hold only {len(ids)} of the "
                f"{self.max_length} tokens that the model would read; shorten it, or remove its "
                "long runs of spaces or of other characters"
            )
        was_cut = was_cut or is_short_of_tokens
        if was_cut and not self.cuts:
            raise InputError(
                f"is over the limit of {self.max_length} tokens or {limit} characters, and nothing "
                "tells where the model's texts were cut in training; shorten it, or export the "
                "model with --max-length"
            )
        return Tokenized(ids, was_cut, cut_word)

    def to_batch(self, rows: Array, signature: Signature, locator: Locator) -> Batch:
        """Pads each text's ids, and fills in the model's masks, lengths and token types."""
        inputs = self._inputs(signature)

        def encode_row(index: int) -> Batch:
            arrays = inputs.arrays(rows[index])
            if self.labels_each_token:
                self._check_tokens_are_real(inputs, rows[index], arrays, locator.row(index))
            if self.word_inputs:
                self._check_words_have_gates(inputs, arrays, locator.row(index))
            return Batch(signature.checked(arrays, lambda *_: _as_tokens(locator.row(index))))

        return Batch.concatenate(list(map(encode_row, range(len(rows)))))

    def _check_tokens_are_real(
        self, inputs: TokenInputs, ids: Array, row: Arrays, place: Place
    ) -> None:
        hidden = len(ids) - int(inputs.axis.real(row, inputs.specs).sum())
        if hidden > 0:
            raise InputError.at(
                place,
                f"has {counted(hidden, 'token')} that the model takes for padding, such as a typed "
                "[PAD] or a word with no known character; such a token gets no label, so remove it",
            )

    def _check_words_have_gates(self, inputs: TokenInputs, row: Arrays, place: Place) -> None:
        """Refuses a word that one layer takes for padding, whose gates would not match `tokens`."""
        hidden = inputs.hidden_from_a_layer(row)
        if hidden:
            position, marker = hidden
            word = self.loaded_tokenizer.tokens(inputs.real_ids(row))[position]
            raise InputError.at(
                place,
                f"has the word {quoted(word)}, which is padding in {quoted(marker)} alone, so that "
                "a layer has no gate for it; leave it out, or export the model with a mask",
            )

    def _inputs(self, signature: Signature) -> TokenInputs:
        inputs = self.token_inputs(signature)
        assert inputs, "the export refuses a text model whose ids have no sequence axis"
        return inputs

    def from_python(self, values: Any, signature: Signature) -> Any:
        """Takes a string, a record, several of either, a DataFrame, or ids by input name."""
        if isinstance(values, str) or self._is_one_row(values):
            values = [values]
        if isinstance(values, Mapping):
            if holds_ids(values, signature):
                return values
            return python_values.as_records(python_values.mapping_columns(values))
        columns = python_values.table_columns(values)
        if columns is not None:
            return python_values.as_records(columns)
        is_string_matrix = isinstance(values, np.ndarray) and values.dtype.kind in "OU"
        if python_values.is_vector(values) or (is_string_matrix and values.ndim == 2):
            return python_values.as_instances(python_values.cells_of(values))
        return values

    def _is_one_row(self, values: Any) -> bool:
        """A pandas Series is a row if it has the text's name, and otherwise a column."""
        keys = [match_key(str(name)) for name in python_values.field_names(values)]
        if python_values.is_pandas_series(values):
            return match_key(self.column) in keys
        return bool(keys)

    def max_fields(self) -> int:
        # The others are the text and the label.
        return len(self.unused) + 2

    def is_slow(self, instances: Sequence[Any]) -> bool:
        texts = [instance for instance in instances if not is_ids(instance)]
        # Each file reads the text again, and one that reads word by word is slower.
        passes = 1 + len(self.word_inputs)
        characters = passes * sum(map(count_characters, texts))
        return len(texts) > MAX_QUICK_TEXTS or characters > MAX_QUICK_CHARACTERS

    def max_bytes(self, instances: Sequence[Any], signature: Signature) -> int:
        """Texts take many times their size once encoded.

        A character may be a token, and every word may be padded to one that is as long as the text.
        """
        if not signature.variable_axes:
            return 0
        sizes = np.array(list(map(count_characters, instances)))
        axis = self._inputs(signature).axis
        tokens = sizes.clip(axis.min_length, axis.max_length)
        token_bytes = np.zeros_like(sizes)
        if axis.is_variable:
            token_bytes += signature.min_row_bytes
        for each in self.spelled_inputs:
            longest = np.minimum(sizes + each.tokenizer.special_tokens, each.max_length)
            token_bytes += np.maximum(longest, each.padded_length) * ID_BYTES
        return int(tokens @ token_bytes)

    def decode_rows(self, rows: Batch, signature: Signature) -> list[Any]:
        """A text need not get the very ids that it was decoded from."""
        return list(map(self.loaded_tokenizer.decode, self._real_ids(rows, signature)))

    def tokens(self, rows: Batch, signature: Signature) -> Array:
        by_row = map(self.loaded_tokenizer.tokens, self._real_ids(rows, signature))
        return ragged([np.array(tokens, object) for tokens in by_row])

    def _real_ids(self, rows: Batch, signature: Signature) -> Iterator[Array]:
        inputs = self._inputs(signature)
        for index in range(len(rows)):
            yield inputs.real_ids({name: array[index][None] for name, array in rows.arrays.items()})

    def example(self, signature: Signature) -> str:
        return "What do you make of this short text?"

    def describe_instance(self, as_array: str) -> str:
        return f"a string, an object with {quoted(self.column)}, or ids as {as_array}"

    def summary(self) -> list[str]:
        line = f"Reading up to {self.max_length} tokens of {quoted(self.column)}"
        if self.unused:
            line += f"; left out {listed(self.unused, 10)}"
        return [line]

    def changes_from(self, old: InstanceEncoding) -> Iterator[str]:
        if not isinstance(old, TextEncoding):
            return
        if match_key(old.column) != match_key(self.column):
            yield f"the text was in {quoted(old.column)}, and is now in {quoted(self.column)}"
        if self.max_length < old.max_length:
            yield f"it read {old.max_length} tokens of a text, and this reads {self.max_length}"
        if old.cuts and not self.cuts:
            yield f"a text of over {self.max_length} tokens is now refused, and not cut"
        yield from self._word_changes_from(old)
        # Ids of another kind of tokenizer have another shape, but these would be misread.
        recoding = self.recoding_from(old)
        if recoding and old.tokenizer == self.tokenizer:
            yield recoding

    def _word_changes_from(self, old: "TextEncoding") -> Iterator[str]:
        for before, after in zip(old.spelled_inputs, self.spelled_inputs, strict=False):
            length = after.max_length
            if length < before.max_length:
                yield f"it read {before.max_length} characters of a word, and this reads {length}"
            if before.cuts and not after.cuts:
                yield f"a word of over {length} characters is now refused, and not cut"

    def recoding_from(self, old: InstanceEncoding) -> str | None:
        if not isinstance(old, TextEncoding):
            return None
        # A damaged version's files may not have been read.
        has_same_files = not old.attachments or self._files_by_input == old._files_by_input
        if old.tokenizer == self.tokenizer and has_same_files:
            return None
        return "the tokenizer is another, which matters to clients that send ids and not texts"

    @property
    def _files_by_input(self) -> object:
        """Clients name several inputs, so their order does not matter. A lone one has no name."""
        if len(self.word_inputs) > 1:
            return {each.parameter: each.tokenizer_json for each in self.word_inputs}
        return self.attachments

    @property
    def attachment_names(self) -> list[str]:
        if self.tokenizer == TOKENIZER:
            return [TOKENIZER]
        return [f"tokenizer-{number}.json" for number, _ in enumerate(self.word_inputs, 1)]

    @property
    def attachments(self) -> dict[str, str]:
        contents = [each.tokenizer_json for each in self.word_inputs] or [self.tokenizer_json]
        files = zip(self.attachment_names, contents, strict=False)
        return {name: content for name, content in files if content}

    def with_attachments(self, contents: Mapping[str, str]) -> Self:
        if self.tokenizer == TOKENIZER:
            return self.model_copy(update={"tokenizer_json": contents[TOKENIZER]})
        encoding = self
        for each, name in zip(self.word_inputs, self.attachment_names, strict=True):
            encoding = encoding.with_word_input(each.parameter, tokenizer_json=contents[name])
        return encoding

    def with_probe(self) -> Self:
        probe = {text: self._digest(text) for text in PROBE_TEXTS}
        return self.model_copy(update={"probe": probe})

    def check_probe(self) -> None:
        for text, digest in self.probe.items():
            if self._digest(text) != digest:
                raise CheckError(
                    f"the tokenizer failed its probe: {quoted(text)} has other ids than it had at "
                    "export; install the versions of tokenizers and regex that the export had"
                )

    def _digest(self, text: str) -> str:
        try:
            ids = self._tokenize(text).ids
        except InputError:
            return "refused"
        listing = "".join(str(part.tolist()) for part in split_ids(ids))
        return hashlib.sha256(listing.encode()).hexdigest()[:16]


def as_text(encoding: InstanceEncoding | None) -> TextEncoding | None:
    """Returns a text model's encoding, for code whose whole job is texts, and else None."""
    return encoding if isinstance(encoding, TextEncoding) else None


def _as_tokens(place: Place) -> Place:
    return place.named(f"{place}, as tokens,")
