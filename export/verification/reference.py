"""The float64 model that an export is held to."""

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
from ..gates.structure import Anatomy, GateLayout, gate_layouts, gate_values
from ..trace.dataflow import Program
from ..trace.onnx_program import Float64OnnxProgram, OnnxProgram
from ..trace.torch_program import TorchProgram

MAX_ROWS = 64
MAX_ELEMENTS = 20_000_000  # In all of a batch's tensors together.
SOURCE_OUTPUT = "output"


@dataclass(frozen=True)
class Answers:
    """The four outputs, and the source's own as `output`."""

    exact: dict[str, Array]
    rounding: dict[str, float]
    """How far from each the same source lands in float32."""


class Reference:
    """A source in float64, beside its twin in float32, which shows how much error is only rounding."""

    def __init__(self, exact: Program, rounded: Program, rows: Array, description: str, *, is_source: bool) -> None:
        self.rows, self.description, self.is_source = rows, description, is_source
        self.exact = cache(lambda size: Anatomy(exact, self.sample(size)))
        """Its anatomy, by batch size."""

        pair = self.exact(2)
        if not pair.layers:
            rejected = "".join(f"\n  {verdict.name}: {verdict.reason}" for verdict in pair.sigmoids[:10])
            raise InputError(
                "the model has no highway gate: no sigmoid T blends a tensor x with an H computed from it, as in "
                f"H*T + x*(1-T).{' These sigmoids were rejected:' if rejected else ' It has no sigmoid.'}{rejected}"
            )
        elements = sum(value.size for value in pair.trace.values if value.varies) // 2
        self.batch_size = min(max(MAX_ELEMENTS // elements, 8), MAX_ROWS)
        self.layouts: list[GateLayout] = gate_layouts(pair, self.exact(self.batch_size))
        self.rounded = Anatomy(rounded, self.sample(self.batch_size))
        self.names, self.ending = pair.layer_names(), pair.ending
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
        """Real rows, repeated if there are too few."""
        return self.rows[np.arange(start, start + size) % len(self.rows)]

    def answers(self, rows: Array) -> Answers:
        exact, rounded = (self._outputs(anatomy, rows) for anatomy in (self.exact(self.batch_size), self.rounded))
        rounding = {name: max_error(rounded[name], exact[name]) for name in exact}
        if not all(np.isfinite(rounding[name]) for name in OUTPUTS):
            raise InputError(
                "the model itself gives NaN or infinity on rows like these; check its weights and the data's scale"
            )
        return Answers(exact, rounding)

    def carries(self) -> list[Carry]:
        """By value, since a gate that is computed twice looks like two gates."""
        pair = self.exact(2)
        gates = [gate.sigmoid for layer in pair.layers for gate in (layer.gate, layer.carry)]
        seen = pair.program.run(pair.rows, gates, {})
        totals = (
            gate_values(layer.gate, seen).ravel() + gate_values(layer.carry, seen).ravel() for layer in pair.layers
        )
        return ["coupled" if np.abs(total - 1).max() < 1e-12 else "independent" for total in totals]

    def _outputs(self, anatomy: Anatomy, rows: Array) -> dict[str, Array]:
        size = len(anatomy.rows)
        batches = [
            self._batch_outputs(anatomy, rows[np.arange(start, start + size) % len(rows)])
            for start in range(0, len(rows), size)
        ]
        return {name: np.concatenate([batch[name] for batch in batches])[: len(rows)] for name in batches[0]}

    def _batch_outputs(self, anatomy: Anatomy, rows: Array) -> dict[str, Array]:
        ending, output = anatomy.ending, anatomy.trace.output
        seen = anatomy.program.run(rows, [output, ending.logits, *(n.gate.sigmoid for n in anatomy.layers)], {})
        gates = [
            layout.by_row(gate_values(layer.gate, seen)).mean(1, dtype=np.float64)
            for layer, layout in zip(anatomy.layers, self.layouts, strict=True)
        ]
        logits = ending.as_logits(seen[ending.logits])
        with np.errstate(invalid="ignore"):
            four = (logits, ending.probabilities(logits), np.stack([g.mean(1) for g in gates], 1), np.hstack(gates))
        return dict(zip(OUTPUTS, four, strict=True)) | {SOURCE_OUTPUT: seen[output].reshape(len(rows), -1)}

    def _check_rows_are_independent(self) -> None:
        """A server batches strangers' rows together."""
        pair, many = self.exact(2), self.exact(self.batch_size)
        apart, together = self._batch_outputs(pair, pair.rows), self._batch_outputs(many, many.rows)
        for name in ("logits", "gates"):
            if not np.allclose(apart[name], together[name][:2], rtol=1e-6, atol=1e-6, equal_nan=True):
                raise InputError(
                    f"a row's {name} depend on the other rows of its batch; look for a softmax, a norm or a "
                    "reshape that crosses the batch axis"
                )
