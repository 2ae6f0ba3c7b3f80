"""Verifies every layer alone and in place, on real rows and on "driven" ones: noise injected into each layer."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...bundle.format.report import Check, LayerReport
from ...core.types import Array
from ..gates.finder import HighwayLayer
from ..gates.structure import ModelStructure
from ..trace.dataflow import Program, Value
from .comparison import (
    CARRY,
    CARRY_PRE_ACTIVATION,
    GATE,
    INPUT,
    LOGITS,
    OUTPUT,
    PRE_ACTIVATION,
    TRANSFORM,
    Deviation,
    TeacherForced,
    TensorId,
    extractors,
)
from .noise import saturating_gain, scaled_noise, uniform_rows
from .pairing import find_counterparts, pair_layers
from .reference import Reference
from .tolerances import step_tolerance

ODD_BATCH = 7
SHUT_THRESHOLD = 0.01
SCALE_OF = {GATE: PRE_ACTIVATION, CARRY: CARRY_PRE_ACTIVATION}  # A gate inherits its pre-activation's error.


@dataclass
class _Measurements:
    """The measurements on one kind of input, over all batch sizes. Each kind has its own tolerances."""

    inputs: Literal["real", "driven"]
    deviations: dict[TensorId, Deviation] = field(default_factory=dict)
    rounding: dict[TensorId, float] = field(default_factory=lambda: defaultdict(float))
    scale: dict[TensorId, float] = field(default_factory=lambda: defaultdict(float))
    min_gate: dict[int, Array] = field(default_factory=dict)
    max_gate: dict[int, Array] = field(default_factory=dict)
    """By layer, each unit's minimum and maximum T."""

    def check(self, key: TensorId, label: str) -> Check | None:
        """Returns the check of one quantity, or None if the source itself overflows there."""
        index, quantity = key
        tolerance = step_tolerance(self.scale[index, SCALE_OF.get(quantity, quantity)], self.rounding[key])
        if quantity == OUTPUT and (gate := self.deviations.get((index, GATE))):  # Add what the gates' error explains.
            carry = self.deviations.get((index, CARRY), gate)
            explained = gate.error * self.scale[index, TRANSFORM] + carry.error * self.scale[index, INPUT]
            tolerance += explained if np.isfinite(explained) else 0
        if key not in self.deviations or not np.isfinite(tolerance):
            return None
        diff = self.deviations[key]
        return Check(
            quantity=label,
            error=diff.error,
            tolerance=tolerance,
            unit=diff.unit,
            inputs=self.inputs,
            batch_size=diff.batch_size,
        )


