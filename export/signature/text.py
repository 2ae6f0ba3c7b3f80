"""Checks that a text can fill a source's inputs, and fits the text's encoding to them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...bundle.format.manifest import Input
from ...core.batch import Batch
from ...core.errors import InputError, listed, quoted
from ...core.input_spec import InputSpec
from ...core.sequences import SequenceAxis
from ...inputs.encodings.text import USUAL_COLUMN, TextEncoding, as_text
from ...inputs.encodings.tokenizers import SubwordTokenizer
from ...inputs.encodings.tokens import TokenField, TokenInputs, is_mask_of_characters
from ..options import InputOptions
from ..sources.source import Source
from ..sources.tokenizing import cannot_fill
from ..trace.trials import try_scores
from .axes import runs_on
from .description import InputDescription
from .rows import RowMaker, spliced
from .words import characters_axis, with_word_inputs, with_word_lengths

TRIAL_ROWS = 8


def check_pad_ids_agree(
    source: Source, given: InputOptions, embeddings: Mapping[str, set[int]]
) -> None:
    """Refuses a tokenizer whose pad id is not the embedding's, unless something settles it."""
    if source.is_checkpoint:
        return
    named = {name for name, _ in given.pad_ids()}
    names = {parameter: name for name, parameter in source.parameters.items()}
    for parameter, pad_id in source.implied.pad_ids():
        own = embeddings.get(names[parameter])
        is_settled = named and (len(names) == 1 or named.intersection(("", parameter)))
        if own and pad_id not in own and not is_settled:
            raise InputError(
                f"the tokenizer pads with {pad_id}, and the embedding's padding_idx is {min(own)}; "
                f"check that it is the tokenizer of this model's {quoted(parameter)}, and say "
                f"which is right with --pad-id {parameter}:N"
            )


def with_text_encoding(
    source: Source, inputs: InputDescription, encoding: TextEncoding, *, has_limit: bool
) -> InputDescription:
    """Returns the inputs, of which the first now takes texts. With `has_limit` those are cut."""
    tokenizer = encoding.loaded_tokenizer
    ids = encoding.ids_inputs(inputs.signature)
    if isinstance(tokenizer, SubwordTokenizer):
        _check_takes_ids(inputs, ids[0], tokenizer, rank=1)
    if encoding.word_inputs:
        for spec, each in zip(ids, encoding.word_inputs, strict=True):
            _check_takes_ids(inputs, spec, each.tokenizer, rank=2 if each.spells else 1)
        inputs, encoding = with_word_inputs(source, inputs, encoding)
    first = inputs.inputs[0]
    lacking = [spec.parameter for spec in ids if spec.pad_id is None]
    tokens = encoding.token_inputs(inputs.signature)
    if tokens is None or (lacking and _needs_pad_ids(tokens.axis, encoding)):
        raise InputError(
            "a text cannot be padded to the model's length with no pad id for "
            f"{listed(lacking, 5)}; pass --pad-id, or --variable"
        )

    axis = tokens.axis
    arrays = inputs.rows.arrays
    fields = {}
    for other in inputs.inputs:
        if other.name in tokens.ids_names:
            continue
        if not _follows_tokens(inputs, other, tokens):
            raise cannot_fill(other.parameter)
        if other.role != "values":
            continue
        if encoding.word_inputs:
            raise cannot_fill(other.parameter)
        if source.rows.arrays[other.name].any():
            fields[other.name] = _field_in_data(source, inputs, axis, other, encoding)

    multiple = encoding.pad_multiple
    if axis.max_length % multiple or (multiple > 1 and lacking):
        raise InputError(
            f"the tokenizer pads a text to a multiple of {multiple}, so it needs a pad id, and a "
            f"--max-length that is such a multiple, not {axis.max_length}"
        )
    longest = min(axis.max_length, encoding.max_length)
    if isinstance(tokenizer, SubwordTokenizer) and longest <= tokenizer.special_tokens:
        raise InputError(
            f"a length of {longest} leaves no room beside the tokenizer's special tokens"
        )
    _check_masks_hide_padding(source, inputs, tokens)
    if inputs.tagging:
        _check_unknown_words_get_tags(inputs, axis, encoding)

    real = axis.real(arrays, inputs.signature.specs)
    found = {
        "column": encoding.column or USUAL_COLUMN,
        "pads_start": encoding.pads_start if real.all() else bool(real[:, -1].all()),
        "fields": fields,
        "max_length": axis.max_length if _is_unpadded(encoding, axis) else longest,
        "cuts": has_limit or not _takes_longer_texts(source, inputs, axis),
        "labels_each_token": inputs.tagging is not None,
        # A user's own code has no limit on characters.
        "cuts_characters": source.is_checkpoint,
    }
    inputs = _allowing_unknown_words(inputs, axis, encoding)
    return inputs.with_input(first.name, encoding=encoding.model_copy(update=found))


