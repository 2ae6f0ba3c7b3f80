"""Runs a source at other lengths, to find which inputs share an axis and which lengths it takes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, islice

from ...core.batch import Batch
from ...core.errors import InputError, first_line
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ..sources.source import Source
from ..trace.control_flow import check_no_loop_over_positions
from ..trace.dataflow import GATE_OPS, Program
from ..trace.head import PER_POSITION
from ..trace.trials import same_scores, try_scores
from .description import InputDescription
from .padding import make_axis
from .positions import position_inputs
from .rows import RowMaker

MAX_JOINS_TRIED = 64
MAX_SKIPPED_POSITIONS = 34
"""A stride or a slice may rightly ignore some of a row's last positions."""


def trial_rows(inputs: InputDescription) -> Batch:
    """Returns a few real rows. They include each input's fullest, since a model may need a row with no padding."""
    return inputs.rows.repeated(max(2, len(inputs.inputs)))


def join_shared_axes(program: Program, inputs: InputDescription) -> InputDescription:
    """Joins each axis with the fewest others of its size that must change with it for the model to run."""
    maker, trial = RowMaker(inputs), trial_rows(inputs)
    pending, joined = list(inputs.axes), list[SequenceAxis]()
    while pending:
        axis = pending.pop(0)
        taken = {member for other in (axis, *pending, *joined) for member in other.members}
        loose = [
            (n.name, at)
            for n in inputs.inputs
            for at in range(1, len(n.shape) + 1)
            if (n.name, at) not in taken
        ]
        others = [*pending, *(make_axis(inputs, [member], []) for member in loose)]
        others = [other for other in others if other.usual_length == axis.usual_length]
        for partners in islice(
            chain.from_iterable(combinations(others, n) for n in range(9)), MAX_JOINS_TRIED
        ):
            parts = (axis, *partners)
            both = make_axis(
                inputs, [m for a in parts for m in a.members], [n for a in parts for n in a.lengths]
            )
            tried = (
                try_scores(program.scores, maker.resized(trial, {both: n}))
                for n in _nearby_lengths(axis)
            )
            if any(not isinstance(result, Exception) for result in tried):
                axis, pending = both, [other for other in pending if other not in partners]
                break
        joined.append(axis)
    return replace(inputs, axes=tuple(joined))


def make_variable(
    source: Source, inputs: InputDescription, index: int, min_length: int | None, max_length: int
) -> InputDescription:
    """Finds the shortest and longest lengths that the model takes along an axis, or says why it takes only one."""
    if min_length and min_length >= max_length:
        raise InputError(
            f"--min-length is {min_length}; it must be under --max-length, which is {max_length}"
        )
    inputs = _with_position_inputs(source.rounded, inputs, index)
    axis, maker, trial = inputs.axes[index], RowMaker(inputs), trial_rows(inputs)
    program, name, usual = source.rounded, inputs.describe_axis(axis), axis.usual_length
    earlier = {
        other: min(other.usual_length, max(other.min_length, 4))
        for other in inputs.signature.variable_axes
    }

    def rows_of(length: int) -> Batch:
        return maker.resized(trial, earlier | {axis: length})

    expected = program.scores(trial).shape
    nearby = {
        length: try_scores(program.scores, rows_of(length)) for length in _nearby_lengths(axis)
    }
    if not (
        ran := {n: result for n, result in nearby.items() if not isinstance(result, Exception)}
    ):
        error = next(result for result in nearby.values() if isinstance(result, Exception))
        fix = "If an input holds the lengths, name it with --lengths"
        fix += "; if the file was traced at one length, export from the module" * bool(source.file)
        raise InputError(
            f"{name} cannot be variable, since only a length of {usual} works: {first_line(error)}. {fix}"
        )
    if any(result.shape != expected for result in ran.values()):
        raise InputError(f"the model's output grows with the length of {name}. {PER_POSITION}")
    check_no_loop_over_positions(
        program, [rows_of(length) for length in sorted([usual, *ran])], name
    )

    def runs(program: Program, length: int) -> bool:
        result = try_scores(program.scores, rows_of(length))
        return not isinstance(result, Exception) and result.shape == expected

    # onnxruntime pools a row that is shorter than the kernel, where the standard and PyTorch have no answer.
    shortest = _furthest(
        lambda length: runs(program, length) and runs(source.exact, length), usual, 1
    )
    shortest = max([shortest, *(max(each.least, 0) + each.gap for each in axis.positions)])
    if shortest >= max_length:
        raise InputError(
            f"--max-length is {max_length}, and the model needs at least {shortest} along {name}"
        )
    if (
        longest := _furthest(partial(runs, program), min(usual, max_length), max_length)
    ) < max_length:
        inputs = inputs.with_warning(
            f"the model runs on lengths up to {longest} along {name}, so that is the limit"
        )
    if min_length and not shortest <= min_length < longest:
        raise InputError(
            f"--min-length is {min_length}, and the model takes {shortest} to {longest} along {name}"
        )
    shortest = min_length or shortest
    fitting = min(max(usual, shortest), longest)
    inputs = inputs.with_axis(index, min_length=shortest, max_length=longest, usual_length=fitting)
    if fitting == usual:
        return inputs
    return replace(inputs, rows=maker.resized(inputs.rows, {axis: fitting}, padded=True))


