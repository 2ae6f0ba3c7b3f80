"""`PaddingTrial`: finds out by experiment whether a layer's padding is where its layout says."""

import contextlib
from functools import cache, cached_property

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import Array
from ..gates.layout import Alignment
from ..gates.responses import NO_CHANGE, pre_activations, responses, with_positions_from
from ..signature.rows import RowMaker
from ..trace.trials import same_scores
from .reference import Reference

ROWS = 8
MIN_LENGTH = 16
"""Of the rows that are tried, if the axis is variable."""
MIN_LENGTH_FOR_SHARES = 6
"""In a shorter row, a convolution may reach from one end to the other half."""
SOMEWHAT_MORE = 1.25
CLEARLY_MORE = 2
OWN_SHARE = 0.6
"""A position that owes this much of its response to one of the input's stands for that one."""


class PaddingTrial:
    """Rows whose values are changed at some positions along one axis, while each layer's response is watched."""

    def __init__(self, reference: Reference, axis_index: int) -> None:
        self._reference = reference
        self._axis_index = axis_index
        self._axis = reference.inputs.axes[axis_index]
        self._length = self._axis.usual_length
        if self._axis.is_variable:
            self._length = min(max(MIN_LENGTH, self._length), self._axis.max_length)
        maker = RowMaker(reference.inputs)
        self._rows = maker.synthetic(ROWS, {self._axis: self._length}, padded=False)
        self._others = maker.synthetic(ROWS, {self._axis: self._length}, padded=False)
        self._responses = cache(self._measure)

    def counts_padding(self, layer: int) -> bool:
        """Returns whether the positions that a layer's mean counts are not those that hold a row's real values."""
        if not self._responds(layer).any():
            return False
        if self._counts_what_reads_only_padding(layer):
            return True
        if self._length < MIN_LENGTH_FOR_SHARES or self._equals_unpadded(layer):
            return False
        if not self._alignment(layer) and self._has_more_positions_than_a_row(layer):
            return False
        return self._moves_an_end(layer)

    def _has_more_positions_than_a_row(self, layer: int) -> bool:
        """If it keeps them all in a shorter row, they are summaries, such as the last states of an RNN's directions."""
        layout = self._reference.layouts[layer]
        usual = self._reference.exact(self._rows).layers[layer].gate.activation.shape
        maker = RowMaker(self._reference.inputs)
        for length in range(1, min(max(layout.grid), self._length)):
            with contextlib.suppress(InputError):
                layers = self._reference.exact(
                    maker.resized(self._rows, {self._axis: length})
                ).layers
                return (
                    len(layers) == len(self._reference.layouts)
                    and layers[layer].gate.activation.shape == usual
                )
        return False

    def _equals_unpadded(self, layer: int) -> bool:
        """Returns whether the positions that count in a padded row are exactly those of the row alone."""
        if not self._half_rows:
            return False
        layout = self._reference.layouts[layer]
        counted = []
        for rows, by_layer in self._half_rows:
            gate = layout.by_row(by_layer[layer], rows)
            real = layout.real(rows, self._reference.inputs.signature, gate.shape[:-1])
            counted.append(gate[1:][real[1:]])
        return same_scores(*counted)

    @cached_property
    def _half_rows(self) -> list[tuple[Batch, list[Array]]]:
        """Half of each row, with its padding and without, and the gates of both. It is empty if either cannot run."""
        half = self._length // 2
        padded = self._padded(half)
        alone = RowMaker(self._reference.inputs).resized(padded, {self._axis: half})
        try:
            both = [
                (rows, pre_activations(self._reference.exact, rows)) for rows in (padded, alone)
            ]
        except InputError:
            return []
        return (
            both
            if all(len(by_layer) == len(self._reference.layouts) for _, by_layer in both)
            else []
        )

    def _counts_what_reads_only_padding(self, layer: int) -> bool:
        responds = self._responds(layer)
        half = self._length // 2
        for real_length in (half, 1):
            reads_real = self._response(layer, real_length, range(real_length)) > NO_CHANGE
            if (
                reads_real.any()
                and (self._counted(layer, real_length) & responds & ~reads_real).any()
            ):
                return True
        # A position that the model adds after the padding is left out, and one of the padding's counted for it.
        return bool((~self._counted(layer, half) & ~responds).any())

    def _moves_an_end(self, layer: int) -> bool:
        """After an RNN or attention, every position reads every other. Each input still shows most in its own."""
        length = self._length
        half = length // 2
        of_first = self._shares(layer, length, range(1))
        of_last = self._shares(layer, length, range(length - 1, length))
        of_real = self._shares(layer, half, range(half))
        alignment = self._alignment(layer)
        if alignment is None:  # Each of its positions must then stand for the whole row.
            follows_an_end = max(of_first.max(), of_last.max()) > OWN_SHARE
            return follows_an_end or _clearly_more(of_real, of_real[self._responds(layer)].min())

        counted = self._counted(layer, half)
        if counted.all():
            return _clearly_more(of_last, of_first)
        if (
            of_real[-1] > NO_CHANGE and not alignment.is_reversed
        ):  # The last position may be one that the model added.
            to_last = self._response(layer, length, range(length - 1, length))
            has_more_positions = len(to_last) > length
            if to_last[-1] < to_last.max() / (
                SOMEWHAT_MORE if has_more_positions else CLEARLY_MORE
            ):
                return True
        if _clearly_more(of_real[~counted].mean(), of_real[counted].mean()):
            return True
        # A model that reverses each row's real part moves both ends of a whole row, and no padding.
        moves_first = _clearly_more(of_first[~counted], of_first[counted])
        moves_last = _clearly_more(of_last[counted], of_last[~counted])
        return moves_first != moves_last

    def _responds(self, layer: int) -> Array:
        return self._response(layer, self._length, range(self._length)) > NO_CHANGE

    def _shares(self, layer: int, real_length: int, changed: range) -> Array:
        """Returns each position's response, as a share of its response to a change of the whole row."""
        overall = self._response(layer, self._length, range(self._length))
        return self._response(layer, real_length, changed) / np.where(
            overall > NO_CHANGE, overall, np.inf
        )

    def _padded(self, real_length: int) -> Batch:
        """The first row stays whole, since a model may need a row with no padding."""
        lengths = np.full(ROWS, real_length)
        lengths[0] = self._length
        return Batch(
            self._axis.pad_from(self._rows.arrays, self._reference.inputs.signature.specs, lengths)
        )

    def _measure(self, real_length: int, changed: range) -> list[Array]:
        rows = self._padded(real_length)
        chosen = np.isin(np.arange(self._length), changed)[None]
        try:
            return responses(
                self._reference.exact,
                rows,
                with_positions_from(rows, self._others, self._axis, chosen),
            )
        except InputError:
            if real_length == self._length:
                raise
        # The model takes no row with so much padding.
        return list(map(np.zeros_like, self._responses(self._length, range(self._length))))

    def _response(self, layer: int, real_length: int, changed: range) -> Array:
        """Returns how far each of a layer's positions moves, in rows that are padded from `real_length` on."""
        by_row = self._reference.layouts[layer].by_row(
            self._responses(real_length, changed)[layer], self._rows
        )
        return np.asarray(by_row[1:].sum((0, *self._other_axes(layer), -1)))

    def _counted(self, layer: int, real_length: int) -> Array:
        """Returns which of a layer's positions its mean counts in such rows."""
        layout = self._reference.layouts[layer]
        shape = layout.by_row(
            self._responses(self._length, range(self._length))[layer], self._rows
        ).shape[:-1]
        real = layout.real(self._padded(real_length), self._reference.inputs.signature, shape)
        return np.asarray(real[1:].any((0, *self._other_axes(layer))))

    def _alignment(self, layer: int) -> Alignment | None:
        alignments = self._reference.layouts[layer].alignments
        return next((each for each in alignments if each.sequence_axis == self._axis_index), None)

    def _other_axes(self, layer: int) -> list[int]:
        """Returns the axes of [rows, *grid] that are known not to follow this one."""
        layout = self._reference.layouts[layer]
        others = [
            1 + each.grid_axis
            for each in layout.alignments
            if each.sequence_axis != self._axis_index
        ]
        return others + layout.unaligned_axes if self._alignment(layer) else others


def _clearly_more(shares: Array, others: Array) -> bool:
    return bool(shares.max() > CLEARLY_MORE * others.max())
