"""Runs the scheduler's batches on the engine, and gives each request its own rows of the result."""

import asyncio
import contextlib
import logging
import threading
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..bundle.outputs import GATE_MEANS, LOGITS, UNUSUAL
from ..bundle.runtime.engine import Engine, overflow_error, overflowing_rows
from ..core.batch import Batch
from ..core.errors import first_line
from ..core.types import Array
from .errors import BadRequest, Overloaded, RequestError, Unavailable
from .logs import log_event
from .metrics import BatchMetrics
from .scheduler import Chunk, Job, Scheduler
from .settings import Settings
from .timer import RepeatingTimer

MAX_EXTRA_TURNS = 4
"""Of the event loop, that a batch waits while more rows keep arriving."""

Outputs = dict[str, Array]
Loop = asyncio.AbstractEventLoop


@dataclass(eq=False, slots=True)
class BatchJob(Job):
    batch: Batch
    outputs: tuple[str, ...]
    result: asyncio.Future[Outputs]
    parts: list[Outputs]
    """The outputs so far, if its rows are spread over several batches."""


Chunks = list[Chunk[BatchJob]]
Run = tuple[Chunks, float, Outputs | RequestError]
"""A batch, when it started, and its outcome."""


class Batcher:
    """One model version's queue. Batches run on the device's thread, or if quick, on the loop."""

    def __init__(self, engine: Engine, metrics: BatchMetrics, settings: Settings) -> None:
        self._engine = engine
        self._metrics = metrics
        self._settings = settings
        self._always_computed = {LOGITS, GATE_MEANS}
        """To detect an overflow, and for the metrics."""
        if engine.bundle.manifest.usual_input:
            self._always_computed.add(UNUSUAL)
        self._scheduler = Scheduler[BatchJob](engine.max_batch)
        self._lock = threading.Lock()
        """Guards the scheduler, which the device's thread uses too."""
        self._unanswered: set[BatchJob] = set()
        self._timer = RepeatingTimer()
        self._running_on: Loop | None = None
        """The loop that is starting batches, if any. An embedded app may outlive it."""
        self._device_failure: str | None = None

    def failure(self) -> str | None:
        """Returns why no batch can run until the process is restarted, if that is so."""
        return self._engine.thread.failure(self._settings.inference_timeout) or self._device_failure

    def check_room(self, rows: int) -> None:
        """Raises Overloaded if the queue cannot take that many rows. An empty one takes any."""
        queued = self._scheduler.queued_rows
        if queued and queued + rows > self._settings.max_queue_rows:
            raise Overloaded(f"{queued} rows are queued")

    async def run(self, batch: Batch, outputs: tuple[str, ...]) -> Outputs:
        """Queues the rows and waits for their outputs. Cancelling drops those that have not run."""
        loop = asyncio.get_running_loop()
        job = BatchJob(len(batch), time.monotonic(), 0, batch, outputs, loop.create_future(), [])
        self.check_room(job.rows)
        with self._lock:
            self._scheduler.add(job)
        self._unanswered.add(job)
        if not self._running_on or self._running_on.is_closed():
            self._running_on = loop
            self._timer.start(loop, self._check_timeouts)
            loop.call_soon(self._start_batch, loop, job.rows)
        try:
            return await job.result
        except asyncio.CancelledError:
            self._withdraw(job)
            raise
        finally:
            self._unanswered.remove(job)

    def _withdraw(self, job: BatchJob, error: RequestError | None = None) -> None:
        with self._lock:
            self._scheduler.withdraw(job)
        if error and not job.result.done():
            job.result.set_exception(error)

    def _check_timeouts(self) -> bool:
        """Fails the jobs that have waited too long or cannot finish. Returns whether to go on."""
        failure = self.failure()
        if failure:
            for job in self._unanswered:
                self._withdraw(job, Unavailable(failure))
        timeout = self._settings.queue_timeout
        with self._lock:
            expired = self._scheduler.unstarted_queued_by(time.monotonic() - timeout)
        for job in expired:
            self._withdraw(job, Overloaded(f"the request waited {timeout:g} s in the queue"))
        return self._running_on is not None

    def _next_batch(self) -> Chunks:
        with self._lock:
            return self._scheduler.next_batch()

    def _start_batch(self, loop: Loop, rows_before: int, turns: int = 0) -> None:
        """Starts a batch, or first gives the loop another turn if its last one queued more rows."""
        rows = self._scheduler.queued_rows
        if rows_before < rows < self._engine.max_batch and turns < MAX_EXTRA_TURNS:
            loop.call_soon(self._start_batch, loop, rows, turns + 1)
            return
        chunks = self._next_batch()
        if not chunks:
            self._running_on = None
        elif self._is_quick(chunks):
            self._finish_batch(loop, self._run_batch(chunks), start_next=True)
        else:
            self._engine.thread.post(partial(self._run_on_device_thread, loop, chunks))

    def _is_quick(self, chunks: Chunks) -> bool:
        engine = self._engine
        if sum([stop - start for _, start, stop in chunks]) > engine.max_inline_rows:
            return False
        if not engine.bundle.signature.variable_axes:
            return True
        return not any(engine.has_long_rows(job.batch) for job, _, _ in chunks)

    def _run_on_device_thread(self, loop: Loop, chunks: Chunks) -> None:
        """Runs a batch. A full one that is queued follows at once, without waiting for the loop."""
        runs = self._run_batch(chunks)
        if loop.is_closed():
            return
        following: Chunks = []
        if self._scheduler.queued_rows >= self._engine.max_batch:
            following = self._next_batch()
        finish = partial(self._finish_batch, loop, runs, start_next=not following)
        with contextlib.suppress(RuntimeError):  # The loop has closed just now.
            loop.call_soon_threadsafe(finish)
        if following:
            self._engine.thread.post(partial(self._run_on_device_thread, loop, following))

    def _run_batch(self, chunks: Chunks) -> list[Run]:
        """Runs the chunks together, or if that fails one by one, so that only the culprit fails."""
        started = time.monotonic()
        names = set(self._always_computed)
        parts = []
        for job, start, stop in chunks:
            names.update(job.outputs)
            parts.append(job.batch if stop - start == job.rows else job.batch[start:stop])
        try:
            return [(chunks, started, self._engine.run(Batch.concatenate(parts), tuple(names)))]
        except Exception as error:  # onnxruntime's errors share no narrower base.
            if len(chunks) == 1:
                return [(chunks, started, self._diagnose(error))]
        return [run for chunk in chunks for run in self._run_batch([chunk])]

    def _diagnose(self, error: Exception) -> RequestError:
        """Blames the rows if the probe still passes, or else the device: a CUDA error persists."""
        engine = self._engine
        try:
            engine.replay_probe(1)
        except Exception as failure:
            message = f"{engine.device} no longer runs the model: {first_line(failure)}"
            self._device_failure = message
            log_event(logging.ERROR, message, model=engine.bundle.name)
            return Unavailable(message)
        return BadRequest(f"the model cannot run on these rows: {first_line(error)}")

    def _finish_batch(self, loop: Loop, runs: list[Run], *, start_next: bool) -> None:
        """Answers the requests. Counting is left to a later turn, which follows their replies."""
        try:
            for chunks, started, outcome in runs:
                if isinstance(outcome, RequestError):
                    [(job, _, _)] = chunks
                    self._withdraw(job, outcome)
                    loop.call_soon(self._count_waits, chunks, started)
                else:
                    overflowed = overflowing_rows(outcome)
                    self._split_outputs(chunks, outcome, overflowed)
                    loop.call_soon(self._count_batch, chunks, started, outcome, overflowed)
        finally:
            if start_next and self._scheduler.queued_rows:
                loop.call_soon(self._start_batch, loop, self._scheduler.queued_rows)
            elif start_next:
                self._running_on = None

    def _count_batch(
        self, chunks: Chunks, started: float, outputs: Outputs, overflowed: list[int]
    ) -> None:
        self._metrics.count_batch(outputs, overflowed)
        self._count_waits(chunks, started)

    def _count_waits(self, chunks: Chunks, started: float) -> None:
        waits = [started - job.queued_at for job, start, _ in chunks if start == 0]
        self._metrics.count_waits(waits)

    def _split_outputs(self, chunks: Chunks, outputs: Outputs, overflowed: list[int]) -> None:
        end = 0
        for job, start, stop in chunks:
            begin = end
            end += stop - start
            for row in overflowed:
                if begin <= row < end:
                    self._withdraw(job, BadRequest(str(overflow_error(row - begin + start))))
                    break
            if job.result.done():
                continue
            part = {name: outputs[name][begin:end] for name in job.outputs}
            if stop - start == job.rows:
                job.result.set_result(part)
                continue
            job.parts.append(part)
            if stop == job.rows:
                job.result.set_result(_concatenate(job.parts))
                job.parts.clear()


def _concatenate(parts: list[Outputs]) -> Outputs:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
