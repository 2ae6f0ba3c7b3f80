"""Refuses a bare vocabulary, with the lines of Python that make a tokenizer file of it."""

import json
import re
import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError

VOCABULARY_FILES = ("vocab.txt", "vocab.json")
MERGES = "merges.txt"
UNKNOWN_TOKEN = re.compile(r"\W*_*(unk|unknown|oov)_*\W*", re.IGNORECASE)
WORD_PIECE = re.compile(r"##\w+")
WITH_NUMBERS = re.compile(r"\S+(\s+-?\d\S*)+\s*")
"""A line that has a token's count, its id or its vector too."""

READ_LINES = """\
with open({path}, encoding="utf-8-sig") as file:
    ids = {{line.rstrip("\\n"): n for n, line in enumerate(file)}}  # counted from 0"""
READ_COLUMN = """\
with open({path}, encoding="utf-8-sig") as file:
    tokens = [line.split()[0] for line in file if line.strip()]
tokens = [] + tokens  # put first any that training added, such as "<pad>" and "<unk>"
ids = {{token: n for n, token in enumerate(tokens)}}  # if the ids follow the lines"""
READ_OBJECT = """\
with open({path}, "rb") as file:
    ids = json.load(file)"""
READ_ARRAY = """\
with open({path}, "rb") as file:
    ids = {{token: n for n, token in enumerate(json.load(file))}}  # counted from 0"""

WORDS = """\
{imports}from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
{read}
tokenizer = Tokenizer(models.WordLevel(ids, unk_token={unknown}))  # for an unknown word
tokenizer.normalizer = None  # or normalizers.Lowercase()
tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()  # Whitespace() splits off punctuation
tokenizer.save({out})"""
CHARACTERS = """\
{imports}from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
{read}
tokenizer = Tokenizer(models.WordLevel(ids, unk_token={unknown}))  # for an unknown character
tokenizer.normalizer = None  # or normalizers.Lowercase()
tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")  # each character alone
tokenizer.save({out})"""
WORD_PIECES = """\
from tokenizers import BertWordPieceTokenizer
# It splits as BERT does, and adds [CLS] and [SEP]. An uncased model needs lowercase=True.
tokenizer = BertWordPieceTokenizer({path}, lowercase=False)
tokenizer.save({out})"""
BYTE_PAIRS = """\
from tokenizers import ByteLevelBPETokenizer
# It splits as GPT-2 does, and adds no special token.
tokenizer = ByteLevelBPETokenizer({path}, {merges}, lowercase=False, add_prefix_space=False)
tokenizer.save({out})"""
FROM_TRANSFORMERS = (
    "If the model is from transformers, use what its tokenizer's save_pretrained writes. Otherwise"
)


class Vocabulary(NamedTuple):
    tokens: list[str]
    read: str
    """The lines that make `ids` of its file."""


def are_characters(tokens: Collection[str]) -> bool:
    """Returns whether most of a vocabulary's tokens are single characters."""
    return 2 * sum(len(token) == 1 for token in tokens) > len(tokens)


def refuse_vocabulary(path: Path, content: bytes) -> None:
    """Raises InputError if a file only lists tokens, and so tells neither casing nor splitting."""
    vocabulary = _as_vocabulary(path, content)
    if vocabulary is None:
        return
    tokens = vocabulary.tokens
    merges = path.with_name(MERGES)
    out = path.with_name(f"{path.stem}-tokenizer.json")
    lead = "To convert it,"
    if _are_byte_pairs(vocabulary, merges):
        if not merges.is_file():
            raise InputError(
                f"{path} is a vocabulary of byte pairs, which needs its {MERGES} beside it"
            )
        kind = "byte pairs"
        template = BYTE_PAIRS
        lead = FROM_TRANSFORMERS
    elif any(map(WORD_PIECE.fullmatch, tokens)) and {"[CLS]", "[SEP]"} <= set(tokens):
        kind = "word pieces"
        template = WORD_PIECES
        lead = FROM_TRANSFORMERS
    elif are_characters(tokens):
        kind = "characters"
        template = CHARACTERS
    else:
        kind = "words"
        template = WORDS

    unknown = next(filter(UNKNOWN_TOKEN.fullmatch, tokens), "<unk>")
    lines = template.format(
        imports="import json\n" if "json." in vocabulary.read else "",
        read=vocabulary.read.format(path=_literal(path)),
        path=_literal(path),
        merges=_literal(merges),
        unknown=_literal(unknown),
        out=_literal(out),
    )
    raise InputError(
        f"{path} is only a vocabulary of {kind}, and does not say how a text is cased or split. "
        f"{lead} set those as training had them in these lines of Python, run them, and give "
        f"--tokenizer {out} in its place:\n\n{textwrap.indent(lines, '    ')}"
    )


def _are_byte_pairs(vocabulary: Vocabulary, merges: Path) -> bool:
    """Such a vocabulary writes the space before a word as a letter."""
    if vocabulary.read != READ_OBJECT:
        return False
    has_spaces = any(token.startswith("\u0120") and len(token) > 1 for token in vocabulary.tokens)
    return has_spaces or merges.is_file()


def _as_vocabulary(path: Path, content: bytes) -> Vocabulary | None:
    """Returns a file's tokens, if it has one a line, or is a JSON array or object of them."""
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError):
        return None if path.suffix.lower() == ".json" else _from_lines(content)
    if isinstance(stored, dict) and set(map(type, stored.values())) == {int}:
        return Vocabulary(list(stored), READ_OBJECT)
    if isinstance(stored, list) and set(map(type, stored)) == {str}:
        return Vocabulary(stored, READ_ARRAY)
    return None


def _from_lines(content: bytes) -> Vocabulary | None:
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeError:
        return None
    filled = list(filter(str.strip, lines))
    if len(filled) < 2 or b"\0" in content:
        return None
    if all(map(WITH_NUMBERS.fullmatch, filled)):
        return Vocabulary([line.split()[0] for line in filled], READ_COLUMN)
    return Vocabulary(lines, READ_LINES)


def _literal(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)
