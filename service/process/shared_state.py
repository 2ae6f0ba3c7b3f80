"""The little that workers share, through a pipe to their supervisor: their counts, and the default model."""

import contextlib
import signal
import threading
import time
from multiprocessing.connection import Connection

from ..metrics import Counts, add_counts, increase_since
from ..state import Service

SYNC_SECONDS = 0.05


class SharedState:
    """The supervisor's side. It keeps the counts of workers that have died, so the totals never fall."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: Counts = {}
        self._default_model: str | None = None

    def serve(self, pipe: Connection) -> None:
        """Answers one worker, on a thread, until it exits."""
        threading.Thread(
            target=self._answer, args=(pipe,), name="highway-worker-pipe", daemon=True
        ).start()

    def _answer(self, pipe: Connection) -> None:
        with pipe, contextlib.suppress(EOFError, OSError):
            while True:
                increase, default_model, wants_totals = pipe.recv()
                with self._lock:
                    add_counts(self._totals, increase)
                    self._default_model = self._default_model or default_model
                    totals = (
                        {kind: series.copy() for kind, series in self._totals.items()}
                        if wants_totals
                        else None
                    )
                pipe.send((totals, self._default_model))


class SupervisorLink:
    """A worker's side. It also stops a worker whose supervisor was killed, which would otherwise hold the port."""

    def __init__(self, pipe: Connection, service: Service) -> None:
        self._pipe, self._service = pipe, service
        self._lock = threading.Lock()
        self._sent: Counts = {}

    def start(self) -> None:
        self._sync()  # A replacement must know the default model before it takes a request.
        self._service.metrics.totals = lambda: self._sync(wants_totals=True)
        threading.Thread(
            target=self._sync_forever, name="highway-supervisor-pipe", daemon=True
        ).start()

    def _sync_forever(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                time.sleep(SYNC_SECONDS)
                self._sync()
        signal.raise_signal(signal.SIGTERM)

    def _sync(self, *, wants_totals: bool = False) -> Counts:
        repository = self._service.repository
        with self._lock:
            counts = self._service.metrics.snapshot()
            self._pipe.send((increase_since(self._sent, counts), repository.default, wants_totals))
            self._sent = counts
            totals, default_model = self._pipe.recv()
        if default_model:
            repository.default = default_model
        return totals or {}
