"""The OpenAPI document, with examples that work on the models being served."""

import copy
import math
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from ...core.encoding import Instances
from ...core.signature import Signature
from ...core.types import Array
from ..loader import ModelVersion
from ..oip import input_metadata
from ..repository import Repository
from ..state import Service
from .example_replies import EXAMPLE_ROW, REPLY_NOTE, infer_reply, predict_reply
from .middleware import OPEN_PATHS, has_key, key_digest
from .schemas import SCHEMA_REFERENCE, InferRequest, PredictRequest
from .v2 import TAG

JSON = "application/json"
FILE = {"type": "string", "format": "binary"}
OWN_TAGS = {"Predict", "Models", TAG}  # A user of `create_app` may have added routes.


def add_routes(app: FastAPI, service: Service, *, has_dependencies: bool) -> None:
    """The document is open to all. With dependencies, nothing here can tell who may see a model."""
    generate = app.openapi
    digest = key_digest(service.settings)

    def public_document() -> dict[str, Any]:
        document = _extend_schema(generate(), guarded=digest is not None)
        if digest is None and not has_dependencies:
            _add_model_examples(document, service.repository)
        return document

    app.openapi = public_document  # type: ignore[method-assign]

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi(request: Request, model: str = "") -> Response:
        """Says nothing of the models without the key. `model` chooses whose examples it has."""
        document = copy.deepcopy(app.openapi())
        root_path = request.scope.get("root_path", "").rstrip("/")
        if root_path:
            servers = document.get("servers", ())
            others = [server for server in servers if server["url"] != root_path]
            document["servers"] = [{"url": root_path}, *others]
        is_let_in = digest is None or has_key(dict(request.headers.raw), digest)
        if is_let_in and not has_dependencies:
            _add_model_examples(document, service.repository, model)
        # A cache would hand it out with no key.
        return JSONResponse(document, headers={"Cache-Control": "no-store"})


def _extend_schema(generated: dict[str, Any], *, guarded: bool) -> dict[str, Any]:
    """Adds what FastAPI cannot know: the bodies that routes read by themselves, and the key."""
    document = copy.deepcopy(generated)
    components = document["components"]
    for request in (PredictRequest, InferRequest):
        schema = request.model_json_schema(ref_template=SCHEMA_REFERENCE)
        components["schemas"] |= schema.pop("$defs") | {request.__name__: schema}
    if guarded:
        components.setdefault("securitySchemes", {})["key"] = {"type": "http", "scheme": "bearer"}
        for path in document["paths"].keys() - OPEN_PATHS:
            for operation in document["paths"][path].values():
                operation["security"] = [{"key": []}]
    return document


def _add_model_examples(document: dict[str, Any], repository: Repository, wanted: str = "") -> None:
    """Gives each route an example for its model. Those that name one get `wanted`, if loaded."""
    loaded = {name: model.default for name, model in repository.models.items() if model.default}
    default = loaded.get(repository.default or "")
    named = loaded.get(wanted) or default or next(iter(loaded.values()), None)
    document["x-examples"] = {
        "model": named and named.name,
        "default": default and default.name,
        "models": [*loaded],
    }
    for path, operations in document["paths"].items():
        model = named if "{name}" in path else default
        for operation in operations.values():
            if model and OWN_TAGS.intersection(operation.get("tags", ())):
                _add_examples(operation, model)


def _add_examples(operation: dict[str, Any], model: ModelVersion) -> None:
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "path":
            parameter["example"] = getattr(model, parameter["name"])
    body = operation.get("requestBody")
    if not body:
        return
    signature = model.signature
    probe_row = model.engine.bundle.probe.batch[EXAMPLE_ROW]
    row = {name: _rounded(array[0]) for name, array in probe_row.arrays.items()}
    instance = signature.encoding.example(signature)
    if instance is None and signature.encoding.has_cells:
        [instance] = signature.encoding.decode_rows(probe_row, signature) or []
    content = body["content"][JSON]
    success = operation["responses"]["200"]
    success["description"] = REPLY_NOTE
    reply = success["content"][JSON]
    # This drops the file types of a model that was shown before.
    body["content"] = {JSON: content}
    if not content["schema"]["$ref"].endswith(PredictRequest.__name__):
        content["example"] = {"inputs": _tensors(signature, instance, row)}
        reply["example"] = infer_reply(model)
        return
    if instance is None:
        instance = signature.as_instance(row)
    # With no "gates", which would override the query's.
    content["example"] = {"instances": [instance]}
    reply["example"] = predict_reply(model)
    if signature.encoding.media_types:
        body["content"] |= {kind: {"schema": FILE} for kind in signature.encoding.media_types}
        form = {"type": "object", "properties": {"upload": FILE}}
        body["content"]["multipart/form-data"] = {"schema": form}


def _rounded(row: Array) -> Array:
    """Keeps three digits of the largest value, and every whole number as it is."""
    if row.dtype.kind != "f":
        return row
    decimals = max(0, 2 - math.floor(math.log10(np.abs(row).max() or 1)))
    rounded: Array = row.astype(np.float64).round(decimals)
    return rounded


def _tensors(signature: Signature, instance: Any, row: dict[str, Array]) -> list[dict[str, Any]]:
    """Returns the tensors that the model's metadata lists, with one row."""
    tensors = input_metadata(signature)
    if signature.encoding.has_tokens:
        row = {tensors[0].name: np.array([instance])}
    elif signature.encoding.has_cells:
        row = _table_row(signature, instance, [tensor.name for tensor in tensors])
    return [
        {
            "name": tensor.name,
            "datatype": tensor.datatype,
            "shape": [1, *row[tensor.name].shape],
            "data": row[tensor.name].ravel().tolist(),
        }
        for tensor in tensors
    ]


def _table_row(signature: Signature, record: dict[str, Any], names: list[str]) -> dict[str, Array]:
    if names == list(record):
        return {name: np.array([cell]) for name, cell in record.items()}
    encoded = signature.encode(Instances([record]))
    return {name: array[0] for name, array in encoded.arrays.items()}
