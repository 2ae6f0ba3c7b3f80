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
BYTE_PAIR = re.compile("\u0120.+")
OTHER_PIECE = re.compile("\u2581.+|.+@@|.+</w>")
"""As SentencePiece, subword-nmt and CLIP mark theirs."""
MIN_SHARE_OF_PIECES = 0.02
"""A vocabulary of words may have a few that look like pieces."""
WITH_NUMBERS = re.compile(r"\S+(\s+-?\d\S*)+\s*")
"""A line that has a token's count, its id or its vector too."""

READ_LINES = """\
with open({path}, encoding="utf-8-sig") as file:
    tokens = [line.strip() or line[0] for line in file]  # a space may be a token
ids = {{token: n for n, token in enumerate(tokens)}}  # counted from 0"""
READ_COLUMN = """\
with open({path}, encoding="utf-8-sig") as file:
    tokens = [line.split()[0] for line in file if line.strip()]
tokens = [] + tokens  # put first any that training added, such as "<pad>" and "<unk>"
ids = {{token: n for n, token in enumerate(tokens)}}  # if the ids follow the lines"""
READ_OBJECT = """\
import json
with open({path}, "rb") as file:
    ids = json.load(file)"""
READ_ARRAY = """\
import json
with open({path}, "rb") as file:
    ids = {{token: n for n, token in enumerate(json.load(file))}}  # counted from 0"""

WORDS = """\
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
{read}
tokenizer = Tokenizer(models.WordLevel(ids, unk_token={unknown}))  # for an unknown word
tokenizer.normalizer = None  # or normalizers.Lowercase()
tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()  # Whitespace() splits off punctuation
tokenizer.save({out})"""
CHARACTERS = """\
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
{read}
tokenizer = Tokenizer(models.WordLevel(ids, unk_token={unknown}))  # for an unknown character
tokenizer.normalizer = None  # or normalizers.Lowercase()
tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")  # each character alone
tokenizer.save({out})"""
WORD_PIECES = WORDS.replace("WordLevel", "WordPiece")
BERT = """\
from tokenizers import BertWordPieceTokenizer
{read}
# It splits as BERT does, and adds [CLS] and [SEP]. An uncased model needs lowercase=True.
tokenizer = BertWordPieceTokenizer(ids, lowercase=False)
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
    merges = path.with_name(MERGES)
    kind, template = _conversion(path, vocabulary)
    # A model's vocab.txt of words may lie beside its vocab.json of characters.
    out = path.with_name(f"{path.stem}-{kind.replace(' ', '-')}-tokenizer.json")
    lead = FROM_TRANSFORMERS if template in (BERT, BYTE_PAIRS) else "To convert it,"
    unknown = next(filter(UNKNOWN_TOKEN.fullmatch, vocabulary.tokens), "<unk>")
    lines = template.format(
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


def _conversion(path: Path, vocabulary: Vocabulary) -> tuple[str, str]:
    """Returns what the tokens are, and the lines that convert them."""
    tokens = vocabulary.tokens
    if _has_many(OTHER_PIECE, tokens):
        raise InputError(
            f"{path} is only a vocabulary of pieces of words, and does not say how a word is split "
            "into them; give --tokenizer the tokenizer.json of the tokenizer that made it, as "
            "save_pretrained writes one"
        )
    has_merges = vocabulary.read == READ_OBJECT and path.with_name(MERGES).is_file()
    if has_merges and (path.name == "vocab.json" or _has_many(BYTE_PAIR, tokens)):
        return "byte pairs", BYTE_PAIRS
    if _has_many(BYTE_PAIR, tokens):
        raise InputError(
            f"{path} is only a vocabulary of byte pairs; give --tokenizer their vocab.json with "
            f"its {MERGES} beside it, or a tokenizer.json"
        )
    if _has_many(WORD_PIECE, tokens):
        is_berts = {"[CLS]", "[SEP]", "[UNK]"} <= set(tokens)
        return "word pieces", BERT if is_berts else WORD_PIECES
    if are_characters(tokens):
        return "characters", CHARACTERS
    return "words", WORDS


def _has_many(piece: re.Pattern[str], tokens: list[str]) -> bool:
    return len(list(filter(piece.fullmatch, tokens))) > MIN_SHARE_OF_PIECES * len(tokens)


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
    return Vocabulary([line.strip() or line for line in lines], READ_LINES)


def _literal(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)
