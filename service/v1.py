"""The predict routes, and what a client needs to know of a model."""

from functools import partial
from typing import Any
from urllib.parse import parse_qs

from fastapi import FastAPI, Response

from ..bundle.format.manifest import OUTPUTS_FOR
from ..core.errors import quoted
from ..inputs.encodings.table import TableEncoding
from .batching import Outputs
from .calls import JSON_BYTES, Call
from .decoding import parse_object
from .errors import BadRequest
from .flat_rows import read_flat_rows
from .instances import IMAGE_STARTS, decode_instances
from .replies import JSON, Reply, array_items, dumps
from .repository import Served
from .routing import add_inference_route
from .schemas import ExampleList, ModelDetails, ModelList, PredictReply, PredictRequest, Verification
from .state import Service

EXAMPLE = '{"instances": [[0, 1, ...]]}'
TABLE_EXAMPLE = '{"instances": [{"COLUMN": 1, ...}]}'
GATES_QUERY = {
    "name": "gates",
    "in": "query",
    "description": "Applies if the body does not say.",
    "schema": {"type": "string", "enum": list(OUTPUTS_FOR)},
}


async def predict(call: Call, path: dict[str, str], query: bytes) -> Response:
    """Classify instances, and report how far each layer's transform gate opened for each.

    For an image model, a PNG, JPEG or WebP file may also be the whole body.
    """
    served = call.find(path.get("name"), path.get("version"))
    body = await call.body()
    if flat := read_flat_rows(body, served.manifest.input.shape):
        rows, fields = flat
        outputs, values = _admit(call, served, len(rows), fields, query)
        warnings = served.scale_warnings(rows)
    else:
        instances, fields, suspect = _read_instances(body, call, served)
        outputs, values = _admit(call, served, len(instances), fields, query)
        rows, warnings = await decode_instances(call, served, instances, check_each=suspect)
        del instances  # As Python objects they are ten times the size of the rows, and the wait may be long.

    results = await call.infer(served, rows, outputs)
    head = {"model": served.name, "version": served.version, "provider": served.provider, "warnings": warnings}
    predictions = await array_items(len(rows), values, partial(_predictions, served, results))
    pieces = [dumps(head)[:-1], b',"predictions":[', *predictions, b"]}"]
    return Reply(pieces, [(b"content-type", JSON)], call.service.settings.body_timeout)


def _read_instances(body: bytes, call: Call, served: Served) -> tuple[list[Any], dict[str, Any], bool]:
    """The instances, the other fields, and whether each number must be checked."""
    if body.startswith(IMAGE_STARTS):
        return [body], {}, False
    if body.startswith(b"--") and call.headers.get(b"content-type", b"").startswith(b"multipart/"):
        raise BadRequest("the body is a form; send the file itself as the body, as curl --data-binary @FILE does")
    example = TABLE_EXAMPLE if isinstance(served.manifest.input.encoding, TableEncoding) else EXAMPLE
    fields, suspect = parse_object(body, example)
    instances = fields.pop("instances", None)
    if unknown := [name for name in fields if name != "gates"]:
        raise BadRequest(f'the body has a field {quoted(unknown[0])}; it takes "instances" and "gates"')
    if type(instances) is not list or not instances:
        raise BadRequest(f'"instances" must be an array of at least one instance; send {example}')
    return instances, fields, suspect


def _admit(call: Call, served: Served, rows: int, fields: dict[str, Any], query: bytes) -> tuple[tuple[str, ...], int]:
    """The outputs that are asked for, and how many values they have a row, if that is within the limits."""
    gates = fields.get("gates", parse_qs(query.decode("latin-1")).get("gates", ["mean"])[-1] if query else "mean")
    if type(gates) is not str or gates not in OUTPUTS_FOR:
        raise BadRequest(f'"gates" is {quoted(gates)}; use "none", "mean" or "full"')
    values = sum(map(served.widths.__getitem__, outputs := OUTPUTS_FOR[gates]))
    call.admit(rows, values * JSON_BYTES)
    call.reserve(rows * served.row_bytes)
    return outputs, values


def _predictions(served: Served, results: Outputs, rows: slice) -> list[dict[str, Any]]:
    labels, probabilities = served.manifest.labels, results["probabilities"][rows]
    predictions = [
        {"label": labels[index], "index": index, "probabilities": probabilities[row]}
        for row, index in enumerate(probabilities.argmax(1).tolist())
    ]
    if "gate_means" in results:
        for row, prediction in enumerate(predictions, rows.start):
            prediction["gate_means"] = results["gate_means"][row]
    if "gates" in results:
        for row, prediction in enumerate(predictions, rows.start):
            prediction["gates"] = served.by_layer(results["gates"][row])
    return predictions


def add_routes(app: FastAPI, service: Service) -> None:
    for path, summary in (
        ("/predict", "Predict with the default model"),
        ("/v1/models/{name}:predict", "Predict with a model's newest version"),
        ("/v1/models/{name}/versions/{version}:predict", "Predict with one version"),
    ):
        add_inference_route(
            app, path, predict, PredictRequest, PredictReply, query=[GATES_QUERY], summary=summary, tags=["Predict"]
        )

    @app.get("/v1/models", tags=["Models"])
    async def list_models() -> ModelList:
        return ModelList(models=list(service.repository.models))

    @app.get("/v1/models/{name}", tags=["Models"], response_model_exclude_none=True)
    async def describe_model(name: str) -> ModelDetails:
        return _details(service, name, service.repository.model(name).newest)

    @app.get("/v1/models/{name}/versions/{version}", tags=["Models"], response_model_exclude_none=True)
    async def describe_version(name: str, version: str) -> ModelDetails:
        return _details(service, name, service.repository.find(name, version))

    @app.get("/v1/models/{name}/examples", tags=["Models"])
    async def list_examples(name: str) -> ExampleList:
        """The rows that `highway export --examples N` put in the newest version."""
        return ExampleList(examples=list(service.repository.find(name).manifest.examples))


def _details(service: Service, name: str, served: Served | None) -> ModelDetails:
    model = service.repository.model(name)
    details = ModelDetails(
        name=name,
        ready=served is not None and not service.why_unready(),
        versions=list(model.served),
        refused=service.repository.reasons(model),
    )
    if served:
        engine, manifest, report = served.engine, served.manifest, served.engine.bundle.report
        details.version, details.warnings = served.version, engine.warnings
        details.device, details.provider = str(engine.device), engine.device.provider
        details.cuda_graphs, details.fused = engine.cuda_graphs, engine.fused
        details.input, details.labels, details.layers = (manifest.input, list(manifest.labels), list(manifest.layers))
        details.verification = Verification.model_validate(report, from_attributes=True)
    return details
