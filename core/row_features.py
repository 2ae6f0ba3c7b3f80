"""The features by which a row is judged to be usual or not. They come from the input alone, and never from padding."""

import math

import numpy as np

from .batch import Batch, ragged
from .input_spec import InputSpec
from .sequences import SequenceAxis, real_positions
from .signature import Signature
from .types import Array

MAX_VALUES = 4096  # Of one input. Past that, runs of neighbouring values are averaged.
MAX_IDS = 512  # Only a row's first are read.
PAIR_MULTIPLIER = 1_000_003


def id_input(signature: Signature) -> InputSpec | None:
    """Returns the input that a row is judged by, if the model reads ids. Otherwise it is judged by all its values."""
    if signature.text:
        return signature.inputs[0]
    has_ids = (
        spec
        for spec in signature.inputs
        if any(ids.whole and ids.columns is None for ids in spec.ids)
    )
    return max((spec for spec in has_ids if spec.role == "values"), key=_is_sequence, default=None)


def row_features(signature: Signature, batch: Batch) -> Array:
    """Returns each row's ids as a ragged array, or else [rows, values]."""
    if spec := id_input(signature):
        is_marked_elsewhere = any(
            set(axis.markers) - {spec.name} for axis in _axes_of(signature, spec)
        )
        rows = (
            _real_values(signature, spec, batch) if is_marked_elsewhere else batch.arrays[spec.name]
        )
        return id_features(rows, spec.pad_id)
    parts = []
    for spec in (spec for spec in signature.inputs if spec.role == "values"):
        rows = batch.arrays[spec.name]
        if _axes_of(signature, spec):
            rows = np.stack(
                [real.sum(0) / max(len(real), 1) for real in _real_values(signature, spec, batch)]
            )
        parts.append(value_features(rows))
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def id_features(rows: Array, pad_id: int | None) -> Array:
    return ragged(
        [(np.ravel(row) if pad_id is None else row[row != pad_id])[:MAX_IDS] for row in rows]
    )


def value_features(rows: Array) -> Array:
    values = rows.reshape(len(rows), -1).astype(np.float32, copy=False)
    if (run := math.ceil(values.shape[1] / MAX_VALUES)) > 1:
        return np.add.reduceat(values / run, np.arange(0, values.shape[1], run), 1)
    return values


def id_codes(features: Array) -> Array:
    """Returns [rows, positions, 2], with a code for each id and for each pair of neighbours. Padding has code 0.

    A row's start and its end each count as a neighbour.
    """
    ids = np.full((len(features), 2 + max(map(len, features))), -1)
    for padded, row in zip(ids, features, strict=True):
        padded[1 : 1 + len(row)] = row
    ids += 1
    codes = ids[:, 1:, None].repeat(2, 2)
    codes[..., 1] += ids[:, :-1] * PAIR_MULTIPLIER
    return codes


def _is_sequence(spec: InputSpec) -> bool:
    return math.prod(spec.shape) != 1


def _axes_of(signature: Signature, spec: InputSpec) -> list[SequenceAxis]:
    return [axis for axis in signature.axes if axis.axis_of(spec.name)]


def _real_values(signature: Signature, spec: InputSpec, batch: Batch) -> Array:
    """Returns, for each row, an input's values at the positions that are not padding, as [positions, ...]."""
    axes, rows = _axes_of(signature, spec), []
    markers = [
        signature.specs[name]
        for name in dict.fromkeys(name for axis in axes for name in axis.markers)
    ]
    at = [(axis.axis_of(spec.name) or 0) - 1 for axis in axes]
    for index in range(len(batch)):
        row = {name: array[index][None] for name, array in batch.arrays.items()}
        values = np.moveaxis(row[spec.name][0], at, range(len(at)))
        real = np.ones(values.shape[: len(at)], bool)
        for marker in markers:
            real &= real_positions(marker, row, axes)[0]
        rows.append(values[real])
    return ragged(rows)
