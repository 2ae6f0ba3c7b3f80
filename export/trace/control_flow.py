"""Refuses a model whose Python runs other operations on other rows, since an export keeps only one run's."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from ...core.batch import Batch
from ...core.errors import InputError
from .dataflow import Op, Program
from .user_code import DATA_BRANCH, branch_line, loop_line


def check_no_loop_over_rows(program: Program, rows: Batch) -> None:
    at = _growing_loop(program, [rows.repeated(times * len(rows)) for times in (1, 2, 3)])
    if at is not None:
        raise InputError(
            f"the model has a Python loop over its rows or their lengths{at}, which an export would unroll for one "
            "batch; use a mask, or pack_padded_sequence"
        )


def check_no_loop_over_positions(program: Program, by_length: Sequence[Batch], axis: str) -> None:
    """`by_length` holds the same rows at increasing lengths along the axis."""
    at = _growing_loop(program, by_length)
    if at is not None:
        raise InputError(
            f"the model has a Python loop over the positions of {axis}{at}, which an export would unroll for one "
            "length. Use nn.LSTM, nn.GRU or operations on whole tensors; or pad every row to one length, and leave "
            "out --variable"
        )


def check_no_branch(program: Program, rows: Batch, others: Batch) -> None:
    """`others` are different rows of the same shapes."""
    if _steps(program, rows) != _steps(program, others):
        at = branch_line(partial(program.scores, rows), partial(program.scores, others))
        raise InputError(DATA_BRANCH.format(at=at))


def _growing_loop(program: Program, growing: Sequence[Batch]) -> str | None:
    """Returns where the loop is, if each batch takes more operations than the one before."""
    counts = (len(_steps(program, rows)) for rows in growing)
    if not all(fewer < more for fewer, more in pairwise(counts)):
        return None
    return loop_line(partial(program.scores, growing[0]), partial(program.scores, growing[-1]))


def _steps(program: Program, rows: Batch) -> list[tuple[str, Op]]:
    return [(value.key, value.op) for value in program.trace(rows).values]
