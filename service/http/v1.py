"""The predict routes, and the routes that describe a model."""

from collections.abc import Iterable
from functools import partial
from typing import Any, get_args

from fastapi import FastAPI

from ...bundle.predictions import Predictions
from ...core.defaults import GateDetail
from ..loader import ModelVersion
from ..state import Service
from .replies import JSON_HEADER, Reply, array_items, dumps
from .routing import Codec, InferenceRoute
from .schemas import (
    ExampleList,
    ModelDetails,
    ModelList,
    PredictReply,
    PredictRequest,
    Verification,
)
from .v1_request import DecodedRequest, decode_request, may_need_thread

GATES_QUERY = {
    "name": "gates",
    "in": "query",
    "description": "Applies if the body does not say.",
    "schema": {"type": "string", "enum": list(get_args(GateDetail))},
}
DESCRIPTION = """Classify instances, and report how far each layer's transform gate opened for each.

For an image model, a PNG, JPEG, WebP, BMP, GIF or TIFF file may also be the whole body, or be
in a form."""


async def encode_reply(
    model: ModelVersion, request: DecodedRequest, predictions: Predictions
) -> Reply:
    names = request.selection.names
    reply: dict[str, Any] = {
        "model": model.name,
        "version": model.version,
        "provider": model.provider,
        "warnings": request.warnings + predictions.warnings,
    }
    # The commonest request, which never needs to be encoded in pieces.
    if request.rows == 1 and not request.is_columnar:
        reply["predictions"] = [predictions.first_row(names)]
        return Reply([dumps(reply)], [JSON_HEADER])

    encode = partial(array_items, request.rows, sum(map(predictions.max_row_values, names)))
    pieces = [dumps(reply)[:-1]]
    if request.is_columnar:
        separator = b',"outputs":{'
        for name in names:
            column = await encode(partial(predictions.by_row, name))
            pieces += [separator, dumps(name), b":[", *column, b"]"]
            separator = b","
        pieces.append(b"}}")
    else:
        records = await encode(partial(_records, predictions, names))
        pieces += [b',"predictions":[', *records, b"]}"]
    return Reply(pieces, [JSON_HEADER])


def _records(predictions: Predictions, names: Iterable[str], rows: slice) -> list[dict[str, Any]]:
    """Returns an object for each of some rows, with the named outputs."""
    first, *others = names
    records = [{first: value} for value in predictions.by_row(first, rows)]
    for name in others:
        for record, value in zip(records, predictions.by_row(name, rows), strict=True):
            record[name] = value
    return records


def inference_routes(service: Service) -> list[InferenceRoute[DecodedRequest]]:
    codec = Codec(
        name="predict",
        description=DESCRIPTION,
        request_schema=PredictRequest,
        reply_schema=PredictReply,
        decode=decode_request,
        encode=encode_reply,
        may_need_thread=may_need_thread,
    )
    summaries = {
        "/predict": "Predict with the default model",
        "/v1/models/{name}:predict": "Predict with a model's default version",
        "/v1/models/{name}/versions/{version}:predict": "Predict with one version",
    }
    return [
        InferenceRoute(path, codec, service, query=[GATES_QUERY], summary=summary, tags=["Predict"])
        for path, summary in summaries.items()
    ]


def add_routes(app: FastAPI, service: Service) -> None:
    repository = service.repository
    get = partial(app.get, tags=["Models"], response_model_exclude_none=True)

    @get("/v1/models")
    async def list_models() -> ModelList:
        return ModelList(models=list(repository.models), default=service.settings.default_model)

    @get("/v1/models/{name}")
    async def describe_model(name: str) -> ModelDetails:
        return _details(service, name, repository.model(name).default)

    @get("/v1/models/{name}/versions/{version}")
    async def describe_version(name: str, version: str) -> ModelDetails:
        return _details(service, name, repository.find(name, version))

    @app.get("/v1/models/{name}/examples", tags=["Models"])
    async def list_examples(name: str) -> ExampleList:
        """The rows that `highway export --examples N` put in the default version."""
        return ExampleList(examples=list(repository.find(name).manifest.examples))


def _details(service: Service, name: str, loaded: ModelVersion | None) -> ModelDetails:
    model = service.repository.model(name)
    manifests = {version: each.manifest for version, each in model.loaded.items()}
    staged = {version: each.staged for version, each in manifests.items() if each.staged}
    details = partial(
        ModelDetails,
        name=name,
        ready=loaded is not None and not service.why_unready(),
        versions=list(model.loaded),
        pinned=model.folder.pinned,
        staged=staged,
        refused=service.repository.refusal_reasons(model),
    )
    if loaded is None:
        return details(warnings=model.warnings)
    engine = loaded.engine
    manifest = loaded.manifest
    return details(
        version=loaded.version,
        warnings=engine.warnings + model.warnings,
        device=str(engine.device),
        provider=engine.device.provider,
        cuda_graphs=engine.cuda_graphs,
        fused=engine.fused,
        input=manifest.inputs[0] if len(manifest.inputs) == 1 else None,
        inputs=list(manifest.inputs),
        axes=list(manifest.axes),
        labels=list(manifest.labels),
        layers=list(manifest.layers),
        accuracy=manifest.accuracy,
        usual_input=manifest.usual_input,
        verification=Verification.model_validate(engine.bundle.report, from_attributes=True),
    )
