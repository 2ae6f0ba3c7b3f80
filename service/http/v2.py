"""The Open Inference Protocol over REST, which Triton's and KServe's clients speak."""

import asyncio
import zlib
from typing import Any

from fastapi import FastAPI, Request, Response

from ...bundle.predictions import Predictions
from ...bundle.ranking import MAX_QUICK_SCORES
from ...core.types import Array
from .. import oip
from ..errors import NotFound, Unavailable
from ..loader import ModelVersion
from ..state import Service
from .json_body import check_complexity, parse_object
from .replies import JSON_HEADERS, VALUES_PER_PIECE, Reply, array_items, dumps
from .request import read_body_without_model
from .routing import Codec, InferenceRoute, MakeRoute
from .schemas import InferReply, InferRequest, Ready
from .unsupported import NO_STATISTICS
from .v2_request import (
    HEADER_LENGTH,
    WINDOW_BITS,
    TensorRequest,
    decode_request,
    wanted_compression,
)

TAG = "Open Inference Protocol"
MODEL_PATH = "/v2/models/{name}"
VERSION_PATH = "/v2/models/{name}/versions/{version}"
BINARY_HEADER = (b"content-type", b"application/octet-stream")
DESCRIPTION = """Run tensors through a model. The gates are ordinary outputs.

Tensors may be binary, both ways. With `Inference-Header-Content-Length: 0`, the body is Triton's
raw binary request: one text, or one row of a lone input in that input's own type.

BYTES may have MLServer's `content_type` among their parameters. In a table's BYTES, `nan`, `None`,
`<NA>` and `NaT` are empty cells, unless the column has that category.

With the parameter `classification`, `logits` or `probabilities` is BYTES of `score:index:label`,
best first. The reply is compressed if `Accept-Encoding` is exactly `gzip` or `deflate`.

Triton's parameters for sequences, `priority` and `timeout` are accepted and have no effect, since a
model keeps no state, and requests share the server's limits."""


async def encode_replies(
    model: ModelVersion, requests: list[TensorRequest], predictions: Predictions
) -> list[Reply]:
    tensors = {name: predictions.as_tensor(name) for name in requests[0].forms}
    replies = []
    stop = 0
    for request in requests:
        start = stop
        stop += request.rows
        reply = await _encode_reply(model, request, tensors, slice(start, stop))
        if request.compression:
            reply = await _compressed(reply, request.compression)
        replies.append(reply)
    return replies


async def _compressed(reply: Reply, encoding: bytes) -> Reply:
    whole = b"".join(reply.pieces)
    compressed = await asyncio.to_thread(zlib.compress, whole, 1, WINDOW_BITS[encoding])
    return Reply([compressed], (*reply.headers, (b"content-encoding", encoding)))


async def _encode_reply(
    model: ModelVersion, request: TensorRequest, tensors: dict[str, Array], rows: slice
) -> Reply:
    head: dict[str, Any] = {"model_name": model.name, "model_version": model.version}
    if request.id is not None:
        head["id"] = request.id
    if request.warnings:
        head["parameters"] = {"warning": "; ".join(request.warnings)}
    text = [dumps(head)[:-1]]
    binary = []
    separator = b',"outputs":['
    for name, form in request.forms.items():
        tensor = tensors[name][rows]
        datatype = oip.DATATYPES[model.engine.outputs.table[name].dtype]
        if form.ranks:
            tensor = await _classify(tensor, form.ranks, model.engine.outputs.labels)
            datatype = oip.BYTES
        text += [separator, dumps({"name": name, "datatype": datatype, "shape": tensor.shape})[:-1]]
        separator = b","
        if form.is_binary:
            binary.append(await _pack(tensor))
            text.append(b',"parameters":{"binary_data_size":%d}}' % len(binary[-1]))
            continue
        values: Any = tensor.ravel()
        if datatype == oip.BYTES:
            values = values.tolist()
        # With no "parameters" at all, or Triton's C++ client demands a binary_data_size in it.
        items = await array_items(range(tensor.size), 1, values.__getitem__)
        text += [b',"data":[', *items, b"]}"]
    text.append(b"]}")
    if not binary:
        return Reply(text, JSON_HEADERS)
    return Reply(text + binary, (BINARY_HEADER, (HEADER_LENGTH, b"%d" % sum(map(len, text)))))


