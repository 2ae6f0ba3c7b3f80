"""Finds by experiment which axis of the input a tagger's scores follow, or why none does."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.sequences import SequenceAxis
from ...core.types import Shape
from ..options import InputOptions
from ..sources.source import Source
from ..trace.dataflow import Program
from ..trace.score_shapes import SHAPES, SPANS, check_output_shape, is_classifier_shape
from ..trace.trials import try_scores
from .alignment import MIN_RESPONSE_IN_PLACE, NO_CHANGE, moves_by_position
from .axes import nearby_lengths
from .description import InputDescription, Tagging
from .padding import make_axis, variable_members
from .rows import RowMaker

ROWS = 8
PROBED_POSITIONS = 4
SLACK = 1e-4
LACKS_A_POOL = (
    "If it is a classifier, its forward may lack a flatten or a pool, or the data an axis"
)


class _Shape(NamedTuple):
    """Of one row's scores."""

    positions: int
    scores: int


def with_tagging(
    source: Source, inputs: InputDescription, options: InputOptions, classes: int | None
) -> InputDescription:
    """Returns the inputs with the axis that a tagger labels. A classifier's are unchanged.

    `classes` is how many the model is known to have, if it is.
    """
    program = source.rounded
    rows = inputs.trial_rows
    shape = program.scores(rows).shape
    named = set(variable_members(inputs, options))
    variable = [axis for axis in inputs.axes if named.intersection(axis.members)]
    finder = _AxisFinder(program, inputs, variable)

    if not is_classifier_shape(shape, len(rows)):
        # The first axis may have had the size of the rows by chance.
        more = rows.repeated(len(rows) + 1)
        check_output_shape(program.trace(more), len(more))
        axis = finder.followed_axis(_possible_axes(source, inputs))
        if axis is None:
            raise InputError(
                f"the model gives shape {shape} for {len(rows)} rows, and its positions are those "
                f"of no sequence in its input; {SHAPES}. {LACKS_A_POOL}"
            )
    elif len(shape) == 3 and shape[2] == 1:
        # These may as well be the scores of a fixed number of choices.
        is_tagger = _is_said_to_tag(source, shape[1], classes)
        axis = finder.followed_axis(_possible_axes(source, inputs) if is_tagger else variable)
        if axis is None:
            return inputs
    else:
        return inputs

    axes = inputs.axes if axis in inputs.axes else (*inputs.axes, axis)
    tagged = replace(inputs, axes=axes, tagging=Tagging(axes.index(axis), scores=shape[-1]))
    _check_is_no_span(program, tagged, axis)
    return tagged


def axis_of_classes(source: Source, inputs: InputDescription) -> SequenceAxis | None:
    """Returns an axis whose positions may be what a classifier's scores are for.

    With [rows, scores], only padding casts that doubt on a fixed axis.
    """
    program = source.rounded
    shape = program.scores(inputs.trial_rows).shape
    finder = _AxisFinder(program, inputs, variable=[])
    if len(shape) == 3 and shape[2] == 1:
        return finder.followed_axis(_possible_axes(source, inputs))
    for axis in inputs.axes:
        is_doubtful = not axis.is_variable and _has_padding(inputs, axis)
        if is_doubtful and len(set(finder.shapes_by_length(axis).values())) > 1:
            return axis
    return None


def _is_said_to_tag(source: Source, positions: int, classes: int | None) -> bool:
    """Returns whether the classes or the data say that [rows, positions, 1] are a tagger's."""
    if classes and positions != 2:
        return classes == 2
    examples = source.examples
    return bool(examples is not None and examples.tags and examples.labels is None)


def _possible_axes(source: Source, inputs: InputDescription) -> list[SequenceAxis]:
    """A text's tags are for its tokens. A table's columns and an image's rows are no sequence."""
    encoding = source.encoding
    if encoding.has_tokens:
        axes = [*inputs.axes, *_loose_axes(inputs)]
        return [axis for axis in axes if axis.members[0][1] == 1]
    if encoding.has_cells or (source.read and source.read.are_image_files):
        return list(inputs.axes)
    return [*inputs.axes, *_loose_axes(inputs)]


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


