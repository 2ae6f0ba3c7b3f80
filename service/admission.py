"""Admission control, and the limits on one request. Every protocol gets them from here."""

import asyncio
import threading
from collections import OrderedDict
from typing import Self

from .errors import Overloaded, TooLarge
from .settings import Settings
from .timer import RepeatingTimer

BYTES_PER_SLOT = 2**16
MIN_CONCURRENCY = (
    8  # However large the bodies are, so that a few large requests do not hold up small ones.
)
UPLOAD_CHECK_SECONDS = 0.002
MAX_UPLOAD_CHECKS = (
    3  # A busy event loop needs this many turns to pass on bytes that have already arrived.
)
BYTES_PER_PIXEL = 12  # While an image is decoded, rotated and converted.


class Slots:
    """A first-come, first-served semaphore on the requests that one model version works on at a time.

    A request takes one slot, and one more for each 64 KiB of its body. The others wait with their bodies unread,
    so that no work is spent on a request that may yet be refused. While any wait, an upload keeps its slots only if
    it arrives as fast as the server reads it, so slow clients cannot hold them all.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._free = settings, settings.max_concurrent_requests
        self._max_per_request = max(1, self._free // MIN_CONCURRENCY)
        self._waiting: OrderedDict[asyncio.Future[None], int] = OrderedDict()
        self._timer = RepeatingTimer(UPLOAD_CHECK_SECONDS)
        self.uploads: dict[Ticket, int] = {}
        """For each holder that is still reading its body, the number of checks since it last got 64 KiB."""

    async def acquire(self, body_bytes: int, *, first: bool = False) -> int:
        """Returns how many slots were taken, or raises Overloaded. `first` goes to the front of the queue."""
        count = min(1 + body_bytes // BYTES_PER_SLOT, self._max_per_request)
        if count <= self._free and not self._waiting:
            self._free -= count
        else:
            await self._wait(count, first)
        return count

    def release(self, count: int) -> None:
        self._free += count
        self._admit_waiting()

    def _admit_waiting(self) -> None:
        while self._waiting and next(iter(self._waiting.values())) <= self._free:
            turn, wanted = self._waiting.popitem(last=False)
            if not turn.cancelled():
                self._free -= wanted
                turn.set_result(None)

    def _release_slow_uploads(self) -> bool:
        """Returns whether to keep checking."""
        for ticket in list(self.uploads):
            self.uploads[ticket] += 1
            if self.uploads[ticket] > MAX_UPLOAD_CHECKS:
                ticket.release_slots()
        return bool(self._waiting)

    async def _wait(self, count: int, first: bool) -> None:
        if len(self._waiting) >= self._settings.max_waiting_requests and not first:
            raise Overloaded("too many requests are waiting")
        loop = asyncio.get_running_loop()
        self._waiting[turn := loop.create_future()] = count
        if first:
            self._waiting.move_to_end(turn, last=False)
            self._admit_waiting()  # It may fit where the request that was first does not.
        self._timer.start(loop, self._release_slow_uploads)
        try:
            async with asyncio.timeout(self._settings.queue_timeout):
                await turn
        except BaseException as error:
            self._waiting.pop(turn, None)
            if not turn.cancelled():  # Its turn came at the same moment.
                self._free += count
            self._admit_waiting()
            if isinstance(error, TimeoutError):
                raise Overloaded(
                    f"the request waited {self._settings.queue_timeout:g} s in the queue"
                ) from None
            raise


class Memory:
    """The bytes that all requests in progress hold: their bodies, rows and replies."""

    def __init__(self) -> None:
        self.reserved = 0
        self.lock = threading.Lock()
        """Images are checked on the thread that decodes them."""


class Ticket:
    """What one request holds of the server's capacity. Leaving its `with` block gives all of it back."""

    __slots__ = (
        "_body_bytes",
        "_closed",
        "_memory",
        "_reserved",
        "_slot_count",
        "_slots",
        "settings",
    )

    def __init__(self, settings: Settings, memory: Memory) -> None:
        self.settings, self._memory = settings, memory
        self._slots: Slots | None = None
        self._body_bytes, self._reserved, self._slot_count, self._closed = 0, 0, 0, False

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
        slots.uploads[self] = 0
        self._check_memory(
            body_bytes
        )  # Only bytes that arrive are reserved, since declaring a size costs nothing.

    def count_upload(self, size: int) -> None:
        """Checks and reserves the next `size` bytes of the body."""
        before, self._body_bytes = self._body_bytes, self._body_bytes + size
        self.check_body(self._body_bytes)
        self.reserve(size)
        if (
            self._body_bytes // BYTES_PER_SLOT > before // BYTES_PER_SLOT
            and self._slots
            and self._slot_count
        ):
            self._slots.uploads[self] = 0

    async def finish_upload(self) -> None:
        """If the upload was slow and lost its slots, waits for them again, ahead of the requests that are unread."""
        if (slots := self._slots) and slots.uploads.pop(self, None) is None:
            self._slot_count = await slots.acquire(self._body_bytes, first=True)

    def release_slots(self) -> None:
        """Lets the next request in. A request must not keep its slots while it waits for a slow client."""
        if self._slots and (count := self._slot_count):
            self._slot_count = 0
            self._slots.uploads.pop(self, None)
            self._slots.release(count)

    def check_body(self, size: int) -> None:
        if size > (limit := self.settings.max_body_bytes):
            raise TooLarge(
                f"the body is over the limit of {limit} bytes; send fewer rows a request"
            )

    def check_rows(self, rows: int, reply_row_bytes: int) -> None:
        """Checks the number of rows and the size of their reply."""
        settings = self.settings
        if rows > settings.max_rows:
            raise TooLarge(
                f"the request has {rows} rows, and the limit is {settings.max_rows}; send several"
            )
        if rows * reply_row_bytes > settings.max_reply_bytes:
            raise TooLarge(
                f"the reply would be over the limit of {settings.max_reply_bytes} bytes; ask for less of the gates, "
                f"or send at most {settings.max_reply_bytes // reply_row_bytes} rows a request"
            )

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