class LayerwiseVerification:
    """Runs every layerwise comparison on construction. The methods return the parts of the report."""

    def __init__(self, reference: Reference, subject: Program) -> None:
        self._reference, self._random = reference, np.random.default_rng(0)
        self._real, self._noise, self._saturated = self._all = (
            _Measurements("real"),
            _Measurements("driven"),
            _Measurements("driven"),
        )
        self._gains: list[float] = []
        self.batch_sizes = (1, ODD_BATCH, reference.batch_size)

        largest = reference.exact(reference.batch_size)
        self.structure = ModelStructure(subject, largest.rows)
        self._keys = pair_layers(largest, self.structure)
        self._counterparts = find_counterparts(largest, self.structure, self._keys)
        self._run(self.structure)  # The largest batch goes first, since it gives the best estimate of the gains.
        for size in self.batch_sizes[:-1]:
            self._run(ModelStructure(subject, reference.sample(size)))

    def _run(self, structure: ModelStructure) -> None:
        size = len(structure.rows)
        exact, is_largest = self._reference.exact(size), size == self._reference.batch_size
        subject = TeacherForced(exact, structure, find_counterparts(exact, structure, self._keys))
        rounded = self._reference.rounded
        float32 = TeacherForced(exact, rounded, list(rounded.layers)) if is_largest else None
        quantities = extractors(exact, list(exact.layers))

        def measure(measured: _Measurements, rows: Array, injected: dict[Value, Array]) -> dict[Value, Array]:
            expected = exact.program.run(rows, {extract.value for extract in quantities.values()}, injected)
            for key, diff in subject.deviations(rows, expected, injected).items():
                measured.deviations[key] = max(measured.deviations.get(key, diff), diff, key=lambda diff: diff.error)
            for key, extract in quantities.items():
                tensor = injected.get(extract.value, extract(expected)) if key[1] == INPUT else extract(expected)
                magnitude = float(np.nan_to_num(np.abs(tensor).max(), nan=np.inf, posinf=np.inf))
                measured.scale[key] = max(measured.scale[key], magnitude)
            if float32:
                measured.rounding |= {
                    key: diff.error for key, diff in float32.deviations(rows, expected, injected).items()
                }
                for index, layout in enumerate(self._reference.layouts):
                    gate = layout.by_row(quantities[index, GATE](expected))
                    measured.min_gate[index], measured.max_gate[index] = gate.min((0, 1)), gate.max((0, 1))
            return expected

        real = measure(self._real, exact.rows, {})
        # Only tensors that both programs have are replaced. In a faulty file, some cannot be found.
        boundaries = list(subject.boundaries.values())
        noisy = measure(
            self._noise,
            uniform_rows(self._reference.rows, size, self._random),
            {value: scaled_noise(real[value], 1, self._random) for value in boundaries},
        )
        self._gains = self._gains or [
            saturating_gain(noisy[layer.gate.pre_activation], layout)
            for layer, layout in zip(exact.layers, self._reference.layouts, strict=True)
        ]
        gains = {layer.x: gain for layer, gain in zip(exact.layers, self._gains, strict=True)}
        measure(
            self._saturated, exact.rows, {v: scaled_noise(real[v], gains.get(v, 1), self._random) for v in boundaries}
        )

    def _worst_check(self, key: TensorId, label: str) -> list[Check]:
        checks = [check for measured in self._all if (check := measured.check(key, label))]
        return [max(checks, key=lambda check: check.share)] if checks else []

    def layers(self) -> list[LayerReport]:
        quantities = (PRE_ACTIVATION, GATE, CARRY_PRE_ACTIVATION, CARRY, TRANSFORM, OUTPUT)
        return [
            LayerReport(
                index=index,
                name=name,
                checks=tuple(
                    check for quantity in quantities for check in self._worst_check((index, quantity), quantity)
                ),
                problem=None
                if isinstance(counterpart, HighwayLayer)
                else "the file does not compute it as H*T + x*C with a sigmoid gate",
                real_gate_range=_gate_range(self._real, index),
                driven_gate_range=_gate_range(self._saturated, index),
            )
            for index, (name, counterpart) in enumerate(zip(self._reference.names, self._counterparts, strict=True))
        ]

    def wiring(self) -> list[Check]:
        count = len(self._counterparts)
        labels = {(index, INPUT): f"the wiring into layer {index}" for index in range(count)}
        labels |= {(0, INPUT): "the stem", (count, LOGITS): "the head"}
        return [check for key, label in labels.items() for check in self._worst_check(key, label)]

    def problems(self) -> list[str]:
        extra = [layer for layer in self.structure.layers if layer.y.key not in self._keys]
        return [f"the file has a highway layer that the source lacks, gated by {n.gate.sigmoid.scope}" for n in extra]

    def warnings(self) -> list[str]:
        warnings = []
        shut = {index: int((gate < SHUT_THRESHOLD).sum()) for index, gate in self._real.max_gate.items()}
        if layers := [index for index, count in shut.items() if count]:
            total = sum(layout.width for layout in self._reference.layouts)
            warnings.append(
                f"the data never opened {sum(shut.values())} of {total} gates (T stayed below {SHUT_THRESHOLD}), in "
                f"{_format_layers(layers)}; the H behind them was compared directly, and on driven rows"
            )
        skipped = {key[0] for measured in self._all for key in measured.deviations if not measured.check(key, "")}
        if skipped:
            warnings.append(
                f"the source overflows on some driven rows, which were skipped, at {_format_layers(sorted(skipped))}"
            )
        return warnings


def _gate_range(measured: _Measurements, index: int) -> tuple[float, float]:
    return float(measured.min_gate[index].min()), float(measured.max_gate[index].max())


def _format_layers(layers: list[int]) -> str:
    more = f" and {len(layers) - 8} more" if len(layers) > 8 else ""
    return f"layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers[:8]))}{more}"
