"""How much memory one row adds to a run of a model, which is what sizes its runs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field

from ...core.record import Record
from ...core.signature import Signature
from ...core.types import Shape

# What a bundle of format 1 or 2, which holds no measurement, is taken to need.
ASSUMED_POSITION_BYTES = 2**16
"""A little more than a token takes in the text networks that `train` makes."""
ASSUMED_VALUE_BYTES = 2**8
"""Of each value of an input. A pixel of one colour becomes 64 floats."""


class RowMemory(Record):
    usual: int = Field(description="Bytes, for a row of the usual lengths.")
    by_length: tuple[dict[int, int], ...] = Field(
        default=(),
        description="For each variable axis, bytes at some of its lengths, in increasing order.",
    )
    interaction: float = Field(
        default=1,
        description="Where several axes are long, 1 if their growths multiply, as for words and "
        "their characters, and 0 if they add, as for two texts.",
    )

    @classmethod
    def tabulate(cls, signature: Signature, row_bytes: Callable[[Shape], int]) -> Self:
        """`row_bytes` takes a length for each variable axis."""
        usual = tuple(axis.usual_length for axis in signature.variable_axes)
        between = tuple(
            math.isqrt(axis.usual_length * axis.max_length) for axis in signature.variable_axes
        )
        usual_bytes = row_bytes(usual)
        by_length = []
        for index, axis in enumerate(signature.variable_axes):
            table = {axis.usual_length: usual_bytes}
            for length in {axis.min_length, between[index], axis.max_length} - {axis.usual_length}:
                table[length] = row_bytes((*usual[:index], length, *usual[index + 1 :]))
            by_length.append(dict(sorted(table.items())))
        memory = cls(usual=usual_bytes, by_length=tuple(by_length))
        added, multiplied = memory._estimates(between)
        if multiplied - added < 1:
            return memory
        interaction = (row_bytes(between) - added) / (multiplied - added)
        return memory.model_copy(update={"interaction": min(max(interaction, 0.0), 1.0)})

    @classmethod
    def assumed(cls, signature: Signature) -> Self:
        return cls.tabulate(signature, partial(_assumed_bytes, signature))

    def at(self, lengths: Shape) -> int:
        """Returns the bytes for a row with these lengths along the variable axes.

        It errs upwards where memory grows faster than a length.
        """
        added, multiplied = self._estimates(lengths)
        # Axes that are shorter than usual could add up to less than nothing.
        if added < self.usual:
            return math.ceil(multiplied)
        return math.ceil(added + self.interaction * (multiplied - added))

    def _estimates(self, lengths: Shape) -> tuple[float, float]:
        """Returns the bytes if the axes' growths add, and if they multiply."""
        added = float(self.usual)
        multiplied = float(self.usual)
        for length, table in zip(lengths, self.by_length, strict=True):
            alone = float(np.interp(length, list(table), list(table.values())))
            added += alone - self.usual
            multiplied *= alone / self.usual
        return added, multiplied


def _assumed_bytes(signature: Signature, lengths: Shape) -> int:
    by_axis = dict(zip(signature.variable_axes, lengths, strict=True))
    values = 0
    positions = 0
    for spec in signature.inputs:
        values += math.prod(signature.row_shape(spec, by_axis))
        # An input's later axes are within a position, as a word's characters are.
        own_axes = [axis for axis in signature.axes if axis.axis_of(spec.name)]
        for axis in own_axes[:1]:
            positions = max(positions, by_axis.get(axis, axis.max_length))
    return values * ASSUMED_VALUE_BYTES + positions * ASSUMED_POSITION_BYTES
