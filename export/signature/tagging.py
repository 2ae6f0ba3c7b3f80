"""Finds by experiment which axis of the input a tagger's scores follow, or why none does."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.sequences import SequenceAxis
from ...core.types import Array, Shape
from ..options import InputOptions
from ..trace.dataflow import Program
from ..trace.scores import SPANS, TAGGER_SHAPE, check_output_shape, is_classifier_shape
from ..trace.trials import try_scores
from .axes import nearby_lengths
from .description import InputDescription, Tagging
from .padding import make_axis, variable_members
from .rows import RowMaker, spliced

ROWS = 8
PROBED_POSITIONS = 4
MIN_RESPONSE_IN_PLACE = 1.5
"""How many times more a position must move its own scores than it moves another's."""
SLACK = 1e-4


class _Shape(NamedTuple):
    """Of one row's scores."""

    positions: int
    scores: int


def with_tagging(
    program: Program, inputs: InputDescription, options: InputOptions, *, takes_texts: bool
) -> InputDescription:
    """Returns the inputs with the axis that a tagger labels. A classifier's are unchanged."""
    rows = inputs.trial_rows
    shape = program.scores(rows).shape
    candidates = [*inputs.axes, *_loose_axes(inputs)]
    if takes_texts:  # A tag is for a token.
        candidates = [axis for axis in candidates if axis.members[0][1] == 1]

    if is_classifier_shape(shape, len(rows)):
        # [rows, positions, 1] may as well be the scores of a fixed number of choices.
        named = set(variable_members(inputs, options))
        differing = [
            axis
            for axis in inputs.axes
            if named.intersection(axis.members) or _has_padding(inputs, axis)
        ]
        is_one_a_position = len(shape) == 3 and shape[2] == 1
        axis = _followed_axis(program, inputs, differing) if is_one_a_position else None
        if axis is None:
            return inputs
    else:
        # The first axis may have had the size of the rows by chance.
        more = rows.repeated(len(rows) + 1)
        check_output_shape(program.trace(more), len(more))
        axis = _followed_axis(program, inputs, candidates)
        if axis is None:
            raise InputError(
                f"the model gives shape {shape} for {len(rows)} rows, and its positions are those "
                f"of no input; a classifier gives (rows, classes), and {TAGGER_SHAPE}"
            )

    axes = inputs.axes if axis in inputs.axes else (*inputs.axes, axis)
    tagged = replace(inputs, axes=axes, tagging=Tagging(axes.index(axis), scores=shape[-1]))
    _check_is_no_span(program, tagged, axis)
    return tagged


def padded_axis_of_classes(program: Program, inputs: InputDescription) -> SequenceAxis | None:
    """Returns an axis with padding, if a classifier's classes are that axis's positions."""
    for axis in inputs.axes:
        if _has_padding(inputs, axis):
            shapes = _shapes_by_length(program, inputs, axis)
            follows = all(shape.scores == length for length, shape in shapes.items())
            if len(shapes) > 1 and follows:
                return axis
    return None


def _has_padding(inputs: InputDescription, axis: SequenceAxis) -> bool:
    return not axis.real(inputs.rows.arrays, inputs.signature.specs).all()


def _loose_axes(inputs: InputDescription) -> list[SequenceAxis]:
    """Returns an axis for each of the inputs' that is neither padded nor variable."""
    taken = {member for axis in inputs.axes for member in axis.members}
    loose = []
    for each in inputs.inputs:
        for at, size in enumerate(each.shape, 1):
            if size > 1 and (each.name, at) not in taken:
                loose.append(make_axis(inputs, [(each.name, at)], []))
    return loose


def _followed_axis(
    program: Program, inputs: InputDescription, candidates: list[SequenceAxis]
) -> SequenceAxis | None:
    """Returns the axis that has scores for each position. Refuses one that is followed otherwise.

    Other lengths show it. Where the model takes none, the scores that a position moves do.
    """
    fixed = {}
    refusal = None
    for axis in candidates:
        shapes = _shapes_by_length(program, inputs, axis)
        if len(shapes) == 1 and axis.usual_length in shapes:
            fixed[axis] = shapes[axis.usual_length]
        elif len(set(shapes.values())) > 1:
            problem = _mismatch(inputs, axis, shapes)
            if problem is None:
                return axis
            refusal = refusal or problem
    if refusal:
        raise refusal

    responses = {}
    for axis, shape in fixed.items():
        for at, size in enumerate(shape, 1):
            if size == axis.usual_length:
                responses[axis, at] = _response_in_place(program, inputs, axis, shape, at)
    if max(responses.values(), default=0) < MIN_RESPONSE_IN_PLACE:
        return None
    axis, at = max(responses, key=lambda reading: responses[reading])
    if at == 2:
        raise _classes_first(inputs, axis, classes=fixed[axis].positions)
    return axis


