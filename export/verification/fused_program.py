"""A fused graph as a Program, so that the layers inside its stacks can be verified."""

from collections.abc import Collection, Mapping

import onnx

from ...bundle.runtime.devices import Device
from ...core.batch import Batch
from ...core.types import Array
from ..passes.unrolling import unroll_stacks
from ..trace.dataflow import Value
from ..trace.onnx_program import OnnxProgram


class FusedProgram(OnnxProgram):
    """Traced as the standard operators that its stacks stand for, and run with the kernel computing each T and y.

    The kernel outputs neither H nor a pre-activation. Those come from the standard operators, on the stack's weights.
    """

    def __init__(self, model: onnx.ModelProto, device: Device) -> None:
        super().__init__(unroll_stacks(model, with_kernel=False), device)
        self._by_layer = OnnxProgram(unroll_stacks(model, with_kernel=True), device)
        self._unmodified = OnnxProgram(model, device)

    def outputs(self, rows: Batch) -> dict[str, Array]:
        return self._unmodified.outputs(rows)

    def run(
        self, rows: Batch, watch: Collection[Value], force: Mapping[Value, Array]
    ) -> dict[Value, Array]:
        return self._by_layer.run(rows, watch, force)
