"""Decides which rows run together. It has no I/O, clock, lock or thread."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..core.lanes import Lane, Lanes


@dataclass(eq=False, slots=True)
class Job:
    """Some rows' place in the queue."""

    rows: int
    costs: Sequence[int]
    """Running totals: `costs[n]` is that of the first n rows."""
    queued_at: float
    is_divisible: bool = field(default=True, kw_only=True)
    """If it is not, it must fit in one batch."""
    scheduled_rows: int = field(default=0, init=False)


AnyJob = TypeVar("AnyJob", bound=Job)
Chunk = tuple[AnyJob, int, int]
"""A job, and the start and stop of those of its rows that are in a batch."""


@dataclass(slots=True)
class Turn(Generic[AnyJob]):
    """One batch."""

    chunks: list[Chunk[AnyJob]]
    rows: int
    cost: int


class Scheduler(Generic[AnyJob]):
    """Forms batches of a bounded cost. When more is queued, cheap and costly jobs take turns.

    Jobs of a like cost are first come, first served, but one that does not fit goes to the back.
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
        self._lanes.lane_for(job.costs[-1])[job] = None
        self.queued_rows += job.rows
        self._queued_cost += job.costs[-1]

    def withdraw(self, job: AnyJob) -> None:
        """Drops a job's unscheduled rows, if it has any, in constant time."""
        lane = self._lanes.lane_for(job.costs[-1])
        if job in lane:
            del lane[job]
            self.queued_rows -= job.rows - job.scheduled_rows
            self._queued_cost -= job.costs[-1] - job.costs[job.scheduled_rows]

    def next_turn(self) -> Turn[AnyJob]:
        """Takes all that is queued if it fits in a batch, or else what fits of one lane."""
        if self.fits(self.queued_rows, self._queued_cost):
            turn = self._take_all()
        else:
            turn = self._take_from(self._lanes.take_turn())
        self.queued_rows -= turn.rows
        self._queued_cost -= turn.cost
        return turn

    def _take_all(self) -> Turn[AnyJob]:
        chunks = []
        for lane in self._lanes.waiting():
            for job in lane:
                chunks.append((job, job.scheduled_rows, job.rows))
                job.scheduled_rows = job.rows
            lane.clear()
        return Turn(chunks, self.queued_rows, self._queued_cost)

    def _take_from(self, lane: Lane[AnyJob]) -> Turn[AnyJob]:
        turn: Turn[AnyJob] = Turn([], 0, 0)
        while lane:
            job = next(iter(lane))
            start = job.scheduled_rows
            stop = self._last_that_fits(job, turn)
            if stop == start:
                break
            turn.chunks.append((job, start, stop))
            turn.rows += stop - start
            turn.cost += job.costs[stop] - job.costs[start]
            job.scheduled_rows = stop
            if stop < job.rows:
                lane.move_to_end(job)
                break
            del lane[job]
        return turn

    def _last_that_fits(self, job: AnyJob, turn: Turn[AnyJob]) -> int:
        """Returns where the job's chunk stops. An empty batch takes one row of any cost."""
        start = job.scheduled_rows
        stop = min(job.rows, start + self._max_batch - turn.rows)
        affordable = job.costs[start] + self._max_cost - turn.cost
        is_affordable = job.costs[stop] <= affordable
        if is_affordable and (stop == job.rows or job.is_divisible):
            return stop
        if not job.is_divisible:
            return start
        least = start if turn.rows else start + 1
        return max(bisect_right(job.costs, affordable) - 1, least)

    def unstarted_queued_by(self, time: float) -> list[AnyJob]:
        """Returns the jobs that were queued by `time` and have had no row scheduled."""
        jobs = [job for lane in self._lanes.waiting() for job in lane]
        return [job for job in jobs if not job.scheduled_rows and job.queued_at <= time]