def _shapes_by_length(
    program: Program, inputs: InputDescription, axis: SequenceAxis
) -> dict[int, _Shape]:
    """Returns the shape of the scores at each of a few lengths that the model takes."""
    maker = RowMaker(inputs)
    shapes = {}
    for length in (axis.usual_length, *nearby_lengths(axis)):
        rows = maker.resized(inputs.trial_rows, {axis: length})
        scores = try_scores(program.scores, rows)
        if not isinstance(scores, Exception):
            shapes[length] = _row_shape(scores.shape, len(rows))
    return shapes


def _row_shape(shape: Shape, rows: int) -> _Shape:
    """The positions may be folded into the batch axis."""
    return _Shape(positions=int(np.prod(shape[:-1])) // rows, scores=shape[-1])


def _mismatch(
    inputs: InputDescription, axis: SequenceAxis, shapes: dict[int, _Shape]
) -> InputError | None:
    """Returns a refusal, unless scores that vary with an axis have one vector for each position."""
    positions_are_last = all(shape.scores == length for length, shape in shapes.items())
    middle_sizes = {shape.positions for shape in shapes.values()}
    if positions_are_last and len(middle_sizes) == 1:
        return _classes_first(inputs, axis, classes=middle_sizes.pop())
    if len({shape.scores for shape in shapes.values()}) > 1:
        return InputError(
            f"the number of the model's classes changes with {inputs.describe_axis(axis)}, as when "
            f"a parser scores each pair of words, which is not supported; {TAGGER_SHAPE}"
        )
    for length, shape in shapes.items():
        if shape.positions != length:
            return InputError(
                f"the model scores {shape.positions} positions where {inputs.describe_axis(axis)} "
                f"has {length}, so nothing tells which each label is for; wrap it in a module that "
                "pads or repeats its scores to one vector for each position of the input"
            )
    return None


def _classes_first(inputs: InputDescription, axis: SequenceAxis, classes: int) -> InputError:
    message = (
        f"the model's scores have the positions of {inputs.describe_axis(axis)} last, and "
        f"{TAGGER_SHAPE}; wrap it in a module that returns scores.transpose(1, 2)"
    )
    if classes == 2:
        message += f". Its two scores may also be the start and the end of a span. {SPANS}"
    return InputError(message)


def _response_in_place(
    program: Program, inputs: InputDescription, axis: SequenceAxis, shape: _Shape, at: int
) -> float:
    """Returns how many times more a changed position moves its own scores than the others'.

    `at` is the axis of [rows, *shape] that is taken for the positions.
    """
    maker = RowMaker(inputs)
    rows = maker.synthetic(ROWS, padded=False)
    others = maker.synthetic(ROWS, padded=False)

    def by_position(batch: Batch) -> Array:
        return np.moveaxis(program.scores(batch).reshape(ROWS, *shape), at, 0)

    before = by_position(rows)
    own = 0.0
    elsewhere = 1e-9
    for position in range(min(PROBED_POSITIONS, axis.usual_length)):
        arrays = dict(rows.arrays)
        for name, along in axis.members:
            changed_from = spliced(arrays[name], others.arrays[name], along, position)
            arrays[name] = spliced(changed_from, arrays[name], along, position + 1)
        moves = np.abs(by_position(Batch(arrays)) - before).mean((1, 2))
        own += moves[position]
        elsewhere += np.delete(moves, position).mean()
    return float(own / elsewhere)


def _check_is_no_span(program: Program, inputs: InputDescription, axis: SequenceAxis) -> None:
    """Refuses scores that are a softmax over the positions, or its logarithm."""
    rows = RowMaker(inputs).resized(inputs.trial_rows, {axis: axis.usual_length})
    scores = program.scores(rows).reshape(len(rows), axis.usual_length, -1)
    with np.errstate(over="ignore"):
        totals = (scores.sum(1), np.exp(scores).sum(1))
    if any(np.allclose(total, 1, rtol=0, atol=SLACK) for total in totals):
        raise InputError(
            f"the model's scores are a softmax over the positions of {inputs.describe_axis(axis)}, "
            f"so they point to a position. {SPANS}. If it is a tagger, wrap it in a module that "
            "returns scores.softmax(-1)"
        )
