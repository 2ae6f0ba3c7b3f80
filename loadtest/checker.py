"""Comparing a server's answers with a local run of the same bundle."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ..bundle.format.probe import max_error
from ..bundle.format.store import read_bundle
from ..bundle.outputs import (
    INDEX,
    LABEL,
    LABELS,
    LOGITS,
    NO_GATE,
    OUTPUTS_FOR,
    PROBABILITIES,
    Output,
    Table,
)
from ..bundle.runtime.devices import Device
from ..bundle.runtime.predictor import Predictor
from ..bundle.selection import ModelOutputs
from ..core.batch import Batch, ragged
from ..core.types import Array
from .rows import Rows
from .workload import Workload

Numbers = dict[str, Array]
"""By output, [rows, values]. With positions it is ragged, and padding is left out."""


class Checker:
    def __init__(self, path: Path, workload: Workload) -> None:
        bundle = read_bundle(path)
        self._options = workload.options
        self._labels = bundle.manifest.labels
        self._is_tagger = bundle.manifest.is_tagger
        self._table = ModelOutputs(bundle.manifest, bundle.signature).table
        self._names = OUTPUTS_FOR[workload.options.gates]
        self._tolerances = _tolerances(bundle.probe.tolerances, self._names)
        local = Predictor(bundle, Device(None))
        self._expected = [self._predict(local, request.rows) for request in workload.requests]
        self._known_good: dict[int, bytes] = {}

    def fault(self, index: int, reply: bytes, header_length: str | None) -> str | None:
        """Returns what is wrong with the reply to request `index`, if anything."""
        if self._known_good.get(index) == reply:  # Far quicker than parsing it again.
            return None
        try:
            if self._options.protocol == "predict":
                numbers = self._read_predict(reply)
            else:
                numbers = _read_infer(reply, header_length, self._table)
            for name, tolerance in self._tolerances.items():
                error = max_error(numbers[name], self._expected[index][name])
                if error > tolerance:
                    return f"{name} is off by {error:.2g}, and {tolerance:.2g} is allowed"
        except (ValueError, LookupError, TypeError) as error:
            return f"the reply cannot be read: {error!r:.100}"
        self._known_good[index] = reply
        return None

    def _predict(self, local: Predictor, rows: Rows) -> Numbers:
        data = rows.arrays if isinstance(rows, Batch) else rows
        predictions = local.predict(data, gates=self._options.gates)
        return {name: _numbers(self._table[name], predictions.by_row(name)) for name in self._names}

    def _read_predict(self, reply: bytes) -> Numbers:
        predictions = orjson.loads(reply)["predictions"]
        for prediction in predictions:
            if not self._has_best_label(prediction):
                raise ValueError("its label is not that of its highest probability")
        numbers = {}
        for name in self._names:
            by_row = [prediction[name] for prediction in predictions]
            numbers[name] = _numbers(self._table[name], by_row)
        return numbers

    def _has_best_label(self, prediction: dict[str, Any]) -> bool:
        best = np.argmax(prediction[PROBABILITIES], -1).tolist()
        if self._is_tagger:
            return bool(prediction[LABELS] == [self._labels[index] for index in best])
        return bool(prediction[INDEX] == best and prediction[LABEL] == self._labels[best])


def _tolerances(probed: Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    """Returns twice the probe's, since each of two runs may be that far from the reference."""
    # The probe has none for gates by position as a whole, which take the widest of the gates'.
    of_gates = max(probed[name] for name in probed.keys() - {LOGITS, PROBABILITIES})
    return {name: 2 * probed.get(name, of_gates) for name in names}


def _numbers(output: Output, by_row: Any) -> Array:
    rows = [_flattened(row) for row in by_row]
    return ragged(rows) if output.has_positions else np.array(rows)


def _flattened(nested: Any) -> Array:
    """Returns the numbers in nested lists of any lengths, in order."""
    if isinstance(nested, list) and set(map(type, nested)) != {float}:
        return np.concatenate([_flattened(item) for item in nested])
    return np.ravel(nested)


def _read_infer(reply: bytes, header_length: str | None, table: Table) -> Numbers:
    offset = int(header_length or len(reply))
    numbers = {}
    for output in orjson.loads(reply[:offset])["outputs"]:
        if "data" in output:
            values = np.array(output["data"], float)
        else:
            size = output["parameters"]["binary_data_size"]
            values = np.frombuffer(reply, "<f4", size // 4, offset)
            offset += size
        name = output["name"]
        numbers[name] = values.reshape(output["shape"])
        if table[name].has_positions:
            numbers[name] = ragged([row[row != NO_GATE] for row in numbers[name]])
    return numbers
