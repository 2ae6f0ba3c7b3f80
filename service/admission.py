"""Admission control, and the limits on one request. Every protocol gets them from here.

uvicorn's `limit_concurrency` is no substitute: it counts idle connections, and refuses health
checks too.
"""

import asyncio
import threading
from collections import OrderedDict
from typing import Self

from .errors import Overloaded, TooLarge
from .settings import Settings
from .timer import RepeatingTimer

BYTES_PER_SLOT = 2**16
# However large the bodies are, so that a few large requests do not hold up small ones.
MIN_CONCURRENCY = 8
UPLOAD_CHECK_SECONDS = 0.002
# A busy event loop needs this many turns to pass on bytes that have already arrived.
MAX_UPLOAD_CHECKS = 3
# While an image is decoded, rotated and converted.
BYTES_PER_PIXEL = 12


class Slots:
    """A first-come, first-served semaphore on the requests that one model version works on.

    A request takes one slot, and one more for each 64 KiB of its body. The others wait with their
    bodies unread, so that no work is spent on a request that may yet be refused. While any wait,
    an upload keeps its slots only if it arrives as fast as the server reads it, so slow clients
    cannot hold them all.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._free = settings.max_concurrent_requests
        self._max_per_request = max(1, self._free // MIN_CONCURRENCY)
        self._waiting: OrderedDict[asyncio.Future[None], int] = OrderedDict()
        self._timer = RepeatingTimer(UPLOAD_CHECK_SECONDS)
        self.uploads: dict[Ticket, int] = {}
        """For each holder that is reading its body, the checks since it last got 64 KiB."""

    async def acquire(self, body_bytes: int, *, first: bool = False) -> int:
        """Returns how many slots were taken, or raises Overloaded. `first` skips the queue."""
        count = min(1 + body_bytes // BYTES_PER_SLOT, self._max_per_request)
        if count <= self.available:
            self.take(count)
        else:
            await self._wait(count, first)
        return count

    @property
    def available(self) -> int:
        """How many can be taken with no wait."""
        return 0 if self._waiting else self._free

    def take(self, count: int) -> None:
        self._free -= count

    def release(self, count: int) -> None:
        self._free += count
        if self._waiting:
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
        turn = loop.create_future()
        self._waiting[turn] = count
        if first:
            self._waiting.move_to_end(turn, last=False)
            # It may fit where the request that was first does not.
            self._admit_waiting()
        self._timer.start(loop, self._release_slow_uploads)
        timeout = self._settings.queue_timeout
        try:
            async with asyncio.timeout(timeout):
                await turn
        except BaseException as error:
            self._waiting.pop(turn, None)
            if not turn.cancelled():  # Its turn came at the same moment.
                self._free += count
            self._admit_waiting()
            if isinstance(error, TimeoutError):
                raise Overloaded(f"the request waited {timeout:g} s in the queue") from None
            raise


class Memory:
    """The bytes that all requests in progress hold: their bodies, rows and replies."""

    def __init__(self) -> None:
        self.reserved = 0
        self.lock = threading.Lock()
        """Images are checked on the thread that decodes them."""


class Ticket:
    """A request's or a group's share of the server's capacity, until its `with` block ends."""

    def __init__(self, settings: Settings, memory: Memory) -> None:
        self.settings = settings
        self._memory = memory
        self._slots: Slots | None = None
        self._slot_count = 0
        self._body_bytes = 0
        self._reserved = 0
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release_slots()
        with self._memory.lock:
            self._memory.reserved -= self._reserved
            self._closed = True

    async def admit(self, slots: Slots, body_bytes: int) -> None:
        """Waits for the request's turn, given the size that it declares for its unread body."""
        self.check_body(body_bytes)
        self._slot_count = await slots.acquire(body_bytes)
        self._slots = slots
        slots.uploads[self] = 0
        # Only bytes that arrive are reserved, since declaring a size costs nothing.
        self._check_memory(body_bytes)

    @property
    def free_bytes(self) -> int:
        return self.settings.max_buffered_bytes - self._memory.reserved

    def admit_group(self, slots: Slots, requests: int) -> None:
        """Takes a slot for each of some small requests. That many must be `available`."""
        slots.take(requests)
        self._slots = slots
        self._slot_count = requests

    def count_upload(self, size: int) -> None:
        """Checks and reserves the next `size` bytes of the body."""
        before = self._body_bytes
        self._body_bytes += size
        self.check_body(self._body_bytes)
        self.reserve(size)
        has_progressed = self._body_bytes // BYTES_PER_SLOT > before // BYTES_PER_SLOT
        if has_progressed and self._slots and self._slot_count:
            self._slots.uploads[self] = 0

    async def finish_upload(self) -> None:
        """If the upload was slow and lost its slots, waits for them ahead of unread requests."""
        if self._slots and self._slots.uploads.pop(self, None) is None:
            self._slot_count = await self._slots.acquire(self._body_bytes, first=True)

    def release_slots(self) -> None:
        """Lets the next request in. No request may keep slots while it waits for a slow client."""
        count = self._slot_count
        if count and self._slots:
            self._slot_count = 0
            self._slots.uploads.pop(self, None)
            self._slots.release(count)

    def check_body(self, size: int) -> None:
        limit = self.settings.max_body_bytes
        if size > limit:
            raise TooLarge(
                f"the body is over the limit of {limit} bytes; send fewer rows a request"
            )

    def check_rows(self, rows: int, reply_row_bytes: int) -> None:
        """Checks the number of rows and the size of their reply."""
        max_rows = self.settings.max_rows
        if rows > max_rows:
            raise TooLarge(
                f"the request has {rows} rows, and the limit is {max_rows}; send several"
            )
        max_bytes = self.settings.max_reply_bytes
        if rows * reply_row_bytes > max_bytes:
            raise TooLarge(
                f"the reply would be over the limit of {max_bytes} bytes; ask for less of the "
                f"gates, or send at most {max_bytes // reply_row_bytes} rows a request"
            )

    def check_images(self, pixels: list[int]) -> None:
        """Checks the images' total size, and reserves the memory to decode the largest."""
        limit = self.settings.max_image_pixels
        if sum(pixels) > limit:
            raise TooLarge(
                f"the request's images have {sum(pixels)} pixels, and the limit is {limit}; "
                "scale them down, or send fewer"
            )
        self.reserve(max(pixels) * BYTES_PER_PIXEL)

    def reserve(self, size: int) -> None:
        """Counts memory that the request is about to hold."""
        with self._memory.lock:
            self._check_memory(size)
            # A thread may still be working for a request that was cancelled.
            if not self._closed:
                self._memory.reserved += size
                self._reserved += size

    def _check_memory(self, size: int) -> None:
        """Raises Overloaded past the limit, but only if others hold memory, so a retry can help."""
        reserved = self._memory.reserved
        if reserved + size > self.settings.max_buffered_bytes and reserved > self._reserved:
            raise Overloaded("it holds too many large requests")
