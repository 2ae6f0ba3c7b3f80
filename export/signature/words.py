"""Fits the inputs that take a text word by word: their shared axis, and their characters."""

from dataclasses import replace

import numpy as np

from ...core.errors import InputError, quoted
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ...inputs.encodings.text import TextEncoding, as_text
from ...inputs.encodings.words import WordInput
from ..sources.source import Source
from ..sources.tokenizing import no_pad_id
from .description import InputDescription
from .padding import make_axis

MIN_WORDS_FOR_MARKERS = 20
"""Fewer different words may all start or end alike by chance."""


def with_word_inputs(
    source: Source, inputs: InputDescription, encoding: TextEncoding
) -> tuple[InputDescription, TextEncoding]:
    """Returns the inputs with one axis of words, and the encoding with their padding."""
    names = [spec.name for spec in encoding.ids_inputs(inputs.signature)]
    for name, each in zip(names, encoding.word_inputs, strict=True):
        if not each.spells:
            continue
        pad_id = inputs.signature.specs[name].pad_id
        if pad_id is None:
            raise no_pad_id(each.parameter)
        rows = source.rows.arrays[name]
        words = rows[(rows != pad_id).any(2)]
        pads_start = _pads_start(words != pad_id, each)
        _check_markers(words, pad_id, each)
        encoding = encoding.with_word_input(each.parameter, pad_id=pad_id, pads_start=pads_start)
    return _with_one_axis_of_words(inputs, names), with_word_lengths(inputs, encoding)


def characters_axis(inputs: InputDescription, name: str) -> SequenceAxis:
    return next(axis for axis in inputs.axes if (name, 2) in axis.members)


def with_word_lengths(inputs: InputDescription, encoding: TextEncoding) -> TextEncoding:
    """Returns the encoding with each word at a length that its axis of characters takes."""
    specs = encoding.ids_inputs(inputs.signature)
    for spec, each in zip(specs, encoding.word_inputs, strict=False):
        if not each.spells:
            continue
        axis = characters_axis(inputs, spec.name)
        encoding = encoding.with_word_input(
            each.parameter,
            padded_length=axis.min_length,
            max_length=min(each.max_length, axis.max_length),
            cuts=each.cuts and each.max_length <= axis.max_length,
        )
    return encoding


def longest_word(source: Source, axis: SequenceAxis) -> int | None:
    """Returns the most that an axis need take, if it runs along each word's characters."""
    text = as_text(source.encoding)
    members = {(source.parameters[name], at) for name, at in axis.members}
    for each in text.spelled_inputs if text else ():
        if (each.parameter, 2) in members:
            return max(each.max_length, each.padded_length)
    return None


def _pads_start(is_real: Array, each: WordInput) -> bool:
    """`is_real` is [words, characters]. With no padding there, the tokenizer says."""
    if is_real.all():
        return each.pads_start
    return bool(is_real[:, -1].mean() > is_real[:, 0].mean())


def _check_markers(words: Array, pad_id: int, each: WordInput) -> None:
    """Refuses rows whose words start or end otherwise than the tokenizer would have them."""
    spellings = [word[word != pad_id].astype(int).tolist() for word in np.unique(words, axis=0)]
    markers = each.tokenizer.markers
    for verb, at, added in (("starts", 0, markers.before), ("ends", -1, markers.after)):
        found = [spelling[at] for spelling in spellings]
        where = f"in the data's {quoted(each.parameter)}"
        # Training may have cut a long word's last marker off.
        if added and added[at] != pad_id and 2 * found.count(added[at]) < len(found):
            raise InputError(
                f"the tokenizer {verb} each word with the id {added[at]}, and the words {where} "
                "lack it; remove that marker from its post_processor"
            )
        if not added and len(set(found)) == 1 and len(found) >= MIN_WORDS_FOR_MARKERS:
            raise InputError(
                f"every word {where} {verb} with the id {found[0]}, which the tokenizer does not "
                "add; give it a post_processor that does, such as TemplateProcessing"
            )


def _with_one_axis_of_words(inputs: InputDescription, names: list[str]) -> InputDescription:
    """Joins the axes of a model that would also run with more words in one input than another."""
    along_words = {(name, 1) for name in names}
    parts = [axis for axis in inputs.axes if along_words.intersection(axis.members)]
    members = along_words.union(*(axis.members for axis in parts))
    if not parts or members == set(parts[0].members):
        return inputs
    sizes = {inputs.rows.arrays[name].shape[at] for name, at in members}
    if len(sizes) > 1:
        raise InputError(
            f"the data's inputs have {min(sizes)} and {max(sizes)} words a row, and a text gives "
            "each the same number; pad them alike"
        )
    lengths = [name for axis in parts for name in axis.lengths]
    others = [axis for axis in inputs.axes if axis not in parts]
    joined = replace(inputs, axes=(make_axis(inputs, list(members), lengths), *others))
    if inputs.tagging:
        joined = replace(joined, tagging=inputs.tagging._replace(axis=0))
    variable = [axis for axis in parts if axis.is_variable] or parts
    is_trimmed = any(axis.batching == "trimmed" for axis in parts)
    return joined.with_axis(
        0,
        min_length=max(axis.min_length for axis in variable),
        max_length=min(axis.max_length for axis in variable),
        batching="trimmed" if is_trimmed else "equal_lengths",
    )
