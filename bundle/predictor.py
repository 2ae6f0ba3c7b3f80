"""A loaded bundle, for use from Python."""

from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..inputs.errors import InputError
from ..inputs.reading import StrPath
from ..inputs.rows import Array, as_rows, fit_rows
from .devices import Device, choose_device
from .engine import Engine, overflowing_rows
from .errors import CheckError
from .manifest import OUTPUTS_FOR, GateDetail
from .report import Check, Report
from .runtime import ort
from .store import Bundle, read_bundle


@dataclass(frozen=True)
class Predictions:
    labels: list[str]
    logits: Array
    """[rows, classes]"""
    probabilities: Array
    """[rows, classes]"""
    gate_means: Array | None
    """[rows, layers], unless `gates="none"`."""
    gates: list[Array] | None
    """One [rows, width] array a layer, with `gates="full"`."""


class Predictor:
    """Made by `load`. Any thread may call it."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self._engine = Engine(bundle, device)
        self.name, self.version, self.provider = bundle.name, bundle.version, device.provider
        self.labels, self.input_shape = bundle.manifest.labels, bundle.manifest.input.shape
        self.warnings = tuple(self._engine.warnings)

    def predict(self, rows: ArrayLike, *, gates: GateDetail = "mean") -> Predictions:
        """Classify rows, each flat or in the model's input shape."""
        if gates not in OUTPUTS_FOR:
            raise InputError(f'gates is "{gates}"; use none, mean or full')
        fitted = fit_rows(as_rows(rows, "rows"), self.input_shape, "the input")
        engine, names = self._engine, ("logits", *OUTPUTS_FOR[gates])
        batches = [
            engine.thread.call(partial(engine.run, fitted[start : start + engine.max_batch], names))
            for start in range(0, len(fitted), engine.max_batch)
        ]
        outputs = {name: np.concatenate([batch[name] for batch in batches]) for name in names}
        if bad := overflowing_rows(outputs):
            raise InputError(f"row {bad[0]} overflows float32 inside the model; check its scale")
        layers = engine.bundle.manifest.layers
        return Predictions(
            labels=[self.labels[index] for index in outputs["probabilities"].argmax(1)],
            logits=outputs["logits"],
            probabilities=outputs["probabilities"],
            gate_means=outputs.get("gate_means"),
            gates=[outputs["gates"][:, layer.units] for layer in layers] if gates == "full" else None,
        )


def load(bundle: StrPath, *, device: str = "auto") -> Predictor:
    """Open a version's folder, or a model's newest version, and replay its probe on the device.

    Raises InputError for a damaged bundle or a device that is not there, and CheckError for a failed probe.
    """
    return Predictor(read_bundle(Path(bundle)), choose_device(device))


def probe_report(bundle: Bundle, device: Device) -> Report:
    """What loading a bundle proves, as a report. A failed probe is a fault in it, not an error."""
    try:
        engine = Engine(bundle, device)
        by_size, problems, warnings = engine.probe_errors, [], engine.warnings
    except CheckError as error:
        by_size, problems, warnings = {}, [str(error)], []
    checks = [
        Check(quantity=name, error=errors[name], tolerance=limit, unit=None, inputs="probe", batch_size=size)
        for name, limit in bundle.probe.tolerances.items()
        for size, errors in sorted(by_size.items(), key=lambda item: item[1][name])[-1:]
    ]
    return Report(
        reference=f"the probe, as answered at export by {bundle.report.reference}",
        source_compared=False,
        device=str(device),
        rows=len(bundle.probe.rows),
        batch_sizes=tuple(by_size),
        outputs=tuple(checks),
        problems=tuple(problems),
        warnings=tuple(warnings),
        versions={"highwaynet": version("highwaynet"), "onnxruntime": ort.__version__},
    )
