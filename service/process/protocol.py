"""uvicorn's HTTP protocol, with a limit on headers, fewer system calls and no timer a request.

It gives requests for inference to the `Grouper`, and writes the replies of those that it groups. It
also declines any offer to upgrade, and answers the request over HTTP/1.1.

A client that closes its own side of the connection before the reply counts as having left.

Only this module and `server` depend on uvicorn's internals.
"""

import asyncio
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from ..admission import BYTES_PER_SLOT
from ..http.groups import Member
from ..http.replies import CLOSE_HEADER, Header, Headers, Reply
from .grouper import Grouper

MAX_HEADER_BYTES = 2**20
# A larger write goes at once, so that a slow client holds back the next one.
MAX_HELD_BYTES = 2**16
# Longer than a load balancer's usual 60, so that it never reuses a connection as we close it.
KEEP_ALIVE_SECONDS = 75
CACHED_HEADS = 64
INVALID_REQUEST = "Invalid HTTP request received."


class Wait(NamedTuple):
    """What a connection is waiting for its client to do."""

    kind: Literal["next request", "headers", "reading"]
    progress: object
    """It changes when the client makes progress."""


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, grouper: Grouper, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._grouper = grouper

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._buffer = _BufferedTransport(transport, self.loop)
        self._header_bytes = 0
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
        """Keeps uvicorn from starting a request that offers one, whose body httptools skips."""
        return True

    def _decline_upgrade(self) -> None:
        """Parses the head again without its Upgrade header, so that the body is read too."""
        method = self.parser.get_method()
        version = self.parser.get_http_version()
        if method == b"CONNECT":  # It counts as an upgrade whatever its headers are.
            raise httptools.HttpParserError("the server is not a proxy")
        lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        # After `Connection: close`, the old parser reads no more.
        self.parser = httptools.HttpRequestParser(self)
        # As uvicorn sets its own.
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self.parser.feed_data(b"\r\n".join([*lines, b"\r\n"]))

    def on_headers_complete(self) -> None:
        """Gives the `Grouper` a POST for inference, unless it is pipelined behind another."""
        parser = self.parser
        target = self._grouper.find_target(self.url)
        is_plain_post = parser.get_method() == b"POST" and parser.get_http_version() == "1.1"
        is_pipelined = self.cycle is not None and not self.cycle.response_complete
        if not (target and is_plain_post) or is_pipelined or parser.should_upgrade():
            super().on_headers_complete()
            return
        scope = cast(Scope, self.scope)
        scope.update(target)
        member = _Member(scope)
        member.scope = scope
        member.connection = self
        member.keep_alive = parser.should_keep_alive() and time.monotonic() < self.deadline
        self.cycle = member  # type: ignore[assignment]
        self._grouper.add(member)

    def start_alone(self, member: "_Member") -> None:
        """Starts a request as uvicorn would have, with what has happened to it since."""
        cycle = RequestResponseCycle(
            scope=member.scope,  # type: ignore[arg-type]
            transport=self.transport,
            flow=self.flow,
            logger=self.logger,
            access_logger=self.access_logger,
            access_log=self.access_log,
            default_headers=self.server_state.default_headers,
            message_event=asyncio.Event(),
            expect_100_continue=member.headers.get(b"expect", b"").lower() == b"100-continue",
            keep_alive=member.keep_alive,
            on_response=self.on_response_complete,
        )
        cycle.body += member.body
        cycle.more_body = member.more_body
        cycle.disconnected = member.disconnected
        if cycle.body or not cycle.more_body:
            cycle.message_event.set()
        if self.cycle.scope is cycle.scope:
            self.cycle = cycle
        self._start_asgi_task(cycle, self.app)

    def finish_reply(self, content: bytes, keep_alive: bool) -> None:
        self._buffer.write_at_once(content)
        if not keep_alive:
            self.transport.close()
        self._start_next_request()

    def on_response_complete(self) -> None:
        if len(self.tasks) == 1:  # There is no other reply to wait for.
            self._buffer.flush()
        self._start_next_request()

    def _start_next_request(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        else:
            # As uvicorn does, but for the keep-alive timer, whose job `ConnectionTimeouts` has.
            self.server_state.total_requests += 1
            if not self.transport.is_closing():
                self.flow.resume_reading()

    def waiting_for(self) -> Wait | None:
        """Returns None while the app has the request."""
        request = self.cycle
        unsent = self.transport.get_write_buffer_size()
        if unsent:
            return Wait("reading", (request, unsent))
        if request and not request.response_complete:
            return None
        if request and request.scope is self.scope:
            return Wait("next request", request)
        return Wait("headers", request)


class _Member(Member):
    """Stands in for a `RequestResponseCycle`, which takes long to make, until one is needed."""

    connection: HttpProtocol
    # What uvicorn's protocol reads and writes in a cycle.
    keep_alive: bool
    body = b""
    more_body = True
    disconnected = False
    response_started = False
    response_complete = False
    message_event = asyncio.Event()
    """Nothing waits for it."""

    def is_ready(self) -> bool:
        if self.more_body or len(self.body) >= BYTES_PER_SLOT:
            return False
        return not (self.disconnected or self.connection.flow.write_paused)

    def respond(self, reply: Reply) -> None:
        """Writes the bytes that a cycle's `send` would, in a fraction of its time."""
        self.response_started = True
        self.response_complete = True
        self.body = b""  # The connection keeps its last cycle.
        connection = self.connection
        del self.connection
        keep_alive = self.keep_alive
        default_headers = connection.server_state.default_headers
        head = _head(reply.status, reply.headers, self.shared_headers, keep_alive, *default_headers)
        body = b"".join(reply.pieces)
        connection.finish_reply(head % (len(body), self.id, body), keep_alive)

    def start_alone(self) -> None:
        self.connection.start_alone(self)

    def has_left(self) -> bool:
        return self.disconnected


@lru_cache(CACHED_HEADS)
def _head(status: int, own: Headers, shared: Headers, keep_alive: bool, *default: Header) -> bytes:
    """Returns a template of a reply, which takes its length, its request's id and its body."""
    if not keep_alive:
        shared = (*shared, CLOSE_HEADER)
    before = STATUS_LINE[status] + _lines((*default, *own))
    return before + b"content-length: %d\r\nx-request-id: %b\r\n" + _lines(shared) + b"\r\n%b"


def _lines(headers: Headers) -> bytes:
    """Returns headers as lines of a template."""
    return b"".join([b"%b: %b\r\n" % header for header in headers]).replace(b"%", b"%%")


class ConnectionTimeouts:
    """Closes connections that stall where the app cannot see: idle, in headers or in a reply."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._interval = min(1.0, timeout / 10)
        self._next_check = 0.0
        self._waits: dict[tuple[HttpProtocol, Wait], float] = {}
        """Since when each connection has been waiting for its client."""

    def check(self, connections: Iterable[HttpProtocol]) -> None:
        now = time.monotonic()
        if now < self._next_check:
            return
        self._next_check = now + self._interval
        earlier = self._waits
        self._waits = {}
        for connection in list(connections):
            wait = connection.waiting_for()
            if wait is None:
                continue
            since = earlier.get((connection, wait), now)
            timeout = KEEP_ALIVE_SECONDS if wait.kind == "next request" else self._timeout
            if now - since < timeout:
                self._waits[connection, wait] = since
            else:
                # `close` would wait for the client to read what is buffered.
                connection.transport.abort()


class _BufferedTransport:
    """Holds small writes until the event loop's next turn.

    A reply's head and body then go in one packet. And a batch's replies are all made before any is
    sent, which is about 15% quicker than a system call after each, since that leaves the
    processor's caches cold.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._pending: list[bytes] = []
        # It is called for each request, and `__getattr__` is slow.
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        self._pending.append(data)
        if len(data) > MAX_HELD_BYTES:
            self.flush()
        elif len(self._pending) == 1:
            self._loop.call_soon(self.flush)

    def write_at_once(self, data: bytes) -> None:
        if self._pending:
            self.flush()
        if not self.is_closing():
            self._transport.write(data)

    def flush(self) -> None:
        pending = self._pending
        if pending:
            self._pending = []
            if not self.is_closing():
                self._transport.writelines(pending)

    def close(self) -> None:
        self.flush()
        self._transport.close()
