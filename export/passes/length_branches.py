"""Tries a graph at the lengths where an `if` of the forward goes another way than when traced.

PyTorch exports `if x.size(1) % 4` without complaint, and keeps only the example's branch.
"""

import contextlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import onnx
import torch

from ...bundle.runtime.devices import Device
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.sequences import SequenceAxis
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from ..trace.dataflow import Program
from ..trace.onnx_program import OnnxProgram
from ..trace.trials import try_scores
from ..trace.user_code import calling_line

MAX_TRIED_LENGTHS = 4
"""For each test."""
MAX_ROUNDING = 1e-4
"""Between two runs in float32, as a share of the largest score."""


class SizeTest(NamedTuple):
    condition: Any
    """A SymPy expression of sizes, which was true when the model was traced."""
    line: str


@contextlib.contextmanager
def tests_of_sizes() -> Iterator[list[SizeTest]]:
    """Gives a list that gets each truth test of a free size in the user's own code."""
    tests = []
    own_bool: Any = torch.SymBool.__bool__

    def record(condition: Any) -> bool:
        outcome = bool(own_bool(condition))
        line = calling_line()
        if line:
            expression = condition.node.expr
            tests.append(SizeTest(expression if outcome else ~expression, line))
        return outcome

    with mock.patch.object(torch.SymBool, "__bool__", record):
        yield tests


def check_other_outcomes(
    tests: list[SizeTest],
    shapes: Mapping[str, torch.Size],
    program: Program,
    graph: onnx.ModelProto,
    inputs: InputDescription,
) -> None:
    """Refuses the model if a branch that was not traced gives other scores than the graph does.

    `shapes` are those of the traced inputs.
    """
    exported = OnnxProgram(graph, Device(None))
    maker = RowMaker(inputs)
    for test in dict.fromkeys(tests):
        for axis in inputs.signature.variable_axes:
            lengths = _lengths_that_fail(test, axis, shapes)
            for length in islice(lengths, MAX_TRIED_LENGTHS):
                if _differ(program, exported, maker.resized(inputs.trial_rows, {axis: length})):
                    raise InputError(
                        f"the model's forward tests the length of {inputs.describe_axis(axis)}"
                        f"{test.line}, and an export keeps only one branch, which is wrong at a "
                        f"length of {length}; compute with x.size() in place of the test, or "
                        "leave out --variable, and have clients pad to one length"
                    )


def _lengths_that_fail(
    test: SizeTest, axis: SequenceAxis, shapes: Mapping[str, torch.Size]
) -> Iterator[int]:
    """Yields the lengths at which the condition is false, with other sizes as they were traced."""
    every_size: list[Any] = [size for shape in shapes.values() for size in shape]
    free = [size for size in every_size if isinstance(size, torch.SymInt)]
    traced = {size.node.expr: size.node.hint for size in free}
    sizes: list[Any] = [shapes[name][at] for name, at in axis.members]
    symbols = {size.node.expr for size in sizes}
    if symbols.isdisjoint(test.condition.free_symbols):
        return
    for length in range(axis.min_length, axis.max_length + 1):
        outcome = test.condition.xreplace(traced | dict.fromkeys(symbols, length))
        # One that still has symbols in it depends on the data too.
        if not getattr(outcome, "free_symbols", None) and not outcome:
            yield length


def _differ(program: Program, exported: Program, rows: Batch) -> bool:
    own = try_scores(program.scores, rows)
    if isinstance(own, Exception):
        return False
    served = try_scores(exported.scores, rows)
    if isinstance(served, Exception) or served.size != own.size:
        return True
    difference = np.abs(served.ravel() - own.ravel()).max()
    return bool(difference > MAX_ROUNDING * max(1, np.abs(own).max()))
