"""Verifies every layer alone and in place: on real rows, and "driven" by noise in each layer.

H is compared before it is gated, so a fault behind a shut gate shows.
An RNN is part of the stem, the wiring or the head, and a fault in it is reported there.
It errs towards failing: an optimiser that keeps the function and changes a layer's inner tensors
may fail, though its outputs are right.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from heapq import nlargest
from typing import Literal

import numpy as np

from ...bundle.format.report import Check, LayerReport, RowKind
from ...core.arrays import dimensions
from ...core.batch import Batch
from ...core.errors import first_line
from ...core.types import Array
from ..gates.finder import HighwayLayer
from ..gates.head import Head
from ..gates.structure import ModelStructure
from ..signature.rows import RowMaker
from ..trace.dataflow import Program, Value
from .comparison import Deviation, Quantity, TeacherForced, TensorId
from .pairing import find_counterparts, pair_layers
from .positions import position_of
from .reference import Reference
from .tolerances import step_tolerance

ODD_BATCH = 7
SHUT_THRESHOLD = 0.01
SATURATING_PRE_ACTIVATION = 8.0
"""sigmoid(-8) is 0.0003."""
MAX_GAIN = 1000.0
SCALE_OF = {Quantity.GATE: Quantity.PRE_ACTIVATION, Quantity.CARRY: Quantity.CARRY_PRE_ACTIVATION}
"""A gate inherits its pre-activation's error."""


@dataclass
class _Measurements:
    """The measurements on one kind of input, at all batch sizes. Each has its own tolerances."""

    inputs: RowKind | Literal["driven"]
    deviations: dict[TensorId, Deviation] = field(default_factory=dict)
    rounding: dict[TensorId, float] = field(default_factory=lambda: defaultdict(float))
    scale: dict[TensorId, float] = field(default_factory=lambda: defaultdict(float))
    min_gate: dict[int, Array] = field(default_factory=dict)
    max_gate: dict[int, Array] = field(default_factory=dict)
    """By layer, each unit's minimum and maximum T."""

    def tolerance(self, key: TensorId) -> float:
        """Returns a quantity's tolerance, which is not finite if the source overflows there."""
        index, quantity = key
        scale = self.scale[index, SCALE_OF.get(quantity, quantity)]
        tolerance = step_tolerance(scale, self.rounding[key])
        gate = self.deviations.get((index, Quantity.GATE))
        if quantity is Quantity.OUTPUT and gate:
            # Add what the gates' error explains.
            carry = self.deviations.get((index, Quantity.CARRY), gate)
            carried = self.scale[index, Quantity.PROJECTION] or self.scale[index, Quantity.INPUT]
            explained = gate.error * self.scale[index, Quantity.TRANSFORM] + carry.error * carried
            if np.isfinite(explained):
                tolerance += explained
        return tolerance

    def gate_range(self, index: int) -> tuple[float, float]:
        return float(self.min_gate[index].min()), float(self.max_gate[index].max())


