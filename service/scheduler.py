"""Decides which rows run together. It has no I/O, clock, lock or thread."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from ..core.lanes import Lanes

SMALL_JOBS_IN_BATCH = 4
"""A job is small if this many of it fit in a batch."""


@dataclass(eq=False, slots=True)
class Job:
    """One request's place in the queue."""

    rows: int
    costs: Sequence[int]
    """Running totals: `costs[n]` is that of the first n rows."""
    queued_at: float
    scheduled_rows: int


AnyJob = TypeVar("AnyJob", bound=Job)
Chunk = tuple[AnyJob, int, int]
"""A job, and the start and stop of those of its rows that are in a batch."""


class Turn(NamedTuple, Generic[AnyJob]):
    """One batch."""

    chunks: list[Chunk[AnyJob]]
    cost: int
    is_small: bool
    """Whether its jobs are."""


class Scheduler(Generic[AnyJob]):
    """Forms batches of a bounded cost. Those of small jobs take turns with those of large ones.

    Each kind is first come, first served, but a job that does not fit goes behind the others.
    """

    def __init__(self, max_batch: int, max_cost: int) -> None:
        self._max_batch = max_batch
        self._max_cost = max_cost
        self._lanes = Lanes[AnyJob]()
        self.queued_rows = 0
        self._queued_cost = 0

    @property
    def has_full_batch(self) -> bool:
        return self.queued_rows >= self._max_batch or self._queued_cost >= self._max_cost

    def fits(self, rows: int, cost: int) -> bool:
        """Returns whether one batch can hold that much."""
        return rows <= self._max_batch and cost <= self._max_cost

    def add(self, job: AnyJob) -> None:
        cost = job.costs[-1]
        copies = SMALL_JOBS_IN_BATCH
        # Where a batch holds very few rows, one row is still as small as a job can be.
        if job.rows == 1:
            copies = 1
        self._lanes.add(job, is_small=self.fits(copies * job.rows, copies * cost))
        self.queued_rows += job.rows
        self._queued_cost += cost

    def withdraw(self, job: AnyJob) -> None:
        """Drops a job's unscheduled rows, if it has any, in constant time."""
        for lane in (self._lanes.small, self._lanes.large):
            if job in lane:
                del lane[job]
                self.queued_rows -= job.rows - job.scheduled_rows
                self._queued_cost -= job.costs[-1] - job.costs[job.scheduled_rows]

    def next_turn(self) -> Turn[AnyJob]:
        """Takes as many queued rows as fit in a batch. One row always does."""
        lane = self._lanes.take_turn()
        chunks: list[Chunk[AnyJob]] = []
        rows = 0
        cost = 0
        while lane:
            job = next(iter(lane))
            start = job.scheduled_rows
            stop = self._last_that_fits(job, rows, cost)
            if stop == start:
                break
            chunks.append((job, start, stop))
            rows += stop - start
            cost += job.costs[stop] - job.costs[start]
            job.scheduled_rows = stop
            if stop < job.rows:
                lane.move_to_end(job)
                break
            del lane[job]
        self.queued_rows -= rows
        self._queued_cost -= cost
        return Turn(chunks, cost, is_small=lane is self._lanes.small)

    def _last_that_fits(self, job: AnyJob, rows: int, cost: int) -> int:
        """Returns where the job's chunk stops, in a batch that holds `rows` and `cost` already."""
        start = job.scheduled_rows
        stop = min(job.rows, start + self._max_batch - rows)
        affordable = job.costs[start] + self._max_cost - cost
        if job.costs[stop] <= affordable:
            return stop
        least = start if rows else start + 1
        return max(bisect_right(job.costs, affordable) - 1, least)

    def unstarted_queued_by(self, time: float) -> list[AnyJob]:
        """Returns the jobs that were queued by `time` and have had no row scheduled."""
        jobs = [*self._lanes.small, *self._lanes.large]
        return [job for job in jobs if not job.scheduled_rows and job.queued_at <= time]