def _needs_pad_ids(axis: SequenceAxis, encoding: TextEncoding) -> bool:
    """One input's pad id would have a short text padded in the others too."""
    is_padded_by_another = encoding.word_inputs and axis.markers and axis.min_length > 1
    return bool(is_padded_by_another or not axis.is_variable)


def _follows_tokens(inputs: InputDescription, other: Input, tokens: TokenInputs) -> bool:
    """Returns whether an input has a value for each token or each character, or their number."""
    if other.name in tokens.axis.lengths:
        return True
    if not tokens.axis.axis_of(other.name):
        return False
    arrays = inputs.rows.arrays
    if is_mask_of_characters(inputs.signature.specs[other.name]):
        spelled = [arrays[name].shape for name in tokens.ids_names if arrays[name].ndim == 3]
        return spelled[:1] == [arrays[other.name].shape]
    return bool(arrays[other.name][0].size == tokens.axis.size(arrays))


def _tokenizer_files(
    inputs: InputDescription, encoding: TextEncoding
) -> Iterator[tuple[InputSpec, SubwordTokenizer]]:
    """Yields each input whose ids come from a file, with that file's tokenizer."""
    tokenizers: Sequence[object] = [encoding.loaded_tokenizer]
    if encoding.word_inputs:
        tokenizers = [each.tokenizer for each in encoding.word_inputs]
    for spec, tokenizer in zip(encoding.ids_inputs(inputs.signature), tokenizers, strict=True):
        if isinstance(tokenizer, SubwordTokenizer):
            yield spec, tokenizer


def _check_unknown_words_get_tags(
    inputs: InputDescription, axis: SequenceAxis, encoding: TextEncoding
) -> None:
    for spec, tokenizer in _tokenizer_files(inputs, encoding):
        if axis.markers == (spec.name,) and tokenizer.unknown_id == spec.pad_id:
            raise InputError(
                f"the tokenizer gives what it does not know the id {spec.pad_id}, which is also "
                f"the pad id of {quoted(spec.parameter)}, so an unknown word would get no label; "
                "wrap the model in a module that also takes `lengths`, and pass --lengths lengths"
            )


def _allowing_unknown_words(
    inputs: InputDescription, axis: SequenceAxis, encoding: TextEncoding
) -> InputDescription:
    """Lets a text's length count a last word that is unknown, and so looks like padding."""
    like_padding = set()
    for spec, tokenizer in _tokenizer_files(inputs, encoding):
        drops_characters = len(spec.shape) == 2 and tokenizer.unknown_id is None
        if drops_characters or tokenizer.unknown_id == spec.pad_id:
            like_padding.add(spec.name)
    agreeing = [(lengths, name) for lengths, name in axis.agreeing if name not in like_padding]
    return inputs.with_axis(inputs.axes.index(axis), agreeing=tuple(agreeing))


def finish_text_encoding(inputs: InputDescription) -> InputDescription:
    """Gives a text's encoding its length and its probe, once the export's lengths are known."""
    first = inputs.inputs[0]
    encoding = as_text(first.encoding)
    tokens = encoding and encoding.token_inputs(inputs.signature)
    if not (encoding and tokens):
        return inputs
    longest = tokens.axis.max_length
    if longest < encoding.max_length:
        # The source takes the longer texts whole, by a branch that the export lacks.
        encoding = encoding.model_copy(update={"max_length": longest, "cuts": False})
    encoding = with_word_lengths(inputs, encoding)
    return inputs.with_input(first.name, encoding=encoding.with_probe())


def _is_unpadded(encoding: TextEncoding, axis: SequenceAxis) -> bool:
    return axis.is_variable and encoding.pad_multiple == 1


