"""Tokenizers of whole texts: words spelled out as code points, and a `tokenizer.json`."""

import sys
import unicodedata
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import regex

from ...core.errors import InputError, first_line
from ...core.types import Array
from .tokens import TokenField

WORD_CHARACTERS = 20
"""A longer word becomes several tokens."""
CAPITAL = sys.maxunicode + 1
"""A capital's id is this plus its small letter's code point. Any other's is its code point."""

INVISIBLE = r"[\s\p{Cc}\p{Cf}]"
BLANK = regex.compile(f"{INVISIBLE}*")
STACKED_MARKS = regex.compile(r"(\p{M}{30})\p{M}+")
"""No language stacks more, and normalising a stack takes time in the square of its height."""
LETTER = r"[\w--\p{Han}]"
INNER_APOSTROPHE = rf"(?<={LETTER})['\u2019](?={LETTER})"
WORD = rf"(?:{LETTER}|{INNER_APOSTROPHE}){{1,{WORD_CHARACTERS}}}"
TOKEN = regex.compile(rf"(?!{INVISIBLE})(?:{WORD}|\X)", regex.V1)
"""A word, or else one visible character, such as an emoji or a Chinese character."""
SPACE_TO_REMOVE = regex.compile(r" (?=[.,;:?!)])|(?<=[(]) |(?<=\p{Han}) (?=\p{Han})")


class Tokenized(NamedTuple):
    ids: Array
    """[tokens], [tokens, characters], or several such that `join_ids` has joined.

    There are none if the text has no token of its own.
    """
    was_cut: bool
    cut_word: str | None = None
    """The first that lost some of its characters."""


class CharacterTokenizer:
    """Splits a text into words, each as its characters' ids padded with 0. No word is unknown."""

    keeps_end = False

    def encode(self, text: str, max_length: int) -> Tokenized:
        if not text.isascii():
            text = unicodedata.normalize("NFC", STACKED_MARKS.sub(r"\1", text))
        words = [match[0] for match in islice(TOKEN.finditer(text), max_length + 1)]
        kept = words[:max_length]
        typed = _code_points(kept)
        small = _code_points([word.translate(_small_letters()) for word in kept])
        return Tokenized(np.where(typed == small, typed, small + CAPITAL), len(words) > max_length)

    def tokens(self, ids: Array) -> list[str]:
        return ["".join(map(_character, filter(None, word))) for word in ids.tolist()]

    def decode(self, ids: Array) -> str:
        return SPACE_TO_REMOVE.sub("", " ".join(self.tokens(ids)))


def _code_points(words: list[str]) -> Array:
    return np.array(words, f"U{WORD_CHARACTERS}").view(np.int32).reshape(-1, WORD_CHARACTERS)


def _character(character_id: int) -> str:
    code_point = character_id % CAPITAL
    # A client's own ids may be surrogates, which no reply can hold.
    if 0xD800 <= code_point <= 0xDFFF:
        return "?"
    return chr(code_point) if character_id < CAPITAL else chr(code_point).upper()


@cache
def _small_letters() -> dict[int, str]:
    """Maps each capital to its small letter, where the capital can be had back from it."""
    small_letters = {}
    for capital in filter(str.isupper, map(chr, range(0x20000))):
        small = capital.lower()
        if len(small) == 1 and small.upper() == capital:
            small_letters[ord(capital)] = small
    return small_letters


class SubwordTokenizer:
    """One of the `tokenizers` library. Its padding and truncation are left to the caller."""

    def __init__(self, content: str, where: str = "the tokenizer") -> None:
        from tokenizers import Tokenizer

        try:
            self._tokenizer = Tokenizer.from_str(content)
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(
                f"{where} is not a tokenizer.json of the tokenizers library: {first_line(error)}"
            ) from None
        self.padding: dict[str, Any] = self._tokenizer.padding or {}
        self.truncation: dict[str, Any] = self._tokenizer.truncation or {}
        self.keeps_end = self.truncation.get("direction") == "left"
        self.special_tokens: int = self._tokenizer.num_special_tokens_to_add(False)
        """How many it adds to each text, such as [CLS] and [SEP]."""
        self.normalizes = self._tokenizer.normalizer is not None
        self.model_type = type(self._tokenizer.model).__name__
        unknown = getattr(self._tokenizer.model, "unk_token", None)
        self.unknown_id: int | None = self._tokenizer.token_to_id(unknown) if unknown else None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        # BPE's dropout would give a text other tokens each time.
        if getattr(self._tokenizer.model, "dropout", None):
            self._tokenizer.model.dropout = None

    @property
    def vocabulary(self) -> dict[str, int]:
        vocabulary: dict[str, int] = self._tokenizer.get_vocab()
        return vocabulary

    @cached_property
    def token_types(self) -> TokenField:
        return self._field("type_ids", self.padding.get("pad_type_id", 0))

    @cached_property
    def special_tokens_mask(self) -> TokenField:
        return self._field("special_tokens_mask", 1)

    @cached_property
    def markers(self) -> TokenField:
        """The ids that it adds before and after a text's own."""
        return self._field("ids", 0) if self.special_tokens else TokenField()

    def _field(self, name: str, padding: int) -> TokenField:
        """Reads one of the library's fields from a text of one token."""
        encode = partial(self._tokenizer.encode, add_special_tokens=False)
        sample = next(filter(len, map(encode, self.vocabulary)))
        sample.truncate(1)
        encoded = self._tokenizer.post_process(sample)
        own = encoded.special_tokens_mask.index(0)
        values = getattr(encoded, name)
        return TokenField(
            before=values[:own], text=values[own], after=values[own + 1 :], padding=padding
        )

    def _encode(self, text: str) -> Any:
        try:
            return self._tokenizer.encode(text, add_special_tokens=False)
        except Exception as error:  # As for an unknown word, if it has no token for one.
            raise InputError(f"cannot be tokenized: {first_line(error)}") from None

    def own_ids(self, text: str) -> list[int]:
        """Returns all of a text's ids, with no special token added."""
        ids: list[int] = self._encode(text).ids
        return ids

    def own_ids_and_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        encoded = self._encode(text)
        return encoded.ids, encoded.offsets

    def encode(self, text: str, max_length: int) -> Tokenized:
        encoded = self._encode(text)
        room = max_length - self.special_tokens
        was_cut = len(encoded) > room
        if was_cut:
            encoded.truncate(room, direction="left" if self.keeps_end else "right")
        if len(encoded):
            encoded = self._tokenizer.post_process(encoded)
        return Tokenized(np.array(encoded.ids, np.int64), was_cut)

    def tokens(self, ids: Array) -> list[str]:
        """A model's table may have ids that the tokenizer lacks, and a client may send them."""
        return [
            self._tokenizer.id_to_token(token_id % 2**32) or f"<{token_id}>"
            for token_id in map(int, ids.tolist())
        ]

    def joined(self, ids: list[int], unknown: str) -> str:
        """Returns the pieces of one word as that word, with `unknown` for any that is not known."""
        pieces = []
        for token_id in ids:
            piece = self._tokenizer.id_to_token(token_id % 2**32)
            pieces.append(piece if piece and token_id != self.unknown_id else unknown)
        decoder = self._tokenizer.decoder
        return str(decoder.decode(pieces)) if decoder else "".join(pieces)

    def decode(self, ids: Array) -> str:
        text: str = self._tokenizer.decode(list(map(int, ids.tolist())))
        return text
