"""The Open Inference Protocol over REST, which Triton's and KServe's clients speak."""

import asyncio
import zlib
from importlib.metadata import version as installed_version

from fastapi import FastAPI, Request, Response

from ..core.signature import INPUT
from .calls import CALL, JSON_BYTES, Call
from .decoding import parse_object
from .errors import Unavailable
from .replies import Reply
from .repository import Served
from .routing import add_inference_route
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
from .state import Service
from .tensors import HEADER_LENGTH, decode_request, encode_reply

TAG = "Open Inference Protocol"
PLATFORM = "onnxruntime_onnx"
WINDOW_BITS = {b"gzip": 31, b"deflate": 15}


async def infer(call: Call, path: dict[str, str], query: bytes) -> Response:
    """Run a tensor through a model. The gates are ordinary outputs. Tensors may be binary, both ways."""
    served = call.find(path["name"], path.get("version"))
    inference = decode_request(await call.body(), call.headers.get(HEADER_LENGTH), served.manifest.input.shape)
    sizes = (served.widths[name] * (4 if binary else JSON_BYTES) for name, binary in inference.outputs.items())
    call.admit(len(inference.rows), sum(sizes))
    results = await call.infer(served, inference.rows, tuple(inference.outputs))
    warnings = served.scale_warnings(inference.rows)
    pieces, headers = await encode_reply(served.name, served.version, inference, results, warnings)
    # A list of encodings is only a library's habit. A client that names just one has asked for it.
    if (encoding := call.headers.get(b"accept-encoding")) in WINDOW_BITS:
        pieces = [await asyncio.to_thread(zlib.compress, b"".join(pieces), 1, WINDOW_BITS[encoding])]
        headers.append((b"content-encoding", encoding))
    return Reply(pieces, headers, call.service.settings.body_timeout)


def add_routes(app: FastAPI, service: Service) -> None:
    repository = service.repository

    @app.get("/v2", tags=[TAG])
    async def server_metadata() -> ServerMetadata:
        extensions = ["binary_tensor_data", "model_configuration"]
        return ServerMetadata(name="highwaynet", version=installed_version("highwaynet"), extensions=extensions)

    @app.post("/v2/repository/index", tags=[TAG])
    async def repository_index(request: Request) -> list[IndexEntry]:
        body = await request.scope[CALL].body()
        only_ready = body.strip() and parse_object(body, '{"ready": true}, or nothing')[0].get("ready")
        entries = []
        for name, model in repository.models.items():
            entries += [IndexEntry(name=name, version=version, state="READY", reason="") for version in model.served]
            entries += [
                IndexEntry(name=name, version=version, state="UNAVAILABLE", reason=reason)
                for version, reason in repository.reasons(model).items()
                if not only_ready and version not in model.served
            ]
        return entries

    def metadata(served: Served) -> ModelMetadata:
        return ModelMetadata(
            name=served.name,
            versions=list(repository.model(served.name).served)[::-1],
            platform=PLATFORM,
            inputs=[TensorMetadata(name=INPUT, shape=[-1, *served.manifest.input.shape])],
            outputs=[TensorMetadata(name=name, shape=[-1, width]) for name, width in served.widths.items()],
        )

    def config(served: Served) -> ModelConfig:
        return ModelConfig(
            name=served.name,
            platform=PLATFORM,
            backend="onnxruntime",
            max_batch_size=service.settings.max_rows,
            input=[TensorConfig(name=INPUT, dims=list(served.manifest.input.shape))],
            output=[TensorConfig(name=name, dims=[width]) for name, width in served.widths.items()],
        )

    def ready(name: str, version: str | None, response: Response) -> Ready:
        try:
            repository.find(name, version)
            reason = service.why_unready()
        except Unavailable as refusal:
            reason = str(refusal)
        response.status_code = 503 if reason else 200
        return Ready(name=name, ready=not reason, error=reason)

    newest, chosen = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
    for path in (newest, chosen):
        add_inference_route(app, f"{path}/infer", infer, InferRequest, InferReply, tags=[TAG])

    @app.get(newest, tags=[TAG])
    async def model_metadata(name: str) -> ModelMetadata:
        return metadata(repository.find(name))

    @app.get(chosen, tags=[TAG])
    async def version_metadata(name: str, version: str) -> ModelMetadata:
        return metadata(repository.find(name, version))

    @app.get(f"{newest}/config", tags=[TAG])
    async def model_config(name: str) -> ModelConfig:
        return config(repository.find(name))

    @app.get(f"{chosen}/config", tags=[TAG])
    async def version_config(name: str, version: str) -> ModelConfig:
        return config(repository.find(name, version))

    @app.get(f"{newest}/ready", tags=[TAG], response_model_exclude_none=True)
    async def model_ready(name: str, response: Response) -> Ready:
        return ready(name, None, response)

    @app.get(f"{chosen}/ready", tags=[TAG], response_model_exclude_none=True)
    async def version_ready(name: str, version: str, response: Response) -> Ready:
        return ready(name, version, response)
