"""One timer that checks many requests, which costs far less than a timer for each."""

from asyncio import AbstractEventLoop
from collections.abc import Callable

TICK_SECONDS = 0.05


class RepeatingTimer:
    def __init__(self, seconds: float = TICK_SECONDS) -> None:
        self._seconds = seconds
        self._loop: AbstractEventLoop | None = None
        """The loop that it runs on. An embedded app may outlive one, as under a test client."""

    def start(self, loop: AbstractEventLoop, tick: Callable[[], bool]) -> None:
        """Calls `tick` at each interval until it returns False, unless that is happening."""
        if self._loop is not loop:
            self._loop = loop
            loop.call_later(self._seconds, self._fire, loop, tick)

    def _fire(self, loop: AbstractEventLoop, tick: Callable[[], bool]) -> None:
        self._loop = None
        if tick():
            self.start(loop, tick)
