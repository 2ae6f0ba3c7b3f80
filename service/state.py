"""`Service`: a server's state and health."""

import asyncio
import atexit
import contextlib
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from types import FrameType
from typing import TypeVar

from ..bundle.runtime.device_thread import device_thread
from ..bundle.runtime.devices import choose_device
from ..core.errors import InputError, counted
from .admission import Memory
from .loader import Loader
from .logs import log_event
from .metrics import Metrics, MetricsFolder
from .poller import Poller
from .prediction_log import PredictionLog
from .repository import Repository
from .settings import Settings
from .tracing import flush_traces, has_provider, start_tracing

Value = TypeVar("Value")

# The name that prometheus_client gives a folder that workers share.
METRICS_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
HOLDS_READINESS = (
    "the server is not ready until this model has a default version; "
    "mend it, delete it, or set HIGHWAY_STRICT_READINESS=false"
)


class Service:
    """Construction loads and probes the models, or raises InputError or CheckError.

    Readiness waits for every model in the folder. A worker that replaces another is given
    `awaited`, the only models that it may wait for, since others may have been added since.
    """

    def __init__(
        self, path: Path, settings: Settings, awaited: frozenset[str] | None = None
    ) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.memory = Memory()
        self.device = choose_device(settings.device)
        log_event(logging.INFO, f"running on {self.device}: {self.device.reason}")
        self._prediction_log = None
        if settings.prediction_log:
            share = settings.prediction_log_share or 1
            self._prediction_log = PredictionLog(settings.prediction_log, share, self.metrics)
        loader = Loader(self.device, self.metrics, settings, self._prediction_log)
        self.repository = Repository(path, loader, settings, awaited)
        if settings.strict_readiness:
            for name in sorted(self.repository.awaited):
                log_event(logging.WARNING, HOLDS_READINESS, model=name)
        self.draining = False
        self._poller: Poller | None = None
        self._has_lifespan = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._metrics_folder = None
        folder = os.getenv(METRICS_FOLDER_VARIABLE)
        if folder:
            self._metrics_folder = MetricsFolder(Path(folder), self.metrics)
            self.metrics.all_snapshots = self._metrics_folder.all_snapshots

    def failure(self) -> str | None:
        """Returns why the server is not live, if it is not. Only a restart fixes that."""
        failure = device_thread(self.device).failure(self.settings.inference_timeout)
        for version in self.repository.versions():
            failure = failure or version.batcher.failure()
        return failure

    def why_unready(self) -> str | None:
        """Returns why not even a loaded version is ready, if that is so."""
        if self.draining:
            return "the server is shutting down"
        return self.failure()

    def why_server_unready(self) -> str | None:
        """Returns why the server as a whole is not ready. It names no model, as anyone may ask."""
        reason = self.why_unready()
        if reason:
            return reason
        awaited = self.repository.awaited
        if awaited and self.settings.strict_readiness:
            models = counted(len(awaited), "model")
            return f"{models} found at the start cannot be served yet; the log says which, and why"
        if not any(self.repository.versions()):
            return "no model is loaded"
        if not any(model.default for model in self.repository.models.values()):
            return "no model has a default version"
        return None

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        start_tracing()
        self._has_lifespan = True
        self.start()
        try:
            yield
        finally:
            await asyncio.to_thread(self._stop)

    def start(self) -> None:
        """Starts the threads, once. A mounted app gets no lifespan, so requests call this."""
        if self._poller:
            return
        self._loop = asyncio.get_running_loop()
        try:
            start_tracing()
        except InputError as error:
            log_event(logging.ERROR, "no traces are sent", reason=str(error))
        self._poller = Poller(self.repository, self.settings.poll_seconds, self._on_poll)
        self._poller.start()
        if self._prediction_log:
            self._prediction_log.start()
        atexit.register(self._stop)
        if not self._has_lifespan and (self._prediction_log or has_provider()):
            _call_on_sigterm(self._loop, self._flush)

    async def on_event_loop(self, work: Coroutine[None, None, Value]) -> Value:
        """Awaits work on the loop that has the requests, whichever thread asks for it."""
        loop = self._loop
        if loop and loop.is_running() and loop is not asyncio.get_running_loop():
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
        return await work

    def finish_prediction_log(self, timeout: float) -> None:
        if self._prediction_log:
            self._prediction_log.stop(timeout)

    def _flush(self) -> None:
        self.finish_prediction_log(self.settings.shutdown_timeout)
        flush_traces()

    def _stop(self) -> None:
        atexit.unregister(self._stop)
        if not self._poller:
            return
        poller = self._poller
        self._poller = None
        self._flush()
        # Exiting in the middle of a load would abort the process. On a failed device, none ends.
        poller.stop(0 if self.failure() else self.settings.shutdown_timeout)

    def _on_poll(self) -> None:
        if self._prediction_log:
            self._prediction_log.report_drops_now_and_then()
        if self._metrics_folder:
            # A full or missing folder fails a scrape, and nothing else.
            with contextlib.suppress(OSError):
                self._metrics_folder.save()


def _call_on_sigterm(loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
    """Adds to the handler of whatever runs the app. uvicorn then ends with no call to `atexit`."""
    servers_handler = signal.getsignal(signal.SIGTERM)
    if not callable(servers_handler) or threading.current_thread() is not threading.main_thread():
        return

    def handle(number: int, frame: FrameType | None) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(callback)
        servers_handler(number, frame)

    signal.signal(signal.SIGTERM, handle)
