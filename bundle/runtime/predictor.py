"""A loaded bundle, for use from Python."""

from pathlib import Path
from typing import Any

from ...core.defaults import GATE_DETAILS, GateDetail
from ...core.errors import InputError
from ...core.types import StrPath
from ..format.store import Bundle, read_bundle
from ..predictions import Predictions, assemble
from .devices import Device, choose_device
from .engine import overflow_error, overflowing_rows
from .loader import load_engine
from .settings import EngineSettings


class Predictor:
    """A loaded model, as `load` returns it. Any thread may call it."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self._engine = load_engine(bundle, device, EngineSettings.read())
        self.name = bundle.name
        self.version = bundle.version
        self.provider = device.provider
        self.labels = bundle.manifest.labels
        self.input_shapes = {spec.name: spec.shape for spec in bundle.signature.inputs}
        """Of one row, by input name. A variable axis is -1."""
        self.warnings = tuple(self._engine.warnings)
        self.fused = self._engine.fused
        """How many layers run in the fused operator."""

    def predict(
        self, rows: Any, *, gates: GateDetail = "mean", top_k: int | None = None
    ) -> Predictions:
        """Classifies an array of rows, a dict of such arrays by input name, or a list of instances.

        Rows of a fixed shape may be flat. Those in a list may differ in length, along a variable
        axis. A table's model takes DataFrames and records, by column name, and a text model takes
        those and strings. An image model takes PIL images, and image files as paths, bytes or open
        files.

        A DataFrame that has only the default names of pandas or Polars is read by position.
        In a table, NaN is an empty cell.

        A tagger gives each row a list of labels, with one for each real position.

        With `top_k`, the result's `top` has that many of each row's classes, best first.
        """
        if gates not in GATE_DETAILS:
            raise InputError(f'gates is "{gates}"; use none, mean, full or positions')
        outputs = self._engine.outputs
        batch = outputs.signature.encode_python(rows)
        selection = outputs.for_gates("python", gates, top_k)
        arrays = self._engine.run_in_turns(batch, selection.from_engine)
        overflowed = overflowing_rows(arrays)
        if overflowed:
            raise overflow_error(overflowed[0])
        return assemble(outputs, selection, batch, arrays)


def load(bundle: StrPath, *, device: str = "auto") -> Predictor:
    """Opens a version's folder, or a model's default version, and replays its probe on the device.

    Raises InputError for a damaged bundle or a missing device, and CheckError for a failed probe.
    """
    return Predictor(read_bundle(Path(bundle)), choose_device(device))
