"""Merges the warnings about each chunk into those that the whole source would get."""

import math

import numpy as np

from ...core.batch import Batch
from ...core.errors import RowWarning
from ...core.input_spec import ScaleWarning
from ...core.signature import Signature


class MergedWarnings:
    def __init__(self, signature: Signature) -> None:
        self._scaled = [spec for spec in signature.inputs if spec.scale]
        self._ranges = {spec.name: (math.inf, -math.inf) for spec in self._scaled}
        self._is_off_scale = False
        self._plain: dict[str, None] = {}
        self._by_topic: dict[str, RowWarning] = {}

    def add(self, batch: Batch) -> None:
        """Takes each chunk in order, even one with no warning, since a warning about scale is about all rows."""
        for warning in batch.warnings:
            if isinstance(warning, ScaleWarning):
                self._is_off_scale = True
            elif isinstance(warning, RowWarning):
                earlier = self._by_topic.get(warning.topic)
                self._by_topic[warning.topic] = earlier.merge(warning) if earlier else warning
            else:
                self._plain[warning] = None
        for spec in self._scaled:
            array, (low, high) = batch.arrays[spec.name], self._ranges[spec.name]
            for rows in array if spec.is_variable else [array]:
                values = spec.without_ids(rows) if spec.ids else rows
                low, high = min(low, float(np.min(values))), max(high, float(np.max(values)))
            self._ranges[spec.name] = low, high

    def messages(self) -> list[str]:
        messages = [*self._plain, *self._by_topic.values()]
        for spec in self._scaled:
            if spec.scale and self._is_off_scale:
                messages += spec.scale.warnings(*self._ranges[spec.name], spec.name)
        return messages
