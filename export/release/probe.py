"""Builds a bundle's probe."""

import numpy as np

from ...bundle.format.probe import Probe
from ...core.batch import Batch, ragged
from ...core.input_spec import VARIABLE
from ...core.sequences import SequenceAxis
from ...core.types import Array, Shape
from ..signature.rows import RowMaker
from ..verification.reference import Reference

PROBE_ROWS = 32
MAX_PROBE_LENGTH = 32
"""Unless the model takes none so short. The probe is replayed at the largest batch size."""


def make_probe(reference: Reference, output_shapes: dict[str, Shape]) -> Probe:
    signature = reference.inputs.signature
    axes = signature.variable_axes
    maker = RowMaker(reference.inputs)
    parts = list(zip(*map(_lengths, axes), strict=True)) or [()]
    targets = []
    for lengths in parts:
        rows = maker.synthetic(PROBE_ROWS // len(parts), dict(zip(axes, lengths, strict=True)))
        targets.append(reference.outputs(rows))

    inputs = {}
    for spec in signature.inputs:
        inputs[spec.name] = _join([each.rows.arrays[spec.name] for each in targets], spec.shape)
    served = []
    for target in targets:
        rounded = {name: array.astype(np.float32) for name, array in target.exact.items()}
        served.append(reference.as_served(rounded, target.rows))
    outputs = {}
    tolerances = {}
    for name, shape in output_shapes.items():
        outputs[name] = _join([each[name] for each in served], shape)
        tolerances[name] = max(each.tolerance(name) for each in targets)
    return Probe(Batch(inputs), outputs, tolerances)


def _lengths(axis: SequenceAxis) -> list[int]:
    """Returns four lengths. The shortest is first, and the longest starts the second half."""
    usual = min(axis.usual_length, MAX_PROBE_LENGTH)
    longest = min(max(usual, axis.min_length + 3), axis.max_length)
    return [axis.min_length, (axis.min_length + longest) // 2, longest, longest - 1]


def _join(parts: list[Array], row_shape: Shape) -> Array:
    if VARIABLE in row_shape:
        return ragged([row for part in parts for row in part])
    return np.concatenate(parts)