@dataclass(frozen=True)
class _AxisFinder:
    program: Program
    inputs: InputDescription
    variable: list[SequenceAxis]

    def followed_axis(self, candidates: list[SequenceAxis]) -> SequenceAxis | None:
        """Returns the axis that has scores for each position. Refuses one with others.

        Other lengths show it. At one length, the scores that a position moves do.
        """
        of_one_length = {}
        refusal = None
        for axis in candidates:
            shapes = self.shapes_by_length(axis)
            usual = shapes.get(axis.usual_length)
            if usual is None or (len(shapes) > 1 and len(set(shapes.values())) == 1):
                continue
            if len(shapes) > 1:
                problem = _mismatch(self.inputs, axis, shapes)
                if problem is None:
                    return axis
                refusal = refusal or problem
            # A stride may round another length, which a fixed axis is never given.
            has_same_classes = len({shape.scores for shape in shapes.values()}) == 1
            if len(shapes) == 1 or (has_same_classes and axis not in self.variable):
                of_one_length[axis] = usual

        responses = {}
        for axis, shape in of_one_length.items():
            for at, size in enumerate(shape, 1):
                if size == axis.usual_length:
                    responses[axis, at] = self._response_in_place(axis, shape, at)
        if max(responses.values(), default=0) < MIN_RESPONSE_IN_PLACE:
            if refusal:
                raise refusal
            return None
        axis, at = max(responses, key=lambda reading: responses[reading])
        if at == 2:
            raise _classes_first(self.inputs, axis, of_one_length[axis].positions)
        return axis

    def shapes_by_length(self, axis: SequenceAxis) -> dict[int, _Shape]:
        """Returns the shape of the scores at each of a few lengths that the model takes."""
        maker = RowMaker(self.inputs)
        shapes = {}
        for length in (axis.usual_length, *nearby_lengths(axis)):
            rows = maker.resized(self.inputs.trial_rows, {axis: length})
            scores = try_scores(self.program.scores, rows)
            if not isinstance(scores, Exception):
                shapes[length] = _row_shape(scores.shape, len(rows))
        return shapes

    def _response_in_place(self, axis: SequenceAxis, shape: _Shape, at: int) -> float:
        """Returns how many times more a changed position moves its own scores than the others'.

        `at` is the axis of [rows, *shape] that is taken for the positions.
        """
        maker = RowMaker(self.inputs)
        rows = maker.synthetic(ROWS, padded=False)
        others = maker.synthetic(ROWS, padded=False)
        own = 0.0
        elsewhere = NO_CHANGE
        for position in range(min(PROBED_POSITIONS, axis.usual_length)):
            moved = moves_by_position(self.program.scores, rows, others, axis, position)
            moves = np.moveaxis(moved.reshape(ROWS, *shape), at, 0).mean((1, 2))
            own += moves[position]
            elsewhere += np.delete(moves, position).mean()
        return float(own / elsewhere)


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
            f"it scores each pair of words or each span; {SHAPES}. {SPANS}"
        )
    for length, shape in shapes.items():
        if shape.positions != length:
            return InputError(
                f"the model scores {shape.positions} positions where {inputs.describe_axis(axis)} "
                f"has {length}, so nothing tells which each label is for; wrap it in a module that "
                "pads, repeats or crops its scores so that each is at the position of its input. "
                "For scores[:, 1:-1], that is F.pad(scores, (0, 0, 1, 1)). Any added positions get "
                "labels too"
            )
    return None


def _classes_first(inputs: InputDescription, axis: SequenceAxis, classes: int) -> InputError:
    message = (
        f"the model's scores have the positions of {inputs.describe_axis(axis)} last; "
        f"{SHAPES}. Wrap it in a module that returns scores.transpose(1, 2)"
    )
    if classes == 2:
        message += f". Its two scores may also be the start and the end of a span. {SPANS}"
    return InputError(message)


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
            "returns scores.softmax(-1), which keeps its labels and changes its probabilities"
        )
