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

    @classmethod
    def tabulate(cls, signature: Signature, row_bytes: Callable[[Shape], int]) -> Self:
        """`row_bytes` takes a length for each variable axis. One axis is varied at a time."""
        usual = tuple(axis.usual_length for axis in signature.variable_axes)
        usual_bytes = row_bytes(usual)
        by_length = []
        for index, axis in enumerate(signature.variable_axes):
            between = math.isqrt(axis.usual_length * axis.max_length)
            table = {axis.usual_length: usual_bytes}
            for length in {axis.min_length, between, axis.max_length} - {axis.usual_length}:
                table[length] = row_bytes((*usual[:index], length, *usual[index + 1 :]))
            by_length.append(dict(sorted(table.items())))
        return cls(usual=usual_bytes, by_length=tuple(by_length))

    @classmethod
    def assumed(cls, signature: Signature) -> Self:
        return cls.tabulate(signature, partial(_assumed_bytes, signature))

    def at(self, lengths: Shape) -> int:
        """Returns the bytes for a row with these lengths along the variable axes.

        It errs upwards where memory grows faster than a length, and where two axes are both long.
        """
        size = float(self.usual)
        for length, table in zip(lengths, self.by_length, strict=True):
            size *= np.interp(length, list(table), list(table.values())) / self.usual
        return math.ceil(size)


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
