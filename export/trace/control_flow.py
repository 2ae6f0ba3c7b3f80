"""Refuses a model whose Python runs other operations on other rows, and names the line that does.

An export keeps only one run's operations.
"""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from types import FrameType
from typing import Any

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import Array
from .dataflow import Op, Program
from .torch_program import TorchProgram
from .trials import same_scores, try_scores
from .user_code import DATA_BRANCH, user_line


def check_no_loop_over_rows(program: Program, rows: Batch) -> None:
    growing = [rows.repeated(times * len(rows)) for times in (1, 2, 3)]
    if _takes_ever_more_steps(program, growing):
        raise InputError(
            "the model has a Python loop over its rows or their lengths"
            f"{_loop_line(program, growing)}, which an export would unroll for one batch; use a "
            "mask"
        )


def check_no_loop_over_positions(program: Program, by_length: Sequence[Batch], axis: str) -> None:
    """`by_length` holds the same rows at increasing lengths along the axis."""
    if _takes_ever_more_steps(program, by_length):
        raise InputError(
            f"the model has a Python loop over the positions of {axis}"
            f"{_loop_line(program, by_length)}, which an export would unroll for one length; pad "
            "every row to one length, and leave out --variable. Clients must then pad too, and get "
            "the padded row's answer. Each step through a highway cell is a layer, even at padding"
        )


def check_no_branch(program: Program, rows: Batch, others: Batch) -> None:
    """`others` are different rows of the same shapes."""
    if _steps(program, rows) != _steps(program, others):
        raise InputError(DATA_BRANCH.format(at=_branch_line(program, rows, others)))


def check_no_item_of_batch(
    program: Program, rows: Batch, answers: Callable[[Batch], Array], counts: Array
) -> None:
    """Refuses a model whose rows affect each other through a number that `.item()` takes.

    `answers` gives the program's vectors of scores, of which each row has one of `counts`.
    """
    line = program.line_of_item(rows) if isinstance(program, TorchProgram) else ""
    if not line:
        return
    together = np.split(answers(rows), counts.cumsum())
    for row in range(len(rows)):
        # Some models take no batch of one.
        alone = try_scores(answers, rows[np.array([row, row])])
        if not isinstance(alone, Exception) and not same_scores(
            alone[: counts[row]], together[row]
        ):
            raise InputError(
                f"the model takes one number from a whole batch, as .item() does{line}, and a "
                "row's answer depends on the other rows; compute it for each row, as a tensor. "
                "A row then gets the answer that it has alone"
            )


def _steps(program: Program, rows: Batch) -> list[tuple[str, Op]]:
    return [(value.key, value.op) for value in program.trace(rows).values]


def _takes_ever_more_steps(program: Program, growing: Sequence[Batch]) -> bool:
    counts = (len(_steps(program, rows)) for rows in growing)
    return all(fewer < more for fewer, more in pairwise(counts))


def _loop_line(program: Program, growing: Sequence[Batch]) -> str:
    """Names the first line that runs more often on a larger batch, which is the head of a loop."""
    small = Counter(_lines_run(program, growing[0]))
    large = Counter(_lines_run(program, growing[-1]))
    return next((line for line in large if large[line] > small[line]), "")


def _branch_line(program: Program, rows: Batch, others: Batch) -> str:
    """Names the last line that two runs share before they part."""
    last_shared = ""
    for one, other in zip(_lines_run(program, rows), _lines_run(program, others), strict=False):
        if one != other:
            return last_shared
        last_shared = one
    return ""


def _lines_run(program: Program, rows: Batch) -> list[str]:
    """Returns each of the user's lines as it runs."""
    lines = []

    def record(frame: FrameType, event: str, _: object) -> Any:
        line = user_line(frame, frame.f_lineno)
        if event == "line":
            lines.append(line)
        return record if line else None

    earlier = sys.gettrace()
    sys.settrace(record)
    try:
        program.scores(rows)
    finally:
        sys.settrace(earlier)
    return lines
