"""Describes a source's inputs, one step at a time."""

from dataclasses import replace
from statistics import mode

import numpy as np

from ...bundle.format.manifest import Input
from ...core.defaults import DEFAULT_MAX_LENGTH
from ...core.errors import InputError
from ...core.input_spec import IdRange, InputSpec
from ...core.types import Array
from ...inputs.encodings.framing import measure_framing
from ...inputs.encodings.image import ImageEncoding
from ...inputs.encodings.table import NumberColumn, TableEncoding
from ...inputs.encodings.tensor import TensorEncoding
from ...inputs.encodings.text import TextEncoding
from ..options import InputOptions
from ..sources.source import Source
from ..trace.control_flow import check_no_loop_over_rows
from ..trace.trials import same_scores, try_scores
from .axes import (
    check_later_positions_count,
    join_shared_axes,
    make_variable,
    needs_trimming,
    trial_rows,
)
from .description import InputDescription
from .ids import embedding_pad_ids, find_id_ranges
from .padding import find_padding, variable_members
from .rows import RowMaker
from .text import check_pad_ids_agree, with_text_encoding


def describe_inputs(source: Source, options: InputOptions) -> InputDescription:
    """Finds all but whether padding changes the answer, which needs the gates too."""
    inputs = InputDescription(
        source.rows, tuple(_from_data(source, name) for name in source.rows.arrays)
    )
    if not source.file:
        check_no_loop_over_rows(source.rounded, trial_rows(inputs))
    pad_ids = embedding_pad_ids(source.rounded.trace(trial_rows(inputs)))
    check_pad_ids_agree(source, options, pad_ids)
    inputs = find_padding(
        source.exact, inputs, options := options.with_defaults(source.implied), pad_ids
    )
    inputs = join_shared_axes(source.rounded, inputs)
    named = variable_members(inputs, options)
    for index in range(len(inputs.axes)):
        trimmed = needs_trimming(source.exact, source.scores_as_written, inputs, index)
        if trimmed:
            axis = inputs.axes[index]
            unpadded = RowMaker(inputs).resized(inputs.rows, {axis: axis.usual_length})
            inputs = replace(
                inputs.with_axis(index, batching="trimmed"), rows=unpadded
            ).with_warning(
                f"the model cuts a batch to its longest row, so each row runs without its padding along "
                f"{inputs.describe_axis(axis)}"
            )
        if trimmed or set(inputs.axes[index].members).intersection(named):
            if source.file:
                source.file.refuse_fixed_axis(inputs.axes[index], inputs.rows)
            inputs = make_variable(
                source, inputs, index, options.min_length, options.max_length or DEFAULT_MAX_LENGTH
            )
    if options.min_length and not inputs.signature.variable_axes:
        raise InputError(
            "--min-length is for an axis that --variable names, and the model has none"
        )
    for spec in inputs.signature.inputs:
        if spec.role == "values" and spec.dtype != "bool":
            ids = find_id_ranges(source.rounded, spec, inputs.rows, trial_rows(inputs))
            inputs = _with_ids(inputs, spec.name, ids)
    _check_pad_ids(inputs)
    for axis in inputs.signature.variable_axes if source.file else ():
        check_later_positions_count(source.exact, inputs, axis)
    _check_unpacking(source, inputs)
    if isinstance(source.encoding, TextEncoding):
        return with_text_encoding(
            source, inputs, source.encoding, has_limit=options.max_length is not None
        )
    if not _keeps_encoding(first := inputs.inputs[0], inputs):
        return inputs.with_input(first.name, encoding=TensorEncoding())
    if isinstance(first.encoding, TableEncoding) and not source.is_checkpoint:
        table = _as_model_takes(
            first.encoding, integers=first.dtype != "float32", impute=options.impute
        )
        return inputs.with_input(first.name, encoding=table)
    if isinstance(first.encoding, ImageEncoding):
        return inputs.with_input(
            first.name, framing=measure_framing(first.encoding, inputs.rows.arrays[first.name])
        )
    return inputs


