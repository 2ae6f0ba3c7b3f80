"""`WordTokenizer`: splits a text into words, and encodes each word alone for each input."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import regex
from pydantic import Field

from ...core.errors import InputError, quoted
from ...core.record import Record
from ...core.types import Array
from .tokenizers import SubwordTokenizer, Tokenized
from .tokens import NO_ID, join_ids, split_ids

GRAPHEME = regex.compile(r"\X")
UNKNOWN_CHARACTER = "\ufffd"


class WordInput(Record):
    """An input that has a tokenizer file of its own, which gives it ids for each word."""

    parameter: str
    spells: bool = Field(
        default=False, description="Whether a word has an id for each character, or just one."
    )
    max_length: int = Field(default=1, description="The most ids of a word, with its markers.")
    cuts: bool = Field(default=False, description="Whether a longer word is cut, or refused.")
    padded_length: int = Field(
        default=1, description="Words are padded to this, or to a longer word of their text."
    )
    pads_start: bool = False
    pad_id: int | None = Field(
        default=None, description="What a word's characters are padded with."
    )
    tokenizer_json: str | None = Field(default=None, exclude=True, repr=False)
    """The file's content, which is stored beside the manifest."""

    @cached_property
    def tokenizer(self) -> SubwordTokenizer:
        return SubwordTokenizer(self.tokenizer_json or "")

    def word_id(self, word: str) -> int:
        ids = self.tokenizer.own_ids(word)
        if len(ids) != 1:
            raise InputError(
                f"has the word {quoted(word)}, in which the tokenizer of {quoted(self.parameter)} "
                f"finds {len(ids)} tokens; each input of words needs one id for each word"
            )
        return ids[0]

    def spell(self, words: Sequence[str]) -> tuple[Array, str | None]:
        """Returns [words, characters], padded with NO_ID, and the first word that was cut."""
        markers = self.tokenizer.markers
        room = self.max_length - self.tokenizer.special_tokens
        cut_word = None
        spelled = {}
        for word in dict.fromkeys(words):
            ids = self.tokenizer.own_ids(word)
            if len(ids) > room:
                self._check_cuts(word, room)
                cut_word = cut_word or word
                ids = ids[-room:] if self.tokenizer.keeps_end else ids[:room]
            spelled[word] = [*markers.before, *ids, *markers.after]

        width = max([self.padded_length, *map(len, spelled.values())])
        rows = np.full((len(words), width), NO_ID)
        for row, word in zip(rows, words, strict=True):
            ids = spelled[word]
            start = width - len(ids) if self.pads_start else 0
            row[start : start + len(ids)] = ids
        return rows, cut_word

    def _check_cuts(self, word: str, room: int) -> None:
        if not self.cuts:
            raise InputError(
                f"has the word {quoted(word)}, and {quoted(self.parameter)} takes up to {room} "
                "characters a word; shorten it, or export the model with a tokenizer that cuts "
                f"words as training did, as with enable_truncation({self.max_length})"
            )

    def spelling(self, padded: Array) -> str:
        """Returns the word that has these ids, without its padding and its markers."""
        real = np.flatnonzero(padded != self.pad_id)
        if not len(real):
            return ""
        ids = list(map(int, padded[real[0] : real[-1] + 1].tolist()))
        markers = self.tokenizer.markers
        if tuple(ids[: len(markers.before)]) == markers.before:
            ids = ids[len(markers.before) :]
        if markers.after and tuple(ids[-len(markers.after) :]) == markers.after:
            ids = ids[: -len(markers.after)]
        return self.tokenizer.joined(ids, UNKNOWN_CHARACTER).strip()


