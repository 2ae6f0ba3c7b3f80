"""Merges the warnings about each chunk into those that the whole source would get."""

import math
from dataclasses import dataclass, field

import numpy as np

from ...core.batch import Batch, DataWarning
from ...core.errors import FileWarning, RowWarning
from ...core.input_spec import InputSpec
from ...core.scale import Scale, ScaleWarning
from ...core.signature import Signature
from ...core.types import Array

MIN_SMALL_SHARE = 0.01
"""Of rows that are too small, for a warning. Some rows of a few values are so by chance."""


@dataclass
class _Range:
    rows: int = 0
    low: float = math.inf
    high: float = -math.inf

    def add(self, lows: Array, highs: Array) -> None:
        self.rows += len(lows)
        self.low = float(lows.min(initial=self.low))
        self.high = float(highs.max(initial=self.high))


@dataclass
class _InputRange:
    """The range of one input in all rows, and in those that are too small."""

    spec: InputSpec
    scale: Scale
    whole: _Range = field(default_factory=_Range)
    small: _Range = field(default_factory=_Range)

    def add(self, array: Array) -> None:
        blocks = [row[None] for row in array] if self.spec.is_variable else [array]
        for rows in blocks:
            if self.spec.ids:
                rows = self.spec.without_ids(rows)
            values = rows.reshape(len(rows), -1)
            lows = values.min(1).astype(float)
            highs = values.max(1).astype(float)
            is_small = self.scale.is_too_small(np.maximum(highs, -lows))
            self.whole.add(lows, highs)
            self.small.add(lows[is_small], highs[is_small])

    def warnings(self) -> list[ScaleWarning]:
        whole = self.whole
        small = self.small
        if not whole.rows:
            return []
        warnings = self.scale.warnings(whole.low, whole.high, self.spec.name)
        if warnings or small.rows <= MIN_SMALL_SHARE * whole.rows:
            return warnings
        which_rows = f" in {small.rows:,} of {whole.rows:,} rows"
        return [ScaleWarning(self.spec.name, small.low, small.high, self.scale, which_rows)]


class MergedWarnings:
    def __init__(self, signature: Signature) -> None:
        self._ranges = [_InputRange(spec, spec.scale) for spec in signature.inputs if spec.scale]
        self._plain: dict[str | FileWarning, None] = {}
        self._by_topic: dict[str | None, RowWarning] = {}

    def add(self, batch: Batch) -> None:
        """Takes each chunk in order, even one with no warning, since all rows have one scale."""
        for warning in batch.warnings:
            if isinstance(warning, RowWarning):
                earlier = self._by_topic.get(warning.topic)
                self._by_topic[warning.topic] = earlier.merge(warning) if earlier else warning
            elif isinstance(warning, str | FileWarning):
                self._plain[warning] = None
        for seen in self._ranges:
            seen.add(batch.arrays[seen.spec.name])

    def merged(self) -> list[DataWarning]:
        on_scale = [warning for seen in self._ranges for warning in seen.warnings()]
        return [*self._plain, *self._by_topic.values(), *on_scale]

    def messages(self) -> list[str]:
        return list(map(str, self.merged()))
