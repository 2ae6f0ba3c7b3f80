"""The prediction log: a queue of bounded size, and the thread that writes it to a file.

A request that fails adds no line.
Workers lock the file for each write, so lines are whole, but may be out of order.
A clean stop writes all that is queued. A kill loses the queue, usually the last 50 ms.
"""

import logging
import math
import random
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..bundle.format.staging import is_stream
from ..bundle.format.store import is_version_folder
from ..bundle.outputs import CONFIDENCE, UNUSUAL
from ..bundle.predictions import assemble
from ..bundle.runtime.engine import Engine
from ..core.errors import InputError
from ..core.signature import Data, Signature
from .append_only import append_lines
from .jobs import Result
from .log_entries import Entry, copy_inputs
from .logs import log_event
from .metrics import Metrics
from .request import InferenceRequest

MAX_QUEUED_BYTES = 64 * 2**20
WRITE_EVERY_SECONDS = 0.05
WRITE_BYTES = 2**16
"""Each write lets the event loop run, which would otherwise wait for Python to switch threads."""
WARN_EVERY_SECONDS = 60
LINE_START = re.compile(rb'{"time":"[^"]+","request_id":')
DROPPED = "the prediction log dropped rows"


class PredictionLog:
    """Construction makes the file, or raises InputError. Until `stop`, nothing raises or waits."""

    def __init__(self, path: Path, share: float, metrics: Metrics) -> None:
        self._path = path.absolute()
        _create(self._path)
        self._share = share
        self._random = random.SystemRandom()  # Workers that were forked must not draw alike.
        self._lock = threading.Lock()
        """Guards the counts, and is never held during a write."""
        self._counts = metrics.logged_rows = {"written": 0, "dropped": 0}
        self._queue: deque[Entry] = deque()
        self._queued_bytes = 0
        self._unwritten_rows = 0
        self._drop_reason = ""
        self._reported_drops = 0
        self._reported_at = -math.inf
        self._stopping = threading.Event()
        self._has_stopped = False
        self._thread: threading.Thread | None = None

    def draw(self, requests: Sequence[InferenceRequest], data: Data, signature: Signature) -> None:
        """Chooses the requests to log, and gives each a copy of its own rows of `data`."""
        stop = 0
        for request in requests:
            start = stop
            stop += request.rows
            if self._share == 1 or self._random.random() < self._share:
                request.logged_inputs = copy_inputs(data, signature, slice(start, stop))

    def add(self, engine: Engine, result: Result) -> None:
        """Queues the requests that were drawn, if they were answered."""
        requests, batch, arrays, _ = result
        if isinstance(arrays, Exception) or all(each.logged_inputs is None for each in requests):
            return
        label = engine.outputs.label_output
        selection = engine.outputs.select([label, CONFIDENCE])
        answers = assemble(engine.outputs, selection, batch, dict(arrays)).arrays
        unusual = answers.get(UNUSUAL)
        stop = 0
        for request in requests:
            own = slice(stop, stop + request.rows)
            stop = own.stop
            if request.logged_inputs is None:
                continue
            entry = Entry(
                time=time.time(),
                request_id=request.request_id.decode(),
                model=engine.bundle.name,
                version=engine.bundle.version,
                label_field=label,
                labels=answers[label][own].copy(),
                confidence=answers[CONFIDENCE][own].copy(),
                unusual=None if unusual is None else unusual[own].copy(),
                inputs=request.logged_inputs,
            )
            request.logged_inputs = None
            self._enqueue(entry)
        if self._has_stopped:  # The server is finishing its last requests.
            self._write_queue()

    def _enqueue(self, entry: Entry) -> None:
        """An empty queue takes a request of any size."""
        size = entry.held_bytes
        with self._lock:
            if self._queued_bytes and self._queued_bytes + size > MAX_QUEUED_BYTES:
                self._count_drop(entry.rows, "they came faster than they could be written")
            else:
                self._queued_bytes += size
                self._unwritten_rows += entry.rows
                self._queue.append(entry)

    def _count_drop(self, rows: int, reason: str) -> None:
        self._counts["dropped"] += rows
        self._drop_reason = reason

    def start(self) -> None:
        self._stopping.clear()
        self._has_stopped = False
        self._thread = threading.Thread(target=self._run, name="highway-predictions", daemon=True)
        self._thread.start()

    def stop(self, timeout: float) -> None:
        """Waits up to `timeout` for the queue to be written, and reports what was not."""
        self._stopping.set()
        if self._thread:
            self._thread.join(timeout)
            self._has_stopped = not self._thread.is_alive()
        self._report_drops()
        if self._unwritten_rows:
            reason = f"they were not written within {timeout:g} s of the stop"
            log_event(logging.ERROR, DROPPED, rows=self._unwritten_rows, reason=reason)

    def _run(self) -> None:
        # Waking for each request would cost more than its lines do.
        while not self._stopping.wait(WRITE_EVERY_SECONDS):
            self._write_queue()
        self._write_queue()

    def _write_queue(self) -> None:
        lines: list[bytes] = []
        size = 0
        for line in self._queued_lines():
            lines.append(line)
            size += len(line)
            if size >= WRITE_BYTES:
                self._write(lines)
                lines = []
                size = 0
        if lines:
            self._write(lines)

    def _queued_lines(self) -> Iterator[bytes]:
        while self._queue:
            entry = self._queue.popleft()
            yield from entry.lines()
            size = entry.held_bytes
            with self._lock:
                self._queued_bytes -= size

    def _write(self, lines: list[bytes]) -> None:
        failure = None
        try:
            append_lines(self._path, b"".join(lines))
        except OSError as error:
            failure = f"{self._path} cannot be written ({error.strerror})"
        with self._lock:
            self._unwritten_rows -= len(lines)
            if failure:
                self._count_drop(len(lines), failure)
            else:
                self._counts["written"] += len(lines)

    def report_drops_now_and_then(self) -> None:
        """It is called from another thread, since the writer's may be hung."""
        if time.monotonic() - self._reported_at >= WARN_EVERY_SECONDS:
            self._report_drops()

    def _report_drops(self) -> None:
        with self._lock:
            rows = self._counts["dropped"] - self._reported_drops
            self._reported_drops += rows
        if rows:
            self._reported_at = time.monotonic()
            log_event(logging.WARNING, DROPPED, rows=rows, reason=self._drop_reason)


def _create(path: Path) -> None:
    where = f"the prediction log, {path},"
    if sys.platform == "win32":
        raise InputError(f"{where} cannot be kept private on Windows; serve from a container")
    try:
        if is_stream(path):
            raise InputError(f"{where} is a pipe, a device or this process's output; name a file")
        if is_version_folder(path.parent):
            raise InputError(f"{where} is in a version's folder, which must not change")
        if path.suffix.lower() == ".gz":
            raise InputError(f"{where} is not compressed as it is written; drop .gz")
        if path.is_file() and not _is_empty_or_a_log(path):
            raise InputError(f"{where} holds something else already; name a new file")
        append_lines(path, b"")
    except OSError as error:
        raise InputError(f"{where} cannot be written ({error.strerror})") from None


def _is_empty_or_a_log(path: Path) -> bool:
    """Another worker may be in the middle of the first line."""
    with path.open("rb") as file:
        head = file.read(100)
    return not head or bool(LINE_START.match(head))
