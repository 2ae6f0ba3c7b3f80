"""uvicorn's HTTP protocol, with a limit on headers, fewer system calls and no timer a request.

It gives the small requests of one turn of the event loop to the app as groups. It also declines any
offer to upgrade, and answers the request over HTTP/1.1.

Only this module and `server` depend on uvicorn's internals.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

import httptools
from starlette.types import ASGIApp, Message
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from ..admission import BYTES_PER_SLOT
from ..http.groups import MEMBERS, Member
from ..http.replies import Reply

MAX_HEADER_BYTES = 2**20
# A larger write goes at once, so that a slow client holds back the next one.
MAX_HELD_BYTES = 2**16
# Longer than a load balancer's usual 60, so that it never reuses a connection as we close it.
KEEP_ALIVE_SECONDS = 75
# More share little more work, and the first would wait longer for the last to be decoded.
MAX_MEMBERS = 64
CACHED_HEADS = 64
REPLY = b"%bcontent-length: %d\r\nx-request-id: %b\r\n%b%b\r\n%b"
INVALID_REQUEST = "Invalid HTTP request received."


class Wait(NamedTuple):
    """What a connection is waiting for its client to do."""

    kind: Literal["next request", "headers", "reading"]
    progress: object
    """It changes when the client makes progress."""


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, grouper: "Grouper", *arguments: Any, **keywords: Any) -> None:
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

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        scope = cycle.scope
        if scope["method"] == "POST" and self._grouper.takes_path(scope["path"]):
            self._grouper.add(_Member(self, cycle))
        else:
            self.start_alone(cycle)

    def start_alone(self, cycle: RequestResponseCycle) -> None:
        super()._start_asgi_task(cycle, self.app)

    def finish_reply(self, content: bytes, keep_alive: bool) -> None:
        self._buffer.write_at_once(content)
        if not keep_alive:
            self.transport.close()
        self.on_response_complete()

    def on_response_complete(self) -> None:
        if len(self.tasks) == 1:  # There is no other reply to wait for.
            self._buffer.flush()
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
    __slots__ = ("connection", "cycle", "shared_lines")
    shared_lines: bytes
    """The headers that the app gives to every reply in its group."""

    def __init__(self, connection: HttpProtocol, cycle: RequestResponseCycle) -> None:
        Member.__init__(self, cycle.scope)  # type: ignore[arg-type]
        self.connection = connection
        self.cycle = cycle

    def is_ready(self) -> bool:
        """Returns whether its small, plain body has arrived, and its client is reading replies."""
        cycle = self.cycle
        if cycle.more_body or len(cycle.body) >= BYTES_PER_SLOT:
            return False
        if cycle.disconnected or cycle.flow.write_paused or cycle.waiting_for_100_continue:
            return False
        has_repeated_header = len(self.headers) < len(cycle.scope["headers"])  # type: ignore[arg-type]
        return not (has_repeated_header or b"content-encoding" in self.headers)

    def respond(self, reply: Reply) -> None:
        """Writes the bytes that the cycle's `send` would, in a fifth of its time."""
        cycle = self.cycle
        cycle.response_started = True
        cycle.response_complete = True
        body = b"".join(reply.pieces)
        content = REPLY % (
            _first_lines(reply.status, *cycle.default_headers, *reply.headers),
            len(body),
            self.id,
            self.shared_lines,
            b"" if cycle.keep_alive else b"connection: close\r\n",
            body,
        )
        self.connection.finish_reply(content, cycle.keep_alive)

    def start_alone(self) -> None:
        self.connection.start_alone(self.cycle)

    def has_left(self) -> bool:
        return self.cycle.disconnected


class Grouper:
    """Sorts the requests of one turn of the event loop into groups. None waits for another."""

    def __init__(self, app: ASGIApp, takes_path: Callable[[str], bool]) -> None:
        self._app = app
        self.takes_path = takes_path
        self._arrivals: list[_Member] = []

    def add(self, member: _Member) -> None:
        if not self._arrivals:
            _start_task(member.connection, self._answer_arrivals())
        self._arrivals.append(member)

    async def _answer_arrivals(self) -> None:
        groups = self._take_groups()
        while len(groups) > 1:
            _start_task(groups[1][0].connection, self._call_app(groups.pop(1)))
        if groups:
            await self._call_app(groups.pop())

    def _take_groups(self) -> list[list[_Member]]:
        """Returns the arrivals that can be grouped, and starts the others alone."""
        alike: dict[tuple[str, bytes | None], list[_Member]] = defaultdict(list)
        arrivals = self._arrivals
        self._arrivals = []
        for member in arrivals:
            if member.is_ready():
                # CORS gives all of a group's replies the headers for one origin.
                alike[member.cycle.scope["path"], member.headers.get(b"origin")].append(member)
            else:
                member.start_alone()
        groups = []
        for members in alike.values():
            for start in range(0, len(members), MAX_MEMBERS):
                groups.append(members[start : start + MAX_MEMBERS])
        return groups

    async def _call_app(self, members: list[_Member]) -> None:
        async def share_headers(start: Message) -> None:
            lines = _lines(start["headers"])
            for member in members:
                member.shared_lines = lines

        for member in members:
            member.body = bytes(member.cycle.body)
        first = members[0].cycle
        # A copy, since the app writes in it, and the first member may yet go alone.
        await self._app({**first.scope, MEMBERS: members}, first.receive, share_headers)  # type: ignore[arg-type]


def _start_task(connection: HttpProtocol, coroutine: Any) -> None:
    """Starts a task that the server waits for when it stops."""
    task = connection.loop.create_task(coroutine)
    task.add_done_callback(connection.tasks.discard)
    connection.tasks.add(task)


@lru_cache(CACHED_HEADS)
def _first_lines(status: int, *headers: tuple[bytes, bytes]) -> bytes:
    return STATUS_LINE[status] + _lines(headers)


def _lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])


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
        self._pending.append(data)
        self.flush()

    def flush(self) -> None:
        pending = self._pending
        if pending:
            self._pending = []
            if not self.is_closing():
                self._transport.writelines(pending)

    def close(self) -> None:
        self.flush()
        self._transport.close()
