"""Checks that a text can fill a source's inputs, and fits the text's encoding to them."""

from collections.abc import Mapping

import numpy as np

from ...bundle.format.manifest import Input
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.sequences import SequenceAxis
from ...core.tokens import TokenField
from ...inputs.encodings.text import USUAL_COLUMN, TextEncoding
from ...inputs.encodings.tokenizers import SubwordTokenizer
from ..options import InputOptions
from ..sources.source import Source
from ..sources.tokenizing import cannot_fill
from ..trace.trials import try_scores
from .description import InputDescription
from .rows import RowMaker


def check_pad_ids_agree(
    source: Source, given: InputOptions, embeddings: Mapping[str, set[int]]
) -> None:
    """Refuses a tokenizer whose pad id is not the embedding's, unless `--pad-id` or a checkpoint settles it."""
    if given.pad_ids or source.is_checkpoint:
        return
    own = embeddings.get(next(iter(source.parameters)))
    for _, pad_id in source.implied.pad_ids:
        if own and pad_id not in own:
            raise InputError(
                f"the tokenizer pads with {pad_id}, and the embedding's padding_idx is {min(own)}; check that it is "
                "this model's tokenizer, and say which is right with --pad-id"
            )


def with_text_encoding(
    source: Source, inputs: InputDescription, encoding: TextEncoding, *, has_limit: bool
) -> InputDescription:
    """Returns the inputs, of which the first now takes texts. `has_limit` says that the user cuts them."""
    first, *others = inputs.inputs
    if isinstance(tokenizer := encoding.loaded_tokenizer, SubwordTokenizer):
        _check_takes_ids(inputs, tokenizer)
    text = inputs.with_input(first.name, encoding=encoding).signature.text
    if text is None or not (text.axis.is_variable or first.pad_id is not None):
        raise InputError(
            "a text cannot be padded to the model's length with no pad id; pass --pad-id, or --variable"
        )
    axis, arrays = text.axis, inputs.rows.arrays
    fields = {}
    for other in others:
        is_along_text = (
            axis.axis_of(other.name) and arrays[other.name].size == arrays[first.name].size
        )
        if not (is_along_text or other.name in axis.lengths):
            raise cannot_fill(other.parameter)
        if other.role == "values" and source.rows.arrays[other.name].any():
            fields[other.name] = _field_in_data(source, inputs, axis, other, encoding)
    if axis.max_length % encoding.pad_multiple or (
        encoding.pad_multiple > 1 and first.pad_id is None
    ):
        raise InputError(
            f"the tokenizer pads a text to a multiple of {encoding.pad_multiple}, so it needs a pad id, and a "
            f"--max-length that is such a multiple, not {axis.max_length}"
        )
    longest = min(axis.max_length, encoding.max_length)
    if isinstance(tokenizer, SubwordTokenizer) and longest <= tokenizer.special_tokens:
        raise InputError(
            f"a length of {longest} leaves no room beside the tokenizer's special tokens"
        )
    _check_masks_hide_padding(source, inputs, axis)
    real = axis.real(arrays, inputs.signature.specs)
    pads_start = encoding.pads_start if real.all() else bool(real[:, -1].all())
    found = {
        "column": encoding.column or USUAL_COLUMN,
        "pads_start": pads_start,
        "fields": fields,
        "cuts": has_limit or not _takes_longer_texts(source, inputs, axis),
    }
    return inputs.with_input(first.name, encoding=encoding.model_copy(update=found))


def _field_in_data(
    source: Source,
    inputs: InputDescription,
    axis: SequenceAxis,
    other: Input,
    encoding: TextEncoding,
) -> TokenField:
    """Returns the tokenizer's field that an input holds in the real rows."""
    tokenizer = encoding.loaded_tokenizer
    real = axis.real(source.rows.arrays, inputs.signature.specs)
    rows = source.rows.arrays[other.name].reshape(real.shape)
    for field in (
        (tokenizer.token_types, tokenizer.special_tokens_mask)
        if isinstance(tokenizer, SubwordTokenizer)
        else ()
    ):
        if all(
            row[own].tolist() == field.values(own.sum())
            for row, own in zip(rows, real, strict=True)
        ):
            return (
                field if real.all() else field.model_copy(update={"padding": int(rows[~real][0])})
            )
    raise cannot_fill(other.parameter)


