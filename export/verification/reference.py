"""The float64 reference model that an export is compared with."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import onnx
import torch
from torch import nn

from ...bundle.format.manifest import OUTPUTS, Carry
from ...bundle.format.probe import max_error
from ...bundle.runtime.devices import Device
from ...core.errors import InputError
from ...core.types import Array
from ..gates.structure import GateLayout, ModelStructure, gate_layouts, gate_values
from ..trace.dataflow import Program
from ..trace.onnx_program import Float64OnnxProgram, OnnxProgram
from ..trace.torch_program import TorchProgram

MAX_ROWS = 64
MAX_ELEMENTS = 20_000_000  # In all of a batch's tensors together.
SOURCE_OUTPUT = "output"


@dataclass(frozen=True)
class ReferenceOutputs:
    """The bundle's four outputs as the reference computes them, and the source's own as `output`."""

    exact: dict[str, Array]
    rounding: dict[str, float]
    """Each output's maximum error when the same source runs in float32."""


class Reference:
    """A source in float64 (`exact`) and in float32 (`rounded`), which shows how much error is only rounding."""

    def __init__(self, exact: Program, rounded: Program, rows: Array, description: str, *, is_source: bool) -> None:
        self.rows, self.description, self.is_source = rows, description, is_source
        self.exact = cache(lambda size: ModelStructure(exact, self.sample(size)))
        """Returns its structure at a batch size."""

        small = self.exact(2)
        if not small.layers:
            rejected = "".join(f"\n  {sigmoid.name}: {sigmoid.reason}" for sigmoid in small.sigmoids[:10])
            raise InputError(
                "the model has no highway gate: no sigmoid T blends a tensor x with an H computed from it, as in "
                f"H*T + x*(1-T).{' These sigmoids were rejected:' if rejected else ' It has no sigmoid.'}{rejected}"
            )
        elements = sum(value.size for value in small.trace.values if value.depends_on_input) // 2
        self.batch_size = min(max(MAX_ELEMENTS // elements, 8), MAX_ROWS)
        self.layouts: list[GateLayout] = gate_layouts(small, self.exact(self.batch_size))
        self.rounded = ModelStructure(rounded, self.sample(self.batch_size))
        self.names, self.head = small.layer_names(), small.head
        self._check_rows_are_independent()

    @classmethod
    def of_module(cls, module: nn.Module, rows: Array) -> Self:
        exact, rounded = TorchProgram(module, torch.float64), TorchProgram(module, torch.float32)
        return cls(exact, rounded, rows, f"the PyTorch module {type(module).__name__} in float64", is_source=True)

    @classmethod
    def of_graph(cls, model: onnx.ModelProto, rows: Array) -> Self:
        exact, rounded = Float64OnnxProgram(model), OnnxProgram(model, Device(None))
        return cls(exact, rounded, rows, "the original ONNX graph in float64", is_source=False)

    def sample(self, size: int, start: int = 0) -> Array:
        """Returns real rows, repeated if there are too few."""
        return self.rows[np.arange(start, start + size) % len(self.rows)]

    def outputs(self, rows: Array) -> ReferenceOutputs:
        exact, rounded = (self._outputs(structure, rows) for structure in (self.exact(self.batch_size), self.rounded))
        rounding = {name: max_error(rounded[name], exact[name]) for name in exact}
        if not all(np.isfinite(rounding[name]) for name in OUTPUTS):
            raise InputError(
                "the model itself gives NaN or infinity on rows like these; check its weights and the data's scale"
            )
        return ReferenceOutputs(exact, rounding)

    def carry_kinds(self) -> list[Carry]:
        """Returns each layer's kind of carry. It compares values, since a gate computed twice looks like two gates."""
        small = self.exact(2)
        gates = [gate.sigmoid for layer in small.layers for gate in (layer.gate, layer.carry)]
        computed = small.program.run(small.rows, gates, {})
        totals = (
            gate_values(layer.gate, computed).ravel() + gate_values(layer.carry, computed).ravel()
            for layer in small.layers
        )
        return ["coupled" if np.abs(total - 1).max() < 1e-12 else "independent" for total in totals]

    def _outputs(self, structure: ModelStructure, rows: Array) -> dict[str, Array]:
        size = len(structure.rows)
        batches = [
            self._batch_outputs(structure, rows[np.arange(start, start + size) % len(rows)])
            for start in range(0, len(rows), size)
        ]
        return {name: np.concatenate([batch[name] for batch in batches])[: len(rows)] for name in batches[0]}

    def _batch_outputs(self, structure: ModelStructure, rows: Array) -> dict[str, Array]:
        head, output = structure.head, structure.trace.output
        computed = structure.program.run(rows, [output, head.logits, *(n.gate.sigmoid for n in structure.layers)], {})
        gates = [
            layout.by_row(gate_values(layer.gate, computed)).mean(1, dtype=np.float64)
            for layer, layout in zip(structure.layers, self.layouts, strict=True)
        ]
        logits = head.as_logits(computed[head.logits])
        with np.errstate(invalid="ignore"):
            outputs = (logits, head.probabilities(logits), np.stack([g.mean(1) for g in gates], 1), np.hstack(gates))
        return dict(zip(OUTPUTS, outputs, strict=True)) | {SOURCE_OUTPUT: computed[output].reshape(len(rows), -1)}

    def _check_rows_are_independent(self) -> None:
        """Refuses a model whose rows affect each other, since a server batches different clients' rows together."""
        small, large = self.exact(2), self.exact(self.batch_size)
        apart, together = self._batch_outputs(small, small.rows), self._batch_outputs(large, large.rows)
        for name in ("logits", "gates"):
            if not np.allclose(apart[name], together[name][:2], rtol=1e-6, atol=1e-6, equal_nan=True):
                raise InputError(
                    f"a row's {name} depend on the other rows of its batch; look for a softmax, a norm or a "
                    "reshape that crosses the batch axis"
                )
