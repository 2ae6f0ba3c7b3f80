"""Makes rows to run a source on: real ones at other lengths, and synthetic ones."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ...core.batch import Batch
from ...core.input_spec import InputSpec
from ...core.sequences import SequenceAxis
from ...core.synthetic import synthetic_rows
from ...core.types import Array, Shape
from .description import InputDescription

MIN_ROWS_FOR_FEATURE_STATISTICS = 16

Lengths = Mapping[SequenceAxis, int]


class RowMaker:
    def __init__(self, inputs: InputDescription, random: np.random.Generator | None = None) -> None:
        self._real, self._signature, self._random = (
            inputs.rows,
            inputs.signature,
            random or np.random.default_rng(0),
        )
        for (
            name,
            pad_id,
        ) in inputs.apparent_pad_ids.items():  # A row of nothing else may have no answer.
            inputs = inputs.with_input(name, pad_id=pad_id)
        self._to_draw_from = inputs.signature

    def resized(self, rows: Batch, lengths: Lengths, *, padded: bool = False) -> Batch:
        """Returns the rows at other lengths, by repeating or dropping their real positions."""
        arrays, specs = dict(rows.arrays), self._signature.specs
        for axis, length in lengths.items():
            real = axis.real(arrays, specs)
            cycle = np.arange(length) % np.maximum(real.sum(1, keepdims=True), 1)
            chosen = np.take_along_axis(np.argsort(~real, 1, kind="stable"), cycle, 1)
            for name, at in axis.members:
                others = [n for n in range(1, arrays[name].ndim) if n != at]
                arrays[name] = np.take_along_axis(arrays[name], np.expand_dims(chosen, others), at)
            arrays = axis.pad_from(arrays, specs, np.full(len(rows), length))
        return self._with_padding(Batch(arrays)) if padded else Batch(arrays)

    def extended(self, rows: Batch, axis: SequenceAxis, length: int) -> Batch:
        """Returns the rows with padding added, as the engine adds it."""
        arrays = dict(rows.arrays)
        for name, at in axis.members:
            shape = (
                *arrays[name].shape[:at],
                length - arrays[name].shape[at],
                *arrays[name].shape[at + 1 :],
            )
            arrays[name] = np.concatenate(
                [arrays[name], np.full(shape, self._signature.specs[name].fill_value)], at
            )
        return Batch(arrays)

    def synthetic(
        self,
        count: int,
        lengths: Lengths | None = None,
        *,
        padded: bool = True,
        uniform: bool = False,
    ) -> Batch:
        """Returns valid rows whose values are drawn independently, so that none is a real record.

        `uniform` spreads them over the data's whole range, to test the weights of features that the data never sets.
        """
        draw = partial(self._draw, uniform=uniform)
        rows = synthetic_rows(self._to_draw_from, count, lengths or {}, draw, self._random)
        return self._with_padding(rows) if padded else rows

    def _with_padding(self, rows: Batch) -> Batch:
        """Makes the end of every second row padding, leaving at least as much as the model is known to need."""
        arrays, specs = rows.arrays, self._signature.specs
        for axis in self._signature.axes:
            if axis.markers and axis.batching != "trimmed":
                size, in_data = axis.size(arrays), axis.real_lengths(self._real.arrays, specs)
                shortest = min(
                    size,
                    axis.min_length if axis.is_variable else in_data[in_data > 0].min(initial=size),
                )
                drawn = self._random.integers(shortest, max(size, shortest + 1), len(rows))
                arrays = axis.pad_from(
                    arrays, specs, np.where(np.arange(len(rows)) % 2, drawn, size)
                )
        return Batch(arrays)

    def _draw(self, spec: InputSpec, shape: Shape, *, uniform: bool) -> Array:
        real = self._real.arrays[spec.name].astype(np.float64)
        along = tuple(
            at for axis in self._signature.axes for name, at in axis.members if name == spec.name
        )
        low, high = real.min(), real.max()
        if (
            along
            and np.isin(real, (0, 1)).all()
            and (first := real.take(0, along[0])).min() == first.max()
        ):
            return np.full(
                shape, first.max()
            )  # A mask that was not named as one, which a random one might empty.
        if uniform:
            return self._random.uniform(low, high, shape)
        # With only a few real rows, per-feature statistics would reveal them, so all features share one.
        few = len(np.unique(real, axis=0)) < MIN_ROWS_FOR_FEATURE_STATISTICS
        axes = None if few else (0, *along)
        mean, std = real.mean(axes, keepdims=True), real.std(axes, keepdims=True)
        if low == high:  # Rows that are all alike could not show a stale buffer.
            std, low, high = np.ones(()), low - 1, high + 1
        drawn: Array = self._random.normal(mean, std, shape)
        return drawn.clip(low, high)
