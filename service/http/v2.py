"""The Open Inference Protocol over REST, which Triton's and KServe's clients speak."""

import asyncio
import zlib
from importlib.metadata import version as installed_version

from fastapi import FastAPI, Request, Response

from ...bundle.format.manifest import POSITIONS, TOKENS
from ...core.datatypes import BYTES, DATATYPE_NAMES
from .. import inference
from ..admission import Ticket
from ..errors import Unavailable
from ..repository import ModelVersion
from ..state import Service
from .body import read_body
from .context import CONTEXT, RequestContext
from .json_body import check_complexity, parse_object
from .replies import Reply
from .routing import InferenceRoute
from .schemas import (
    IndexEntry,
    InferReply,
    InferRequest,
    ModelConfig,
    ModelMetadata,
    Ready,
    ServerMetadata,
    TensorConfig,
    TensorMetadata,
)
from .v2_reply import encode_reply
from .v2_request import HEADER_LENGTH, decode_request
from .watchdog import Watch, Watchdog

TAG = "Open Inference Protocol"
PLATFORM = "onnxruntime_onnx"
MODEL_PATH, VERSION_PATH = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
WINDOW_BITS = {b"gzip": 31, b"deflate": 15}


async def infer(model: ModelVersion, body: bytes, context: RequestContext, ticket: Ticket) -> Reply:
    """Run tensors through a model. The gates are ordinary outputs. Tensors may be binary, both ways."""
    request = decode_request(
        body, context.headers.get(HEADER_LENGTH), model.signature, ticket.settings.max_rows
    )
    outputs, warnings = await inference.infer(model, request, ticket)
    pieces, headers = await encode_reply(model, request, outputs, warnings)
    # A list of encodings is only a library's default. A client that names just one has asked for it.
    if (encoding := context.headers.get(b"accept-encoding")) in WINDOW_BITS:
        pieces = [
            await asyncio.to_thread(zlib.compress, b"".join(pieces), 1, WINDOW_BITS[encoding])
        ]
        headers.append((b"content-encoding", encoding))
    return Reply(pieces, headers)


def inference_routes(service: Service) -> list[InferenceRoute]:
    return [
        InferenceRoute(f"{path}/infer", infer, service, InferRequest, InferReply, tags=[TAG])
        for path in (MODEL_PATH, VERSION_PATH)
    ]


def _outputs(model: ModelVersion) -> list[TensorMetadata]:
    """A dense model does not list `gate_positions`, which for it only repeats `gate_means`."""
    outputs = [
        TensorMetadata(name=name, shape=[-1, width]) for name, width in model.output_widths.items()
    ]
    if any(layer.positions for layer in model.manifest.layers):
        outputs.append(TensorMetadata(name=POSITIONS, shape=[-1, len(model.manifest.layers), -1]))
    if model.signature.text:
        outputs.append(TensorMetadata(name=TOKENS, datatype=BYTES, shape=[-1, -1]))
    return outputs


def add_routes(app: FastAPI, service: Service) -> None:
    repository, watchdog = service.repository, Watchdog(service.settings.body_timeout)

    @app.get("/v2", tags=[TAG])
    async def server_metadata() -> ServerMetadata:
        extensions = ["binary_tensor_data", "model_configuration"]
        return ServerMetadata(
            name="highwaynet", version=installed_version("highwaynet"), extensions=extensions
        )

    @app.post("/v2/repository/index", tags=[TAG])
    async def repository_index(request: Request) -> list[IndexEntry]:
        context = request.scope[CONTEXT]
        with (
            Ticket(service.settings, service.memory) as ticket,
            Watch(watchdog, request.receive) as watch,
        ):
            ticket.check_body(context.content_length)
            body = await read_body(context, request.receive, ticket, watch)
        check_complexity(body)
        only_ready = body.strip() and parse_object(body, '{"ready": true}, or nothing')[0].get(
            "ready"
        )
        entries = []
        for name, model in repository.models.items():
            entries += [
                IndexEntry(name=name, version=version, state="READY", reason="")
                for version in model.loaded
            ]
            entries += [
                IndexEntry(name=name, version=version, state="UNAVAILABLE", reason=reason)
                for version, reason in repository.refusal_reasons(model).items()
                if not only_ready and version not in model.loaded
            ]
        return entries

    def metadata(model: ModelVersion) -> ModelMetadata:
        return ModelMetadata(
            name=model.name,
            versions=list(repository.model(model.name).loaded)[::-1],
            platform=PLATFORM,
            inputs=[
                TensorMetadata(
                    name=spec.name, datatype=DATATYPE_NAMES[spec.dtype], shape=[-1, *spec.shape]
                )
                for spec in model.signature.inputs
            ],
            outputs=_outputs(model),
        )

    def config(model: ModelVersion) -> ModelConfig:
        return ModelConfig(
            name=model.name,
            platform=PLATFORM,
            backend="onnxruntime",
            max_batch_size=service.settings.max_rows,
            input=[
                TensorConfig(
                    name=spec.name,
                    data_type=f"TYPE_{DATATYPE_NAMES[spec.dtype]}",
                    dims=[*spec.shape] or [1],
                )
                for spec in model.signature.inputs
            ],
            output=[
                TensorConfig(
                    name=n.name,
                    data_type=f"TYPE_{n.datatype.replace(BYTES, 'STRING')}",
                    dims=n.shape[1:],
                )
                for n in _outputs(model)
            ],
        )

    def ready(name: str, version: str | None, response: Response) -> Ready:
        try:
            repository.find(name, version)
            reason = service.why_unready()
        except Unavailable as error:
            reason = str(error)
        response.status_code = 503 if reason else 200
        return Ready(name=name, ready=not reason, error=reason)

    @app.get(MODEL_PATH, tags=[TAG])
    async def model_metadata(name: str) -> ModelMetadata:
        return metadata(repository.find(name))

    @app.get(VERSION_PATH, tags=[TAG])
    async def version_metadata(name: str, version: str) -> ModelMetadata:
        return metadata(repository.find(name, version))

    @app.get(f"{MODEL_PATH}/config", tags=[TAG])
    async def model_config(name: str) -> ModelConfig:
        return config(repository.find(name))

    @app.get(f"{VERSION_PATH}/config", tags=[TAG])
    async def version_config(name: str, version: str) -> ModelConfig:
        return config(repository.find(name, version))

    @app.get(f"{MODEL_PATH}/ready", tags=[TAG], response_model_exclude_none=True)
    async def model_ready(name: str, response: Response) -> Ready:
        return ready(name, None, response)

    @app.get(f"{VERSION_PATH}/ready", tags=[TAG], response_model_exclude_none=True)
    async def version_ready(name: str, version: str, response: Response) -> Ready:
        return ready(name, version, response)
