"""Sending a workload at a fixed concurrency or at a fixed arrival rate."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from time import perf_counter, process_time

import aiohttp
from yarl import URL

from .checker import Checker
from .results import Result, Tally
from .workload import HEADER_LENGTH, Workload

TIMER_SLACK = 0.0015  # An event loop's timers are good to a millisecond, which is longer than a reply takes.
PROGRESS_SECONDS = 0.25

Progress = Callable[[str, float, Tally], None]
"""Takes what is running, the share of it that is done, and the counts so far."""


@dataclass(frozen=True)
class Plan:
    connections: int
    seconds: float
    warmup: float
    timeout: float


class Generator:
    def __init__(self, workload: Workload, plan: Plan, checker: Checker | None, progress: Progress) -> None:
        self._plan, self._checker, self._progress = plan, checker, progress
        self._url, self._requests = URL(workload.url), cycle(enumerate(workload.requests))
        self._rows = len(workload.requests[0].rows)

    async def measure(self, rate: float | None) -> Result:
        """With a rate, latency counts from when a request was due, so a stall delays all that it should."""
        plan, label = self._plan, f"{rate:.0f} a second" if rate else f"{self._plan.connections} connections"
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(None),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        ) as session:
            warmed = await self._run(session, rate, plan.warmup, f"{label}, warming up")
            start, cpu = perf_counter(), process_time()
            tally = await self._run(session, rate, plan.seconds, label)
            seconds = max(perf_counter() - start, plan.seconds)
            tally.wrong += warmed.wrong  # Slowness is forgiven during a warm-up, and a wrong answer is not.
            return tally.result(rate, plan.connections, self._rows, seconds, process_time() - cpu)

    async def _run(self, session: aiohttp.ClientSession, rate: float | None, seconds: float, label: str) -> Tally:
        tally, start = Tally(), perf_counter()
        arrivals: asyncio.Queue[float | None] = asyncio.Queue()

        async def back_to_back() -> None:
            while (now := perf_counter()) < start + seconds:
                await self._send(session, now, tally)

        async def as_they_arrive() -> None:
            while (due := await arrivals.get()) is not None:
                await self._send(session, due, tally)

        async def arrive(rate: float) -> None:
            for number in range(math.ceil(rate * seconds)):
                due = start + number / rate
                while (early := due - perf_counter()) > 0:
                    await asyncio.sleep(max(0, early - TIMER_SLACK))
                tally.lateness.add(-early)
                arrivals.put_nowait(due)
                if number % self._plan.connections == 0:  # However far behind this is, the senders get turns.
                    await asyncio.sleep(0)
            for _ in range(self._plan.connections):
                arrivals.put_nowait(None)

        async def report() -> None:
            while seconds:
                self._progress(label, (perf_counter() - start) / seconds, tally)
                await asyncio.sleep(PROGRESS_SECONDS)

        reporter = asyncio.create_task(report())
        senders = [as_they_arrive() if rate else back_to_back() for _ in range(self._plan.connections)]
        try:
            await asyncio.gather(*senders, *([arrive(rate)] if rate else []))
        finally:
            reporter.cancel()
        return tally

    async def _send(self, session: aiohttp.ClientSession, due: float, tally: Tally) -> None:
        index, request = next(self._requests)
        try:
            if (left := due + self._plan.timeout - perf_counter()) <= 0:
                raise TimeoutError
            async with (
                asyncio.timeout(left),
                session.post(self._url, data=request.body, headers=request.headers, allow_redirects=False) as reply,
            ):
                content = await reply.read()
        except TimeoutError:
            tally.errors["timeout"] += 1
            tally.latency.add(perf_counter() - due)
            return
        except aiohttp.ClientError as error:
            tally.errors[
                "cannot connect" if isinstance(error, aiohttp.ClientConnectorError) else "connection lost"
            ] += 1
            return
        if reply.status != 200:
            tally.errors[f"HTTP {reply.status}"] += 1
            return
        tally.latency.add(perf_counter() - due)
        if self._checker and (fault := self._checker.fault(index, content, reply.headers.get(HEADER_LENGTH))):
            tally.wrong[fault] += 1
        else:
            tally.answered += 1
