"""The predict routes, and the routes that describe a model."""

from functools import partial
from typing import Any

from fastapi import FastAPI

from ...bundle.format.manifest import OUTPUTS_FOR, POSITIONS, TOKENS, UNUSUAL
from ...bundle.runtime.positions import real_gates
from ...core.types import Array
from ..admission import Ticket
from ..batcher import Outputs
from ..inference import infer
from ..repository import ModelVersion
from ..state import Service
from .context import RequestContext
from .replies import JSON_HEADER, Reply, array_items, column_members, dumps
from .routing import InferenceRoute
from .schemas import (
    ExampleList,
    ModelDetails,
    ModelList,
    PredictReply,
    PredictRequest,
    Verification,
)
from .v1_request import decode_request

GATES_QUERY = {
    "name": "gates",
    "in": "query",
    "description": "Applies if the body does not say.",
    "schema": {"type": "string", "enum": list(OUTPUTS_FOR)},
}


async def predict(
    model: ModelVersion, body: bytes, context: RequestContext, ticket: Ticket
) -> Reply:
    """Classify instances, and report how far each layer's transform gate opened for each.

    For an image model, a PNG, JPEG, WebP, BMP, GIF or TIFF file may also be the whole body, or be in a form.
    """
    request = await decode_request(model, body, context, ticket)
    outputs, warnings = await infer(model, request, ticket)
    if request.warnings:
        warnings = [*request.warnings, *warnings]
    head = {
        "model": model.name,
        "version": model.version,
        "provider": model.provider,
        "warnings": warnings,
    }
    predictions_of = partial(_predictions, model, outputs, POSITIONS in request.outputs)
    if (
        request.rows == 1 and not request.is_columnar
    ):  # The commonest request, which never needs pieces.
        return Reply([dumps(head | {"predictions": predictions_of(slice(0, 1))})], [JSON_HEADER])
    row_values = sum(map(_max_row_values, outputs.values()))
    if request.is_columnar:
        pieces = [
            b',"outputs":{',
            *await column_members(request.rows, row_values, predictions_of),
            b"}}",
        ]
    else:
        pieces = [
            b',"predictions":[',
            *await array_items(request.rows, row_values, predictions_of),
            b"]}",
        ]
    return Reply([dumps(head)[:-1], *pieces], [JSON_HEADER])


def _max_row_values(output: Array) -> int:
    return int(max([row.size for row in output]) if output.dtype == object else output[0].size)


def _predictions(
    model: ModelVersion, outputs: Outputs, with_positions: bool, rows: slice
) -> list[dict[str, Any]]:
    labels, layers, probabilities = (
        model.manifest.labels,
        model.manifest.layers,
        outputs["probabilities"][rows],
    )
    predictions = [
        {"label": labels[index], "index": index, "probabilities": probabilities[row]}
        for row, index in enumerate(probabilities.argmax(1).tolist())
    ]
    if UNUSUAL in outputs:
        for prediction, is_unusual in zip(
            predictions, outputs[UNUSUAL][rows].tolist(), strict=True
        ):
            prediction[UNUSUAL] = is_unusual
    if "gate_means" in outputs:
        for row, prediction in enumerate(predictions, rows.start):
            prediction["gate_means"] = outputs["gate_means"][row]
    if "gates" in outputs:
        for row, prediction in enumerate(predictions, rows.start):
            gates = outputs["gates"][row]  # One matrix is quicker to encode than many vectors.
            prediction["gates"] = (
                gates.reshape(len(layers), -1)
                if model.has_equal_layers
                else [gates[layer.units] for layer in layers]
            )
    if with_positions:
        for row, prediction in enumerate(predictions, rows.start):
            prediction[POSITIONS] = real_gates(outputs, row)
    if TOKENS in outputs:
        for row, prediction in enumerate(predictions, rows.start):
            prediction[TOKENS] = outputs[TOKENS][row].tolist()
    return predictions


def inference_routes(service: Service) -> list[InferenceRoute]:
    route = partial(
        InferenceRoute, handler=predict, service=service, request=PredictRequest, reply=PredictReply
    )
    return [
        route(path, query=[GATES_QUERY], summary=summary, tags=["Predict"])
        for path, summary in (
            ("/predict", "Predict with the default model"),
            ("/v1/models/{name}:predict", "Predict with a model's default version"),
            ("/v1/models/{name}/versions/{version}:predict", "Predict with one version"),
        )
    ]


def add_routes(app: FastAPI, service: Service) -> None:
    @app.get("/v1/models", tags=["Models"], response_model_exclude_none=True)
    async def list_models() -> ModelList:
        return ModelList(
            models=list(service.repository.models), default=service.settings.default_model
        )

    @app.get("/v1/models/{name}", tags=["Models"], response_model_exclude_none=True)
    async def describe_model(name: str) -> ModelDetails:
        return _details(service, name, service.repository.model(name).default)

    @app.get(
        "/v1/models/{name}/versions/{version}", tags=["Models"], response_model_exclude_none=True
    )
    async def describe_version(name: str, version: str) -> ModelDetails:
        return _details(service, name, service.repository.find(name, version))

    @app.get("/v1/models/{name}/examples", tags=["Models"])
    async def list_examples(name: str) -> ExampleList:
        """The rows that `highway export --examples N` put in the default version."""
        return ExampleList(examples=list(service.repository.find(name).manifest.examples))


def _details(service: Service, name: str, loaded: ModelVersion | None) -> ModelDetails:
    model = service.repository.model(name)
    details = ModelDetails(
        name=name,
        ready=loaded is not None and not service.why_unready(),
        versions=list(model.loaded),
        pinned=model.pinned,
        refused=service.repository.refusal_reasons(model),
    )
    if loaded:
        engine, manifest, report = loaded.engine, loaded.manifest, loaded.engine.bundle.report
        details.version, details.warnings = loaded.version, engine.warnings + model.warnings
        details.device, details.provider = str(engine.device), engine.device.provider
        details.cuda_graphs, details.fused = engine.cuda_graphs, engine.fused
        details.input = manifest.inputs[0] if len(manifest.inputs) == 1 else None
        details.inputs, details.axes = list(manifest.inputs), list(manifest.axes)
        details.labels, details.layers = list(manifest.labels), list(manifest.layers)
        details.accuracy, details.usual_input = manifest.accuracy, manifest.usual_input
        details.verification = Verification.model_validate(report, from_attributes=True)
    return details
