"""Comparing a server's answers with a local run of the same bundle."""

from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ..bundle.format.manifest import NO_GATE, OUTPUTS_FOR, POSITIONS
from ..bundle.format.probe import max_error
from ..bundle.format.store import read_bundle
from ..bundle.runtime.devices import Device
from ..bundle.runtime.predictor import Predictor
from ..core.batch import Batch
from ..core.defaults import GateDetail
from ..core.types import Array
from .workload import Workload


class Checker:
    def __init__(self, path: Path, workload: Workload) -> None:
        bundle = read_bundle(path)
        local, self._protocol = Predictor(bundle, Device(None)), workload.options.protocol
        self._labels = bundle.manifest.labels
        # Each of the two runs may be a whole tolerance from the reference.
        tolerances = dict(bundle.probe.tolerances)
        tolerances[POSITIONS] = max(
            tolerances[name] for name in tolerances.keys() - {"logits", "probabilities"}
        )
        self._tolerances = {
            name: 2 * tolerances[name] for name in OUTPUTS_FOR[workload.options.gates]
        }
        self._expected = [
            _expected(local, request.rows, workload.options.gates) for request in workload.requests
        ]
        self._known_good: dict[int, bytes] = {}

    def fault(self, index: int, reply: bytes, header_length: str | None) -> str | None:
        """Returns what is wrong with the reply to request `index`, if anything."""
        if self._known_good.get(index) == reply:  # Far quicker than parsing it again.
            return None
        try:
            outputs = (
                self._read_predict(reply)
                if self._protocol == "predict"
                else _read_infer(reply, header_length)
            )
            for name, tolerance in self._tolerances.items():
                expected = np.asarray(self._expected[index][name])
                if (error := max_error(outputs[name], expected)) > tolerance:
                    return f"{name} is off by {error:.2g}, and {tolerance:.2g} is allowed"
        except (ValueError, LookupError, TypeError) as error:
            return f"the reply cannot be read: {error!r:.100}"
        self._known_good[index] = reply
        return None

    def _read_predict(self, reply: bytes) -> dict[str, Array]:
        predictions = orjson.loads(reply)["predictions"]
        for prediction in predictions:
            index = int(np.argmax(prediction["probabilities"]))
            if (prediction["index"], prediction["label"]) != (index, self._labels[index]):
                raise ValueError("its label is not that of its highest probability")
            if "gates" in prediction:
                prediction["gates"] = [gate for layer in prediction["gates"] for gate in layer]
        return {
            name: (_flattened if name == POSITIONS else np.array)(
                [prediction[name] for prediction in predictions]
            )
            for name in self._tolerances
        }


def _expected(local: Predictor, rows: Batch | list[str], gates: GateDetail) -> dict[str, Any]:
    run = local.predict(rows.arrays if isinstance(rows, Batch) else rows, gates=gates)
    by_unit = np.hstack(run.gates) if run.gates else None
    by_position = run.gate_positions and _flattened(run.gate_positions)
    return {
        "probabilities": run.probabilities,
        "gate_means": run.gate_means,
        "gates": by_unit,
        POSITIONS: by_position,
    }


def _flattened(nested: Any) -> Array:
    """Returns the numbers in nested lists of any lengths, in order."""
    return (
        np.concatenate(list(map(_flattened, nested)))
        if isinstance(nested, list)
        else np.ravel(nested)
    )


def _read_infer(reply: bytes, header_length: str | None) -> dict[str, Array]:
    offset, outputs = int(header_length or len(reply)), {}
    for output in orjson.loads(reply[:offset])["outputs"]:
        if "data" in output:
            values = np.array(output["data"], float)
        else:
            values = np.frombuffer(
                reply, "<f4", output["parameters"]["binary_data_size"] // 4, offset
            )
            offset += values.nbytes
        outputs[output["name"]] = (
            values[values != NO_GATE]
            if output["name"] == POSITIONS
            else values.reshape(output["shape"])
        )
    return outputs