async def _classify(scores: Array, ranks: int, labels: Array) -> Array:
    if scores.size > MAX_QUICK_SCORES:
        return await asyncio.to_thread(oip.classify, scores, ranks, labels)
    return oip.classify(scores, ranks, labels)


async def _pack(tensor: Array) -> bytes:
    """Returns a tensor in binary. Other requests get a turn between pieces of many strings."""
    if tensor.dtype != object:
        return oip.pack_numbers(tensor)
    pieces: list[bytes] = []
    for start in range(0, tensor.size, VALUES_PER_PIECE):
        if pieces:
            await asyncio.sleep(0)
        pieces.append(oip.pack_strings(tensor.ravel()[start : start + VALUES_PER_PIECE]))
    return b"".join(pieces)


def inference_routes(make_route: MakeRoute) -> list[InferenceRoute[TensorRequest]]:
    codec = Codec(
        name="infer",
        description=DESCRIPTION,
        request_schema=InferRequest,
        reply_schema=InferReply,
        decode=decode_request,
        encode=encode_replies,
        may_need_thread=lambda _, context: bool(wanted_compression(context)),
    )
    return [make_route(f"{path}/infer", codec, tags=[TAG]) for path in (MODEL_PATH, VERSION_PATH)]


def add_routes(app: FastAPI, service: Service) -> None:
    repository = service.repository
    max_rows = service.settings.max_rows

    @app.get("/v2", tags=[TAG])
    async def server_metadata() -> oip.ServerMetadata:
        """The server's name, version and extensions."""
        return oip.server_metadata()

    @app.post("/v2/repository/index", tags=[TAG])
    async def repository_index(request: Request) -> list[oip.IndexEntry]:
        """Each version of each model, with its state."""
        body = await read_body_without_model(request, service)
        check_complexity(body)
        fields, _ = parse_object(body if body.strip() else b"{}", '{"ready": true}, or nothing')
        return oip.repository_index(repository, only_ready=bool(fields.get("ready")))

    @app.get(MODEL_PATH, tags=[TAG])
    async def model_metadata(name: str) -> oip.ModelMetadata:
        """The model's input and output tensors."""
        if name == "stats" and name not in repository.models:  # Triton's route for all models.
            raise NotFound(NO_STATISTICS)
        return oip.model_metadata(repository.find(name), repository)

    @app.get(VERSION_PATH, tags=[TAG])
    async def version_metadata(name: str, version: str) -> oip.ModelMetadata:
        return oip.model_metadata(repository.find(name, version), repository)

    @app.get(f"{MODEL_PATH}/config", tags=[TAG])
    async def model_config(name: str) -> oip.ModelConfig:
        """The model's tensors, as Triton's configuration has them."""
        return oip.model_config(repository.find(name), max_rows)

    @app.get(f"{VERSION_PATH}/config", tags=[TAG])
    async def version_config(name: str, version: str) -> oip.ModelConfig:
        return oip.model_config(repository.find(name, version), max_rows)

    @app.get(f"{MODEL_PATH}/ready", tags=[TAG], response_model_exclude_none=True)
    async def model_ready(name: str, response: Response) -> Ready:
        """Passes while the model can be served."""
        return _ready(service, name, None, response)

    @app.get(f"{VERSION_PATH}/ready", tags=[TAG], response_model_exclude_none=True)
    async def version_ready(name: str, version: str, response: Response) -> Ready:
        return _ready(service, name, version, response)


def _ready(service: Service, name: str, version: str | None, response: Response) -> Ready:
    try:
        service.repository.find(name, version)
        reason = service.why_unready()
    except Unavailable as error:
        reason = str(error)
    response.status_code = 503 if reason else 200
    return Ready(name=name, ready=not reason, error=reason)
