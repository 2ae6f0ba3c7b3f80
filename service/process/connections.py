"""Closing connections that stall where the app cannot see them: idle, in their headers, or in reading a reply."""

import time
from collections.abc import Iterable

from .protocol import HttpProtocol, Wait

KEEP_ALIVE_SECONDS = 75  # Longer than a load balancer's usual 60, so that it never reuses a connection as we close it.


class ConnectionTimeouts:
    def __init__(self, timeout: float) -> None:
        self._timeouts = {
            "next request": KEEP_ALIVE_SECONDS,
            "headers": timeout,
            "reading": timeout,
        }
        self._interval, self._next_check = min(1.0, timeout / 10), 0.0
        self._waits: dict[HttpProtocol, tuple[Wait, float]] = {}
        """For each connection that is waiting for its client: what for, and since when."""

    def check(self, connections: Iterable[HttpProtocol]) -> None:
        """Aborts each connection that has been waiting for the same thing for its timeout."""
        if (now := time.monotonic()) < self._next_check:
            return
        self._next_check, earlier, self._waits = now + self._interval, self._waits, {}
        for connection in list(connections):
            if (wait := connection.waiting_for()) is None:
                continue
            before, since = earlier.get(connection, (None, now))
            if before != wait:
                since = now
            if now - since >= self._timeouts[wait[0]]:
                connection.transport.abort()  # `close` would wait for the client to read what is buffered.
            else:
                self._waits[connection] = wait, since
