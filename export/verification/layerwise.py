"""Verifies every layer alone and in place, on real rows and on "driven" ones: noise injected into each layer."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...bundle.format.report import Check, LayerReport
from ...core.arrays import dimensions
from ...core.batch import Batch
from ...core.errors import first_line
from ...core.types import Array
from ..gates.finder import HighwayLayer
from ..gates.structure import ModelStructure
from ..signature.rows import RowMaker
from ..trace.dataflow import Program, Value
from ..trace.head import Head
from .comparison import (
    CARRY,
    CARRY_PRE_ACTIVATION,
    GATE,
    INPUT,
    LOGITS,
    OUTPUT,
    PRE_ACTIVATION,
    PROJECTION,
    TRANSFORM,
    Deviation,
    TeacherForced,
    TensorId,
    extractors,
)
from .noise import saturating_gain, scaled_noise
from .pairing import find_counterparts, pair_layers
from .reference import Reference
from .tolerances import step_tolerance

ODD_BATCH = 7
SHUT_THRESHOLD = 0.01
SCALE_OF = {
    GATE: PRE_ACTIVATION,
    CARRY: CARRY_PRE_ACTIVATION,
}  # A gate inherits its pre-activation's error.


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

    def check(self, key: TensorId, label: str, reference: Reference) -> Check | None:
        """Returns the check of one quantity, or None if the source itself overflows there."""
        index, quantity = key
        tolerance = step_tolerance(
            self.scale[index, SCALE_OF.get(quantity, quantity)], self.rounding[key]
        )
        if quantity == OUTPUT and (
            gate := self.deviations.get((index, GATE))
        ):  # Add what the gates' error explains.
            carry = self.deviations.get((index, CARRY), gate)
            carried = self.scale[index, PROJECTION] or self.scale[index, INPUT]
            explained = gate.error * self.scale[index, TRANSFORM] + carry.error * carried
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
            batch_size=len(diff.rows),
            lengths=reference.lengths_of(diff.rows),
        )


class LayerwiseVerification:
    """Runs every layerwise comparison on construction. The methods return the parts of the report."""

    def __init__(self, reference: Reference, subject: Program, subject_head: Head) -> None:
        self._subject_head = subject_head
        self._reference, self._random = reference, np.random.default_rng(0)
        self._real, self._noise, self._saturated = self._all = (
            _Measurements("real"),
            _Measurements("driven"),
            _Measurements("driven"),
        )
        self._gains: list[float] = []
        self.batch_sizes = (1, ODD_BATCH, reference.batch_size)

        self._maker = RowMaker(reference.inputs, self._random)
        largest = reference.exact(reference.rows.repeated(reference.batch_size))
        self.structure = ModelStructure(subject, largest.rows)
        self._keys = pair_layers(largest, self.structure)
        self.counterparts = find_counterparts(largest, self.structure, self._keys)
        # The largest batch goes first, since it gives the best estimate of the gains.
        self._run(self.structure, measure_rounding=True)
        for size in self.batch_sizes[not reference.runs_one_row : -1]:
            self._run(
                ModelStructure(subject, reference.rows.repeated(size)), measure_rounding=False
            )
        self._failures = []
        for target in reference.targets[1:]:
            try:
                structure = ModelStructure(subject, target.rows)
            except Exception as error:  # onnxruntime's errors share no narrower base.
                lengths = dimensions(reference.lengths_of(target.rows))
                self._failures.append(
                    f"the graph cannot run at length {lengths}: {first_line(error)}"
                )
            else:
                self._run(structure, measure_rounding=True)

    def _run(self, structure: ModelStructure, *, measure_rounding: bool) -> None:
        exact, signature = self._reference.exact(structure.rows), self._reference.inputs.signature
        head = self._reference.head
        counterparts = find_counterparts(exact, structure, self._keys)
        subject = TeacherForced(exact, structure, counterparts, (head, self._subject_head))
        rounded = self._reference.rounded(exact.rows) if measure_rounding else None
        float32 = rounded and TeacherForced(exact, rounded, list(rounded.layers), (head, head))
        quantities = extractors(exact, list(exact.layers), head)

        def measure(
            measured: _Measurements, rows: Batch, injected: dict[Value, Array]
        ) -> dict[Value, Array]:
            expected = exact.program.run(
                rows, {extract.value for extract in quantities.values()}, injected
            )
            for key, diff in subject.deviations(rows, expected, injected).items():
                measured.deviations[key] = max(
                    measured.deviations.get(key, diff), diff, key=lambda diff: diff.error
                )
            for key, extract in quantities.items():
                tensor = (
                    injected.get(extract.value, extract(expected))
                    if key[1] == INPUT
                    else extract(expected)
                )
                magnitude = float(np.nan_to_num(np.abs(tensor).max(), nan=np.inf, posinf=np.inf))
                measured.scale[key] = max(measured.scale[key], magnitude)
            if float32:
                for key, diff in float32.deviations(rows, expected, injected).items():
                    measured.rounding[key] = max(measured.rounding[key], diff.error)
            for index, layout in enumerate(
                self._reference.layouts if structure is self.structure else ()
            ):
                gate = layout.by_row(quantities[index, GATE](expected), rows)
                gate = gate[layout.real(rows, signature, gate.shape[:-1])]
                measured.min_gate[index], measured.max_gate[index] = gate.min(0), gate.max(0)
            return expected

        real = measure(self._real, exact.rows, {})
        # Only tensors that both programs have are replaced. In a faulty file, some cannot be found.
        boundaries = list(subject.boundaries.values())
        lengths = {axis: axis.size(exact.rows.arrays) for axis in signature.variable_axes}
        noisy = measure(
            self._noise,
            self._maker.synthetic(len(exact.rows), lengths, uniform=True),
            {value: scaled_noise(real[value], 1, self._random) for value in boundaries},
        )
        self._gains = self._gains or [
            saturating_gain(noisy[layer.gate.pre_activation], layout.unit_axis)
            for layer, layout in zip(exact.layers, self._reference.layouts, strict=True)
        ]
        gains = {layer.x: gain for layer, gain in zip(exact.layers, self._gains, strict=True)}
        measure(
            self._saturated,
            exact.rows,
            {v: scaled_noise(real[v], gains.get(v, 1), self._random) for v in boundaries},
        )

    def _worst_check(self, key: TensorId, label: str) -> list[Check]:
        checks = [
            check
            for measured in self._all
            if (check := measured.check(key, label, self._reference))
        ]
        return [max(checks, key=lambda check: check.share)] if checks else []

    def layers(self) -> list[LayerReport]:
        quantities = (
            PRE_ACTIVATION,
            GATE,
            CARRY_PRE_ACTIVATION,
            CARRY,
            TRANSFORM,
            PROJECTION,
            OUTPUT,
        )
        by_layer = zip(
            self._reference.names, self._reference.structure.layers, self.counterparts, strict=True
        )
        return [
            LayerReport(
                index=index,
                name=name,
                checks=tuple(
                    check
                    for quantity in quantities
                    for check in self._worst_check((index, quantity), quantity)
                ),
                problem=None
                if isinstance(counterpart, HighwayLayer)
                and counterpart.projected == layer.projected
                else "the file does not compute it as H*T + x*C with a sigmoid gate",
                real_gate_range=_gate_range(self._real, index),
                driven_gate_range=_gate_range(self._saturated, index),
            )
            for index, (name, layer, counterpart) in enumerate(by_layer)
        ]

    def wiring(self) -> list[Check]:
        count = len(self.counterparts)
        labels = {(index, INPUT): f"the wiring into layer {index}" for index in range(count)}
        labels |= {(0, INPUT): "the stem", (count, LOGITS): "the head"}
        return [check for key, label in labels.items() for check in self._worst_check(key, label)]

    def problems(self) -> list[str]:
        extra = [layer for layer in self.structure.layers if layer.y.key not in self._keys]
        lacking = "the file has a highway layer that the source lacks, gated by"
        return [*(f"{lacking} {layer.gate.activation.scope}" for layer in extra), *self._failures]

    def warnings(self) -> list[str]:
        warnings = []
        shut = {
            index: int((gate < SHUT_THRESHOLD).sum()) for index, gate in self._real.max_gate.items()
        }
        if layers := [index for index, count in shut.items() if count]:
            total = sum(layout.width for layout in self._reference.layouts)
            warnings.append(
                f"the data never opened {sum(shut.values())} of {total} gates (T stayed below {SHUT_THRESHOLD}), in "
                f"{_format_layers(layers)}; the H behind them was compared directly, and on driven rows"
            )
        skipped = {
            key[0]
            for each in self._all
            for key in each.deviations
            if not each.check(key, "", self._reference)
        }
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
