"""Decides which rows run together. It has no I/O, clock, lock or thread."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, TypeVar


@dataclass(eq=False, slots=True)
class Job:
    """One request's place in the queue."""

    rows: int
    queued_at: float
    scheduled_rows: int


AnyJob = TypeVar("AnyJob", bound=Job)
Chunk = tuple[AnyJob, int, int]
"""A job, and the start and stop of those of its rows that are in a batch."""


class Scheduler(Generic[AnyJob]):
    """First come, first served, but a job that does not fit takes turns with those behind it."""

    def __init__(self, max_batch: int) -> None:
        self._max_batch = max_batch
        self._queue: OrderedDict[AnyJob, None] = OrderedDict()
        self.queued_rows = 0

    def add(self, job: AnyJob) -> None:
        self._queue[job] = None
        self.queued_rows += job.rows

    def withdraw(self, job: AnyJob) -> None:
        """Drops a job's unscheduled rows, if it has any, in constant time."""
        if job in self._queue:
            del self._queue[job]
            self.queued_rows -= job.rows - job.scheduled_rows

    def next_batch(self) -> list[Chunk[AnyJob]]:
        """Takes whatever is queued, up to `max_batch` rows."""
        chunks = []
        room = self._max_batch
        while self._queue and room:
            job, _ = self._queue.popitem(last=False)
            start = job.scheduled_rows
            stop = min(job.rows, start + room)
            job.scheduled_rows = stop
            chunks.append((job, start, stop))
            room -= stop - start
            if stop < job.rows:
                self._queue[job] = None
        self.queued_rows -= self._max_batch - room
        return chunks

    def unstarted_queued_by(self, time: float) -> list[AnyJob]:
        """Returns the jobs that were queued by `time` and have had no row scheduled."""
        return [job for job in self._queue if not job.scheduled_rows and job.queued_at <= time]
