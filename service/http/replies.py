"""Writing replies: errors, and JSON straight from numpy arrays, in pieces when it is large."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import orjson
from starlette.types import Send

JSON_HEADERS = ((b"content-type", b"application/json"),)
JSON_VALUE_BYTES = 12  # About what a float32 takes in JSON, with its comma.
VALUES_PER_PIECE = 200_000  # Some milliseconds of encoding, after which other requests get a turn.
BYTES_PER_WRITE = 2**20
CLOSE_HEADER = (b"connection", b"close")
ERROR_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    405: [(b"allow", b"POST")],
    408: [CLOSE_HEADER],
    503: [(b"retry-after", b"1")],
}

Header = tuple[bytes, bytes]
Headers = tuple[Header, ...]

dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


class Reply(NamedTuple):
    pieces: list[bytes]
    headers: Headers
    status: int = 200

    def closing(self) -> "Reply":
        """Returns the same reply, after which the connection is closed."""
        if CLOSE_HEADER in self.headers:
            return self
        return self._replace(headers=(*self.headers, CLOSE_HEADER))


def error_body(message: str) -> bytes:
    return dumps({"error": message.encode(errors="replace").decode()})


def error_reply(status: int, message: str) -> Reply:
    return Reply([error_body(message)], (*ERROR_HEADERS.get(status, ()), *JSON_HEADERS), status)


async def array_items(
    span: range, values_per_item: int, items: Callable[[slice], Any]
) -> list[bytes]:
    """Encodes the inside of a JSON array, given a function that makes any slice of the span."""
    pieces: list[bytes] = []
    step = max(1, VALUES_PER_PIECE // values_per_item)
    for start in span[::step]:
        if pieces:
            await asyncio.sleep(0)
            pieces.append(b",")
        stop = min(start + step, span.stop)
        pieces.append(dumps(items(slice(start, stop)))[1:-1])
    return pieces


async def send_reply(reply: Reply, send: Send, timeout: float) -> None:
    """Sends a reply as fast as its client reads it, and gives up if a write waits for `timeout`."""
    size = sum(map(len, reply.pieces))
    headers = [*reply.headers, (b"content-length", b"%d" % size)]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    if size <= BYTES_PER_WRITE:
        await send({"type": "http.response.body", "body": b"".join(reply.pieces)})
        return
    with contextlib.suppress(TimeoutError):
        for piece in reply.pieces:
            for start in range(0, len(piece), BYTES_PER_WRITE):
                chunk = piece[start : start + BYTES_PER_WRITE]
                async with asyncio.timeout(timeout):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
        async with asyncio.timeout(timeout):
            await send({"type": "http.response.body", "body": b""})
