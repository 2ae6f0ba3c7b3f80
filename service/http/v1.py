"""The predict routes, and the routes that describe a model."""

from functools import partial
from typing import Any
from urllib.parse import parse_qs

import numpy as np
from fastapi import FastAPI

from ...bundle.format.manifest import OUTPUTS_FOR, POSITIONS, TOKENS, UNUSUAL
from ...bundle.runtime.positions import real_gates
from ...core.errors import quoted
from ...core.signature import Data, Instances
from ...core.types import Array
from ...inputs.encodings.table import TableEncoding
from ...inputs.encodings.text import TextEncoding
from ..admission import Ticket
from ..batcher import Outputs
from ..errors import BadRequest
from ..inference import InferenceRequest, infer
from ..repository import ModelVersion
from ..state import Service
from .context import RequestContext
from .json_body import check_complexity, parse_object
from .replies import JSON_HEADER, JSON_VALUE_BYTES, Reply, array_items, dumps
from .routing import InferenceRoute
from .schemas import ExampleList, ModelDetails, ModelList, PredictReply, PredictRequest, Verification

IMAGE_PREFIXES = (b"\x89PNG", b"\xff\xd8\xff", b"RIFF", b"GIF8", b"BM", b"II*\0", b"MM\0*")
JSON_OUTPUTS = {str(gates): dict.fromkeys(names, JSON_VALUE_BYTES) for gates, names in OUTPUTS_FOR.items()}
PREDICTION_OVERHEAD_BYTES = 100  # About what its keys and its label take.
EXAMPLE = '{"instances": [[0, 1, ...]]}'
EXAMPLE_FOR: dict[type, str] = {
    TableEncoding: '{"instances": [{"COLUMN": 1, ...}]}',
    TextEncoding: '{"instances": ["Some text", ...]}',
}
NAMED_EXAMPLE = '{"instances": [{"INPUT": [0, 1, ...], ...}]}'
GATES_QUERY = {
    "name": "gates",
    "in": "query",
    "description": "Applies if the body does not say.",
    "schema": {"type": "string", "enum": list(OUTPUTS_FOR)},
}


async def predict(model: ModelVersion, body: bytes, context: RequestContext, ticket: Ticket) -> Reply:
    """Classify instances, and report how far each layer's transform gate opened for each.

    For an image model, a PNG, JPEG or WebP file may also be the whole body.
    """
    data, rows, fields = _decode_body(model, body, context, ticket.settings.max_rows)
    wanted = _requested_outputs(fields, context.query)
    if POSITIONS in wanted and model.signature.text:
        wanted = wanted | {TOKENS: JSON_VALUE_BYTES}
    if model.manifest.usual_input:
        wanted = wanted | {UNUSUAL: JSON_VALUE_BYTES}
    request = InferenceRequest(data, rows, wanted, PREDICTION_OVERHEAD_BYTES)
    del data
    outputs, warnings = await infer(model, request, ticket)
    head = {"model": model.name, "version": model.version, "provider": model.provider, "warnings": warnings}
    predictions_of = partial(_predictions, model, outputs, POSITIONS in request.outputs)
    if rows == 1:  # The commonest request, which never needs pieces.
        return Reply([dumps(head | {"predictions": predictions_of(slice(0, 1))})], [JSON_HEADER])
    predictions = await array_items(rows, sum(map(_max_row_values, outputs.values())), predictions_of)
    return Reply([dumps(head)[:-1], b',"predictions":[', *predictions, b"]}"], [JSON_HEADER])


def _max_row_values(output: Array) -> int:
    return int(max([row.size for row in output]) if output.dtype == object else output[0].size)