class LayerwiseVerification:
    """Runs every layerwise comparison on construction. The methods return parts of the report."""

    def __init__(self, reference: Reference, subject: Program, subject_head: Head) -> None:
        self._reference = reference
        self._subject_head = subject_head
        self._random = np.random.default_rng(0)
        self._maker = RowMaker(reference.inputs, self._random)
        self._real = _Measurements(reference.source.row_kind)
        self._has_real_rows = reference.source.row_kind == "real"
        self._noise = _Measurements("driven")
        self._saturated = _Measurements("driven")
        self._all = (self._real, self._noise, self._saturated)
        self._gains: list[float] = []
        self._failures: list[str] = []
        self.batch_sizes = (1, ODD_BATCH, reference.batch_size)

        largest = reference.exact(reference.rows.repeated(reference.batch_size))
        self.structure = ModelStructure(subject, largest.rows)
        self._keys = pair_layers(largest, self.structure)
        self.counterparts = find_counterparts(largest, self.structure, self._keys)

        # The largest batch goes first, since it gives the best estimate of the gains.
        self._run(self.structure, measure_rounding=True)
        for size in (1, ODD_BATCH):
            if size > 1 or reference.runs_one_row:
                rows = reference.rows.repeated(size)
                self._run(ModelStructure(subject, rows), measure_rounding=False)
        for target in reference.targets[1:]:
            try:
                structure = ModelStructure(subject, target.rows)
            except Exception as error:
                # onnxruntime's errors share no narrower base.
                lengths = dimensions(reference.lengths_of(target.rows))
                failure = f"the graph cannot run at length {lengths}: {first_line(error)}"
                self._failures.append(failure)
            else:
                self._run(structure, measure_rounding=True)

    def _run(self, structure: ModelStructure, *, measure_rounding: bool) -> None:
        """Measures rows of one shape: as they are, with noise, and with saturating noise."""
        reference = self._reference
        head = reference.head
        exact = reference.exact(structure.rows)
        counterparts = find_counterparts(exact, structure, self._keys)
        compare = partial(TeacherForced, exact, head, by_answer=reference.by_answer)
        subject = compare(structure, self._subject_head, counterparts)
        float32 = None
        if measure_rounding:
            rounded = reference.rounded(exact.rows)
            float32 = compare(rounded, head, list(rounded.layers))

        def measure(
            measured: _Measurements, rows: Batch, injected: dict[Value, Array]
        ) -> dict[Value, Array]:
            expected = exact.program.run(rows, subject.watched, injected)
            _record(measured, subject, float32, rows, expected, injected)
            if structure is self.structure:
                for index in range(len(reference.layouts)):
                    tensor = subject.expected[index, Quantity.GATE](expected)
                    gate, is_real = reference.by_position(index, tensor, rows)
                    measured.min_gate[index] = gate[is_real].min(0)
                    measured.max_gate[index] = gate[is_real].max(0)
            return expected

        real = measure(self._real, exact.rows, {})

        def noise(gains: dict[Value, float]) -> dict[Value, Array]:
            # Only tensors that both programs have are replaced. A faulty file may lack some.
            return {
                value: _scaled_noise(real[value], gains.get(value, 1), self._random)
                for value in subject.boundaries.values()
            }

        axes = reference.inputs.signature.variable_axes
        lengths = {axis: axis.size(exact.rows.arrays) for axis in axes}
        uniform = self._maker.synthetic(len(exact.rows), lengths, uniform=True)
        noisy = measure(self._noise, uniform, noise({}))
        self._gains = self._gains or [
            _saturating_gain(noisy[layer.gate.pre_activation], layout.unit_axis)
            for layer, layout in zip(exact.layers, reference.layouts, strict=True)
        ]
        gains = {layer.x: gain for layer, gain in zip(exact.layers, self._gains, strict=True)}
        measure(self._saturated, exact.rows, noise(gains))

    def _worst_check(self, key: TensorId, label: str) -> list[Check]:
        """Returns one check, or none if the quantity was never compared."""
        checks = []
        for measured in self._all:
            tolerance = measured.tolerance(key)
            deviation = measured.deviations.get(key)
            if deviation and np.isfinite(tolerance):
                check = Check(
                    quantity=label,
                    error=deviation.error,
                    tolerance=tolerance,
                    unit=deviation.unit,
                    inputs=measured.inputs,
                    batch_size=len(deviation.rows),
                    lengths=self._reference.lengths_of(deviation.rows),
                )
                if not check.passed and deviation.unit is not None:
                    position = position_of(self._reference, key, deviation)
                    check = check.model_copy(update={"position": position})
                checks.append(check)
        return nlargest(1, checks, key=lambda check: check.share)

    def layers(self) -> list[LayerReport]:
        structure = self._reference.structure
        reports = []
        for index, name in enumerate(structure.layer_names()):
            checks = []
            for quantity in Quantity:
                if quantity not in (Quantity.INPUT, Quantity.LOGITS):
                    checks += self._worst_check((index, quantity), quantity.value)
            found = self.counterparts[index]
            projected = structure.layers[index].projected
            problem = None
            if not isinstance(found, HighwayLayer) or found.projected != projected:
                problem = "the file does not compute it as H*T + x*C with a sigmoid gate"
            report = LayerReport(
                index=index,
                name=name,
                checks=tuple(checks),
                problem=problem,
                real_gate_range=self._real.gate_range(index) if self._has_real_rows else None,
                driven_gate_range=self._saturated.gate_range(index),
            )
            reports.append(report)
        return reports

    def wiring(self) -> list[Check]:
        count = len(self.counterparts)
        checks = self._worst_check((0, Quantity.INPUT), "the stem")
        for index in range(1, count):
            checks += self._worst_check((index, Quantity.INPUT), f"the wiring into layer {index}")
        return checks + self._worst_check((count, Quantity.LOGITS), "the head")

    def problems(self) -> list[str]:
        extra = [layer for layer in self.structure.layers if layer.y.key not in self._keys]
        lacking = "the file has a highway layer that the source lacks, gated by"
        return [*(f"{lacking} {layer.gate.activation.scope}" for layer in extra), *self._failures]

    def warnings(self) -> list[str]:
        warnings = []
        shut = {index: (gate < SHUT_THRESHOLD).sum() for index, gate in self._real.max_gate.items()}
        layers = [index for index, count in shut.items() if count]
        if layers and self._has_real_rows:
            total = sum(layout.width for layout in self._reference.layouts)
            warnings.append(
                f"the data never opened {sum(shut.values())} of {total} gates "
                f"(T stayed below {SHUT_THRESHOLD}), in {_describe_layers(layers)}; "
                "the H behind them was compared directly, and on driven rows"
            )
        skipped = set()
        for measured in self._all:
            for key in measured.deviations:
                if not np.isfinite(measured.tolerance(key)):
                    skipped.add(key[0])
        if skipped:
            warnings.append(
                "the source overflows on some driven rows, which were skipped, "
                f"at {_describe_layers(sorted(skipped))}"
            )
        return warnings


