"""What a server is made of, and whether it is well."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator
from logging import INFO
from pathlib import Path

from ..bundle.devices import choose_device
from ..bundle.threads import device_thread
from .ledger import Ledger
from .logs import event, log
from .metrics import Metrics
from .repository import Repository
from .settings import Settings

FLUSH_SECONDS = 0.25


class Service:
    """Construction loads and probes the models, or raises InputError or CheckError."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.ledger = Ledger(self.metrics, settings.access_log)
        self.device = choose_device(settings.device)
        event(INFO, f"running on {self.device}: {self.device.reason}")
        self.repository = Repository(path, self.device, self.metrics, settings)
        self.draining = False
        self.buffered_bytes = 0
        """The bodies and replies of the requests in progress."""

    def trouble(self) -> str | None:
        """What only a restart would mend."""
        broken = (served.batcher.trouble for served in self.repository.versions())
        return device_thread(self.device).trouble(self.settings.inference_timeout) or next(filter(None, broken), None)

    def why_unready(self) -> str | None:
        if self.draining:
            return "the server is shutting down"
        return self.trouble() or (None if any(self.repository.versions()) else "no model is loaded")

    def flush_meters(self) -> None:
        self.ledger.flush()
        for model in self.repository.models.values():
            for served in model.served.values():
                served.meter.flush(keep=served is model.newest)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stop = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(stop,), name="highway-folder", daemon=True)
        watcher.start()
        flusher = asyncio.create_task(self._keep_flushing())
        try:
            yield
        finally:
            stop.set()
            flusher.cancel()
            self.flush_meters()
            if not self.trouble():  # Exiting in the middle of a load would abort the process.
                await asyncio.to_thread(watcher.join, self.settings.shutdown_timeout)

    def _watch(self, stop: threading.Event) -> None:
        """Polls, since change notifications do not cross network file systems or some container mounts."""
        while not stop.wait(self.settings.poll_seconds):
            try:
                self.repository.refresh()
            except Exception:
                log.exception("the model folder cannot be read; serving on with what is loaded")

    async def _keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            self.flush_meters()
