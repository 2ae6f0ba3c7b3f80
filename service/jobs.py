"""A request's rows in a model's queue, and the inbox through which their outputs come back."""

import asyncio
from dataclasses import dataclass

from ..core.batch import Batch
from ..core.types import Array
from .admission import Ticket
from .errors import RequestError
from .scheduler import Job

Outputs = dict[str, Array]


@dataclass(eq=False, slots=True)
class BatchJob(Job):
    batch: Batch
    order: Array | None
    """Each row's index in its request, if the rows have been sorted."""
    ticket: Ticket
    inbox: "Inbox"
    outputs: tuple[str, ...]
    kind: object
    """Jobs of one kind have the same inbox and outputs, and may be answered together."""
    parts: tuple[Outputs, ...] = ()
    """The outputs so far, from each batch that had some of its rows."""

    def index_in_request(self, row: int) -> int:
        return row if self.order is None else int(self.order[row])

    def join(self, last_part: Outputs) -> Outputs:
        """Returns all the outputs, with the rows in the request's order."""
        if not self.parts and self.order is None:
            return last_part
        joined = Batch.concatenate([Batch(part) for part in (*self.parts, last_part)])
        self.parts = ()
        if self.order is not None:
            joined = joined[self.order.argsort()]
        return joined.arrays


Result = tuple[list[BatchJob], Outputs | RequestError]
"""Some jobs, and the outputs for all their rows in that order, or why there are none."""


class Inbox:
    """Collects the results of one caller's jobs."""

    def __init__(self) -> None:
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
