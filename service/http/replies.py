"""Writing replies: errors, and JSON straight from numpy arrays, in pieces when it is large."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import orjson
from starlette.responses import Response
from starlette.types import Send

JSON_HEADER = (b"content-type", b"application/json")
JSON_VALUE_BYTES = 12  # About what a float32 takes in JSON, with its comma.
VALUES_PER_PIECE = 200_000  # Some milliseconds of encoding, after which other requests get a turn.
BYTES_PER_WRITE = 2**20
ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    405: {"Allow": "POST"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}

dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


class Reply(NamedTuple):
    pieces: list[bytes]
    headers: list[tuple[bytes, bytes]]


def error_reply(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    printable = message.encode(errors="replace").decode()
    body = dumps({"error": printable})
    return Response(body, status, headers or ERROR_HEADERS.get(status), "application/json")


async def array_items(
    count: int, values_per_item: int, items: Callable[[slice], Any]
) -> list[bytes]:
    """Encodes the inside of a JSON array, given a function that makes any slice of it."""
    pieces = []
    step = max(1, VALUES_PER_PIECE // values_per_item)
    for start in range(0, count, step):
        if start:
            await asyncio.sleep(0)
            pieces.append(b",")
        pieces.append(dumps(items(slice(start, start + step)))[1:-1])
    return pieces


async def send_reply(reply: Reply, send: Send, timeout: float) -> None:
    """Sends a reply as fast as its client reads it, and gives up if a write waits for `timeout`."""
    size = sum(map(len, reply.pieces))
    headers = [*reply.headers, (b"content-length", b"%d" % size)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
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
