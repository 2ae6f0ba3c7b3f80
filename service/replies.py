"""Replies that are written by orjson straight from numpy, in pieces when they are large."""

import asyncio
from collections.abc import Callable
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

JSON = b"application/json"
VALUES_A_PIECE = 200_000  # Some milliseconds of encoding, after which other requests get a turn.
BYTES_A_WRITE = 2**20

Headers = list[tuple[bytes, bytes]]


def dumps(content: Any) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


async def array_items(count: int, values_an_item: int, items: Callable[[slice], Any]) -> list[bytes]:
    """The inside of a JSON array, given a function that makes any slice of it."""
    step, pieces = max(1, VALUES_A_PIECE // values_an_item), []
    for start in range(0, count, step):
        if start:
            await asyncio.sleep(0)
            pieces.append(b",")
        pieces.append(dumps(items(slice(start, start + step)))[1:-1])
    return pieces


class Reply(Response):
    """A large one is sent only as fast as its client reads it, and is dropped if the client stops."""

    def __init__(self, pieces: list[bytes], headers: Headers, patience: float) -> None:
        self._pieces, self._patience, self._size = pieces, patience, sum(map(len, pieces))
        self.status_code, self.background = 200, None
        self.raw_headers = [*headers, (b"content-length", b"%d" % self._size)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if self._size <= BYTES_A_WRITE:
            await send({"type": "http.response.body", "body": b"".join(self._pieces)})
            return
        writes = (p[start : start + BYTES_A_WRITE] for p in self._pieces for start in range(0, len(p), BYTES_A_WRITE))
        try:
            for write in writes:
                async with asyncio.timeout(self._patience):
                    await send({"type": "http.response.body", "body": write, "more_body": True})
            async with asyncio.timeout(self._patience):
                await send({"type": "http.response.body", "body": b""})
        except TimeoutError:
            return
