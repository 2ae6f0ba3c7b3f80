"""Finds out whether padding changes a model's answers. If it does not, rows of any length can run together."""

import numpy as np

from ...bundle.format.manifest import OUTPUTS
from ...core.batch import Batch
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from ..trace.dataflow import Op
from ..trace.trials import same_scores
from .reference import Reference

ROWS = 8
MAX_SHORTEST_ROWS = 2048
STRESS_SCALE = -8.0
"""Multiplies embeddings and float inputs, so that most rows reach the extreme values that a rare one would."""


def with_batching(reference: Reference) -> InputDescription:
    """Returns the reference's inputs, with each variable axis marked as padded if that is safe."""
    inputs = reference.inputs
    for index, axis in enumerate(inputs.axes):
        if (
            axis.is_variable
            and axis.markers
            and axis.batching != "trimmed"
            and _ignores_padding(reference, axis)
        ):
            inputs = inputs.with_axis(index, batching="padded")
    return inputs


def _ignores_padding(reference: Reference, axis: SequenceAxis) -> bool:
    """Compares real and synthetic rows with the same rows padded, in float64.

    The shortest rows matter most, since in a long one a real value usually wins a maximum over the padding. The most
    padding is tried too, which an attention mask that is not quite large enough lets through.
    """
    maker, rows = RowMaker(reference.inputs), reference.rows.repeated(ROWS)
    axes = reference.inputs.signature.variable_axes
    shortest = {n: min(n.usual_length, n.min_length + 2) for n in axes} | {axis: axis.min_length}
    lengths = sorted(
        {axis.min_length, axis.min_length + 1, (axis.min_length + axis.usual_length) // 2}
    )
    samples = [rows, *(maker.resized(rows, {axis: n}) for n in lengths)]
    samples += [maker.synthetic(ROWS, {axis: n}) for n in lengths]
    many = maker.synthetic(
        min(MAX_SHORTEST_ROWS, reference.batch_size * axis.usual_length), shortest
    )

    def same_answers(rows: Batch, length: int, scale: float = 1) -> bool:
        padded = maker.extended(rows, axis, min(length, axis.max_length))
        try:
            alone, together = (_outputs(reference, each, scale) for each in (rows, padded))
        except Exception:  # The model does not run on padded rows at all.
            return False
        return all(same_scores(alone[name], together[name]) for name in OUTPUTS)

    return (
        all(
            same_answers(rows, axis.size(rows.arrays) + extra)
            for rows in samples
            for extra in (1, 6)
        )
        and same_answers(maker.resized(rows[:2], shortest), axis.max_length)
        and all(same_answers(many, axis.min_length + 1, scale) for scale in (1, STRESS_SCALE))
    )


def _outputs(reference: Reference, rows: Batch, scale: float) -> dict[str, Array]:
    """Returns the outputs, with every embedding and every float input's real values multiplied by `scale`."""
    arrays = dict(rows.arrays)
    for spec in reference.inputs.signature.inputs:
        if spec.dtype == "float32" and spec.role == "values" and not spec.ids:
            arrays[spec.name] = np.where(
                (own := arrays[spec.name]) == spec.fill_value, own, scale * own
            )
    structure = reference.exact(rows := Batch(arrays))
    lookups = [
        v for v in structure.trace.values if v.op is Op.LOOKUP and v.is_float and v.depends_on_input
    ]
    embeddings = structure.program.run(rows, lookups, {}) if lookups else {}
    return reference.batch_outputs(
        structure, {lookup: scale * own for lookup, own in embeddings.items()}
    )
