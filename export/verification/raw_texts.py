"""Has the `tokenizers` library itself prepare the last check's texts, as in the user's code."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import regex

from ...bundle.format.manifest import Input, Manifest
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ...inputs.encodings.text import MAX_CHARACTERS_PER_TOKEN, TextEncoding
from ..sources.tokenizing import SPECIAL_TOKENS_NAME
from .answers import RawRow

LETTER = regex.compile(r"\w")


def tokenized(
    texts: list[str], inputs: list[Input], manifest: Manifest, encoding: TextEncoding
) -> list[RawRow]:
    """`inputs` are the manifest's, with the source's names and types."""
    axis = _axis(manifest, inputs[0], 1)
    kept = [text[: encoding.max_length * MAX_CHARACTERS_PER_TOKEN] for text in texts]
    if encoding.word_inputs:
        return _word_by_word(kept, inputs, manifest, encoding)
    return list(_as_tokens(kept, inputs, axis, encoding))


def _axis(manifest: Manifest, each: Input, at: int) -> SequenceAxis:
    return next(axis for axis in manifest.axes if (each.name, at) in axis.members)


def _load(content: str | None) -> Any:
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_str(content or "")
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    return tokenizer


def _cutting_texts(content: str | None, encoding: TextEncoding) -> Any:
    tokenizer = _load(content)
    direction = (tokenizer.truncation or {}).get("direction", "right")
    tokenizer.enable_truncation(encoding.max_length, direction=direction)
    return tokenizer


def _as_tokens(
    texts: list[str], inputs: list[Input], axis: SequenceAxis, encoding: TextEncoding
) -> Iterator[RawRow]:
    first, *others = inputs
    tokenizer = _cutting_texts(encoding.tokenizer_json, encoding)

    # The flags and the data override the file's padding.
    padding = tokenizer.padding or {}
    side = "left" if encoding.pads_start else "right"
    chosen = {"pad_id": first.pad_id or 0, "direction": side}
    if first.pad_id is None or (axis.is_variable and encoding.pad_multiple == 1):
        tokenizer.no_padding()
    else:
        length = None if axis.is_variable else axis.max_length
        tokenizer.enable_padding(**padding | chosen | {"length": length})

    for text in texts:
        encoded = tokenizer.encode(text)
        if len(encoded) < axis.min_length:
            encoded.pad(axis.min_length, pad_type_id=padding.get("pad_type_id", 0), **chosen)
        values = [encoded.ids, *(_field(encoded, each) for each in others)]
        arrays = {
            each.parameter: np.array(own, each.dtype).reshape(each.shape)
            for each, own in zip(inputs, values, strict=True)
        }
        yield RawRow(text, arrays)


def _field(encoded: Any, each: Input) -> Any:
    """Returns what the library gives for an input beside the ids."""
    if each.role == "lengths":
        return sum(encoded.attention_mask)
    if each.role == "mask":
        return [is_real != each.pad_id for is_real in encoded.attention_mask]
    if SPECIAL_TOKENS_NAME.fullmatch(each.parameter):
        return encoded.special_tokens_mask
    return encoded.type_ids


def _word_by_word(
    texts: list[str], inputs: list[Input], manifest: Manifest, encoding: TextEncoding
) -> list[RawRow]:
    """Leaves out a text whose words the library's offsets misspell, if there are others."""
    files = {each.parameter: each.tokenizer_json for each in encoding.word_inputs}
    tokenizers = {}
    splitter = None
    for each, stored in zip(inputs, manifest.inputs, strict=True):
        if stored.parameter not in files:
            continue
        if splitter is None and len(each.shape) == 1:
            splitter = each.name
            tokenizers[each.name] = _cutting_texts(files[stored.parameter], encoding)
            tokenizers[each.name].no_padding()
        else:
            tokenizers[each.name] = _for_words(files[stored.parameter], each)

    rows = []
    whole = []
    for text in texts:
        words = text.split()[: encoding.max_length]
        values: dict[str, Any] = {}
        lost = ""
        if splitter:
            encoded = tokenizers[splitter].encode(text)
            values[splitter] = encoded.ids
            words = [text[start:end].strip() or text[start:end] for start, end in encoded.offsets]
            lost = _outside(text, encoded.offsets)
        values |= _from_words(words, inputs, manifest, tokenizers, splitter)
        row = RawRow(text, _padded(values, len(words), inputs, manifest, encoding))
        rows.append(row)
        if not LETTER.search(lost):
            whole.append(row)
    return whole or rows


def _for_words(content: str | None, each: Input) -> Any:
    """Returns a tokenizer that pads a text's words to the longest. It cuts as its file says."""
    tokenizer = _load(content)
    side = (tokenizer.padding or {}).get("direction", "right")
    tokenizer.enable_padding(direction=side, pad_id=each.pad_id or 0)
    return tokenizer


def _outside(text: str, offsets: list[tuple[int, int]]) -> str:
    """Returns the characters that touch a token and are in none."""
    inside = {index for start, end in offsets for index in range(start, end)}
    touching = {index for start, end in offsets for index in (start - 1, end)}
    return "".join(text[index] for index in touching - inside if 0 <= index < len(text))


def _from_words(
    words: list[str],
    inputs: list[Input],
    manifest: Manifest,
    tokenizers: dict[str, Any],
    splitter: str | None,
) -> dict[str, Any]:
    """Returns each input but the splitter's, with a position for each word."""
    values: dict[str, Any] = {}
    real_characters = []
    for each in inputs:
        if each.name not in tokenizers or each.name == splitter:
            continue
        tokenizer = tokenizers[each.name]
        encoded = tokenizer.encode_batch(words)
        if len(each.shape) == 1:
            values[each.name] = [word.ids[0] for word in encoded]
            continue
        shortest = _axis(manifest, each, 2).min_length
        for word in encoded:
            word.pad(shortest, direction=tokenizer.padding["direction"], pad_id=each.pad_id)
        values[each.name] = [word.ids for word in encoded]
        real_characters.append([word.attention_mask for word in encoded])
    for each in inputs:
        if each.role == "mask":
            is_of_characters = sum(size != 1 for size in each.shape) == 2
            real = real_characters[0] if is_of_characters else [1] * len(words)
            values[each.name] = np.not_equal(real, each.pad_id or 0)
    return values


def _padded(
    values: dict[str, Any],
    words: int,
    inputs: list[Input],
    manifest: Manifest,
    encoding: TextEncoding,
) -> dict[str, Array]:
    """Returns the arrays by parameter, with as many words of padding as the model needs."""
    length = max(words + -words % encoding.pad_multiple, _axis(manifest, inputs[0], 1).min_length)
    added = (length - words, 0) if encoding.pads_start else (0, length - words)
    arrays = {}
    for each in inputs:
        if each.role == "lengths":
            arrays[each.parameter] = np.full(each.shape, words, each.dtype)
            continue
        own = np.array(values[each.name], each.dtype)
        widths = [added, *[(0, 0)] * (own.ndim - 1)]
        own = np.pad(own, widths, constant_values=each.pad_id or 0)
        arrays[each.parameter] = own if own.ndim == 2 else own.reshape(each.shape)
    return arrays
