"""A loaded bundle, for use from Python."""

from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ...core.batch import Batch
from ...core.defaults import GateDetail
from ...core.errors import CheckError, InputError
from ...core.types import Array, StrPath
from ...inputs.python_values import encode_values
from ..format.manifest import OUTPUTS_FOR, UNUSUAL
from ..format.report import Check, Report
from ..format.store import FUSED, Bundle, read_bundle
from .devices import Device, choose_device
from .engine import NOT_FINITE, Engine, overflowing_rows
from .native.library import fusing_enabled
from .ort_setup import ort
from .positions import graph_outputs, real_gates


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
    gate_positions: list[list[Any]] | None = None
    """By row and then by layer, T at each real position, with `gates="positions"`."""
    tokens: list[list[str]] | None = None
    """By row, a text model's token at each of those positions."""
    warnings: tuple[str, ...] = ()
    """What was doubtful about the rows, such as a text that was cut."""
    unusual: Array | None = None
    """[rows], true where a row is unlike the model's data. It is None if the bundle has no statistics for that."""


class Predictor:
    """A loaded model, as `load` returns it. Any thread may call it."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self._engine = Engine(bundle, device, fuse=fusing_enabled())
        self.name, self.version, self.provider = bundle.name, bundle.version, device.provider
        self.labels = bundle.manifest.labels
        self.input_shapes = {spec.name: spec.shape for spec in bundle.signature.inputs}
        """Of one row, by input name. A variable axis is -1."""
        self.input_shape = bundle.signature.inputs[0].shape
        """That of the first input."""
        self.warnings = tuple(self._engine.warnings)
        self.fused = self._engine.fused
        """How many layers run in the fused operator."""
        self._layer_columns = [np.s_[:, layer.units] for layer in bundle.manifest.layers]

    def predict(self, rows: Any, *, gates: GateDetail = "mean") -> Predictions:
        """Classifies an array of rows, a dict of such arrays by input name, or a list of instances.

        Rows of a fixed shape may be flat. Those in a list may differ in length, along a variable axis. A table's model
        takes DataFrames and records, by column name, and a text model takes those and strings. An image model takes
        PIL images, and image files as paths, bytes or open files.
        """
        if gates not in OUTPUTS_FOR:
            raise InputError(f'gates is "{gates}"; use none, mean, full or positions')
        bundle = self._engine.bundle
        batch = encode_values(rows, bundle.signature)
        wanted = (
            "logits",
            *OUTPUTS_FOR[gates],
            *([UNUSUAL] if bundle.manifest.usual_input else []),
        )
        outputs = self._run(batch, graph_outputs(bundle.manifest, wanted))
        if bad := overflowing_rows(outputs):
            raise InputError(f"row {bad[0]} {NOT_FINITE}")
        text = bundle.signature.text if gates == "positions" else None
        return Predictions(
            labels=[self.labels[index] for index in outputs["probabilities"].argmax(1).tolist()],
            logits=outputs["logits"],
            probabilities=outputs["probabilities"],
            gate_means=outputs.get("gate_means"),
            gates=[outputs["gates"][columns] for columns in self._layer_columns]
            if gates == "full"
            else None,
            gate_positions=[real_gates(outputs, row) for row in range(len(batch))]
            if gates == "positions"
            else None,
            tokens=[row.tolist() for row in text.tokens(batch)] if text else None,
            warnings=tuple(batch.warnings),
            unusual=outputs.get(UNUSUAL),
        )

    def _run(self, batch: Batch, names: tuple[str, ...]) -> dict[str, Array]:
        engine = self._engine
        if len(batch) <= engine.max_inline_rows:
            return engine.run(batch, names)
        parts = [
            engine.thread.call(partial(engine.run, batch[start : start + engine.max_batch], names))
            for start in range(0, len(batch), engine.max_batch)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}


def load(bundle: StrPath, *, device: str = "auto") -> Predictor:
    """Opens a version's folder, or a model's default version, and replays its probe on the device.

    Raises InputError for a damaged bundle or a device that is not there, and CheckError for a failed probe.
    """
    return Predictor(read_bundle(Path(bundle)), choose_device(device))


def probe_report(bundle: Bundle, device: Device) -> Report:
    """Replays the probe on each of a bundle's graphs. A failed probe is a fault in the report, not an error."""
    report = _probe_graph(bundle, device, fuse=False)
    if bundle.fused_damage:
        return report.with_problems(bundle.fused_damage)
    if not (report.passed and bundle.manifest.fused and fusing_enabled()):
        return report
    as_served = _probe_graph(bundle, device, fuse=True)
    if not as_served.fused:  # The portable graph took over, and this report says why.
        return as_served
    return report.including(as_served, FUSED).model_copy(update={"fused": as_served.fused})


def _probe_graph(bundle: Bundle, device: Device, *, fuse: bool) -> Report:
    try:
        engine = Engine(bundle, device, fuse=fuse)
        by_size, fused, problem, warnings = (
            engine.probe_errors,
            engine.fused,
            engine.fused_failure,
            engine.warnings,
        )
    except CheckError as error:
        by_size, fused, problem, warnings = {}, 0, str(error), []
    checks = [
        Check(
            quantity=name,
            error=errors[name],
            tolerance=limit,
            unit=None,
            inputs="probe",
            batch_size=size,
        )
        for name, limit in bundle.probe.tolerances.items()
        for size, errors in sorted(by_size.items(), key=lambda item: item[1][name])[-1:]
    ]
    return Report(
        reference=f"the probe, as answered at export by {bundle.report.reference}",
        source_compared=False,
        device=str(device),
        rows=len(bundle.probe.batch),
        batch_sizes=tuple(by_size),
        outputs=tuple(checks),
        problems=(problem,) if problem else (),
        fused=fused,
        warnings=() if problem else tuple(warnings),
        versions={"highwaynet": version("highwaynet"), "onnxruntime": ort.__version__},
    )
