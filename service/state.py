"""`Service`: a server's state and health, and the thread that polls its folder."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import AsyncIterator
from logging import INFO
from pathlib import Path

from ..bundle.runtime.device_thread import device_thread
from ..bundle.runtime.devices import choose_device
from .admission import Memory
from .logs import log, log_event
from .metrics import Metrics
from .metrics_folder import VARIABLE, MetricsFolder
from .repository import Repository
from .settings import Settings


class Service:
    """Construction loads and probes the models, or raises InputError or CheckError."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.settings, self.metrics, self.memory = settings, Metrics(), Memory()
        self.device = choose_device(settings.device)
        log_event(INFO, f"running on {self.device}: {self.device.reason}")
        self.repository = Repository(path, self.device, self.metrics, settings)
        self.draining = False
        self._poller: tuple[threading.Event, threading.Thread] | None = None
        self._metrics_folder = (
            MetricsFolder(Path(folder), self.metrics) if (folder := os.getenv(VARIABLE)) else None
        )
        if self._metrics_folder:
            self.metrics.totals = self._metrics_folder.totals

    def failure(self) -> str | None:
        """Returns why the server is not live, if it is not. Only a restart fixes that."""
        failures = (version.batcher.failure() for version in self.repository.versions())
        return device_thread(self.device).failure(self.settings.inference_timeout) or next(
            filter(None, failures), None
        )

    def why_unready(self) -> str | None:
        if self.draining:
            return "the server is shutting down"
        return self.failure() or (None if any(self.repository.versions()) else "no model is loaded")

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self.start_polling()
        try:
            yield
        finally:
            await asyncio.to_thread(self._stop_polling)

    def start_polling(self) -> None:
        """Starts polling the folder, unless it has. A mounted app gets no lifespan, so requests call this too."""
        if self._poller is None:
            stop = threading.Event()
            thread = threading.Thread(
                target=self._poll, args=(stop,), name="highway-folder", daemon=True
            )
            self._poller = stop, thread
            thread.start()
            atexit.register(self._stop_polling)

    def _stop_polling(self) -> None:
        atexit.unregister(self._stop_polling)
        if self._poller:
            (stop, thread), self._poller = self._poller, None
            stop.set()
            if not self.failure():  # Exiting in the middle of a load would abort the process.
                thread.join(self.settings.shutdown_timeout)

    def _poll(self, stop: threading.Event) -> None:
        """Polls the folder, since change notifications do not cross network file systems or some mounts."""
        while not stop.wait(self.settings.poll_seconds):
            self._save_metrics()
            try:
                self.repository.refresh()
            except Exception:
                log.exception("the model folder cannot be read; serving on with what is loaded")
        self._save_metrics()

    def _save_metrics(self) -> None:
        if self._metrics_folder:
            with contextlib.suppress(
                OSError
            ):  # A full or missing folder fails a scrape, and nothing else.
                self._metrics_folder.save()
