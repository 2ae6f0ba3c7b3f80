"""uvicorn's HTTP protocol, with one packet for a small reply and no timer for each request.

This is the only module that depends on uvicorn's internals.
"""

import asyncio
from typing import Any, Literal, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

OK = b"HTTP/1.1 200 "

Wait = tuple[Literal["next request", "headers", "reading"], object]
"""What a connection is waiting for its client to do, and a value that changes when the client makes progress."""


class HttpProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._joining = _JoiningTransport(transport)
        super().connection_made(cast(asyncio.Transport, self._joining))

    def on_response_complete(self) -> None:
        self._joining.flush()  # A reply to HEAD has no body.
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
        else:  # As uvicorn does, but for the keep-alive timer, whose job `ConnectionTimeouts` has.
            self.server_state.total_requests += 1
            self.flow.resume_reading()

    def waiting_for(self) -> Wait | None:
        """Returns None while the app has the request."""
        request = self.cycle
        if unsent := self.transport.get_write_buffer_size():
            return "reading", (request, unsent)
        if request and not request.response_complete:
            return None
        return "next request" if request and request.scope is self.scope else "headers", request


class _JoiningTransport:
    """Holds a reply's head until the next write, since each write is a system call and a packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing  # Called for each request, and `__getattr__` is slow.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if head := self._head:
            self._head = b""
            self._transport.writelines((head, data))
        elif data.startswith(OK):
            self._head = data
        else:
            self._transport.write(data)

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()