def _decode_body(
    model: ModelVersion, body: bytes, context: RequestContext, max_rows: int
) -> tuple[Data, int, dict[str, Any]]:
    """Returns the instances, their number, and the body's other fields."""
    if body.startswith(IMAGE_PREFIXES):
        return Instances([body]), 1, {}
    if body.startswith(b"--") and context.headers.get(b"content-type", b"").startswith(b"multipart/"):
        raise BadRequest("the body is a form; send the file itself as the body, as curl --data-binary @FILE does")
    example = EXAMPLE_FOR.get(type(model.signature.encoding), NAMED_EXAMPLE if model.signature.inputs[1:] else EXAMPLE)
    check_complexity(body, model.signature, max_rows)
    fields, check_each = parse_object(body, example, model.signature.flat_values)
    instances = fields.pop("instances", None)
    if type(instances) is np.ndarray:
        return instances, len(instances), fields
    if unknown := [name for name in fields if name != "gates"]:
        raise BadRequest(f'the body has a field {quoted(unknown[0])}; it takes "instances" and "gates"')
    if type(instances) is not list or not instances:
        raise BadRequest(f'"instances" must be an array of at least one instance; send {example}')
    return Instances(instances, check_each), len(instances), fields


def _requested_outputs(fields: dict[str, Any], query: bytes) -> dict[str, int]:
    gates = fields.get("gates", parse_qs(query.decode("latin-1")).get("gates", ["mean"])[-1] if query else "mean")
    if type(gates) is not str or gates not in JSON_OUTPUTS:
        raise BadRequest(f'"gates" is {quoted(gates)}; use "none", "mean", "full" or "positions"')
    return JSON_OUTPUTS[gates]


def _predictions(model: ModelVersion, outputs: Outputs, with_positions: bool, rows: slice) -> list[dict[str, Any]]:
    labels, layers, probabilities = model.manifest.labels, model.manifest.layers, outputs["probabilities"][rows]
    predictions = [
        {"label": labels[index], "index": index, "probabilities": probabilities[row]}
        for row, index in enumerate(probabilities.argmax(1).tolist())
    ]
    if UNUSUAL in outputs:
        for prediction, is_unusual in zip(predictions, outputs[UNUSUAL][rows].tolist(), strict=True):
            prediction[UNUSUAL] = is_unusual
    if "gate_means" in outputs:
        for row, prediction in enumerate(predictions, rows.start):
            prediction["gate_means"] = outputs["gate_means"][row]
    if "gates" in outputs:
        for row, prediction in enumerate(predictions, rows.start):
            gates = outputs["gates"][row]  # One matrix is quicker to encode than many vectors.
            prediction["gates"] = (
                gates.reshape(len(layers), -1) if model.has_equal_layers else [gates[layer.units] for layer in layers]
            )
    if with_positions:
        for row, prediction in enumerate(predictions, rows.start):
            prediction[POSITIONS] = real_gates(outputs, row)
    if TOKENS in outputs:
        for row, prediction in enumerate(predictions, rows.start):
            prediction[TOKENS] = outputs[TOKENS][row].tolist()
    return predictions


def inference_routes(service: Service) -> list[InferenceRoute]:
    route = partial(InferenceRoute, handler=predict, service=service, request=PredictRequest, reply=PredictReply)
    return [
        route(path, query=[GATES_QUERY], summary=summary, tags=["Predict"])
        for path, summary in (
            ("/predict", "Predict with the default model"),
            ("/v1/models/{name}:predict", "Predict with a model's default version"),
            ("/v1/models/{name}/versions/{version}:predict", "Predict with one version"),
        )
    ]


def add_routes(app: FastAPI, service: Service) -> None:
    @app.get("/v1/models", tags=["Models"])
    async def list_models() -> ModelList:
        return ModelList(models=list(service.repository.models))

    @app.get("/v1/models/{name}", tags=["Models"], response_model_exclude_none=True)
    async def describe_model(name: str) -> ModelDetails:
        return _details(service, name, service.repository.model(name).default)

    @app.get("/v1/models/{name}/versions/{version}", tags=["Models"], response_model_exclude_none=True)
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
