"""Verifying every layer alone and in place, on real rows and on driven ones."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...bundle.format.report import Check, LayerReport
from ...core.types import Array
from ..gates.finder import HighwayLayer
from ..gates.structure import Anatomy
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
    Follower,
    Gap,
    Place,
    readings,
)
from .noise import gain_to_swing, noise_like, spanning
from .pairing import counterparts, pair_layers
from .reference import Reference
from .tolerances import step_tolerance

ODD_BATCH = 7
SHUT = 0.01
SCALE_OF = {GATE: PRE_ACTIVATION, CARRY: CARRY_PRE_ACTIVATION}  # A gate inherits its pre-activation's error.


@dataclass
class _Trial:
    """All that was measured on one kind of input, at every batch size. Each kind has its own tolerances."""

    inputs: Literal["real", "driven"]
    gaps: dict[Place, Gap] = field(default_factory=dict)
    rounding: dict[Place, float] = field(default_factory=lambda: defaultdict(float))
    scale: dict[Place, float] = field(default_factory=lambda: defaultdict(float))
    least_gate: dict[int, Array] = field(default_factory=dict)
    greatest_gate: dict[int, Array] = field(default_factory=dict)
    """By layer, a number a unit."""

    def check(self, place: Place, label: str) -> Check | None:
        """None where the source itself overflows, and so gives nothing to compare with."""
        index, quantity = place
        tolerance = step_tolerance(self.scale[index, SCALE_OF.get(quantity, quantity)], self.rounding[place])
        if quantity == OUTPUT and (gate := self.gaps.get((index, GATE))):  # Add what the gates' error explains.
            carry = self.gaps.get((index, CARRY), gate)
            explained = gate.error * self.scale[index, TRANSFORM] + carry.error * self.scale[index, INPUT]
            tolerance += explained if np.isfinite(explained) else 0
        if place not in self.gaps or not np.isfinite(tolerance):
            return None
        gap = self.gaps[place]
        return Check(
            quantity=label,
            error=gap.error,
            tolerance=tolerance,
            unit=gap.unit,
            inputs=self.inputs,
            batch_size=gap.batch_size,
        )


class LayerwiseVerification:
    """Runs on construction."""

    def __init__(self, reference: Reference, subject: Program) -> None:
        self._reference, self._random = reference, np.random.default_rng(0)
        self._real, self._noise, self._swung = self._trials = (_Trial("real"), _Trial("driven"), _Trial("driven"))
        self._gains: list[float] = []
        self.batch_sizes = (1, ODD_BATCH, reference.batch_size)

        largest = reference.exact(reference.batch_size)
        self.anatomy = Anatomy(subject, largest.rows)
        self._keys = pair_layers(largest, self.anatomy)
        self._counterparts = counterparts(largest, self.anatomy, self._keys)
        self._run(self.anatomy)  # The largest batch goes first, since it gives the best estimate of the gains.
        for size in self.batch_sizes[:-1]:
            self._run(Anatomy(subject, reference.sample(size)))

    def _run(self, anatomy: Anatomy) -> None:
        size = len(anatomy.rows)
        exact, is_largest = self._reference.exact(size), size == self._reference.batch_size
        subject = Follower(exact, anatomy, counterparts(exact, anatomy, self._keys))
        rounded = self._reference.rounded
        twin = Follower(exact, rounded, list(rounded.layers)) if is_largest else None
        wanted = readings(exact, list(exact.layers))

        def measure(trial: _Trial, rows: Array, fed: dict[Value, Array]) -> dict[Value, Array]:
            expected = exact.program.run(rows, {reading.value for reading in wanted.values()}, fed)
            for place, gap in subject.gaps(rows, expected, fed).items():
                trial.gaps[place] = max(trial.gaps.get(place, gap), gap, key=lambda gap: gap.error)
            for place, reading in wanted.items():
                tensor = fed.get(reading.value, reading(expected)) if place[1] == INPUT else reading(expected)
                greatest = float(np.nan_to_num(np.abs(tensor).max(), nan=np.inf, posinf=np.inf))
                trial.scale[place] = max(trial.scale[place], greatest)
            if twin:
                trial.rounding |= {place: gap.error for place, gap in twin.gaps(rows, expected, fed).items()}
                for index, layout in enumerate(self._reference.layouts):
                    gate = layout.by_row(wanted[index, GATE](expected))
                    trial.least_gate[index], trial.greatest_gate[index] = gate.min((0, 1)), gate.max((0, 1))
            return expected

        real = measure(self._real, exact.rows, {})
        # Only tensors that both can be fed are replaced. In a faulty file, some cannot be found.
        cuts = list(subject.cuts.values())
        noisy = measure(
            self._noise,
            spanning(self._reference.rows, size, self._random),
            {value: noise_like(real[value], 1, self._random) for value in cuts},
        )
        self._gains = self._gains or [
            gain_to_swing(noisy[layer.gate.pre_activation], layout)
            for layer, layout in zip(exact.layers, self._reference.layouts, strict=True)
        ]
        gains = {layer.x: gain for layer, gain in zip(exact.layers, self._gains, strict=True)}
        measure(self._swung, exact.rows, {v: noise_like(real[v], gains.get(v, 1), self._random) for v in cuts})

    def _worst(self, place: Place, label: str) -> list[Check]:
        checks = [check for trial in self._trials if (check := trial.check(place, label))]
        return [max(checks, key=lambda check: check.share)] if checks else []

    def layers(self) -> list[LayerReport]:
        quantities = (PRE_ACTIVATION, GATE, CARRY_PRE_ACTIVATION, CARRY, TRANSFORM, OUTPUT)
        return [
            LayerReport(
                index=index,
                name=name,
                checks=tuple(check for quantity in quantities for check in self._worst((index, quantity), quantity)),
                problem=None
                if isinstance(counterpart, HighwayLayer)
                else "the file does not compute it as H*T + x*C with a sigmoid gate",
                real_gate_range=_gate_range(self._real, index),
                driven_gate_range=_gate_range(self._swung, index),
            )
            for index, (name, counterpart) in enumerate(zip(self._reference.names, self._counterparts, strict=True))
        ]

    def wiring(self) -> list[Check]:
        count = len(self._counterparts)
        labels = {(index, INPUT): f"the wiring into layer {index}" for index in range(count)}
        labels |= {(0, INPUT): "the stem", (count, LOGITS): "the head"}
        return [check for place, label in labels.items() for check in self._worst(place, label)]

    def problems(self) -> list[str]:
        extra = [layer for layer in self.anatomy.layers if layer.y.key not in self._keys]
        return [f"the file has a highway layer that the source lacks, gated by {n.gate.sigmoid.scope}" for n in extra]

    def warnings(self) -> list[str]:
        warnings = []
        shut = {index: int((gate < SHUT).sum()) for index, gate in self._real.greatest_gate.items()}
        if layers := [index for index, count in shut.items() if count]:
            total = sum(layout.width for layout in self._reference.layouts)
            warnings.append(
                f"the data never opened {sum(shut.values())} of {total} gates (T stayed below {SHUT}), in "
                f"{_listed(layers)}; the H behind them was compared directly, and on driven rows"
            )
        skipped = {place[0] for trial in self._trials for place in trial.gaps if not trial.check(place, "")}
        if skipped:
            warnings.append(
                f"the source overflows on some driven rows, which were skipped, at {_listed(sorted(skipped))}"
            )
        return warnings


def _gate_range(trial: _Trial, index: int) -> tuple[float, float]:
    return float(trial.least_gate[index].min()), float(trial.greatest_gate[index].max())


def _listed(layers: list[int]) -> str:
    more = f" and {len(layers) - 8} more" if len(layers) > 8 else ""
    return f"layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers[:8]))}{more}"
