"""Merges the warnings about each chunk into those that the whole source would get."""

import math
from dataclasses import dataclass, field

import numpy as np

from ...core.batch import Batch
from ...core.errors import RowWarning
from ...core.input_spec import InputSpec, Scale, ScaleWarning
from ...core.signature import Signature
from ...core.types import Array

MIN_SMALL_SHARE = 0.01
"""Of rows that are too small, for a warning. With only a few values in a row, some are that small by chance."""


@dataclass
class _Range:
    rows: int = 0
    low: float = math.inf
    high: float = -math.inf

    def add(self, lows: Array, highs: Array) -> None:
        self.rows += len(lows)
        self.low, self.high = float(lows.min(initial=self.low)), float(highs.max(initial=self.high))


@dataclass
class _InputRange:
    """The range of one input in all rows, and in those that are too small."""

    spec: InputSpec
    scale: Scale
    whole: _Range = field(default_factory=_Range)
    small: _Range = field(default_factory=_Range)

    def add(self, array: Array) -> None:
        for rows in [row[None] for row in array] if self.spec.is_variable else [array]:
            values = (self.spec.without_ids(rows) if self.spec.ids else rows).reshape(len(rows), -1)
            lows, highs = values.min(1).astype(float), values.max(1).astype(float)
            is_small = self.scale.is_too_small(np.maximum(highs, -lows))
            self.whole.add(lows, highs)
            self.small.add(lows[is_small], highs[is_small])

    def warnings(self) -> list[str]:
        whole, small = self.whole, self.small
        warnings = self.scale.warnings(whole.low, whole.high, self.spec.name) if whole.rows else []
        if warnings or small.rows <= MIN_SMALL_SHARE * whole.rows:
            return warnings
        return [
            self.scale.warning(
                small.low, small.high, self.spec.name, f" in {small.rows:,} of {whole.rows:,} rows"
            )
        ]


class MergedWarnings:
    def __init__(self, signature: Signature) -> None:
        self._ranges = [_InputRange(spec, spec.scale) for spec in signature.inputs if spec.scale]
        self._plain: dict[str, None] = {}
        self._by_topic: dict[str, RowWarning] = {}

    def add(self, batch: Batch) -> None:
        """Takes each chunk in order, even one with no warning, since a warning about scale is about all rows."""
        for warning in batch.warnings:
            if isinstance(warning, RowWarning):
                earlier = self._by_topic.get(warning.topic)
                self._by_topic[warning.topic] = earlier.merge(warning) if earlier else warning
            elif not isinstance(warning, ScaleWarning):
                self._plain[warning] = None
        for seen in self._ranges:
            seen.add(batch.arrays[seen.spec.name])

    def messages(self) -> list[str]:
        return [
            *self._plain,
            *self._by_topic.values(),
            *(each for seen in self._ranges for each in seen.warnings()),
        ]
