"""Describes a source's inputs, one step at a time."""

from typing import Any

import numpy as np

from ...bundle.format.manifest import Input
from ...core.defaults import DEFAULT_MAX_LENGTH
from ...core.disclosure import covering_range, rounded_down
from ...core.errors import InputError
from ...core.types import Array
from ...inputs.encodings.tensor import TensorEncoding
from ...inputs.encodings.text import as_text
from ..options import InputOptions
from ..sources.source import Source
from ..trace.control_flow import check_no_loop_over_rows
from ..trace.torch_program import TorchProgram
from ..trace.trials import same_scores, try_scores
from .alignment import with_alignment
from .axes import check_later_positions_count, join_shared_axes, make_variable, with_trimming
from .description import InputDescription
from .ids import embedding_pad_ids, find_id_ranges
from .padding import find_padding, variable_members
from .tagging import with_tagging
from .text import check_pad_ids_agree, with_text_encoding
from .words import longest_word

UNPACKED_ROWS = 8


def describe_inputs(
    source: Source, given: InputOptions, *, classes: int | None = None, impute: bool = False
) -> InputDescription:
    """Finds all but whether padding changes the answer, which needs the gates too.

    `classes` is how many the model is known to have, if it is.
    """
    inputs = _from_data(source)
    if not source.file:
        check_no_loop_over_rows(source.rounded, inputs.trial_rows)
    pad_ids = embedding_pad_ids(source.rounded.trace(inputs.trial_rows))
    check_pad_ids_agree(source, given, pad_ids)

    options = given.with_defaults(source.implied)
    inputs = find_padding(source.exact, inputs, options, pad_ids)
    inputs = join_shared_axes(source.rounded, inputs)
    inputs = with_tagging(source, inputs, options, classes)
    inputs = _with_lengths(source, inputs, options)
    inputs = _with_ids(source, inputs)

    _check_pad_ids(inputs)
    if source.file:
        for axis in inputs.signature.variable_axes:
            check_later_positions_count(source.exact, inputs, axis)
    if isinstance(source.exact, TorchProgram) and source.exact.rnn_patches.needed:
        _check_unpacking(source, inputs)
    inputs = with_alignment(source, inputs)

    text = as_text(source.encoding)
    if text:
        return with_text_encoding(source, inputs, text, has_limit=options.max_length is not None)
    return _with_encoding(source, inputs, impute)


def _from_data(source: Source) -> InputDescription:
    """Returns what the rows alone show. A text's encoding is added last, as it needs the axes."""
    encoding = TensorEncoding() if source.encoding.has_tokens else source.encoding
    inputs = []
    for name, rows in source.rows.arrays.items():
        fields = {
            "name": name,
            "parameter": source.parameters[name],
            "dtype": rows.dtype.name,
            "shape": rows.shape[1:],
            "encoding": encoding,
        }
        inputs.append(Input.model_validate(fields | _scale_of(rows)))
    return InputDescription(source.rows, tuple(inputs))


def _scale_of(rows: Array, is_variable: bool = False) -> dict[str, Any]:
    least_peak = 0.0
    if not is_variable:
        peaks = np.abs(rows.reshape(len(rows), -1), dtype=np.float64).max(1)
        least_peak = rounded_down(peaks.min(), peaks.min())
    return {"usual_range": covering_range(rows), "least_peak": least_peak}


def _with_lengths(
    source: Source, inputs: InputDescription, options: InputOptions
) -> InputDescription:
    """Makes variable each axis that the options name, and each that must be trimmed."""
    named = set(variable_members(inputs, options))
    max_length = options.max_length or DEFAULT_MAX_LENGTH
    for index in range(len(inputs.axes)):
        inputs = with_trimming(source, inputs, index)
        axis = inputs.axes[index]
        if axis.batching != "trimmed" and named.isdisjoint(axis.members):
            continue
        # The flags count a text's words, and not their characters.
        characters = longest_word(source, axis)
        if characters:
            inputs = make_variable(source, inputs, index, None, characters)
        else:
            inputs = make_variable(source, inputs, index, options.min_length, max_length)
    if options.min_length and not inputs.signature.variable_axes:
        raise InputError(
            "--min-length is for an axis that --variable names, and the model has none"
        )
    return inputs


def _with_ids(source: Source, inputs: InputDescription) -> InputDescription:
    """Records each input's ids, and leaves them out of its scale."""
    for name, spec in inputs.signature.specs.items():
        if spec.role != "values" or spec.dtype == "bool":
            continue
        ids = find_id_ranges(source.rounded, spec, inputs.rows)
        inputs = inputs.with_input(name, ids=ids)
        if any(each.columns for each in ids) and spec.encoding.has_scale:
            others = inputs.signature.specs[name].without_ids(inputs.rows.arrays[name])
            inputs = inputs.with_input(name, **_scale_of(others, spec.is_variable))
    return inputs


def _with_encoding(source: Source, inputs: InputDescription, impute: bool) -> InputDescription:
    """Fits the data's encoding to the model, or leaves the model to take only arrays."""
    name = inputs.inputs[0].name
    rows = inputs.rows.arrays[name]
    is_own = source.is_checkpoint
    fitted = source.encoding.fitted(inputs.signature, rows, is_own=is_own, impute=impute)
    encoding = fitted or TensorEncoding()
    return inputs.with_input(name, encoding=encoding, framing=encoding.framing(rows))


def _check_pad_ids(inputs: InputDescription) -> None:
    for spec in inputs.signature.inputs:
        if spec.pad_id is not None and (spec.fill_value != spec.pad_id).any():
            raise InputError(
                f'--pad-id is {spec.pad_id}, and "{spec.name}" takes values from '
                f"{spec.limits.low.max():.0f} to {spec.limits.high.min():.0f}"
            )


def _check_unpacking(source: Source, inputs: InputDescription) -> None:
    """Checks that a few rows, each alone, get the same from the model as written and as traced."""
    for row in range(min(UNPACKED_ROWS, len(inputs.rows))):
        twice = inputs.rows[np.array([row, row])]
        written = try_scores(inputs.answers(source.scores_as_written), twice)
        if isinstance(written, Exception):
            continue
        if not same_scores(written, try_scores(inputs.answers(source.exact.scores), twice)):
            raise InputError(
                "the model unpacks its rows to the length of the longest, so a padded row's answer "
                "depends on its batch. Say how its padding is known, with --pad-id, --mask or "
                "--lengths"
            )
