"""One serving process: uvicorn, its drain, and its end when inference fails."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from types import FrameType
from typing import NoReturn

import uvicorn
from fastapi.telemetry import TelemetryConfig

from ..http.app import build_app, build_group_app
from ..http.monitoring import LIVE, READY
from ..http.routing import GroupRouter
from ..logs import log, log_event
from ..state import Service
from ..tracing import has_provider, is_left_to_fastapi
from .grouper import Grouper
from .listener import BACKLOG
from .protocol import ConnectionTimeouts, HttpProtocol
from .restart import exit_at_once, restart

# Between the last handshake and closing the socket, for the last requests to be read.
SETTLE_SECONDS = 0.5
# After a failure and that wait, for uploads and replies that are in progress.
FAILURE_GRACE_SECONDS = 1.0
CHECK_SECONDS = 0.1
# At the default of 700, requests in progress set off a collection every few requests.
GC_THRESHOLD = 20_000
NO_TELEMETRY = {"tracing": False, "metrics": False, "logs": False}
UNTRACED_PATHS = (LIVE, READY, "/metrics")


class Server(uvicorn.Server):
    """Drains on SIGTERM: it turns unready, and closes each connection after its reply.

    If its device or its inference thread fails, it ends the process. A supervisor then replaces it,
    and one that has none `restarts_itself`.
    """

    def __init__(
        self,
        service: Service,
        on_drain: Callable[[], None] = lambda: None,
        *,
        restarts_itself: bool = False,
    ) -> None:
        self._service = service
        self._on_drain = on_drain
        self._restarts_itself = restarts_itself
        self._has_failed = False
        self._timeouts = ConnectionTimeouts(service.settings.body_timeout)
        is_traced = _may_have_telemetry()
        telemetry = _telemetry(service.settings.root_path) if is_traced else NO_TELEMETRY
        app = build_app(service, telemetry=telemetry)
        # A group would be one span.
        router = GroupRouter([] if is_traced else app.routes)
        grouper = Grouper(build_group_app(app, router), router.match, self._start_task)
        self._protocol = partial(HttpProtocol, grouper)
        config = uvicorn.Config(
            app,
            http=self._protocol,  # type: ignore[arg-type]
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
        # uvicorn does this too, but only after we say that we are ready.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        gc.freeze()  # The collector need not walk the libraries again in the middle of a request.
        gc.set_threshold(GC_THRESHOLD)
        on_ready()
        self._listener = listener
        self.run([listener])
        if self._notice_failure():  # As it was stopping.
            exit_at_once()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn accepts from a copy, so that it can stop and leave the socket open for a restart.
        self._listener.setblocking(False)
        await super().startup([self._listener.dup()])
        # It runs on through the shutdown.
        self._connection_task = asyncio.create_task(self._manage_connections())

    def _start_task(self, coroutine: Coroutine[None, None, None]) -> None:
        """Starts a task that counts as a request's, and so is waited for when the server stops."""
        tasks = self.server_state.tasks
        task = asyncio.get_running_loop().create_task(coroutine)
        task.add_done_callback(tasks.discard)
        tasks.add(task)

    async def _manage_connections(self) -> None:
        while not self._notice_failure():
            self._timeouts.check(self.server_state.connections)  # type: ignore[arg-type]
            await self._accept_backlog()
            await asyncio.sleep(CHECK_SECONDS)
        await self._end_process()

    def _notice_failure(self) -> bool:
        """Returns whether inference has ever failed, and logs the cause the first time."""
        if not self._has_failed:
            reason = self._service.failure()
            if reason:
                self._has_failed = True
                log_event(logging.ERROR, "inference has failed; ending this worker", reason=reason)
        return self._has_failed

    async def _end_process(self) -> NoReturn:
        try:
            await self._answer_last_requests()
            self._service.finish_prediction_log(FAILURE_GRACE_SECONDS)
            if self._restarts_itself:
                restart(self._listener, self._service.repository, lambda: self.should_exit)
        except Exception:
            log.exception("the server cannot restart")
        exit_at_once()

    async def _answer_last_requests(self) -> None:
        """Stops accepting, and answers every request that has come. No drain can wait for it."""
        self._service.draining = True
        for server in self.servers:
            server.close()
        state = self.server_state
        state.lame_duck = True
        for connection in list(state.connections):
            connection.retire(within=SETTLE_SECONDS)
        await asyncio.sleep(SETTLE_SECONDS)
        if state.tasks:
            await asyncio.wait(state.tasks, timeout=FAILURE_GRACE_SECONDS)
        for task in state.tasks:
            task.cancel()  # The middleware answers it with a 503.
        await asyncio.sleep(CHECK_SECONDS)

    async def _accept_backlog(self) -> None:
        """Accepts every waiting connection. uvloop's one a turn starves health checks in a rush."""
        accepted = []
        # The backlog is empty or closed, or no file descriptor is left.
        with contextlib.suppress(OSError):
            for _ in range(BACKLOG):
                accepted.append(self._listener.accept()[0])
        protocol = partial(self._protocol, self.config, self.server_state, self.lifespan.state)
        connect = partial(asyncio.get_running_loop().connect_accepted_socket, protocol)
        # A client may have left already.
        await asyncio.gather(*map(connect, accepted), return_exceptions=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Starts to stop. uvicorn's raises the signal again later, and so never exits with 0."""
        if self.should_exit:
            self.force_exit = self.force_exit or sig == signal.SIGINT
            return
        self.should_exit = True
        self._service.draining = True
        if sig == signal.SIGTERM:
            seconds = self._service.settings.drain_seconds + SETTLE_SECONDS
            self.config.timeout_lame_duck = seconds  # type: ignore[assignment]
            self._on_drain()


def _telemetry(root_path: str) -> TelemetryConfig:
    """One span a request, and none for a health check or a scrape."""
    untraced = {*UNTRACED_PATHS, *(root_path + path for path in UNTRACED_PATHS)}
    return {"exclude": lambda scope: scope["path"] in untraced, "operation_spans": False}


def _may_have_telemetry() -> bool:
    """Returns whether OpenTelemetry may be set up. FastAPI's check costs 5% of a small request."""
    if has_provider() or is_left_to_fastapi() or "opentelemetry.sdk" in sys.modules:
        return True
    # These name providers of metrics and logs, which are loaded when they are first asked for.
    return any(name.startswith("OTEL_PYTHON_") for name in os.environ)
