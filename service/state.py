"""`Service`: a server's state and health, and the thread that polls its folder."""

import asyncio
import atexit
import contextlib
import logging
import os
import threading
from collections.abc import AsyncIterator
from pathlib import Path

from ..bundle.runtime.device_thread import device_thread
from ..bundle.runtime.devices import choose_device
from .admission import Memory
from .loader import Loader
from .logs import log, log_event
from .metrics import Metrics, MetricsFolder
from .repository import Repository
from .settings import Settings

# The name that prometheus_client gives a folder that workers share.
METRICS_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


class Service:
    """Construction loads and probes the models, or raises InputError or CheckError."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.memory = Memory()
        self.device = choose_device(settings.device)
        log_event(logging.INFO, f"running on {self.device}: {self.device.reason}")
        self.repository = Repository(path, Loader(self.device, self.metrics, settings), settings)
        self.draining = False
        self._poller: tuple[threading.Event, threading.Thread] | None = None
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
        if self.draining:
            return "the server is shutting down"
        if any(self.repository.versions()):
            return self.failure()
        return self.failure() or "no model is loaded"

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self.start_polling()
        try:
            yield
        finally:
            await asyncio.to_thread(self._stop_polling)

    def start_polling(self) -> None:
        """Starts polling, unless it has. A mounted app gets no lifespan, so requests call this."""
        if self._poller:
            return
        stop = threading.Event()
        thread = threading.Thread(target=self._poll, args=[stop], name="highway-poll", daemon=True)
        self._poller = stop, thread
        thread.start()
        atexit.register(self._stop_polling)

    def _stop_polling(self) -> None:
        atexit.unregister(self._stop_polling)
        if not self._poller:
            return
        stop, thread = self._poller
        self._poller = None
        stop.set()
        # Exiting in the middle of a load would abort the process.
        if not self.failure():
            thread.join(self.settings.shutdown_timeout)

    def _poll(self, stop: threading.Event) -> None:
        """Polls the folder, since change notifications do not cross network file systems."""
        while not stop.wait(self.settings.poll_seconds):
            self._save_metrics()
            try:
                self.repository.refresh()
            except Exception:
                log.exception("the model folder cannot be read; serving on with what is loaded")
        self._save_metrics()

    def _save_metrics(self) -> None:
        if self._metrics_folder:
            # A full or missing folder fails a scrape, and nothing else.
            with contextlib.suppress(OSError):
                self._metrics_folder.save()
