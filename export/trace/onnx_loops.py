"""ONNX's Loop for the float64 evaluator, whose own version joins the steps along the wrong axis."""

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from ...core.types import Array


class Loop(OpRun):
    op_domain = ""
    body: Any
    _run_body: Any

    def need_context(self) -> bool:
        """The body may read any tensor of the graph around it."""
        return True

    def _run(
        self,
        max_steps: Array | None,
        condition: Array | None,
        *initial: Array,
        context: dict[str, Array],
        **_: Any,
    ) -> tuple[Array, ...]:
        if condition is None:
            condition = np.array(True)
        states = list(initial)
        scanned: list[list[Array]] = []
        while condition and (max_steps is None or len(scanned) < max_steps):
            step = np.array(len(scanned))
            inputs = dict(zip(self.body.input_names, [step, condition, *states], strict=True))
            condition, *results = self._run_body(context | inputs)
            states = results[: len(initial)]
            scanned.append(results[len(initial) :])
        stacked = [np.stack(by_step) for by_step in zip(*scanned, strict=True)]
        return (*states, *stacked)
