"""uvicorn's HTTP protocol, with a limit on headers, fewer system calls and no timer for each request.

Only this module and `server` depend on uvicorn's internals.
"""

import asyncio
from typing import Any, Literal, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 2**20
MAX_HELD_BYTES = 2**16  # A larger write goes at once, so that a slow client holds back the next one.

Wait = tuple[Literal["next request", "headers", "reading"], object]
"""What a connection is waiting for its client to do, and a value that changes when the client makes progress."""


class HttpProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._buffer, self._header_bytes = _BufferedTransport(transport, self.loop), 0
        super().connection_made(cast(asyncio.Transport, self._buffer))

    def data_received(self, data: bytes) -> None:
        scope = self.scope
        super().data_received(data)
        if scope is not self.scope or (self.cycle and self.cycle.scope is scope):
            self._header_bytes = 0
            return
        self._header_bytes += len(data)  # All of it went to headers that are still unfinished.
        if self._header_bytes > MAX_HEADER_BYTES:
            self.send_400_response("the headers are too large")

    def on_response_complete(self) -> None:
        if len(self.tasks) == 1:  # There is no other reply to wait for.
            self._buffer.flush()
        if self.pipeline:
            super().on_response_complete()
        else:  # As uvicorn does, but for the keep-alive timer, whose job `ConnectionTimeouts` has.
            self.server_state.total_requests += 1
            if not self.transport.is_closing():
                self.flow.resume_reading()

    def waiting_for(self) -> Wait | None:
        """Returns None while the app has the request."""
        request = self.cycle
        if unsent := self.transport.get_write_buffer_size():
            return "reading", (request, unsent)
        if request and not request.response_complete:
            return None
        return "next request" if request and request.scope is self.scope else "headers", request


class _BufferedTransport:
    """Holds small writes until the event loop's next turn.

    A reply's head and body then go in one packet. And a batch's replies are all made before any is sent, which is
    about 15% quicker than a system call after each, since that leaves the processor's caches cold.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._pending: list[bytes] = []
        self.is_closing = transport.is_closing  # Called for each request, and `__getattr__` is slow.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        self._pending.append(data)
        if len(data) > MAX_HELD_BYTES:
            self.flush()
        elif len(self._pending) == 1:
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        if pending and not self.is_closing():
            self._transport.writelines(pending)

    def close(self) -> None:
        self.flush()
        self._transport.close()
