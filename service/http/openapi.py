"""The OpenAPI document, with examples that work on the models being served."""

import copy
from typing import Any

from ...core.signature import INPUT
from ...inputs.encodings.image import FORMATS, ImageEncoding
from ...inputs.encodings.table import TableEncoding
from ..repository import ModelVersion
from ..state import Service
from .middleware import OPEN_PATHS
from .schemas import SCHEMA_REFERENCE, InferRequest, PredictRequest
from .v2 import TAG

OWN_TAGS = {"Predict", "Models", TAG}  # A user of `create_app` may have added routes.


def extend_schema(generated: dict[str, Any], service: Service) -> dict[str, Any]:
    """Adds what FastAPI cannot know. It is made for each request, since models come and go."""
    document = copy.deepcopy(generated)
    schemas = document["components"]["schemas"]
    for request in (PredictRequest, InferRequest):
        schema = request.model_json_schema(ref_template=SCHEMA_REFERENCE)
        schemas |= schema.pop("$defs") | {request.__name__: schema}

    repository, guarded = service.repository, service.settings.api_key is not None
    newest = {name: model.newest for name, model in repository.models.items() if model.newest}
    shown = newest.get(repository.default or "") or next(iter(newest.values()), None)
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
        row = [float(f"{value:.3g}") for value in model.engine.bundle.probe.batch.array[0].flat]
        tensor = {"name": INPUT, "datatype": "FP32", "shape": [1, *model.manifest.input.shape], "data": row}
        content = body["content"]["application/json"]
        is_predict = content["schema"]["$ref"].endswith(PredictRequest.__name__)
        encoding = model.manifest.input.encoding
        instance = encoding.default_record() if isinstance(encoding, TableEncoding) else row
        if is_predict and isinstance(encoding, ImageEncoding):
            file = {"schema": {"type": "string", "format": "binary"}}
            body["content"] |= {f"image/{kind.lower()}": file for kind in FORMATS}
        content["example"] = {"instances": [instance], "gates": "mean"} if is_predict else {"inputs": [tensor]}
