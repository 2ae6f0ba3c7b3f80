"""One serving process: uvicorn, and its drain."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType

import uvicorn

from ..http.app import build_app
from ..state import Service
from .connections import ConnectionTimeouts
from .listener import BACKLOG
from .protocol import HttpProtocol

SETTLE_SECONDS = (
    0.5  # Between the last handshake and closing the socket, for the last requests to be read.
)
CHECK_SECONDS = 0.1
GC_THRESHOLD = (
    20_000  # At the default of 700, requests in progress set off a collection every few requests.
)
NO_TELEMETRY = {"tracing": False, "metrics": False, "logs": False}


class Server(uvicorn.Server):
    """A uvicorn server that drains on SIGTERM: it turns unready, and closes each connection after its reply."""

    def __init__(self, service: Service, on_drain: Callable[[], None] = lambda: None) -> None:
        self._service, self._on_drain = service, on_drain
        self._timeouts = ConnectionTimeouts(service.settings.body_timeout)
        config = uvicorn.Config(
            build_app(service, telemetry=None if _may_have_telemetry() else NO_TELEMETRY),
            http=HttpProtocol,
            ws="none",
            backlog=BACKLOG,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=service.settings.shutdown_timeout,  # type: ignore[arg-type]
        )
        super().__init__(config)

    def serve_on(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        for number in (
            signal.SIGINT,
            signal.SIGTERM,
        ):  # uvicorn does this too, but only after we say ready.
            signal.signal(number, self.handle_exit)
        gc.freeze()  # The collector need not walk the libraries again in the middle of a request.
        gc.set_threshold(GC_THRESHOLD)
        on_ready()
        self._listener = listener
        self.run([listener])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._connection_task = asyncio.create_task(
            self._manage_connections()
        )  # It runs on through the shutdown.

    async def _manage_connections(self) -> None:
        while True:
            self._timeouts.check(self.server_state.connections)  # type: ignore[arg-type]
            await self._accept_backlog()
            await asyncio.sleep(CHECK_SECONDS)

    async def _accept_backlog(self) -> None:
        """Accepts every waiting connection. uvloop accepts one a turn, which starves health checks under overload."""
        accepted = []
        with contextlib.suppress(
            OSError
        ):  # The backlog is empty or closed, or no file descriptor is left.
            for _ in range(BACKLOG):
                accepted.append(self._listener.accept()[0])
        protocol = partial(HttpProtocol, self.config, self.server_state, self.lifespan.state)
        connect = partial(asyncio.get_running_loop().connect_accepted_socket, protocol)
        await asyncio.gather(
            *map(connect, accepted), return_exceptions=True
        )  # A client may have left already.

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again afterwards, so a clean stop exits with 0."""
        if self.should_exit:
            self.force_exit = self.force_exit or sig == signal.SIGINT
            return
        self.should_exit = self._service.draining = True
        if sig == signal.SIGTERM:
            self.config.timeout_lame_duck = self._service.settings.drain_seconds + SETTLE_SECONDS  # type: ignore[assignment]
            self._on_drain()


def _may_have_telemetry() -> bool:
    """Returns whether OpenTelemetry may be configured. FastAPI's own check costs 5% of each small request."""
    return "opentelemetry.sdk" in sys.modules or any("OTEL_" in name for name in os.environ)
