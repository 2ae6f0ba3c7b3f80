"""A request's headers, and reading its body within its limits."""

import asyncio
import gzip
import io
import time
import zlib

from starlette.requests import Request
from starlette.types import Receive, Scope

from ...core.errors import first_line, quoted
from ..admission import Ticket
from ..errors import BadRequest, ClientDisconnected, UnsupportedEncoding
from ..loader import NO_TARGET
from ..state import Service
from .watchdog import Watch, Watchdog

CONTEXT = "highwaynet.context"  # The key of a `RequestContext` in the ASGI scope.
ENCODINGS = ("identity", "gzip", "x-gzip", "deflate")


class RequestContext:
    """What the middleware and the routes share about one request."""

    __slots__ = ("headers", "id", "query", "started", "target")

    def __init__(self, scope: Scope) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.query: bytes = scope["query_string"]
        self.started = time.perf_counter()
        self.id = b""
        self.target = NO_TARGET

    @property
    def content_length(self) -> int:
        """0 if the request does not declare one."""
        return int(self.headers.get(b"content-length", 0))


async def read_body(
    context: RequestContext, receive: Receive, ticket: Ticket, watch: Watch
) -> bytes:
    """Returns the body, decompressed."""
    encoding = context.headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
    if encoding not in ENCODINGS:
        raise UnsupportedEncoding(
            f"Content-Encoding {quoted(encoding)} is not supported; use gzip or deflate"
        )
    chunks = []
    while watch.reading:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnected("the client left")
        chunk = message.get("body", b"")
        chunks.append(chunk)
        watch.reading = message.get("more_body", False)
        ticket.count_upload(len(chunk))
    await ticket.finish_upload()
    body = b"".join(chunks)
    if encoding != "identity":
        past_the_limit = ticket.settings.max_body_bytes + 1
        body = await asyncio.to_thread(_decompress, body, encoding, past_the_limit)
        ticket.check_body(len(body))
        ticket.reserve(len(body))
    return body


async def read_body_without_model(request: Request, service: Service) -> bytes:
    """Returns the body of a request that runs no model, and so waits for no admission."""
    context = request.scope[CONTEXT]
    watch = Watch(Watchdog(service.settings.body_timeout), request.receive)
    with Ticket(service.settings, service.memory) as ticket, watch:
        ticket.check_body(context.content_length)
        return await read_body(context, request.receive, ticket, watch)


def _decompress(body: bytes, encoding: str, max_size: int) -> bytes:
    try:
        if encoding != "deflate":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_size)
        stream = zlib.decompressobj()
        content = stream.decompress(body, max_size)
        if not stream.eof and len(content) < max_size:
            raise EOFError("it ends early")
        return content
    except (OSError, EOFError, zlib.error) as error:
        raise BadRequest(f"the body is not valid {encoding}: {first_line(error)}") from None
