"""`PaddingTrial`: finds out by experiment whether a layer's padding is where its layout says."""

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
    """Changes rows at some positions along one axis, and watches each layer's response."""

    def __init__(self, reference: Reference, axis_index: int) -> None:
        self._reference = reference
        self._axis_index = axis_index
        self._axis = reference.inputs.axes[axis_index]
        self._length = self._axis.usual_length
        if self._axis.is_variable:
            self._length = min(max(MIN_LENGTH, self._length), self._axis.max_length)
        self._half = self._length // 2
        self._maker = RowMaker(reference.inputs)
        self._rows = self._maker.synthetic(ROWS, {self._axis: self._length}, padded=False)
        self._others = self._maker.synthetic(ROWS, {self._axis: self._length}, padded=False)
        self._responses = cache(self._measure)

    def counts_padding(self, layer: int) -> bool:
        """Returns whether a layer's mean counts other positions than those with real values."""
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
        """Positions that a shorter row keeps are summaries, such as an RNN's two last states."""
        reference = self._reference
        usual = reference.exact(self._rows).layers[layer].gate.activation.shape
        for length in range(1, min(max(reference.layouts[layer].grid), self._length)):
            try:
                rows = self._maker.resized(self._rows, {self._axis: length})
                layers = reference.exact(rows).layers
            except InputError:
                continue
            has_every_layer = len(layers) == len(reference.layouts)
            return has_every_layer and layers[layer].gate.activation.shape == usual
        return False

    def _equals_unpadded(self, layer: int) -> bool:
        """Returns whether the positions that count in a padded row are those of the row alone."""
        if not self._half_rows:
            return False
        counted = []
        for rows, by_layer in self._half_rows:
            gate, real = self._reference.by_position(layer, by_layer[layer], rows)
            counted.append(gate[1:][real[1:]])
        return same_scores(*counted)

    @cached_property
    def _half_rows(self) -> list[tuple[Batch, list[Array]]]:
        """Half of each row, padded and not, with their gates. Empty if either cannot run."""
        padded = self._padded(self._half)
        alone = self._maker.resized(padded, {self._axis: self._half})
        both = []
        for rows in (padded, alone):
            try:
                by_layer = pre_activations(self._reference.exact, rows)
            except InputError:
                return []
            if len(by_layer) != len(self._reference.layouts):
                return []
            both.append((rows, by_layer))
        return both

    def _counts_what_reads_only_padding(self, layer: int) -> bool:
        responds = self._responds(layer)
        for real_length in (self._half, 1):
            reads_real = self._response(layer, real_length, range(real_length)) > NO_CHANGE
            reads_only_padding = responds & ~reads_real
            if reads_real.any() and (self._counted(layer, real_length) & reads_only_padding).any():
                return True
        # A position that the model adds after the padding is left out, and one of the padding's
        # is counted for it.
        return bool((~self._counted(layer, self._half) & ~responds).any())

    def _moves_an_end(self, layer: int) -> bool:
        """After an RNN or attention each position reads all, but an input shows most in its own."""
        length = self._length
        last = range(length - 1, length)
        of_first = self._shares(layer, length, range(1))
        of_last = self._shares(layer, length, last)
        of_real = self._shares(layer, self._half, range(self._half))
        alignment = self._alignment(layer)
        if alignment is None:
            # Each of its positions must then stand for the whole row.
            follows_an_end = max(of_first.max(), of_last.max()) > OWN_SHARE
            return follows_an_end or _clearly_more(of_real, of_real[self._responds(layer)].min())

        counted = self._counted(layer, self._half)
        if counted.all():
            return _clearly_more(of_last, of_first)
        # The last position may be one that the model added.
        if of_real[-1] > NO_CHANGE and not alignment.is_reversed:
            to_last = self._response(layer, length, last)
            margin = SOMEWHAT_MORE if len(to_last) > length else CLEARLY_MORE
            if to_last[-1] < to_last.max() / margin:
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
        """Returns each position's response, as a share of that to a change of the whole row."""
        overall = self._response(layer, self._length, range(self._length))
        divisor = np.where(overall > NO_CHANGE, overall, np.inf)
        return self._response(layer, real_length, changed) / divisor

    def _padded(self, real_length: int) -> Batch:
        """Pads all rows but the first, since a model may need a row with no padding."""
        lengths = np.full(ROWS, real_length)
        lengths[0] = self._length
        specs = self._reference.inputs.signature.specs
        return Batch(self._axis.pad_from(self._rows.arrays, specs, lengths))

    def _measure(self, real_length: int, changed: range) -> list[Array]:
        rows = self._padded(real_length)
        chosen = np.isin(np.arange(self._length), changed)[None]
        others = with_positions_from(rows, self._others, self._axis, chosen)
        try:
            return responses(self._reference.exact, rows, others)
        except InputError:
            if real_length == self._length:
                raise
        # The model takes no row with so much padding.
        return list(map(np.zeros_like, self._responses(self._length, range(self._length))))

    def _response(self, layer: int, real_length: int, changed: range) -> Array:
        """Returns how far each of a layer's positions moves, in rows of that real length."""
        response = self._responses(real_length, changed)[layer]
        by_row = self._reference.layouts[layer].by_row(response, self._rows)
        return np.asarray(by_row[1:].sum((0, *self._other_axes(layer), -1)))

    def _counted(self, layer: int, real_length: int) -> Array:
        """Returns which of a layer's positions its mean counts in such rows."""
        response = self._responses(self._length, range(self._length))[layer]
        _, real = self._reference.by_position(layer, response, self._padded(real_length))
        return np.asarray(real[1:].any((0, *self._other_axes(layer))))

    def _alignment(self, layer: int) -> Alignment | None:
        alignments = self._reference.layouts[layer].alignments
        return next((each for each in alignments if each.sequence_axis == self._axis_index), None)

    def _other_axes(self, layer: int) -> list[int]:
        """Returns the axes of [rows, *grid] that are known not to follow this one."""
        layout = self._reference.layouts[layer]
        others = [each for each in layout.alignments if each.sequence_axis != self._axis_index]
        axes = [1 + each.grid_axis for each in others]
        if self._alignment(layer):
            axes += layout.unaligned_axes
        return axes


def _clearly_more(shares: Array, others: Array) -> bool:
    return bool(shares.max() > CLEARLY_MORE * others.max())