def _from_data(source: Source, name: str) -> Input:
    """A text's encoding is added last, since it depends on the lengths."""
    rows = source.rows.arrays[name]
    return Input.model_validate(
        {
            "name": name,
            "parameter": source.parameters[name],
            "dtype": rows.dtype.name,
            "shape": rows.shape[1:],
            "encoding": TensorEncoding()
            if isinstance(source.encoding, TextEncoding)
            else source.encoding,
        }
        | _scale_of(rows)
    )


def _scale_of(rows: Array, is_variable: bool = False) -> dict[str, object]:
    least_peak = (
        0 if is_variable else np.abs(rows.reshape(len(rows), -1), dtype=np.float64).max(1).min()
    )
    return {"usual_range": (float(rows.min()), float(rows.max())), "least_peak": float(least_peak)}


def _with_ids(inputs: InputDescription, name: str, ids: tuple[IdRange, ...]) -> InputDescription:
    """Records an input's ids. They have no scale, and no median to stand in for an empty cell."""
    inputs = inputs.with_input(name, ids=ids)
    spec, rows = inputs.signature.specs[name], inputs.rows.arrays[name]
    if isinstance(table := spec.encoding, TableEncoding) and rows[0].size == len(table.columns):
        return inputs.with_input(name, encoding=_imputing_commonest_ids(table, spec, rows))
    if any(each.columns for each in ids):
        return inputs.with_input(name, **_scale_of(spec.without_ids(rows), spec.is_variable))
    return inputs


def _imputing_commonest_ids(table: TableEncoding, spec: InputSpec, rows: Array) -> TableEncoding:
    """Returns the encoding, with each embedded column's commonest id in place of its median."""
    is_embedded = np.broadcast_to(spec.limits.is_id & spec.limits.whole, rows.shape[1:]).ravel()
    cells = rows.reshape(len(rows), -1)
    columns = tuple(
        column.model_copy(update={"median": float(mode(cells[:, at]))})
        if is_embedded[at]
        else column
        for at, column in enumerate(table.columns)
    )
    return table.model_copy(update={"columns": columns})


def _as_model_takes(table: TableEncoding, *, integers: bool, impute: bool) -> TableEncoding:
    """Returns the encoding for someone else's model. If that takes integers, each median loses its fraction."""
    columns = []
    for column in table.columns:
        assert isinstance(column, NumberColumn), "someone else's table is read as numbers"
        median = float(int(column.median)) if integers else column.median
        columns.append(column.model_copy(update={"median": median, "imputed": impute}))
    return table.model_copy(update={"columns": tuple(columns), "integers": integers})


def _keeps_encoding(first: Input, inputs: InputDescription) -> bool:
    """Returns whether instances can still be images or a table's records, as the data's were."""
    if isinstance(first.encoding, TableEncoding):
        return not inputs.signature.variable_axes
    return inputs.signature.flat_values is not None and not first.ids


def _check_pad_ids(inputs: InputDescription) -> None:
    for spec in inputs.signature.inputs:
        if spec.pad_id is not None and (spec.fill_value != spec.pad_id).any():
            raise InputError(
                f'--pad-id is {spec.pad_id}, and "{spec.name}" takes values from {spec.limits.low.max():.0f} to '
                f"{spec.limits.high.min():.0f}"
            )


def _check_unpacking(source: Source, inputs: InputDescription) -> None:
    """Checks that a few rows, each alone, get from the model as it is written what they will get from the export."""
    if not source.has_rnn:
        return
    for row in range(min(8, len(inputs.rows))):
        twice = inputs.rows[np.array([row, row])]
        written = try_scores(source.scores_as_written, twice)
        if not (
            isinstance(written, Exception)
            or same_scores(written, try_scores(source.exact.scores, twice))
        ):
            raise InputError(
                "the model unpacks its rows to the length of the longest, so a padded row's answer depends on its "
                "batch. Say how its padding is known, with --pad-id, --mask or --lengths"
            )
