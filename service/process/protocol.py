"""uvicorn's HTTP protocol, with a limit on headers, fewer system calls and no timer for each request.

It also declines any offer to upgrade, and answers the request over HTTP/1.1.

Only this module and `server` depend on uvicorn's internals.
"""

import asyncio
from typing import Any, Literal, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 2**20
MAX_HELD_BYTES = (
    2**16
)  # A larger write goes at once, so that a slow client holds back the next one.
INVALID_REQUEST = "Invalid HTTP request received."

Wait = tuple[Literal["next request", "headers", "reading"], object]
"""What a connection is waiting for its client to do, and a value that changes when the client makes progress."""


class HttpProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._buffer, self._header_bytes = _BufferedTransport(transport, self.loop), 0
        super().connection_made(cast(asyncio.Transport, self._buffer))

    def data_received(self, data: bytes) -> None:
        scope = self.scope
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.logger.warning(INVALID_REQUEST)
            self.send_400_response(INVALID_REQUEST)
            return
        if scope is not self.scope or (self.cycle and self.cycle.scope is scope):
            self._header_bytes = 0
            return
        self._header_bytes += len(data)  # All of it went to headers that are still unfinished.
        if self._header_bytes > MAX_HEADER_BYTES:
            self.send_400_response("the headers are too large")

    def _parse(self, data: bytes | memoryview) -> None:
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = memoryview(data)[upgrade.args[0] :]
            self._decline_upgrade()

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting a request that offers an upgrade, since httptools skips the body of one."""
        return True

    def _decline_upgrade(self) -> None:
        """Parses the request's head again without its Upgrade header, so that what follows is read as its body."""
        method, version = self.parser.get_method(), self.parser.get_http_version()
        if method == b"CONNECT":  # It counts as an upgrade whatever its headers are.
            raise httptools.HttpParserError("the server is not a proxy")
        lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(
            self
        )  # After `Connection: close`, the old one reads no more.
        self.parser.set_dangerous_leniencies(
            lenient_data_after_close=True
        )  # As uvicorn sets its own.
        self.parser.feed_data(b"\r\n".join([*lines, b"\r\n"]))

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
        self.is_closing = (
            transport.is_closing
        )  # Called for each request, and `__getattr__` is slow.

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
