"""Refuses a guess at how a model's texts, or their words, were padded in training."""

from collections.abc import Iterator

import numpy as np

from ...core.errors import InputError
from ...core.sequences import SequenceAxis
from ...inputs.encodings.text import TextEncoding, as_text
from ...inputs.encodings.tokenizers import SubwordTokenizer
from ...inputs.encodings.words import WordTokenizer
from ..options import InputOptions
from ..signature.description import InputDescription
from ..signature.padding import variable_members
from ..signature.rows import RowMaker
from ..signature.words import characters_axis
from .assumptions import probabilities_of
from .reference import Reference

MAX_ROWS = 64
MAX_CHANGE_BY_PADDING = 0.01
"""In a probability."""
PADDED_ROWS = 4
"""Of each length."""


def check_text_padding(reference: Reference, given: InputOptions) -> None:
    """Refuses to serve texts unpadded, if that matters and nothing tells how training had them."""
    text = as_text(reference.inputs.signature.encoding)
    if not text or reference.source.is_checkpoint:
        return
    named = set(variable_members(reference.inputs, given))
    unsettled = [
        axis
        for axis in reference.inputs.signature.variable_axes
        if axis.markers and axis.batching == "equal_lengths" and named.isdisjoint(axis.members)
    ]
    questions = [
        *_questions_on_texts(reference, text, unsettled),
        *_questions_on_words(reference.inputs, text, unsettled),
    ]
    if questions:
        raise InputError(". Also, ".join(questions))


def _questions_on_texts(
    reference: Reference, text: TextEncoding, unsettled: list[SequenceAxis]
) -> Iterator[str]:
    tokens = text.token_inputs(reference.inputs.signature)
    tokenizer = text.loaded_tokenizer
    if isinstance(tokenizer, WordTokenizer) and tokenizer.splitter:
        tokenizer = tokenizer.splitter.tokenizer
    has_setting = isinstance(tokenizer, SubwordTokenizer) and tokenizer.padding
    if has_setting or tokens is None or tokens.axis not in unsettled:
        return
    change = _change_by_padding(reference, tokens.axis)
    if change > MAX_CHANGE_BY_PADDING:
        yield (
            f"padding moves this model's probabilities by up to {change:.2f}, and nothing tells "
            "how its texts were padded in training. If all had one length, give --data an .npz "
            "file of those rows. If not, pass --variable "
            f"{reference.inputs.describe_axis(tokens.axis)}, and texts get no padding"
        )


def _questions_on_words(
    inputs: InputDescription, text: TextEncoding, unsettled: list[SequenceAxis]
) -> Iterator[str]:
    """Any change counts, since nearly every word is padded, and its gates would move too."""
    for spec, each in zip(text.ids_inputs(inputs.signature), text.word_inputs, strict=False):
        if not each.spells or each.tokenizer.padding:
            continue
        if characters_axis(inputs, spec.name) in unsettled:
            yield (
                "padding a word's characters changes this model's answers, and nothing tells how "
                "they were padded in training. If all words had one length, have their tokenizer "
                "pad to it, as with enable_padding(length=20, pad_id="
                f"{each.pad_id}), or give --data an .npz file of those rows. If not, pass "
                f"--variable {each.parameter}:2, and each word is padded to the longest of its text"
            )


def _change_by_padding(reference: Reference, axis: SequenceAxis) -> float:
    """Returns how far the real rows' probabilities move, from no padding to the most."""
    maker = RowMaker(reference.inputs)
    rows = reference.rows[:MAX_ROWS]
    lengths = axis.real(rows.arrays, reference.inputs.signature.specs).sum(1)
    lengths = lengths.clip(axis.min_length)
    change = 0.0
    for length in np.unique(lengths).tolist():
        chosen = rows[np.flatnonzero(lengths == length)].repeated(PADDED_ROWS)
        bare = maker.resized(chosen, {axis: length})
        padded = maker.extended(bare, axis, axis.max_length)
        try:
            moved = probabilities_of(reference, padded) - probabilities_of(reference, bare)
        except Exception:
            # The model does not run on padded rows, so training had none.
            return 0.0
        change = max(change, float(np.abs(moved).max()))
    return change
