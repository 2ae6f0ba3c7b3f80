"""Rows in a model's queue, and the inbox through which their outputs come back."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from ..core.batch import Batch
from ..core.types import Array
from .errors import RequestError
from .request import InferenceRequest
from .scheduler import Chunk, Job

Outputs = dict[str, Array]


@dataclass(eq=False, slots=True)
class BatchJob(Job):
    """The rows of one request, or of several that fit in one batch and want the same outputs."""

    batch: Batch
    order: Array | None
    """The order in which its rows run, if that is not their own."""
    outputs: tuple[str, ...]
    requests: list[InferenceRequest]
    bounds: list[int]
    """Where each request's rows start, and where the last one's stop."""
    inbox: "Inbox"
    parts: tuple[Outputs, ...] = ()
    """A request's outputs so far, from each batch that had some of its rows."""
    started_at: float | None = None
    run_seconds: float = 0.0
    """Of all the batches that have had some of its rows."""

    def rows_to_run(self, start: int, stop: int) -> Batch:
        if self.order is not None:
            return self.batch[self.order[start:stop]]
        return self.batch if stop - start == self.rows else self.batch[start:stop]

    def split(self, start: int, stop: int) -> list[Chunk["BatchJob"]]:
        """Returns a chunk for each request that has any of these rows."""
        inner = [bound for bound in self.bounds if start < bound < stop]
        return [(self, *own) for own in pairwise([start, *inner, stop])]

    def result(self, start: int, stop: int, outcome: Outputs | RequestError) -> "Result":
        """Returns the result for the requests that have any of these rows."""
        if len(self.requests) == 1 or stop - start == self.rows:
            return Result(self.requests, self.batch, outcome, self)
        requests = self.requests[self.bounds.index(start) : self.bounds.index(stop)]
        return Result(requests, self.batch[start:stop], outcome, self)

    def index_in_request(self, row: int) -> int:
        if self.order is not None:
            return int(self.order[row])
        return row - self.bounds[bisect_right(self.bounds, row) - 1]

    def join(self, last_part: Outputs) -> Outputs:
        """Returns a request's outputs, with the rows in its own order."""
        if not self.parts and self.order is None:
            return last_part
        joined = Batch.concatenate([Batch(part) for part in (*self.parts, last_part)])
        self.parts = ()
        if self.order is not None:
            joined = joined[self.order.argsort()]
        return joined.arrays

    def is_abandoned(self) -> bool:
        has_left = self.inbox.has_left
        return has_left is not None and all(map(has_left, self.requests))


class Result(NamedTuple):
    requests: list[Any]
    """As the caller gave them, in its protocol's own type."""
    batch: Batch
    """Their rows, in that order."""
    outcome: Outputs | RequestError
    job: BatchJob


class Inbox:
    """Collects the results of one caller's jobs."""

    def __init__(self, has_left: Callable[[Any], bool] | None) -> None:
        self.has_left = has_left
        """Tells whether a request's client has gone, if the caller is not cancelled for that."""
        self._results: list[Result] = []
        self._waiter: asyncio.Future[None] | None = None

    def put(self, result: Result) -> None:
        self._results.append(result)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> Result:
        """Returns the earliest result, and first waits for one if there is none."""
        if not self._results:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return self._results.pop(0)
