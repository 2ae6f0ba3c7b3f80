"""Finds whether padding changes a model's answers. If not, rows of any length can run together."""

import numpy as np

from ...bundle.outputs import GRAPH_OUTPUTS, SCORES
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
"""Multiplies embeddings and float inputs, so that most rows reach the values of a rare one."""


def with_batching(reference: Reference) -> InputDescription:
    """Returns the reference's inputs, with each variable axis marked as padded if that is safe."""
    inputs = reference.inputs
    for index, axis in enumerate(inputs.axes):
        can_pad = axis.is_variable and axis.markers and axis.batching != "trimmed"
        if can_pad and _ignores_padding(reference, axis):
            inputs = inputs.with_axis(index, batching="padded")
    return inputs


def _ignores_padding(reference: Reference, axis: SequenceAxis) -> bool:
    """Compares real and synthetic rows with the same rows padded, in float64.

    The shortest rows matter most, since in a long one a real value usually wins a maximum over the
    padding. The most padding is tried too, which a too weak attention mask lets through.
    """
    maker = RowMaker(reference.inputs)
    real = reference.rows.repeated(ROWS)
    least = axis.min_length
    axes = reference.inputs.signature.variable_axes
    shortest = {each: min(each.usual_length, each.min_length + 2) for each in axes} | {axis: least}
    lengths = sorted({least, least + 1, (least + axis.usual_length) // 2})

    samples = [real]
    samples += [maker.resized(real, {axis: length}) for length in lengths]
    samples += [maker.synthetic(ROWS, {axis: length}) for length in lengths]
    count = min(MAX_SHORTEST_ROWS, reference.batch_size * axis.usual_length)
    many = maker.synthetic(count, shortest)

    def same_answers(rows: Batch, extra: int, scale: float = 1) -> bool:
        padded = maker.extended(rows, axis, min(axis.size(rows.arrays) + extra, axis.max_length))
        try:
            before = _outputs(reference, rows, scale)
            after = _outputs(reference, padded, scale)
        except Exception:
            # The model does not run on padded rows at all.
            return False
        return all(same_scores(before[name], after[name]) for name in GRAPH_OUTPUTS)

    return (
        all(same_answers(rows, 1) and same_answers(rows, 6) for rows in samples)
        and same_answers(maker.resized(real[:2], shortest), axis.max_length)
        and same_answers(many, 1)
        and same_answers(many, 1, STRESS_SCALE)
    )


def _outputs(reference: Reference, rows: Batch, scale: float) -> dict[str, Array]:
    """Returns the outputs, with every embedding and every float input's real values scaled."""
    arrays = dict(rows.arrays)
    for spec in reference.inputs.signature.inputs:
        if spec.dtype == "float32" and spec.role == "values" and not spec.ids:
            values = arrays[spec.name]
            arrays[spec.name] = np.where(values == spec.fill_value, values, scale * values)
    structure = reference.exact(Batch(arrays))
    lookups = [
        value
        for value in structure.trace.values
        if value.op is Op.LOOKUP and value.is_float and value.depends_on_input
    ]
    embeddings = structure.program.run(structure.rows, lookups, {}) if lookups else {}
    scaled = {lookup: scale * values for lookup, values in embeddings.items()}
    outputs = reference.batch_outputs(structure, scaled)
    has_answer = reference.inputs.has_answer(rows)
    return outputs | {name: outputs[name][has_answer] for name in SCORES}
