"""The two threads that keep a repository in step with its folder."""

import threading
import time
from collections.abc import Callable

from .logs import log
from .repository import Repository

UNREADABLE = "the model folder cannot be read; serving on with what is loaded"


class Poller:
    """Polls on one thread and loads on another, so that no load delays a pin.

    It polls since change notifications do not cross network file systems.
    """

    def __init__(self, repository: Repository, seconds: float, on_poll: Callable[[], None]) -> None:
        self._repository = repository
        self._seconds = seconds
        self._on_poll = on_poll
        self._stopping = threading.Event()
        self._polled = threading.Event()
        self._threads = [
            threading.Thread(target=self._poll, name="highway-poll", daemon=True),
            threading.Thread(target=self._load, name="highway-load", daemon=True),
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, timeout: float) -> None:
        """Starts nothing more, and waits up to `timeout` for a poll and a load to end."""
        self._stopping.set()
        self._polled.set()
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def _poll(self) -> None:
        while not self._stopping.wait(self._seconds):
            self._on_poll()
            try:
                self._repository.refresh()
            except Exception:
                log.exception(UNREADABLE)
            self._polled.set()
        self._on_poll()

    def _load(self) -> None:
        while not self._stopping.is_set():
            if not self._load_next():
                self._polled.wait()
                self._polled.clear()

    def _load_next(self) -> bool:
        try:
            return self._repository.load_next()
        except Exception:
            log.exception(UNREADABLE)
            return False
