"""Runs the scheduler's batches on the engine, and gives each request its own rows of the result."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from ..bundle.outputs import GATE_MEANS, LOGITS, PROBABILITIES, UNUSUAL
from ..bundle.runtime.devices import explain_failure
from ..bundle.runtime.engine import Engine, overflow_error, overflowing_rows
from ..core.batch import Batch
from ..core.errors import OutOfMemory
from ..core.grouping import row_lengths
from .errors import BadRequest, ClientDisconnected, Overloaded, RequestError, Unavailable
from .jobs import BatchJob, Inbox, Outputs
from .logs import log_event
from .metrics import VersionMetrics
from .request import InferenceRequest
from .scheduler import Chunk, Scheduler, Turn
from .settings import Settings
from .timer import RepeatingTimer

Loop = asyncio.AbstractEventLoop
Chunks = list[Chunk[BatchJob]]
Run = tuple[Chunks, float, Outputs | RequestError]
"""A batch, when it started, and its outcome."""


class Batcher:
    """One model version's queue. Batches run on the device's thread, or if quick, on the loop."""

    def __init__(self, engine: Engine, metrics: VersionMetrics, settings: Settings) -> None:
        self._engine = engine
        self._metrics = metrics
        self._settings = settings
        self._always_computed = {LOGITS, PROBABILITIES, GATE_MEANS}
        """To detect an overflow, and for the metrics."""
        if engine.bundle.manifest.usual_input:
            self._always_computed.add(UNUSUAL)
        self._logged_outputs: tuple[str, ...] = ()
        """What every request is given too, for the prediction log."""
        if settings.prediction_log:
            self._logged_outputs = tuple(self._always_computed & {PROBABILITIES, UNUSUAL})
        self._scheduler = Scheduler[BatchJob](engine.max_batch, engine.pace.turn_cost)
        self.full_batch_rows = min(engine.max_batch, engine.rows_a_turn)
        """How many rows one batch can hold, if they all have the same shape."""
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

    @property
    def free_rows(self) -> int:
        return self._settings.max_queue_rows - self._scheduler.queued_rows

    def check_room(self, rows: int) -> None:
        """Raises Overloaded if the queue cannot take that many rows. An empty one takes any."""
        queued = self._scheduler.queued_rows
        if queued and queued + rows > self._settings.max_queue_rows:
            raise Overloaded(f"{queued} rows are queued")

    def add(self, requests: Sequence[InferenceRequest], batch: Batch, inbox: Inbox) -> BatchJob:
        """Queues the rows of one request, or of several that fit in a batch. `start` runs them.

        Rows are sorted by length if they take several batches, so that each needs little padding.
        """
        bounds = [0, *accumulate([request.rows for request in requests])]
        rows = bounds[-1]
        self.check_room(rows)
        signature = self._engine.bundle.signature
        costs = self._engine.running_costs(batch)
        order = None
        if signature.variable_axes and not self._scheduler.fits(rows, costs[-1]):
            lengths = row_lengths(signature, batch)
            order = np.array(sorted(range(rows), key=lengths.__getitem__))
            costs = self._engine.running_costs(batch[order])
        job = BatchJob(
            rows=rows,
            costs=costs,
            queued_at=time.monotonic(),
            is_divisible=len(requests) == 1,
            batch=batch,
            order=order,
            outputs=requests[0].selection.from_engine + self._logged_outputs,
            requests=list(requests),
            bounds=bounds,
            inbox=inbox,
        )
        with self._lock:
            self._scheduler.add(job)
        self._unanswered.add(job)
        return job

    def start(self, *, at_once: bool) -> None:
        """Has the queue run, unless it is running.

        It starts `at_once`, or else after the event loop's other tasks have added their rows.
        """
        if self._running_on and not self._running_on.is_closed():
            return
        loop = self._running_on = asyncio.get_running_loop()
        self._timer.start(loop, self._check_timeouts)
        if at_once:
            self._start_batch(loop)
        else:
            loop.call_soon(self._start_batch, loop)

    def withdraw(self, job: BatchJob) -> None:
        """Drops a job that is no longer wanted, with any rows that have not run."""
        self._unanswered.discard(job)
        with self._lock:
            self._scheduler.withdraw(job)

    def _fail(self, job: BatchJob, error: RequestError) -> None:
        self._settle((job, 0, job.rows), error)

    def _settle(self, chunk: Chunk[BatchJob], outcome: Outputs | RequestError) -> None:
        """Gives a chunk's requests their outcome, unless one has rows that are yet to run."""
        job, start, stop = chunk
        if job not in self._unanswered:
            return
        if isinstance(outcome, RequestError):
            if job.is_divisible or stop == job.rows:
                self.withdraw(job)
        elif stop == job.rows:
            self._unanswered.remove(job)
            outcome = job.join(outcome)
        elif job.is_divisible:
            job.parts += (outcome,)
            return
        job.inbox.put(job.result(start, stop, outcome))

    def _check_timeouts(self) -> bool:
        """Fails the jobs that are late, unwanted or cannot finish. Returns whether to go on."""
        failure = self.failure()
        for job in list(self._unanswered):
            if failure:
                self._fail(job, Unavailable(failure))
            elif job.is_abandoned():
                self._fail(job, ClientDisconnected("the client left"))
        timeout = self._settings.queue_timeout
        with self._lock:
            expired = self._scheduler.unstarted_queued_by(time.monotonic() - timeout)
        for job in expired:
            self._fail(job, Overloaded(f"the request waited {timeout:g} s in the queue"))
        return self._running_on is not None

    def _next_turn(self) -> Turn[BatchJob]:
        with self._lock:
            return self._scheduler.next_turn()

    def _start_batch(self, loop: Loop) -> None:
        turn = self._next_turn()
        if not turn.chunks:
            self._running_on = None
        elif turn.cost <= self._engine.pace.max_inline_cost:
            self._finish_batch(loop, self._run_batch(turn.chunks), start_next=True)
        else:
            run = partial(self._run_on_device_thread, loop, turn.chunks)
            self._engine.thread.post(run, share=turn.cost / self._engine.pace.turn_cost)

    def _run_on_device_thread(self, loop: Loop, chunks: Chunks | None = None) -> None:
        """Runs these chunks, or else the next. A full batch follows without waiting for the loop.

        That one is formed only when the thread comes to it, since a small job may arrive meanwhile.
        """
        chunks = chunks or self._next_turn().chunks
        runs = self._run_batch(chunks) if chunks else []
        if loop.is_closed():
            return
        has_backlog = self._scheduler.has_full_batch
        finish = partial(self._finish_batch, loop, runs, start_next=not has_backlog)
        with contextlib.suppress(RuntimeError):  # The loop has closed just now.
            loop.call_soon_threadsafe(finish)
        if has_backlog:
            self._engine.thread.post(partial(self._run_on_device_thread, loop))

    def _run_batch(self, chunks: Chunks) -> list[Run]:
        """Runs the chunks together, or if that fails a request at a time, to find the culprit."""
        started = time.monotonic()
        names = set(self._always_computed)
        parts = []
        for job, start, stop in chunks:
            names.update(job.outputs)
            parts.append(job.rows_to_run(start, stop))
        try:
            outputs = self._engine.run(Batch.concatenate(parts), tuple(names))
        except Exception as error:  # onnxruntime's errors share no narrower base.
            by_request = _by_request(chunks)
            if len(by_request) == 1:
                return [(chunks, started, self._diagnose(error))]
        else:
            seconds = time.monotonic() - started
            for job, _, _ in chunks:
                job.started_at = job.started_at or started
                job.run_seconds += seconds
            return [(chunks, started, outputs)]
        return [run for chunk in by_request for run in self._run_batch([chunk])]

    def _diagnose(self, error: Exception) -> RequestError:
        """Blames the rows if the probe still passes, or else the device: a CUDA error persists."""
        engine = self._engine
        if isinstance(error, OutOfMemory):
            return self._unavailable(str(error))
        try:
            engine.replay_probe(1)
        except OutOfMemory as shortage:
            return self._unavailable(str(shortage))
        except Exception as failure:
            cause = explain_failure(failure)
            if engine.fused and engine.device.gpu is not None:
                cause += "; if this recurs, try HIGHWAY_FUSED=off"
            self._device_failure = f"{engine.device} no longer runs the model: {cause}"
            return self._unavailable(self._device_failure)
        return BadRequest(f"the model cannot run on these rows: {explain_failure(error)}")

    def _unavailable(self, message: str) -> Unavailable:
        bundle = self._engine.bundle
        log_event(logging.ERROR, message, model=bundle.name, version=bundle.version)
        return Unavailable(message)

    def _finish_batch(self, loop: Loop, runs: list[Run], *, start_next: bool) -> None:
        """Gives the requests their outcomes. Counting waits until after their replies."""
        try:
            for chunks, started, outcome in runs:
                if isinstance(outcome, RequestError):
                    self._settle(chunks[0], outcome)
                    loop.call_soon(self._count_waits, chunks, started)
                else:
                    overflowed = overflowing_rows(outcome)
                    self._split_outputs(chunks, outcome, overflowed)
                    loop.call_soon(self._count_batch, chunks, started, outcome, overflowed)
        finally:
            if start_next and self._scheduler.queued_rows:
                loop.call_soon(self._start_batch, loop)
            elif start_next:
                self._running_on = None

    def _count_batch(
        self, chunks: Chunks, started: float, outputs: Outputs, overflowed: list[int]
    ) -> None:
        self._metrics.count_batch(outputs, overflowed)
        self._count_waits(chunks, started)

    def _count_waits(self, chunks: Chunks, started: float) -> None:
        for job, start, stop in chunks:
            if start == 0 or not job.is_divisible:
                requests = len(job.requests) if stop - start == job.rows else 1
                self._metrics.count_waits(started - job.queued_at, requests)

    def _split_outputs(self, chunks: Chunks, outputs: Outputs, overflowed: list[int]) -> None:
        end = 0
        for chunk in _by_request(chunks) if overflowed else chunks:
            job, start, stop = chunk
            begin = end
            end += stop - start
            own = overflowed and [row for row in overflowed if begin <= row < end]
            if own:
                error = overflow_error(job.index_in_request(own[0] - begin + start))
                self._settle(chunk, BadRequest(str(error)))
            else:
                self._settle(chunk, {name: outputs[name][begin:end] for name in job.outputs})


def _by_request(chunks: Chunks) -> Chunks:
    return [own for job, start, stop in chunks for own in job.split(start, stop)]