def _with_position_inputs(
    program: Program, inputs: InputDescription, index: int
) -> InputDescription:
    def runs(rows: Batch) -> bool:
        return not isinstance(try_scores(program.scores, rows), Exception)

    positions = position_inputs(runs, inputs, trial_rows(inputs), inputs.axes[index])
    return inputs.with_axis(index, positions=tuple(positions))


def check_later_positions_count(
    program: Program, inputs: InputDescription, axis: SequenceAxis
) -> None:
    """Refuses a graph that was traced at one length, and ignores whatever follows it."""
    length = min(axis.min_length + MAX_SKIPPED_POSITIONS, axis.max_length)
    first = min(axis.min_length + 1, length - 1)
    maker = RowMaker(inputs)
    rows, others = (maker.synthetic(8, {axis: length}, padded=False) for _ in range(2))
    changed = {name: array.copy() for name, array in rows.arrays.items()}
    for name, at in axis.members:
        changed[name].swapaxes(0, at)[first:] = others.arrays[name].swapaxes(0, at)[first:]
    if same_scores(program.scores(rows), program.scores(Batch(changed))):
        raise InputError(
            f"the graph's scores ignore {inputs.describe_axis(axis)} from position {first} on, as if a Python loop or "
            "a pool was traced at one length; export from the module, or leave out --variable"
        )


def needs_trimming(
    program: Program, as_written: Callable[[Batch], Array], inputs: InputDescription, index: int
) -> bool:
    """Returns whether the model cuts a batch to its longest row, in a way that a padded row's answer would show.

    `as_written` runs it with PyTorch's own unpacking, which does so.
    """
    axis, maker = inputs.axes[index], RowMaker(inputs)
    if not axis.markers or axis.usual_length < 3:
        return False
    full = maker.resized(trial_rows(inputs), {other: other.usual_length for other in inputs.axes})
    short = maker.resized(full, {axis: axis.usual_length - max(1, axis.usual_length // 3)})
    padded = maker.extended(short, axis, axis.usual_length)
    alone, mixed = (
        try_scores(program.scores, rows) for rows in (padded, Batch.concatenate([padded, full]))
    )
    if isinstance(mixed, Exception) or isinstance(
        unpadded := try_scores(program.scores, short), Exception
    ):
        return False
    if not same_scores(alone, mixed[: len(padded)]):
        return True
    shapes = [
        [v.shape for v in program.trace(rows).values if v.op in GATE_OPS] for rows in (padded, full)
    ]
    return shapes[0] != shapes[1] or not (
        same_scores(alone, unpadded) or same_scores(alone, try_scores(as_written, padded))
    )


def _nearby_lengths(axis: SequenceAxis) -> list[int]:
    return [length for length in (axis.usual_length - 1, axis.usual_length + 1) if length > 1]


def _furthest(runs: Callable[[int], bool], good: int, limit: int) -> int:
    """Bisects for the length nearest to `limit` that runs, given one that does."""
    if runs(limit):
        return limit
    while abs(limit - good) > 1:
        good, limit = (middle, limit) if runs(middle := (good + limit) // 2) else (good, middle)
    return good