class WordTokenizer:
    """The first input that has one id a word splits a text. With no such input, spaces do."""

    def __init__(self, inputs: Sequence[WordInput]) -> None:
        self.inputs = inputs
        self.splitter = next((each for each in inputs if not each.spells), None)
        self.speller = next((each for each in inputs if each.spells), None)
        self.keeps_end = bool(self.splitter and self.splitter.tokenizer.keeps_end)

    def encode(self, text: str, max_length: int) -> Tokenized:
        word_ids: list[int] = []
        if self.splitter:
            word_ids, spans = self.splitter.tokenizer.own_ids_and_spans(text)
            words = list(_typed_words(text, word_ids, spans, self.splitter))
        else:
            words = text.split()
        was_cut = len(words) > max_length
        kept = slice(-max_length, None) if self.keeps_end else slice(max_length)
        words = words[kept]

        parts = []
        cut_word = None
        for each in self.inputs:
            if each is self.splitter:
                ids = np.array(word_ids[kept], np.int64)
            elif each.spells:
                ids, cut = each.spell(words)
                cut_word = cut_word or cut
            else:
                ids = np.array(list(map(each.word_id, words)), np.int64)
            parts.append(ids)
        return Tokenized(join_ids(parts), was_cut, cut_word)

    def tokens(self, ids: Array) -> list[str]:
        """Returns each word as its characters spell it, unless that is another word."""
        parameters = [each.parameter for each in self.inputs]
        by_input = dict(zip(parameters, split_ids(ids), strict=True))
        spellings = [""] * len(ids)
        if self.speller:
            spellings = list(map(self.speller.spelling, by_input[self.speller.parameter]))
        if not self.splitter:
            return [spelling or UNKNOWN_CHARACTER for spelling in spellings]

        tokenizer = self.splitter.tokenizer
        word_ids = by_input[self.splitter.parameter]
        tokens = tokenizer.tokens(word_ids)
        for index, spelling in enumerate(spellings):
            if spelling in ("", tokens[index]):
                continue
            word_id = word_ids[index]
            if word_id == tokenizer.unknown_id or _has_id(tokenizer, spelling, word_id):
                tokens[index] = spelling
        return tokens

    def decode(self, ids: Array) -> str:
        return " ".join(self.tokens(ids))


def _has_id(tokenizer: SubwordTokenizer, word: str, word_id: int) -> bool:
    try:
        return tokenizer.own_ids(word) == [word_id]
    except InputError:
        return False


def _typed_words(
    text: str, ids: list[int], spans: list[tuple[int, int]], splitter: WordInput
) -> Iterator[str]:
    """Yields each token's characters in the text.

    A normalizer shortens the library's spans. They lack an accent that it removed or composed, and
    all but the last of several characters that it replaced at once.
    """
    tokenizer = splitter.tokenizer
    taken = 0
    for index, (start, end) in enumerate(spans):
        if start < taken:
            raise _not_typed(text[start:end], splitter)
        if tokenizer.normalizes:
            following = spans[index + 1][0] if index + 1 < len(spans) else len(text)
            grapheme = GRAPHEME.match(text, end - 1, following)
            if grapheme:
                end = grapheme.end()
            skipped = _last_run(text[taken:start])
            if skipped and _is_read(tokenizer, text[taken:start]):
                start -= len(skipped)
                if not _has_id(tokenizer, text[start:end], ids[index]):
                    raise _not_typed(text[start:end], splitter)
        taken = end
        # Some pre-tokenizers keep the space before a word.
        yield text[start:end].strip() or text[start:end]


def _last_run(gap: str) -> str:
    """Returns what follows the last space."""
    if not gap or gap[-1].isspace():
        return ""
    return gap.rsplit(None, 1)[-1]


def _is_read(tokenizer: SubwordTokenizer, gap: str) -> bool:
    """Returns whether the text between two spans has a token, and so is no mere separator."""
    try:
        return bool(tokenizer.own_ids(gap))
    except InputError:
        return True


def _not_typed(part: str, splitter: WordInput) -> InputError:
    return InputError(
        f"has {quoted(part)}, which the tokenizer of {quoted(splitter.parameter)} rewrites as "
        "other words, so that nothing tells their characters; send those words, with spaces "
        "between them"
    )
