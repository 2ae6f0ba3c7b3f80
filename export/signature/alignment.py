"""Checks by experiment that a tagger's scores at a position are for the input at that position."""

from collections.abc import Callable, Iterator
from typing import get_args

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError, quoted
from ...core.sequences import PaddingPlace, SequenceAxis, padding_places
from ...core.types import Array
from ..sources.source import Source
from .description import InputDescription
from .rows import RowMaker, spliced

ROWS = 16
MIN_LENGTH = 4
LENGTH = 12
"""Of the rows that are tried, if the axis is variable."""
PROBED_POSITIONS = 8
FAR_MORE = 5
"""A position may well move its neighbour's scores more than its own, but not so many times more."""
MARGIN = 3
"""Over what the model does with no padding, so that no model is refused by chance."""
MIN_RESPONSE_IN_PLACE = 1.5
"""How many times more a position plainly moves its own scores than it moves another's."""
NO_CHANGE = 1e-9


def moves_by_position(
    scores: Callable[[Batch], Array], rows: Batch, others: Batch, axis: SequenceAxis, position: int
) -> Array:
    """Returns how far the scores move when one position of the rows gets the others' values."""
    arrays = dict(rows.arrays)
    for name, at in axis.members:
        changed_from = spliced(arrays[name], others.arrays[name], at, position)
        arrays[name] = spliced(changed_from, arrays[name], at, position + 1)
    return np.asarray(np.abs(scores(Batch(arrays)) - scores(rows)))


def with_alignment(source: Source, inputs: InputDescription) -> InputDescription:
    """Makes the signature refuse any padding that would put a tagger's labels out of place."""
    if inputs.tagging is None:
        return inputs
    index = inputs.tagging.axis
    axis = inputs.axes[index]
    trial = _Trial(source, inputs, axis)
    if trial.length < MIN_LENGTH:
        return inputs
    name = inputs.describe_axis(axis)
    picker = next((each.name for each in axis.positions if axis.axis_of(each.name)), None)
    if picker and not trial.responds_most_in_place():
        raise InputError(
            f"the model seems to score the positions that {quoted(picker)} picks, and not those of "
            f"{name}; return the scores at every position, and let the client pick"
        )
    shift = trial.shift()
    if shift:
        side = "later" if shift > 0 else "earlier"
        raise InputError(
            f"the scores for a position of {name} seem to come {abs(shift)} {side}, so each label "
            f"would be given to another; wrap the model in a module that returns "
            f"scores.roll({-shift}, 1)"
        )

    refused = tuple(trial.misleading_padding())
    is_served_unpadded = source.encoding.has_tokens and axis.is_variable
    in_data = padding_places(axis.real(source.rows.arrays, inputs.signature.specs))
    for place in refused:
        if place != "middle" and in_data[place].any() and not is_served_unpadded:
            other = "end" if place == "start" else "start"
            raise InputError(
                f"the rows of {name} are padded at the {place}, and the model moves or drops such "
                f"padding, so each label would go to another position; pad them at the {other}. "
                "Clients must too, or send no padding"
            )
    return inputs.with_axis(index, refused_padding=refused)


class _Trial:
    def __init__(self, source: Source, inputs: InputDescription, axis: SequenceAxis) -> None:
        self._answers = inputs.answers(source.exact.scores)
        self._specs = inputs.signature.specs
        self._axis = axis
        self.length = axis.usual_length
        if axis.is_variable:
            self.length = min(max(LENGTH, axis.min_length), axis.max_length)
        maker = RowMaker(inputs)
        self._rows = maker.synthetic(ROWS, {axis: self.length}, padded=False)
        others = maker.synthetic(ROWS, {axis: self.length}, padded=False)
        same = {each.name: self._rows.arrays[each.name] for each in axis.positions}
        self._others = Batch(others.arrays | same)

    def responds_most_in_place(self) -> bool:
        moves = self._moves(self._rows, self._others)
        return bool(np.diagonal(moves).mean() > MIN_RESPONSE_IN_PLACE * moves.mean())

    def shift(self) -> int:
        """Returns how far from a position its scores plainly lie, in rows with no padding."""
        moves = self._moves(self._rows, self._others)
        distances = range(-(MIN_LENGTH - 1), MIN_LENGTH)
        by_distance = {distance: np.diagonal(moves, distance).mean() for distance in distances}
        furthest = max(by_distance, key=lambda distance: by_distance[distance])
        return furthest if by_distance[furthest] > FAR_MORE * by_distance[0] else 0

    def misleading_padding(self) -> Iterator[PaddingPlace]:
        """Yields each place where padding parts a real position from its own scores."""
        axis = self._axis
        if not axis.markers:
            return
        allowed = max(FAR_MORE, MARGIN * _displacement(self._moves(self._rows, self._others)))
        real = max(self.length // 2, 3)
        for place in get_args(PaddingPlace):
            # Lengths tell only padding at the end, and a trimmed row runs without that.
            if place != "end" and axis.markers == axis.lengths:
                continue
            if place == "end" and axis.batching == "trimmed":
                continue
            rows = self._padded(self._rows, real, place)
            others = self._padded(self._others, real, place)
            try:
                is_misleading = _displacement(self._moves(rows, others)) > allowed
            except Exception:
                # The scores stop short of a real position. At the end, other checks tell why.
                is_misleading = place != "end"
            if is_misleading:
                yield place

    def _padded(self, rows: Batch, real: int, place: PaddingPlace) -> Batch:
        """Keeps that many positions of each row, with all the padding in one place."""
        arrays = self._axis.pad_from(rows.arrays, self._specs, np.full(ROWS, real))
        before = {"start": 0, "middle": 1, "end": real}[place]
        order = np.r_[:before, real : self.length, before:real]
        for name, at in self._axis.members:
            arrays[name] = arrays[name].take(order, at)
        return Batch(arrays)

    def _moves(self, rows: Batch, others: Batch) -> Array:
        """Returns how far each of the last real positions moves the scores of each of those."""
        real = np.flatnonzero(self._axis.real(rows.arrays, self._specs)[0])
        probed = real[-PROBED_POSITIONS:]
        moves = []
        for position in probed:
            moved = moves_by_position(self._unsaturated, rows, others, self._axis, position)
            moves.append(moved.reshape(ROWS, len(real), -1).mean((0, 2))[-len(probed) :])
        return np.array(moves)

    def _unsaturated(self, rows: Batch) -> Array:
        """A probability that is near 0 or 1 hardly moves, and its logit does."""
        scores = self._answers(rows)
        if scores.min() < 0 or scores.max() > 1:
            return scores
        return np.asarray(np.log((scores + NO_CHANGE) / (1 - scores + NO_CHANGE)))


def _displacement(moves: Array) -> float:
    """Returns how many times more a position moves another's scores than its own, at most.

    The first and the last are left out, since a model may give its special tokens no scores.
    """
    own = np.diagonal(moves)[1:-1]
    if own.min() <= NO_CHANGE:
        return np.inf
    return float((moves.max(1)[1:-1] / own).max())
