"""Batching: whatever is queued when the device is free runs as one batch. Nothing ever waits for company."""

import asyncio
import logging
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..bundle.runtime.engine import Engine, overflowing_rows
from ..core.batch import Batch
from ..core.errors import first_line
from ..core.signature import INPUT
from ..core.types import Array
from .errors import BadRequest, Refusal, Unavailable
from .logs import event
from .metrics import BatchMeter

Outputs = dict[str, Array]
ALWAYS = frozenset({"logits", "gate_means"})  # To see an overflow, and to watch for drift.


@dataclass(eq=False, slots=True)
class Job:
    """One request's rows. If `answer` is settled from outside, the rows that have not run are dropped."""

    rows: Array
    outputs: tuple[str, ...]
    answer: asyncio.Future[Outputs]
    queued_at: float = field(default_factory=time.monotonic)
    taken: int = 0
    parts: list[Outputs] = field(default_factory=list)


Share = tuple[Job, int, int]
"""The rows of a job that are in a batch, from and to."""
Results = list[tuple[list[Share], Outputs | Refusal]]


class Batcher:
    """One version's queue. The device's thread takes batches and runs them, and the rest is on the event loop."""

    def __init__(self, engine: Engine, meter: BatchMeter, max_queue_rows: int) -> None:
        self._engine, self._meter, self._max_queue_rows = engine, meter, max_queue_rows
        self._queue: deque[Job] = deque()
        self._queued_rows, self._running = 0, False
        self._lock = threading.Lock()
        """Held to change the queue."""
        self.trouble: str | None = None
        """Set once the device has stopped giving the probe's answers."""

    def submit(self, rows: Array, outputs: tuple[str, ...]) -> Job:
        if self._queued_rows and self._queued_rows + len(rows) > self._max_queue_rows:
            raise Unavailable(f"the server is overloaded: {self._queued_rows} rows are queued; try again shortly")
        loop = asyncio.get_running_loop()
        with self._lock:
            self._queue.append(job := Job(rows, outputs, loop.create_future()))
            self._queued_rows += len(rows)
        if not self._running:
            self._running = True
            loop.call_soon(self._start, loop)  # Requests that arrived together are decoded first, and so join it.
        return job

    def withdraw(self, job: Job, reason: Refusal) -> None:
        if not job.answer.done():
            job.answer.set_exception(reason)
        with self._lock:
            if job in self._queue:
                self._queue.remove(job)
                self._queued_rows -= len(job.rows) - job.taken

    def _take(self) -> list[Share]:
        """Fill a batch. A job that does not fit goes to the back, so a large one starves no one."""
        shares, room = [], self._engine.max_batch
        with self._lock:
            while self._queue and room:
                job = self._queue.popleft()
                start, left = job.taken, len(job.rows) - job.taken
                if job.answer.done():
                    self._queued_rows -= left
                    continue
                if start == 0:
                    self._meter.count_wait(job.queued_at)
                count = min(left, room)
                job.taken, room, self._queued_rows = start + count, room - count, self._queued_rows - count
                shares.append((job, start, job.taken))
                if count < left:
                    self._queue.append(job)
        return shares

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        if not (shares := self._take()):
            self._running = False
        elif sum(stop - start for _, start, stop in shares) <= self._engine.quick_rows:
            self._finish(loop, self._run(shares), go_on=True)
        else:
            self._engine.thread.post(partial(self._run_and_return, loop, shares))

    def _run_and_return(self, loop: asyncio.AbstractEventLoop, shares: list[Share]) -> None:
        """A full batch that is waiting follows at once, since under a flood one turn of the loop can take a second."""
        results = self._run(shares)
        if loop.is_closed():
            return
        following = self._take() if self._queued_rows >= self._engine.max_batch else []
        loop.call_soon_threadsafe(partial(self._finish, loop, results, go_on=not following))
        if following:
            self._engine.thread.post(partial(self._run_and_return, loop, following))

    def _run(self, shares: list[Share]) -> Results:
        """If a batch fails its jobs run one by one, so only the culprit fails."""
        names = tuple(ALWAYS.union(*{job.outputs for job, _, _ in shares}))
        pieces = [job.rows[start:stop] for job, start, stop in shares]
        try:
            return [(shares, self._engine.run(Batch({INPUT: np.concatenate(pieces)}), names))]
        except Exception as error:  # onnxruntime's errors share no narrower base.
            if len(shares) > 1:
                return [result for share in shares for result in self._run([share])]
            return [(shares, self._blame(error))]

    def _blame(self, error: Exception) -> Refusal:
        """The rows are at fault if the probe still passes. A CUDA error, for one, outlasts its batch."""
        try:
            self._engine.replay_probe(1)
        except Exception as failure:
            self.trouble = f"{self._engine.device} no longer runs the model: {first_line(failure)}"
            event(logging.ERROR, self.trouble, model=self._engine.bundle.name)
            return Unavailable(self.trouble)
        return BadRequest(f"the model cannot run on these rows: {first_line(error)}")

    def _finish(self, loop: asyncio.AbstractEventLoop, results: Results, *, go_on: bool) -> None:
        try:
            for shares, result in results:
                if isinstance(result, Refusal):
                    self.withdraw(shares[0][0], result)
                else:
                    self._hand_back(shares, result)
        finally:
            if go_on and self._queue:
                loop.call_soon(self._start, loop)
            elif go_on:
                self._running = False

    def _hand_back(self, shares: list[Share], batch: Outputs) -> None:
        bad = overflowing_rows(batch)
        self._meter.count_batch(
            len(batch["logits"]), np.delete(batch["gate_means"], bad, 0) if bad else batch["gate_means"]
        )
        offset = 0
        for job, start, stop in shares:
            low, offset = offset, offset + stop - start
            if bad and (own := [row - low + start for row in bad if low <= row < offset]):
                self.withdraw(job, BadRequest(f"row {own[0]} overflows float32 inside the model; check its scale"))
            if job.answer.done():
                continue
            part = {name: batch[name][low:offset] for name in job.outputs}
            if stop - start == len(job.rows):
                job.answer.set_result(part)
                continue
            job.parts.append(part)
            if stop == len(job.rows):
                job.answer.set_result({name: np.concatenate([p[name] for p in job.parts]) for name in job.outputs})
                job.parts.clear()
