"""The predict routes, and the routes that describe a model."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, get_args

from fastapi import FastAPI

from ...bundle.outputs import PROBABILITIES
from ...bundle.predictions import ALL_ROWS, Predictions
from ...core.defaults import GateDetail
from ..loader import ModelVersion
from ..state import Service
from .replies import JSON_HEADERS, VALUES_PER_PIECE, Reply, array_items, dumps
from .routing import Codec, InferenceRoute, MakeRoute
from .schemas import (
    ExampleList,
    ModelDetails,
    ModelList,
    PredictReply,
    PredictRequest,
    Verification,
    VersionState,
    VersionStatus,
)
from .v1_request import DecodedRequest, decode_request, may_need_thread

QUERY_SCHEMAS = {
    "gates": {"type": "string", "enum": list(get_args(GateDetail))},
    "top_k": {"type": "integer", "minimum": 1},
}
QUERY = [
    {"name": name, "in": "query", "description": "Applies if the body does not say.", "schema": of}
    for name, of in QUERY_SCHEMAS.items()
]
DESCRIPTION = """Classify instances, and report how far each layer's transform gate opened for each.

Predictions are in the order of the instances. Content-Type need not be set, since the kind of body
is told from its content.

For an image model, a PNG, JPEG, WebP, BMP, GIF or TIFF file may also be the whole body, or be
in a form."""


async def encode_replies(
    model: ModelVersion, requests: list[DecodedRequest], predictions: Predictions
) -> list[Reply]:
    selection = requests[0].selection
    rows = len(predictions.arrays[PROBABILITIES])
    is_small = rows * selection.total_width <= VALUES_PER_PIECE and not selection.with_positions
    # Making the objects of many requests at once takes a fraction of the time.
    records = _records(predictions, selection.names, ALL_ROWS) if is_small else None
    replies = []
    stop = 0
    for request in requests:
        start = stop
        stop += request.rows
        reply: dict[str, Any] = {
            "model": model.name,
            "version": model.version,
            "provider": model.provider,
            "warnings": request.warnings,
        }
        if records and not request.is_columnar:
            reply["predictions"] = records[start:stop]
            pieces = [dumps(reply)]
        else:
            pieces = await _rows_in_pieces(request, predictions, range(start, stop))
            pieces.insert(0, dumps(reply)[:-1])
        replies.append(Reply(pieces, JSON_HEADERS))
    return replies


async def _rows_in_pieces(
    request: DecodedRequest, predictions: Predictions, rows: range
) -> list[bytes]:
    """Returns the last field of a reply, and its closing brace."""
    names = request.selection.names
    encode = partial(array_items, rows, sum(map(predictions.max_row_values, names)))
    if not request.is_columnar:
        records = await encode(partial(_records, predictions, names))
        return [b',"predictions":[', *records, b"]}"]
    pieces = []
    separator = b',"outputs":{'
    for name in names:
        column = await encode(partial(predictions.by_row, name))
        pieces += [separator, dumps(name), b":[", *column, b"]"]
        separator = b","
    return [*pieces, b"}}"]


def _records(predictions: Predictions, names: Sequence[str], rows: slice) -> list[dict[str, Any]]:
    """Returns an object for each of some rows, with the named outputs."""
    columns = [predictions.by_row(name, rows) for name in names]
    # A strict zip would run each array to its end, where numpy raises an error, which is slow.
    by_row = zip(*columns, strict=False)
    return [dict(zip(names, values, strict=True)) for values in by_row]


def inference_routes(make_route: MakeRoute) -> list[InferenceRoute[DecodedRequest]]:
    codec = Codec(
        name="predict",
        description=DESCRIPTION,
        request_schema=PredictRequest,
        reply_schema=PredictReply,
        decode=decode_request,
        encode=encode_replies,
        may_need_thread=may_need_thread,
    )
    summaries = {
        "/predict": "Predict with the default model",
        "/v1/models/{name}:predict": "Predict with a model, by its name",
        "/v1/models/{name}/versions/{version}:predict": "Predict with one version",
    }
    return [
        make_route(path, codec, query=QUERY, summary=summary, tags=["Predict"])
        for path, summary in summaries.items()
    ]


def add_routes(app: FastAPI, service: Service) -> None:
    repository = service.repository
    get = partial(app.get, tags=["Models"], response_model_exclude_none=True)

    @get("/v1/models")
    async def list_models() -> ModelList:
        """The models' names, and the one that `--default-model` names."""
        return ModelList(models=list(repository.models), default=service.settings.default_model)

    @get("/v1/models/{name}")
    async def describe_model(name: str) -> ModelDetails:
        """The model's inputs, labels, layers, verification, accuracy, tags and versions."""
        model = repository.model(name)
        default = [model.default.version] if model.default else []
        versions = dict.fromkeys([*default, *model.loaded, *model.refused])
        return _details(service, name, model.default, versions)

    @get("/v1/models/{name}/versions/{version}")
    async def describe_version(name: str, version: str) -> ModelDetails:
        loaded = repository.find(name, version)
        return _details(service, name, loaded, [loaded.version])

    @app.get("/v1/models/{name}/examples", tags=["Models"])
    async def list_examples(name: str) -> ExampleList:
        """The rows that `highway export --examples N` put in the bundle."""
        return ExampleList(examples=list(repository.find(name).manifest.examples))

    @app.get("/v1/models/{name}/versions/{version}/examples", tags=["Models"])
    async def list_version_examples(name: str, version: str) -> ExampleList:
        return ExampleList(examples=list(repository.find(name, version).manifest.examples))


def _details(
    service: Service, name: str, loaded: ModelVersion | None, with_status: Iterable[str]
) -> ModelDetails:
    model = service.repository.model(name)
    refused = service.repository.refusal_reasons(model)
    unloaded = {version: why for version, why in refused.items() if version not in model.loaded}
    manifests = {version: each.manifest for version, each in model.loaded.items()}
    staged = {version: each.staged for version, each in manifests.items() if each.staged}
    details = partial(
        ModelDetails,
        name=name,
        ready=loaded is not None and not service.why_unready(),
        versions=list(model.loaded),
        pinned=model.folder.pinned,
        staged=staged,
        refused=refused,
        model_version_status=[_state(version, unloaded.get(version)) for version in with_status],
    )
    if loaded is None:
        return details(warnings=model.warnings)
    engine = loaded.engine
    manifest = loaded.manifest
    return details(
        version=loaded.version,
        tags=manifest.tags,
        warnings=engine.warnings + model.warnings,
        device=str(engine.device),
        provider=engine.device.provider,
        cuda_graphs=engine.cuda_graphs,
        fused=engine.fused,
        input=manifest.inputs[0] if len(manifest.inputs) == 1 else None,
        inputs=list(manifest.inputs),
        axes=list(manifest.axes),
        tagged_axis=manifest.tagged_axis,
        labels=list(manifest.labels),
        layers=list(manifest.layers),
        accuracy=manifest.accuracy,
        usual_input=manifest.usual_input,
        verification=Verification.model_validate(engine.bundle.report, from_attributes=True),
    )


def _state(version: str, refusal: str | None) -> VersionState:
    if refusal is None:
        status = VersionStatus(error_code="OK", error_message="")
        return VersionState(version=version, state="AVAILABLE", status=status)
    status = VersionStatus(error_code="UNKNOWN", error_message=refusal)
    return VersionState(version=version, state="END", status=status)