def _takes_longer_texts(source: Source, inputs: InputDescription, axis: SequenceAxis) -> bool:
    if not axis.is_variable:
        return False
    longer = RowMaker(inputs).resized(inputs.rows.repeated(2), {axis: axis.max_length + 1})
    return not isinstance(try_scores(source.rounded.scores, longer), Exception)


def finish_text_encoding(inputs: InputDescription) -> InputDescription:
    """Gives a text's encoding its length and its probe, once the lengths that the export holds for are known."""
    first, text = inputs.inputs[0], inputs.signature.text
    if not (text and isinstance(first.encoding, TextEncoding)):
        return inputs
    is_unpadded = text.axis.is_variable and first.encoding.pad_multiple == 1
    if is_unpadded and text.axis.markers and text.axis.batching == "equal_lengths":
        inputs = inputs.with_warning(
            "padding changes this model's answers, and texts will get none. If it was trained on rows padded to one "
            "length, give --data an .npz file of those rows, and leave out --variable"
        )
    longest = (
        text.axis.max_length
        if is_unpadded
        else min(text.axis.max_length, first.encoding.max_length)
    )
    encoding = first.encoding.model_copy(update={"max_length": longest})
    return inputs.with_input(first.name, encoding=encoding.with_probe())


def _check_takes_ids(inputs: InputDescription, tokenizer: SubwordTokenizer) -> None:
    spec, parameter = inputs.signature.inputs[0], inputs.inputs[0].parameter
    if spec.role != "values" or len(spec.shape) != 1 or (inputs.rows.arrays[spec.name] % 1).any():
        raise InputError(
            f'a tokenizer gives one id a token, which the first input, "{parameter}", does not take'
        )
    in_data = inputs.with_input(spec.name, pad_id=None).apparent_pad_ids.get(spec.name)
    if spec.pad_id is not None and in_data not in (None, spec.pad_id):
        raise InputError(
            f"the data's rows seem to be padded with {in_data}, and texts would be with {spec.pad_id}; "
            f"pass --pad-id {in_data}, or give rows that are padded as in training"
        )
    if (highest := max(tokenizer.vocabulary.values(), default=0)) > (
        limit := spec.limits.high.min()
    ):
        raise InputError(
            f'the tokenizer has ids up to {highest}, and "{parameter}" takes them up to {limit:.0f}; '
            "is it this model's tokenizer?"
        )


def _check_masks_hide_padding(source: Source, inputs: InputDescription, axis: SequenceAxis) -> None:
    """Refuses a mask that the model reads the other way round: the ids that it marks as padding then matter most."""
    masks = [each.parameter for each in inputs.inputs if each.role == "mask"]
    if not masks or axis.batching == "trimmed":
        return
    maker, name, half = RowMaker(inputs), inputs.inputs[0].name, axis.usual_length // 2
    rows, other = (maker.synthetic(8, padded=False).arrays for _ in range(2))
    rows = axis.pad_from(rows, inputs.signature.specs, np.full(8, half)) | {name: rows[name]}
    is_real = np.arange(axis.usual_length) < half
    before, real_changed, padding_changed = (
        try_scores(
            source.rounded.scores, Batch(rows | {name: np.where(changed, other[name], rows[name])})
        )
        for changed in (False, is_real, ~is_real)
    )
    if (
        isinstance(before, Exception)
        or isinstance(real_changed, Exception)
        or isinstance(padding_changed, Exception)
    ):
        return
    if np.abs(padding_changed - before).mean() > 2 * np.abs(real_changed - before).mean():
        raise InputError(
            f'the model reads "{masks[0]}" the other way round. With texts, a mask is true at the tokens, or at the '
            'padding if its name has "pad"; rename it, or give --data an .npz file with padded ids and their mask'
        )