def _record(
    measured: _Measurements,
    subject: TeacherForced,
    float32: TeacherForced | None,
    rows: Batch,
    expected: dict[Value, Array],
    injected: dict[Value, Array],
) -> None:
    """Keeps each quantity's largest deviation, magnitude and rounding error so far."""
    for key, deviation in subject.deviations(rows, expected, injected).items():
        if key not in measured.deviations or deviation.error > measured.deviations[key].error:
            measured.deviations[key] = deviation
    for key, extract in subject.expected.items():
        tensor = subject.expected_tensor(key, expected, rows)
        if key[1] is Quantity.INPUT:
            tensor = injected.get(extract.value, tensor)
        magnitude = float(np.nan_to_num(np.abs(tensor).max(), nan=np.inf, posinf=np.inf))
        measured.scale[key] = max(measured.scale[key], magnitude)
    if float32:
        for key, deviation in float32.deviations(rows, expected, injected).items():
            measured.rounding[key] = max(measured.rounding[key], deviation.error)


def _scaled_noise(real: Array, gain: float, random: np.random.Generator) -> Array:
    """Returns Gaussian noise of `gain` times a real tensor's RMS, which float32 holds exactly."""
    finite = np.nan_to_num(real, posinf=0, neginf=0)
    rms = float(np.sqrt(np.mean(np.square(finite))))
    return random.normal(0, gain * max(rms, 0.1), real.shape).astype(np.float32)


def _saturating_gain(pre_activation: Array, unit_axis: int) -> float:
    """Returns the gain at which one standard deviation of noise opens and shuts most gates.

    `pre_activation` is the layer's response to noise of gain 1.
    """
    width = pre_activation.shape[unit_axis]
    by_unit = np.moveaxis(pre_activation, unit_axis, -1).reshape(-1, width)
    distance = np.abs(by_unit.mean(0)) + SATURATING_PRE_ACTIVATION
    needed = distance / np.maximum(by_unit.std(0), 1e-9)
    return float(np.clip(np.nan_to_num(np.median(needed), nan=1.0), 1, MAX_GAIN))


def _describe_layers(layers: list[int]) -> str:
    noun = "layers" if len(layers) > 1 else "layer"
    text = f"{noun} {', '.join(map(str, layers[:8]))}"
    if len(layers) > 8:
        text += f" and {len(layers) - 8} more"
    return text