def _field_in_data(
    source: Source,
    inputs: InputDescription,
    axis: SequenceAxis,
    other: Input,
    encoding: TextEncoding,
) -> TokenField:
    """Returns the tokenizer's field that an input holds in the real rows."""
    tokenizer = encoding.loaded_tokenizer
    if not isinstance(tokenizer, SubwordTokenizer):
        raise cannot_fill(other.parameter)
    real = axis.real(source.rows.arrays, inputs.signature.specs)
    rows = source.rows.arrays[other.name].reshape(real.shape)
    unpadded = [row[is_real].tolist() for row, is_real in zip(rows, real, strict=True)]
    for field in (tokenizer.token_types, tokenizer.special_tokens_mask):
        if all(values == field.values(len(values)) for values in unpadded):
            if real.all():
                return field
            return field.model_copy(update={"padding": int(rows[~real][0])})
    raise cannot_fill(other.parameter)


def _takes_longer_texts(source: Source, inputs: InputDescription, axis: SequenceAxis) -> bool:
    if not axis.is_variable:
        return False
    longer = RowMaker(inputs).resized(inputs.rows.repeated(2), {axis: axis.max_length + 1})
    return runs_on(source.rounded, longer)


def _check_takes_ids(
    inputs: InputDescription, spec: InputSpec, tokenizer: SubwordTokenizer, rank: int
) -> None:
    """`rank` is that of a row: 2 for words and their characters."""
    are_whole = not (inputs.rows.arrays[spec.name] % 1).any()
    if spec.role != "values" or len(spec.shape) != rank or not are_whole:
        given = "one id a token" if rank == 1 else "ids for each word's characters"
        raise InputError(
            f'a tokenizer gives {given}, which the input "{spec.parameter}" does not take'
        )
    in_data = inputs.with_input(spec.name, pad_id=None).apparent_pad_ids.get(spec.name)
    if spec.pad_id is not None and in_data not in (None, spec.pad_id):
        named = f"{spec.parameter}:" if len(inputs.inputs) > 1 else ""
        raise InputError(
            f"the data's rows seem to be padded with {in_data}, and texts would be with "
            f"{spec.pad_id}; pass --pad-id {named}{in_data}, or give rows that are padded as in "
            "training"
        )
    highest = max(tokenizer.vocabulary.values(), default=0)
    limit = spec.limits.high.min()
    if highest > limit:
        raise InputError(
            f'the tokenizer has ids up to {highest}, and "{spec.parameter}" takes them up to '
            f"{limit:.0f}; is it this model's tokenizer?"
        )


def _check_masks_hide_padding(
    source: Source, inputs: InputDescription, tokens: TokenInputs
) -> None:
    """Refuses a mask that the model reads the other way round, so that the padding matters most."""
    for mask in inputs.inputs:
        if mask.role != "mask":
            continue
        axis = tokens.axis
        if is_mask_of_characters(inputs.signature.specs[mask.name]):
            axis = characters_axis(inputs, mask.name)
        if axis.batching != "trimmed" and _reads_padding(source, inputs, axis, tokens.ids_names):
            raise InputError(
                f'the model reads "{mask.parameter}" the other way round. With texts, a mask is '
                'true at the tokens, or at the padding if its name has "pad"; rename it, or give '
                "--data an .npz file with padded ids and their mask"
            )


def _reads_padding(
    source: Source, inputs: InputDescription, axis: SequenceAxis, ids_names: Sequence[str]
) -> bool:
    """Returns whether the ids that masks hide along an axis matter far more than the real ones."""
    maker = RowMaker(inputs)
    half = axis.usual_length // 2
    rows = maker.synthetic(TRIAL_ROWS, padded=False).arrays
    others = maker.synthetic(TRIAL_ROWS, padded=False).arrays
    half_masked = axis.pad_from(rows, inputs.signature.specs, np.full(TRIAL_ROWS, half))
    members = [(name, at) for name, at in axis.members if name in ids_names]

    # A tagger's scores follow their own token most, so the first is kept, and is all that is read.
    kept = 1 if inputs.tagged_axis == axis else 0

    results = []
    for start, end in ((rows, rows), (others, rows), (rows, others)):
        tried = {name: spliced(start[name], end[name], at, half) for name, at in members}
        tried = {name: spliced(rows[name], tried[name], at, kept) for name, at in members}
        scores = try_scores(inputs.answers(source.rounded.scores), Batch(half_masked | tried))
        if isinstance(scores, Exception):
            return False
        results.append(scores[::half] if kept else scores)
    before, real_changed, padding_changed = results
    return bool(np.abs(padding_changed - before).mean() > 2 * np.abs(real_changed - before).mean())
