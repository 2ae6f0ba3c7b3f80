"""Builds a bundle's probe."""

import numpy as np

from ...bundle.format.probe import Probe
from ...core.batch import Batch, ragged
from ...core.input_spec import VARIABLE
from ...core.sequences import SequenceAxis
from ...core.types import Array, Shape
from ..signature.rows import RowMaker
from .graph import end_to_end_tolerance
from .reference import Reference

PROBE_ROWS = 32
MAX_PROBE_LENGTH = (
    32  # Unless the model takes none so short. The probe is replayed at the largest batch size.
)


def make_probe(reference: Reference, output_shapes: dict[str, Shape]) -> Probe:
    signature, maker = reference.inputs.signature, RowMaker(reference.inputs)
    by_axis = [_lengths(axis) for axis in signature.variable_axes]
    shapes = [
        dict(zip(signature.variable_axes, lengths, strict=True))
        for lengths in zip(*by_axis, strict=True)
    ] or [{}]
    targets = [
        reference.outputs(maker.synthetic(PROBE_ROWS // len(shapes), lengths)) for lengths in shapes
    ]
    return Probe(
        Batch(
            {
                spec.name: _join([t.rows.arrays[spec.name] for t in targets], spec.shape)
                for spec in signature.inputs
            }
        ),
        {
            name: _join([t.exact[name].astype(np.float32) for t in targets], shape)
            for name, shape in output_shapes.items()
        },
        {
            name: max(end_to_end_tolerance(target, name) for target in targets)
            for name in output_shapes
        },
    )


def _lengths(axis: SequenceAxis) -> list[int]:
    """Returns four lengths. The shortest is first, and the longest starts the half that a replay runs second."""
    longest = min(
        max(min(axis.usual_length, MAX_PROBE_LENGTH), axis.min_length + 3), axis.max_length
    )
    return [axis.min_length, (axis.min_length + longest) // 2, longest, longest - 1]


def _join(parts: list[Array], row_shape: Shape) -> Array:
    return (
        ragged([row for part in parts for row in part])
        if VARIABLE in row_shape
        else np.concatenate(parts)
    )
