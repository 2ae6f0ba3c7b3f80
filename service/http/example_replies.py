"""Example replies for the OpenAPI document, made from the stored answers to a row of the probe."""

from typing import Any

import numpy as np
import orjson

from ...bundle.outputs import UNUSUAL
from ...bundle.predictions import Predictions, assemble
from ...bundle.selection import Selection
from ..loader import ModelVersion
from ..oip import DATATYPES, default_outputs
from .replies import dumps

EXAMPLE_ROW = slice(-1, None)
REPLY_NOTE = (
    "The example below shows only the form of a reply. "
    "Its values are not the answer to the example request: send that to get them."
)


def predict_reply(model: ModelVersion) -> Any:
    selection = model.engine.outputs.for_gates("v1", "mean")
    predictions = _predictions(model, selection)
    reply = {
        "model": model.name,
        "version": model.version,
        "provider": model.provider,
        "warnings": [],
        "predictions": [{name: predictions.by_row(name)[0] for name in selection.names}],
    }
    return _as_json(reply)


def infer_reply(model: ModelVersion) -> Any:
    outputs = model.engine.outputs
    names = list(default_outputs(outputs))
    predictions = _predictions(model, outputs.select(names))
    tensors = []
    for name in names:
        tensor = predictions.as_tensor(name)
        datatype = DATATYPES[outputs.table[name].dtype]
        data = list(tensor.ravel())
        tensors.append({"name": name, "datatype": datatype, "shape": tensor.shape, "data": data})
    return _as_json({"model_name": model.name, "model_version": model.version, "outputs": tensors})


def _predictions(model: ModelVersion, selection: Selection) -> Predictions:
    """The probe does not say whether a row is unusual."""
    probe = model.engine.bundle.probe
    arrays = {name: answers[EXAMPLE_ROW] for name, answers in probe.answers.items()}
    arrays[UNUSUAL] = np.array([False])
    return assemble(model.engine.outputs, selection, probe.batch[EXAMPLE_ROW], arrays)


def _as_json(reply: dict[str, Any]) -> Any:
    """Returns plain values, with a float32's digits as a real reply has them."""
    return orjson.loads(dumps(reply))
