"""Admission control, and the limits on one request. Every protocol gets them from here."""

import asyncio
import threading
from collections import OrderedDict
from typing import Self

from .errors import Overloaded, TooLarge
from .settings import Settings

BYTES_PER_SLOT = 2**16
MIN_CONCURRENCY = 8  # However large the bodies are, so that a few large requests do not hold up small ones.
BYTES_PER_PIXEL = 12  # While an image is decoded, rotated and converted.


class Slots:
    """A first-come, first-served semaphore on the requests that one model version works on at a time.

    A request takes one slot, and one more for each 64 KiB of its body. The others wait with their bodies unread,
    so that no work is spent on a request that may yet be refused.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._free = settings, settings.max_concurrent_requests
        self._max_per_request = max(1, self._free // MIN_CONCURRENCY)
        self._waiting: OrderedDict[asyncio.Future[None], int] = OrderedDict()

    async def acquire(self, body_bytes: int) -> int:
        """Returns how many slots were taken, or raises Overloaded."""
        count = min(1 + body_bytes // BYTES_PER_SLOT, self._max_per_request)
        if count <= self._free and not self._waiting:
            self._free -= count
        else:
            await self._wait(count)
        return count

    def release(self, count: int) -> None:
        self._free += count
        while self._waiting and next(iter(self._waiting.values())) <= self._free:
            turn, wanted = self._waiting.popitem(last=False)
            if not turn.cancelled():
                self._free -= wanted
                turn.set_result(None)

    async def _wait(self, count: int) -> None:
        if len(self._waiting) >= self._settings.max_waiting_requests:
            raise Overloaded("too many requests are waiting")
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = count
        try:
            async with asyncio.timeout(self._settings.queue_timeout):
                await turn
        except BaseException as error:
            self._waiting.pop(turn, None)
            self.release(0 if turn.cancelled() else count)  # Its turn may have come at the same moment.
            if isinstance(error, TimeoutError):
                raise Overloaded(f"the request waited {self._settings.queue_timeout:g} s in the queue") from None
            raise


class Memory:
    """The bytes that all requests in progress hold: their bodies, rows and replies."""

    def __init__(self) -> None:
        self.reserved = 0
        self.lock = threading.Lock()
        """Images are checked on the thread that decodes them."""


class Ticket:
    """What one request holds of the server's capacity. Leaving its `with` block gives all of it back."""

    __slots__ = ("_closed", "_memory", "_reserved", "_slot_count", "_slots", "settings")

    def __init__(self, settings: Settings, memory: Memory) -> None:
        self.settings, self._memory = settings, memory
        self._slots: Slots | None = None
        self._reserved, self._slot_count, self._closed = 0, 0, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release_slots()
        with self._memory.lock:
            self._memory.reserved -= self._reserved
            self._closed = True

    async def admit(self, slots: Slots, body_bytes: int) -> None:
        """Waits for the request's turn, given the size that it declares, before any of its body is read."""
        self.check_body(body_bytes)
        self._slot_count, self._slots = await slots.acquire(body_bytes), slots
        self._check_memory(body_bytes)  # Only bytes that arrive are reserved, since declaring a size costs nothing.

    def release_slots(self) -> None:
        """Lets the next request in. A request must not keep its slots while it waits for a slow client."""
        if slots := self._slots:
            self._slots = None
            slots.release(self._slot_count)

    def check_body(self, size: int) -> None:
        if size > (limit := self.settings.max_body_bytes):
            raise TooLarge(f"the body is over the limit of {limit} bytes; send fewer rows a request")

    def check_rows(self, rows: int, row_bytes: int, reply_row_bytes: int) -> None:
        """Checks the number of rows and the size of their reply, and reserves the memory for both."""
        settings = self.settings
        if rows > settings.max_rows:
            raise TooLarge(f"the request has {rows} rows, and the limit is {settings.max_rows}; send several")
        if rows * reply_row_bytes > settings.max_reply_bytes:
            raise TooLarge(
                f"the reply would be over the limit of {settings.max_reply_bytes} bytes; ask for less of the gates, "
                f"or send at most {settings.max_reply_bytes // reply_row_bytes} rows a request"
            )
        self.reserve(rows * (row_bytes + reply_row_bytes))

    def check_images(self, pixels: list[int]) -> None:
        """Checks the images' total size, and reserves the memory to decode the largest."""
        if sum(pixels) > (limit := self.settings.max_image_pixels):
            raise TooLarge(
                f"the request's images have {sum(pixels)} pixels, and the limit is {limit}; "
                "scale them down, or send fewer"
            )
        self.reserve(max(pixels) * BYTES_PER_PIXEL)

    def reserve(self, size: int) -> None:
        """Counts memory that the request is about to hold."""
        with self._memory.lock:
            self._check_memory(size)
            if not self._closed:  # A thread may still be working for a request that was cancelled.
                self._memory.reserved += size
                self._reserved += size

    def _check_memory(self, size: int) -> None:
        """Raises Overloaded past the memory limit, unless no other request holds any: a retry could not help then."""
        reserved = self._memory.reserved
        if reserved + size > self.settings.max_buffered_bytes and reserved > self._reserved:
            raise Overloaded("it holds too many large requests")
