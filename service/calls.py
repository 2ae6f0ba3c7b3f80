"""One request on its way through the server. Both protocols share these steps, and so their limits."""

import asyncio
import contextlib
import gzip
import io
import time
import zlib

from starlette.types import Receive, Scope

from ..core.errors import first_line, quoted
from ..core.types import Array
from .batching import Job, Outputs
from .errors import BadRequest, ClientLeft, TooLarge, TooSlow, Unavailable, UnsupportedEncoding
from .repository import Served
from .state import Service

CALL = "highwaynet.call"  # Its key in the ASGI scope.
JSON_BYTES = 12  # About what a float32 takes in JSON, with its comma.
WATCH_SECONDS = 0.05  # A request that is answered sooner than this is spared the cost of being watched.


class Call:
    __slots__ = ("_began", "_queued", "_reader", "_receive", "_reserved", "_watcher", "headers", "model", "service")

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        self.service, self._receive = service, receive
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.model = ""
        """The name of the model that it reached, for metrics and logs."""
        self._began, self._reserved = time.monotonic(), 0
        self._reader: asyncio.Task[object] | None = None
        """The request's task, while it waits for the body."""
        self._queued: tuple[Served, Job] | None = None
        self._watcher: asyncio.Task[None] | None = None

    def find(self, name: str | None, version: str | None) -> Served:
        served = self.service.repository.find(name, version)
        self.model = served.name
        return served

    async def body(self) -> bytes:
        """Whatever its Content-Type, since curl and tritonclient do not send JSON's."""
        settings = self.service.settings
        self._check_size(int(self.headers.get(b"content-length", 0)))
        encoding = self.headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
        if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
            raise UnsupportedEncoding(f"Content-Encoding {quoted(encoding)} is not supported; use gzip or deflate")
        chunks, size, more = [], 0, True
        self._reader = task = asyncio.current_task()
        try:
            while more:
                message = await self._receive()
                if message["type"] == "http.disconnect":
                    raise ClientLeft("the client left")
                chunks.append(chunk := message.get("body", b""))
                size, more = size + len(chunk), message.get("more_body", False)
                self._check_size(size)
                self.reserve(len(chunk))
        except asyncio.CancelledError:
            if self._reader or not task or task.uncancel():  # It was not `look_in` alone that cancelled.
                raise
            raise TooSlow(f"the body took more than {settings.body_timeout:g} s to arrive") from None
        finally:
            self._reader = None
        body = b"".join(chunks)
        if encoding != "identity":
            body = await asyncio.to_thread(_decompress, body, encoding, settings.max_body_bytes + 1)
            self._check_size(len(body))
            self.reserve(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > (limit := self.service.settings.max_body_bytes):
            raise TooLarge(f"the body is over the limit of {limit} bytes; send fewer rows a request")

    def admit(self, rows: int, reply_bytes_a_row: int) -> None:
        """Refuse what is too large before any work is spent on it."""
        settings = self.service.settings
        if rows > settings.max_rows:
            raise TooLarge(f"the request has {rows} rows, and the limit is {settings.max_rows}; send several")
        if rows * reply_bytes_a_row > settings.max_reply_bytes:
            raise TooLarge(
                f"the reply would be over the limit of {settings.max_reply_bytes} bytes; ask for less of the gates, "
                f"or send at most {settings.max_reply_bytes // reply_bytes_a_row} rows a request"
            )
        self.reserve(rows * reply_bytes_a_row)

    def reserve(self, size: int) -> None:
        """Count memory that the request is about to hold."""
        service = self.service
        others = service.buffered_bytes - self._reserved
        if others and service.buffered_bytes + size > service.settings.max_buffered_bytes:
            raise Unavailable("the server is overloaded: it holds too many large requests; try again shortly")
        service.buffered_bytes += size
        self._reserved += size

    def release(self) -> None:
        self.service.buffered_bytes -= self._reserved

    async def infer(self, served: Served, rows: Array, outputs: tuple[str, ...]) -> Outputs:
        self._queued = served, (job := served.batcher.submit(rows, outputs))
        try:
            return await job.answer
        finally:
            self._queued = None
            if self._watcher:
                self._watcher.cancel()

    def look_in(self) -> None:
        """Called every WATCH_SECONDS, to end a wait that should not go on."""
        now = time.monotonic()
        if self._reader and now - self._began > self.service.settings.body_timeout:
            self._reader.cancel()
            self._reader = None
        if self._queued and not self._watcher and now - self._queued[1].queued_at >= WATCH_SECONDS:
            self._watcher = asyncio.create_task(self._watch(*self._queued))

    async def _watch(self, served: Served, job: Job) -> None:
        """Give a job up if its client leaves, if it waits too long to start, or if it never could finish."""
        limit = self.service.settings.queue_timeout
        while not job.answer.done():
            if trouble := self.service.trouble():
                served.batcher.withdraw(job, Unavailable(trouble))
            elif not job.taken and time.monotonic() - job.queued_at >= limit:
                reason = f"the server is overloaded: the request waited {limit:g} s in the queue; try again shortly"
                served.batcher.withdraw(job, Unavailable(reason))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2 * WATCH_SECONDS):
                    if (await self._receive())["type"] == "http.disconnect":
                        served.batcher.withdraw(job, ClientLeft("the client left"))
                    await asyncio.sleep(WATCH_SECONDS)  # Some middleware answers at once, with the body again.


def _decompress(body: bytes, encoding: str, most: int) -> bytes:
    try:
        if encoding != "deflate":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)
        content = (stream := zlib.decompressobj()).decompress(body, most)
        if not stream.eof and len(content) < most:
            raise EOFError("it ends early")
        return content
    except (OSError, EOFError, zlib.error) as error:
        raise BadRequest(f"the body is not valid {encoding}: {first_line(error)}") from None
