"""Ending a request whose body is too slow to arrive, or whose client has disconnected."""

import asyncio
import time
from typing import Self

from starlette.types import Receive

from ..errors import ClientDisconnected, RequestError, RequestTimeout
from ..timer import TICK_SECONDS, RepeatingTimer


def slow_body(timeout: float) -> RequestTimeout:
    return RequestTimeout(f"the body took more than {timeout:g} s to arrive")


class Watchdog:
    """Checks all admitted requests on one timer, so a quick one needs no timer or task itself."""

    def __init__(self, body_timeout: float) -> None:
        self.body_timeout = body_timeout
        self.watches: set[Watch] = set()
        self.timer = RepeatingTimer()

    def check_timeouts(self) -> bool:
        now = time.monotonic()
        for watch in self.watches:
            watch.check(now)
        return bool(self.watches)


class Watch:
    """Cancels its `with` block, as `asyncio.timeout` does, and raises the reason for that."""

    __slots__ = ("_listener", "_reason", "_receive", "_since", "_task", "_watchdog", "reading")

    def __init__(self, watchdog: Watchdog, receive: Receive) -> None:
        self._watchdog = watchdog
        self._receive = receive
        self._reason: RequestError | None = None
        self._listener: asyncio.Task[None] | None = None
        self.reading = True
        """To be cleared once the whole body has been received."""

    def __enter__(self) -> Self:
        loop = asyncio.get_running_loop()
        self._task = asyncio.current_task(loop)
        self._since = time.monotonic()
        watchdog = self._watchdog
        watchdog.watches.add(self)
        watchdog.timer.start(loop, watchdog.check_timeouts)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._watchdog.watches.remove(self)
        if self._listener:
            self._listener.cancel()
        if self._reason and self._task:
            other_cancellations = self._task.uncancel()
            if kind is asyncio.CancelledError and not other_cancellations:
                raise self._reason from None

    def check(self, now: float) -> None:
        waited = now - self._since
        timeout = self._watchdog.body_timeout
        if self.reading:
            if waited > timeout:
                self._cancel(slow_body(timeout))
        elif waited > TICK_SECONDS and not self._listener:
            self._listener = asyncio.create_task(self._listen_for_disconnect())

    async def _listen_for_disconnect(self) -> None:
        message = await self._receive()
        # Some middleware gives the body again instead.
        if message["type"] == "http.disconnect":
            self._cancel(ClientDisconnected("the client left"))

    def _cancel(self, reason: RequestError) -> None:
        if self._task and not self._reason:
            self._reason = reason
            self._task.cancel()
