"""What a server is made of, and whether it is well."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import AsyncIterator
from logging import INFO
from pathlib import Path

from ..bundle.runtime.device_thread import device_thread
from ..bundle.runtime.devices import choose_device
from .ledger import Ledger
from .logs import event, log
from .metrics import Metrics
from .repository import Repository
from .settings import Settings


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
        self._follower: tuple[threading.Event, threading.Thread] | None = None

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

    def follow_folder(self) -> None:
        """Start to, unless it has. A mounted app is given no lifespan, so requests call this too."""
        if self._follower is None:
            stop = threading.Event()
            self._follower = (
                stop,
                threading.Thread(target=self._watch, args=(stop,), name="highway-folder", daemon=True),
            )
            self._follower[1].start()
            atexit.register(self._stop_following)

    def _stop_following(self) -> None:
        atexit.unregister(self._stop_following)
        if self._follower:
            (stop, thread), self._follower = self._follower, None
            stop.set()
            if not self.trouble():  # Exiting in the middle of a load would abort the process.
                thread.join(self.settings.shutdown_timeout)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.follow_folder()
        try:
            yield
        finally:
            self.flush_meters()
            await asyncio.to_thread(self._stop_following)

    def _watch(self, stop: threading.Event) -> None:
        """Polls, since change notifications do not cross network file systems or some container mounts."""
        while not stop.wait(self.settings.poll_seconds):
            try:
                self.repository.refresh()
            except Exception:
                log.exception("the model folder cannot be read; serving on with what is loaded")
