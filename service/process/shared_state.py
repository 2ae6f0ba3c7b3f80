"""What workers share through a pipe to their supervisor: their counts, and the default model."""

import contextlib
import signal
import threading
import time
from multiprocessing.connection import Connection

from ..metrics import Counts, add_up
from ..state import Service

SYNC_SECONDS = 0.05


class SharedState:
    """The supervisor's side. It keeps the counts of dead workers, so the totals never fall."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._snapshots: dict[Connection, Counts] = {}
        self._of_dead_workers: Counts = {}
        self._default_model: str | None = None

    def serve(self, pipe: Connection) -> None:
        """Answers one worker, on a thread, until it exits."""
        threading.Thread(target=self._answer, args=[pipe], name="highway-pipe", daemon=True).start()

    def _answer(self, pipe: Connection) -> None:
        with pipe, contextlib.suppress(EOFError, OSError):
            while True:
                snapshot, default_model, wants_snapshots = pipe.recv()
                with self._lock:
                    self._snapshots[pipe] = snapshot
                    self._default_model = self._default_model or default_model
                    snapshots = [self._of_dead_workers, *self._snapshots.values()]
                pipe.send((snapshots if wants_snapshots else [], self._default_model))
        with self._lock:
            last = self._snapshots.pop(pipe, {})
            self._of_dead_workers = add_up([self._of_dead_workers, last])


class SupervisorLink:
    """A worker's side. If the supervisor is killed, it stops the worker, which holds the port."""

    def __init__(self, pipe: Connection, service: Service) -> None:
        self._pipe = pipe
        self._service = service
        self._lock = threading.Lock()

    def start(self) -> None:
        # A replacement must know the default model before it takes a request.
        self._sync()
        self._service.metrics.all_snapshots = lambda: self._sync(wants_snapshots=True)
        threading.Thread(target=self._sync_forever, name="highway-pipe", daemon=True).start()

    def _sync_forever(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                time.sleep(SYNC_SECONDS)
                self._sync()
        signal.raise_signal(signal.SIGTERM)

    def _sync(self, *, wants_snapshots: bool = False) -> list[Counts]:
        repository = self._service.repository
        with self._lock:
            self._pipe.send((self._service.metrics.snapshot(), repository.default, wants_snapshots))
            snapshots, default_model = self._pipe.recv()
        if default_model:
            repository.default = default_model
        return list(snapshots)
