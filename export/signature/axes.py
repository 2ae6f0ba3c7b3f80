"""Runs a source at other lengths, to find which inputs share an axis and which lengths it takes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError, first_line
from ...core.sequences import PositionInput, SequenceAxis
from ...core.types import Array, Shape
from ..sources.source import Source
from ..trace.control_flow import check_no_loop_over_positions
from ..trace.dataflow import GATE_OPS, Program
from ..trace.score_shapes import ONE_SCORE_A_POSITION
from ..trace.trials import same_scores, try_scores
from .description import InputDescription
from .padding import make_axis
from .rows import RowMaker, spliced

MAX_JOINS_TRIED = 64
MAX_SKIPPED_POSITIONS = 34
"""A stride or a slice may rightly ignore some of a row's last positions."""
MAX_GAP = 4
"""A model may read a few positions past the one that an input gives it."""


def runs_on(program: Program, rows: Batch) -> bool:
    return not isinstance(try_scores(program.scores, rows), Exception)


def join_shared_axes(program: Program, inputs: InputDescription) -> InputDescription:
    """Joins each axis with the fewest others of its size that must change with it."""
    maker = RowMaker(inputs)
    every_member = [
        (each.name, at) for each in inputs.inputs for at in range(1, len(each.shape) + 1)
    ]
    pending = list(inputs.axes)
    joined: list[SequenceAxis] = []
    while pending:
        axis = pending.pop(0)
        taken = {member for other in (axis, *pending, *joined) for member in other.members}
        loose = [make_axis(inputs, [member], []) for member in every_member if member not in taken]
        others = [other for other in pending + loose if other.usual_length == axis.usual_length]
        subsets = chain.from_iterable(combinations(others, count) for count in range(9))
        for partners in islice(subsets, MAX_JOINS_TRIED):
            members = [member for part in (axis, *partners) for member in part.members]
            lengths = [name for part in (axis, *partners) for name in part.lengths]
            both = make_axis(inputs, members, lengths)
            tried = (maker.resized(inputs.trial_rows, {both: n}) for n in nearby_lengths(axis))
            if any(runs_on(program, rows) for rows in tried):
                axis = both
                pending = [other for other in pending if other not in partners]
                break
        joined.append(axis)
    return replace(inputs, axes=tuple(joined))


def with_trimming(source: Source, inputs: InputDescription, index: int) -> InputDescription:
    """Marks an axis as trimmed if its padding must be removed before a row runs."""
    axis = inputs.axes[index]
    if not _cuts_to_longest_row(source, inputs, axis):
        return inputs
    unpadded = RowMaker(inputs).resized(inputs.rows, {axis: axis.usual_length})
    trimmed = replace(inputs.with_axis(index, batching="trimmed"), rows=unpadded)
    return trimmed.with_warning(
        "the model cuts a batch to its longest row, so each row runs without its padding along "
        f"{inputs.describe_axis(axis)}"
    )


