"""The OpenAPI document, with examples that work on the models being served."""

import copy
import math
from typing import Any

import numpy as np

from ...core.datatypes import DATATYPE_NAMES
from ...core.input_spec import InputSpec
from ...core.types import Array
from ...inputs.encodings.image import FORMATS, ImageEncoding
from ...inputs.encodings.table import TableEncoding
from ..repository import ModelVersion
from ..state import Service
from .middleware import OPEN_PATHS
from .schemas import SCHEMA_REFERENCE, InferRequest, PredictRequest
from .v2 import TAG

EXAMPLE_TEXT = "What do you make of this short text?"
OWN_TAGS = {"Predict", "Models", TAG}  # A user of `create_app` may have added routes.


def extend_schema(generated: dict[str, Any], service: Service) -> dict[str, Any]:
    """Adds what FastAPI cannot know. It is made for each request, since models come and go."""
    document = copy.deepcopy(generated)
    schemas = document["components"]["schemas"]
    for request in (PredictRequest, InferRequest):
        schema = request.model_json_schema(ref_template=SCHEMA_REFERENCE)
        schemas |= schema.pop("$defs") | {request.__name__: schema}

    repository, guarded = service.repository, service.settings.api_key is not None
    defaults = {name: model.default for name, model in repository.models.items() if model.default}
    shown = defaults.get(repository.default or "") or next(iter(defaults.values()), None)
    if guarded:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if guarded and path not in OPEN_PATHS:
                operation["security"] = [{"key": []}]
            elif shown and OWN_TAGS.intersection(operation.get("tags", ())):
                _add_examples(operation, shown)  # Not with a key, since this document needs none.
    return document


def _add_examples(operation: dict[str, Any], model: ModelVersion) -> None:
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "path":
            parameter["example"] = getattr(model, parameter["name"])
    if body := operation.get("requestBody"):
        signature, first = model.signature, model.engine.bundle.probe.batch[-1:]
        rows = {name: _rounded(array[0]) for name, array in first.arrays.items()}
        content = body["content"]["application/json"]
        if not content["schema"]["$ref"].endswith(PredictRequest.__name__):
            content["example"] = {"inputs": [_tensor(signature.specs[name], row) for name, row in rows.items()]}
            return
        encoding = signature.encoding
        instance = signature.as_instance(rows)
        if isinstance(encoding, TableEncoding) and not signature.inputs[0].ids:  # A median need not be an id.
            instance = encoding.default_record()
        if signature.text:
            instance = EXAMPLE_TEXT
        if isinstance(encoding, ImageEncoding):
            file = {"schema": {"type": "string", "format": "binary"}}
            body["content"] |= {f"image/{kind.lower()}": file for kind in FORMATS}
            form = {"type": "object", "properties": {"upload": file["schema"]}}
            body["content"]["multipart/form-data"] = {"schema": form}
        content["example"] = {"instances": [instance], "gates": "mean"}


def _rounded(row: Array) -> Array:
    """Keeps three digits of the largest value, and every whole number as it is."""
    if row.dtype.kind != "f":
        return row
    decimals = max(0, 2 - math.floor(math.log10(np.abs(row).max() or 1)))
    rounded: Array = row.astype(np.float64).round(decimals)
    return rounded


def _tensor(spec: InputSpec, row: Array) -> dict[str, Any]:
    datatype = DATATYPE_NAMES[spec.dtype]
    return {"name": spec.name, "datatype": datatype, "shape": [1, *row.shape], "data": row.ravel().tolist()}
