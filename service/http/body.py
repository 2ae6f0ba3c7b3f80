"""Reading a request's body within its limits."""

import asyncio
import gzip
import io
import zlib

from starlette.types import Receive

from ...core.errors import first_line, quoted
from ..admission import Ticket
from ..errors import BadRequest, ClientDisconnected, UnsupportedEncoding
from .context import RequestContext
from .watchdog import Watch

COMPRESSIONS = ("gzip", "x-gzip", "deflate")


async def read_body(
    context: RequestContext, receive: Receive, ticket: Ticket, watch: Watch
) -> bytes:
    """Returns the body, decompressed. Content-Type is ignored, since curl and tritonclient do not send JSON's."""
    encoding = context.headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
    if encoding != "identity" and encoding not in COMPRESSIONS:
        raise UnsupportedEncoding(
            f"Content-Encoding {quoted(encoding)} is not supported; use gzip or deflate"
        )
    chunks = []
    while watch.reading:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnected("the client left")
        chunks.append(chunk := message.get("body", b""))
        watch.reading = message.get("more_body", False)
        ticket.count_upload(len(chunk))
    await ticket.finish_upload()
    body = b"".join(chunks)
    if encoding != "identity":
        body = await asyncio.to_thread(
            _decompress, body, encoding, ticket.settings.max_body_bytes + 1
        )
        ticket.check_body(len(body))
        ticket.reserve(len(body))
    return body


def _decompress(body: bytes, encoding: str, max_size: int) -> bytes:
    try:
        if encoding != "deflate":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_size)
        content = (stream := zlib.decompressobj()).decompress(body, max_size)
        if not stream.eof and len(content) < max_size:
            raise EOFError("it ends early")
        return content
    except (OSError, EOFError, zlib.error) as error:
        raise BadRequest(f"the body is not valid {encoding}: {first_line(error)}") from None