def _cuts_to_longest_row(source: Source, inputs: InputDescription, axis: SequenceAxis) -> bool:
    """Returns whether the model cuts a batch in a way that a padded row's answer would show."""
    usual = axis.usual_length
    if not axis.markers or usual < 3:
        return False
    program = source.exact
    maker = RowMaker(inputs)
    full = maker.resized(inputs.trial_rows, {other: other.usual_length for other in inputs.axes})
    short = maker.resized(full, {axis: usual - usual // 3})
    padded = maker.extended(short, axis, usual)

    if inputs.tagged_axis == axis and _cuts_its_scores(program, padded, full):
        return True
    answers = inputs.answers(program.scores)
    alone = try_scores(answers, padded)
    mixed = try_scores(answers, Batch.concatenate([padded, full]))
    unpadded = try_scores(answers, short)
    if isinstance(mixed, Exception) or isinstance(unpadded, Exception):
        return False
    if not same_scores(alone, mixed[: inputs.has_answer(padded).sum()]):
        # A model may also use the longest row's length without cutting to it.
        return isinstance(alone, Exception) or same_scores(alone, unpadded)
    if _gate_shapes(program, padded) != _gate_shapes(program, full):
        return True
    if same_scores(alone, unpadded):
        return False
    # PyTorch's own unpacking makes such a cut.
    return not same_scores(alone, try_scores(inputs.answers(source.scores_as_written), padded))


def _cuts_its_scores(program: Program, padded: Batch, full: Batch) -> bool:
    cut = try_scores(program.scores, padded)
    whole = try_scores(program.scores, full)
    if isinstance(cut, Exception) or isinstance(whole, Exception):
        return False
    return bool(cut.size < whole.size)


def _gate_shapes(program: Program, rows: Batch) -> list[Shape]:
    return [value.shape for value in program.trace(rows).values if value.op in GATE_OPS]


def make_variable(
    source: Source, inputs: InputDescription, index: int, min_length: int | None, max_length: int
) -> InputDescription:
    """Finds the shortest and longest lengths along an axis, or says why it takes only one."""
    if source.file:
        source.file.refuse_fixed_axis(inputs.axes[index], inputs.rows)
    if min_length and min_length >= max_length:
        raise InputError(
            f"--min-length is {min_length}; it must be under --max-length, which is {max_length}"
        )
    positions = _position_inputs(source.rounded, inputs, inputs.axes[index])
    inputs = inputs.with_axis(index, positions=tuple(positions))
    axis = inputs.axes[index]
    name = inputs.describe_axis(axis)
    usual = axis.usual_length

    maker = RowMaker(inputs)
    others = {
        other: min(other.usual_length, max(other.min_length, 4))
        for other in inputs.signature.variable_axes
    }
    of_classifier = source.rounded.scores(inputs.trial_rows).shape

    def rows_of(length: int) -> Batch:
        return maker.resized(inputs.trial_rows, others | {axis: length})

    def has_every_score(scores: Array, rows: Batch) -> bool:
        if inputs.tagging:
            return scores.size == inputs.has_answer(rows).size * inputs.tagging.scores
        return scores.shape == of_classifier

    def runs(program: Program, length: int) -> bool:
        rows = rows_of(length)
        scores = try_scores(program.scores, rows)
        return not isinstance(scores, Exception) and has_every_score(scores, rows)

    _check_can_vary(source, axis, name, rows_of, has_every_score)
    # onnxruntime pools a row that is shorter than the kernel, where PyTorch has no answer.
    shortest = furthest(lambda n: runs(source.rounded, n) and runs(source.exact, n), usual, 1)
    for each in axis.positions:
        shortest = max(shortest, max(each.least, 0) + each.gap)
    if shortest >= max_length:
        raise InputError(
            f"--max-length is {max_length}, and the model needs at least {shortest} along {name}"
        )
    longest = furthest(partial(runs, source.rounded), min(usual, max_length), max_length)
    if longest < max_length:
        inputs = inputs.with_warning(
            f"the model runs on lengths up to {longest} along {name}, so that is the limit"
        )
    if min_length and not shortest <= min_length < longest:
        raise InputError(
            f"--min-length is {min_length}, "
            f"and the model takes {shortest} to {longest} along {name}"
        )

    shortest = min_length or shortest
    fitting = min(max(usual, shortest), longest)
    inputs = inputs.with_axis(index, min_length=shortest, max_length=longest, usual_length=fitting)
    if fitting == usual:
        return inputs
    return replace(inputs, rows=maker.resized(inputs.rows, {axis: fitting}, padded=True))


def _check_can_vary(
    source: Source,
    axis: SequenceAxis,
    name: str,
    rows_of: Callable[[int], Batch],
    has_every_score: Callable[[Array, Batch], bool],
) -> None:
    """Refuses a model that takes no nearby length, or whose classes or operations grow with it."""
    lengths = [axis.usual_length]
    errors = []
    for length in nearby_lengths(axis):
        rows = rows_of(length)
        scores = try_scores(source.rounded.scores, rows)
        if isinstance(scores, Exception):
            errors.append(scores)
        elif not has_every_score(scores, rows):
            raise InputError(
                f"the model has a score for each position of {name}. {ONE_SCORE_A_POSITION}"
            )
        else:
            lengths.append(length)
    if len(lengths) == 1:
        fix = "If an input holds the lengths, name it with --lengths"
        if source.file:
            fix += "; if the file was traced at one length, export from the module"
        raise InputError(
            f"{name} cannot be variable, since only a length of {axis.usual_length} works: "
            f"{first_line(errors[0])}. {fix}"
        )
    check_no_loop_over_positions(source.rounded, list(map(rows_of, sorted(lengths))), name)


def _position_inputs(
    program: Program, inputs: InputDescription, axis: SequenceAxis
) -> Iterator[PositionInput]:
    """Yields each input of whole numbers whose largest valid value moves with the length."""
    usual = axis.usual_length
    maker = RowMaker(inputs)

    def takes(name: str, value: int, length: int) -> bool:
        arrays = maker.resized(inputs.trial_rows, {axis: length}).arrays
        return runs_on(program, Batch(arrays | {name: np.full_like(arrays[name], value)}))

    for name, spec in inputs.signature.specs.items():
        values = inputs.rows.arrays[name]
        if spec.role != "values" or spec.dtype == "bool":
            continue
        if (values % 1).any() or np.abs(values).max() > usual:
            continue
        if usual + 1 > spec.limits.high.min() or takes(name, usual + 1, usual):
            continue
        tried = range(usual, max(usual - MAX_GAP, int(values.max())) - 1, -1)
        largest = next((value for value in tried if takes(name, value, usual)), None)
        if largest is None:
            continue
        grows = takes(name, largest + 1, usual + 1)
        shrinks = takes(name, largest - 1, usual - 1) and not takes(name, largest, usual - 1)
        if grows or shrinks:
            least = 0 if takes(name, 0, usual) else 1
            yield PositionInput(name=name, least=min(int(values.min()), least), gap=usual - largest)


def check_later_positions_count(
    program: Program, inputs: InputDescription, axis: SequenceAxis
) -> None:
    """Refuses a graph that was traced at one length, and ignores whatever follows it."""
    length = min(axis.min_length + MAX_SKIPPED_POSITIONS, axis.max_length)
    first = min(axis.min_length + 1, length - 1)
    maker = RowMaker(inputs)
    rows = maker.synthetic(8, {axis: length}, padded=False)
    others = maker.synthetic(8, {axis: length}, padded=False)
    changed = dict(rows.arrays)
    for name, at in axis.members:
        changed[name] = spliced(changed[name], others.arrays[name], at, first)
    if same_scores(program.scores(rows), program.scores(Batch(changed))):
        raise InputError(
            f"the graph's scores ignore {inputs.describe_axis(axis)} from position {first} on, as "
            "if a Python loop or a pool was traced at one length; export from the module"
        )


def nearby_lengths(axis: SequenceAxis) -> list[int]:
    return [length for length in (axis.usual_length - 1, axis.usual_length + 1) if length > 1]


def furthest(takes: Callable[[Any], bool], good: float, limit: float, *, whole: bool = True) -> Any:
    """Bisects for the number nearest to `limit` that is taken, given one that is."""
    if takes(limit):
        return limit
    while True:
        middle = (good + limit) // 2 if whole else float(np.float32((good + limit) / 2))
        if middle in (good, limit):
            return good
        if takes(middle):
            good = middle
        else:
            limit = middle
