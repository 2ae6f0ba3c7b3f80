"""Finds the inputs that hold positions along a variable axis, whose valid values depend on a row's length."""

from collections.abc import Callable, Iterator

import numpy as np

from ...core.batch import Batch
from ...core.sequences import PositionInput, SequenceAxis
from .description import InputDescription
from .rows import RowMaker

MAX_GAP = 4
"""A model may read a few positions past the one that it is given."""


def position_inputs(
    runs: Callable[[Batch], bool], inputs: InputDescription, trial: Batch, axis: SequenceAxis
) -> Iterator[PositionInput]:
    """Yields each input of whole numbers whose largest valid value moves with the length. `runs` tries the model."""
    usual = axis.usual_length
    maker = RowMaker(inputs)

    def takes(name: str, value: int, length: int) -> bool:
        rows = maker.resized(trial, {axis: length})
        return runs(Batch(rows.arrays | {name: np.full_like(rows.arrays[name], value)}))

    for each in inputs.inputs:
        name = each.name
        values = inputs.rows.arrays[name]
        if (
            each.role != "values"
            or each.dtype == "bool"
            or (values % 1).any()
            or np.abs(values).max() > usual
        ):
            continue
        if usual + 1 > inputs.signature.specs[name].limits.high.min() or takes(
            name, usual + 1, usual
        ):
            continue
        tried = range(usual, max(usual - MAX_GAP, int(values.max())) - 1, -1)
        largest = next((value for value in tried if takes(name, value, usual)), None)
        if largest is None:
            continue
        grows = takes(name, largest + 1, usual + 1)
        shrinks = takes(name, largest - 1, usual - 1) and not takes(name, largest, usual - 1)
        if grows or shrinks:
            least = min(int(values.min()), 0 if takes(name, 0, usual) else 1)
            yield PositionInput(name=name, least=least, gap=usual - largest)
