"""Encodes a text as its tokens' ids. Training, `predict` and the server all use it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field

from ...core.batch import ragged
from ...core.defaults import DEFAULT_MAX_TOKENS
from ...core.errors import CheckError, InputError, RowWarning, listed, quoted
from ...core.input_spec import CheckImages, Encoded
from ...core.locations import Locator
from ...core.record import Record
from ...core.tokens import TokenField
from ...core.types import Array
from .cells import match_key
from .table import DescribeRow
from .tokenizers import CharacterTokenizer, SubwordTokenizer

USUAL_COLUMN = "text"
MAX_CHARACTERS_PER_TOKEN = 32
"""On average. No more of a text is read, so that the time spent on one is bounded."""
MAX_QUICK_TEXTS, MAX_QUICK_CHARACTERS = 32, 4000  # A few milliseconds of work.
PROBE_TEXTS = (
    "It's 9:45, and NASA's $1,200.50 re-entry <b>failed</b>!",
    "Caf\u00e9, cafe\u0301, Stra\u00dfe, \u041c\u0438\u0440, \u0633\u0644\u0627\u0645, \u0939\u093f\u0902",
    "\u4e16\u754c \u3053\u3093 \U0001f44d\U0001f3fd\ta\nb",
)


class TextEncoding(Record):
    """A text becomes tokens: words as their characters, or those of the bundle's tokenizer.json."""

    kind: Literal["text"] = "text"
    tokenizer: Literal["characters", "tokenizer.json"] = "characters"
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

    @cached_property
    def loaded_tokenizer(self) -> CharacterTokenizer | SubwordTokenizer:
        return (
            CharacterTokenizer()
            if self.tokenizer == "characters"
            else SubwordTokenizer(self.tokenizer_json or "")
        )

    def with_probe(self) -> Self:
        return self.model_copy(update={"probe": {text: self._digest(text) for text in PROBE_TEXTS}})

    def check_probe(self) -> None:
        """Raises CheckError if another version of a library has changed the tokens."""
        for text, digest in self.probe.items():
            if self._digest(text) != digest:
                raise CheckError(
                    f"the tokenizer failed its probe: {quoted(text)} has other ids than it had at export; install the "
                    "versions of tokenizers and regex that the export had"
                )

    def _digest(self, text: str) -> str:
        try:
            return hashlib.sha256(str(self._tokenize(text)[0].tolist()).encode()).hexdigest()[:16]
        except InputError:
            return "refused"

    def encode(self, texts: Sequence[str], describe_row: DescribeRow) -> Encoded:
        """Returns each text's ids, as a ragged array."""
        rows, cut = [], []
        for row, text in enumerate(texts):
            try:
                ids, was_cut = self._tokenize(text)
            except InputError as error:
                raise InputError(f"{describe_row(row)} {error}") from None
            rows.append(ids)
            cut += [row] * was_cut
        if not cut:
            return Encoded(ragged(rows), [])
        kept = (
            f"{'last' if self.loaded_tokenizer.keeps_end else 'first'} {len(rows[cut[0]])} tokens"
        )
        problem = f"{describe_row(cut[0])} is too long, and was cut to its {kept}"
        return Encoded(ragged(rows), [RowWarning.about(self.column, len(cut), problem)])

    def _tokenize(self, text: str) -> tuple[Array, bool]:
        """Its errors complete a sentence that names the text."""
        if not text or text.isspace():
            raise InputError(
                f"{'has only spaces' if text else 'is empty'}; the model needs some text"
            )
        tokenizer, limit = self.loaded_tokenizer, self.max_length * MAX_CHARACTERS_PER_TOKEN
        kept = text[-limit:] if tokenizer.keeps_end else text[:limit]
        try:
            kept.encode()
        except UnicodeError:
            raise InputError(
                "is not valid Unicode: it has a lone surrogate, as when an emoji is cut in two"
            ) from None
        ids, was_cut = tokenizer.encode(kept, self.max_length)
        if not len(ids):
            raise InputError(f"is {quoted(text)}, in which the model finds no token")
        was_cut = was_cut or len(kept) < len(text)
        if was_cut and not self.cuts:
            raise InputError(
                f"is over the limit of {self.max_length} tokens or {limit} characters, and nothing tells where the "
                "model's texts were cut in training; shorten it, or export the model with --max-length"
            )
        return ids, was_cut

    def tokens(self, ids: Array) -> list[str]:
        return self.loaded_tokenizer.tokens(ids)

    def accepts(self, instance: object) -> bool:
        """An object with arrays and no string holds ids, by input name."""
        if type(instance) is not dict:
            return isinstance(instance, str)
        return any(isinstance(value, str) for value in instance.values()) or list not in map(
            type, instance.values()
        )

    def describe_instance(self, as_array: str) -> str:
        return f"a string, an object with {quoted(self.column)}, or ids as {as_array}"

    def max_fields(self) -> int:
        return len(self.unused) + 2

    def max_tokens(self, instances: Collection[Any]) -> int:
        """Returns about how many tokens the instances can have, without tokenizing them."""
        return sum([min(_characters(instance), self.max_length) for instance in instances])

    def is_slow(self, instances: Collection[Any]) -> bool:
        return (
            len(instances) > MAX_QUICK_TEXTS
            or sum(map(_characters, instances)) > MAX_QUICK_CHARACTERS
        )

    def encode_instances(
        self, instances: Mapping[int, Any], check_images: CheckImages, locator: Locator
    ) -> Encoded:
        indices, ignored = list(instances), dict[str, None]()
        texts = [
            instance
            if isinstance(instance, str)
            else self._text_of(instance, index, locator, ignored)
            for index, instance in instances.items()
        ]
        encoded = self.encode(texts, lambda row: locator.row(indices[row]))
        if ignored:
            encoded.warnings.append(
                f"ignored {listed(list(ignored), 5)}: the model reads only {quoted(self.column)}"
            )
        return encoded

    def _text_of(
        self, record: Mapping[str, Any], index: int, locator: Locator, ignored: dict[str, None]
    ) -> str:
        """Returns an object's text, and adds its keys that training never saw to `ignored`."""
        keys = {name: match_key(str(name)) for name in record}
        found = [name for name, key in keys.items() if key == match_key(self.column)]
        if len(found) != 1:
            problem = (
                f"both {quoted(found[0])} and {quoted(found[1])}"
                if found
                else f"no {quoted(self.column)}"
            )
            fix = f"send a string, or an object with one {quoted(self.column)}"
            raise InputError(f"{locator.keys(index)} has {problem}; {fix}")
        if not isinstance(text := record[found[0]], str):
            raise InputError(
                f"{locator.cell(index, found[0])} is {quoted(text)}, which is not a string"
            )
        ignored.update(
            {str(name): None for name, key in keys.items() if key not in self._known_names}
        )
        return text

    @cached_property
    def _known_names(self) -> frozenset[str]:
        return frozenset(map(match_key, [self.column, *self.unused, self.label or ""]))


def _characters(instance: object) -> int:
    if type(instance) is dict:
        return sum(
            [len(part) for item in instance.items() for part in item if isinstance(part, str)]
        )
    return len(instance) if isinstance(instance, str) else 0
