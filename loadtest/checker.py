"""Comparing a server's answers with a local run of the same bundle."""

from pathlib import Path

import numpy as np
import orjson

from ..bundle.format.manifest import OUTPUTS_FOR
from ..bundle.format.probe import max_error
from ..bundle.format.store import read_bundle
from ..bundle.runtime.devices import Device
from ..bundle.runtime.predictor import Predictor
from ..core.types import Array
from .workload import Workload


class Checker:
    def __init__(self, path: Path, workload: Workload) -> None:
        bundle = read_bundle(path)
        local, self._protocol = Predictor(bundle, Device(None)), workload.protocol
        self._labels = bundle.manifest.labels
        # Each of the two runs may be a whole tolerance from the reference.
        self._tolerances = {name: 2 * bundle.probe.tolerances[name] for name in OUTPUTS_FOR[workload.gates]}
        self._expected = [
            {"probabilities": run.probabilities, "gate_means": run.gate_means, "gates": np.hstack(run.gates or ())}
            for run in (local.predict(request.rows, gates="full") for request in workload.requests)
        ]
        self._known_good: dict[int, bytes] = {}

    def fault(self, index: int, reply: bytes, header_length: str | None) -> str | None:
        """Returns what is wrong with the reply to request `index`, if anything."""
        if self._known_good.get(index) == reply:  # Far quicker than parsing it again.
            return None
        try:
            outputs = self._read_predict(reply) if self._protocol == "predict" else _read_infer(reply, header_length)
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
        return {name: np.array([prediction[name] for prediction in predictions], float) for name in self._tolerances}


def _read_infer(reply: bytes, header_length: str | None) -> dict[str, Array]:
    offset, outputs = int(header_length or len(reply)), {}
    for output in orjson.loads(reply[:offset])["outputs"]:
        if "data" in output:
            values = np.array(output["data"], float)
        else:
            values = np.frombuffer(reply, "<f4", output["parameters"]["binary_data_size"] // 4, offset)
            offset += values.nbytes
        outputs[output["name"]] = values.reshape(output["shape"])
    return outputs
