"""Finds out whether padding changes a model's answers. If it does not, rows of any length can run together."""

from ...bundle.format.manifest import OUTPUTS
from ...core.batch import Batch
from ...core.sequences import SequenceAxis
from ..signature.axes import same_scores
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from .reference import Reference

ROWS = 8


def with_batching(reference: Reference) -> InputDescription:
    """Returns the reference's inputs, with each variable axis marked as padded if that is safe."""
    inputs = reference.inputs
    for index, axis in enumerate(inputs.axes):
        if axis.is_variable and axis.markers and axis.batching != "trimmed" and _ignores_padding(reference, axis):
            inputs = inputs.with_axis(index, batching="padded")
    return inputs


def _ignores_padding(reference: Reference, axis: SequenceAxis) -> bool:
    """Compares real and synthetic rows with the same rows padded, in float64.

    The shortest rows matter most: a long one can hide padding behind a maximum. So does the most padding, which an
    attention mask that is not quite large enough lets through.
    """
    maker, rows = RowMaker(reference.inputs), reference.rows.repeated(ROWS)
    others = {n: min(n.usual_length, n.min_length + 2) for n in reference.inputs.signature.variable_axes}
    lengths = {axis.min_length, axis.min_length + 1, (axis.min_length + axis.usual_length) // 2}
    samples = [rows, *(maker.resized(rows, {axis: n}) for n in sorted(lengths))]
    samples += [maker.synthetic(ROWS, {axis: n}) for n in sorted(lengths)]
    trials = [(rows, axis.size(rows.arrays) + extra) for rows in samples for extra in (1, 6)]
    trials.append((maker.resized(rows[:2], others | {axis: axis.min_length}), axis.max_length))
    return all(
        _same_answers(reference, rows, maker.extended(rows, axis, min(length, axis.max_length)))
        for rows, length in trials
    )


def _same_answers(reference: Reference, rows: Batch, padded: Batch) -> bool:
    try:
        alone, together = (reference.batch_outputs(reference.exact(each)) for each in (rows, padded))
    except Exception:  # The model does not run on padded rows at all.
        return False
    return all(same_scores(alone[name], together[name]) for name in OUTPUTS)
