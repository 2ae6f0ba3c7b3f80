"""Closing connections that stall where the app cannot see them: in their headers, or in reading a reply.

uvicorn has no timeout for either, so this inspects the state of its connections.
"""

import time
from collections.abc import Iterable
from typing import Any


class StallChecker:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._interval, self._next_check = min(1.0, timeout / 10), 0.0
        self._stalls: dict[Any, tuple[object, float]] = {}
        """For each connection that is waiting for its client: what for, and since when."""

    def check(self, connections: Iterable[Any]) -> None:
        """Aborts each connection that has been waiting for the same thing for the timeout."""
        if (now := time.monotonic()) < self._next_check:
            return
        self._next_check, earlier, self._stalls = now + self._interval, self._stalls, {}
        for connection in list(connections):
            if (waiting_for := _waiting_for(connection)) is None:
                continue
            before, since = earlier.get(connection, (None, now))
            if before != waiting_for:
                since = now
            if now - since >= self._timeout:
                connection.transport.abort()  # `close` would wait for the client to read what is buffered.
            else:
                self._stalls[connection] = waiting_for, since


def _waiting_for(connection: Any) -> object:
    """Returns a value that changes when the client makes progress, or None if it is not being waited for."""
    request = connection.cycle
    if unsent := connection.transport.get_write_buffer_size():
        return "reading", request, unsent
    # The keep-alive timer runs from the end of a reply until the next byte arrives.
    if (request is None or request.response_complete) and connection.timeout_keep_alive_task is None:
        return "headers", request
    return None
