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
from .results import Result, RunStats
from .workload import HEADER_LENGTH, Workload

TIMER_SLACK = (
    0.0015  # An event loop's timers are good to a millisecond, which is longer than a reply takes.
)
PROGRESS_SECONDS = 0.25

Progress = Callable[[str, float, RunStats], None]
"""Is given a label for the run, the share of it that is done, and the counts so far."""


@dataclass(frozen=True)
class Plan:
    connections: int
    seconds: float
    warmup: float
    timeout: float


class Generator:
    def __init__(
        self, workload: Workload, plan: Plan, checker: Checker | None, progress: Progress
    ) -> None:
        self._plan, self._checker, self._progress = plan, checker, progress
        self._url, self._requests = URL(workload.url), cycle(enumerate(workload.requests))
        self._rows = len(workload.requests[0].rows)

    async def measure(self, rate: float | None) -> Result:
        """Measures one run. With a rate, latency counts from when a request was due, so a stall is not hidden."""
        plan, label = (
            self._plan,
            f"{rate:.0f} a second" if rate else f"{self._plan.connections} connections",
        )
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(None),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        ) as session:
            warmed = await self._run(session, rate, plan.warmup, f"{label}, warming up")
            start, cpu = perf_counter(), process_time()
            stats = await self._run(session, rate, plan.seconds, label)
            seconds = max(perf_counter() - start, plan.seconds)
            stats.wrong += warmed.wrong  # A wrong answer counts even during the warm-up.
            return stats.result(rate, plan.connections, self._rows, seconds, process_time() - cpu)

    async def _run(
        self, session: aiohttp.ClientSession, rate: float | None, seconds: float, label: str
    ) -> RunStats:
        stats, start = RunStats(), perf_counter()
        arrivals: asyncio.Queue[float | None] = asyncio.Queue()

        async def closed_loop() -> None:
            while (now := perf_counter()) < start + seconds:
                await self._send(session, now, stats)

        async def open_loop() -> None:
            while (due := await arrivals.get()) is not None:
                await self._send(session, due, stats)

        async def schedule(rate: float) -> None:
            for number in range(math.ceil(rate * seconds)):
                due = start + number / rate
                while (early := due - perf_counter()) > 0:
                    await asyncio.sleep(max(0, early - TIMER_SLACK))
                stats.lateness.add(-early)
                arrivals.put_nowait(due)
                if (
                    number % self._plan.connections == 0
                ):  # Yields to the event loop, even when behind schedule.
                    await asyncio.sleep(0)
            for _ in range(self._plan.connections):
                arrivals.put_nowait(None)

        async def report() -> None:
            while seconds:
                self._progress(label, (perf_counter() - start) / seconds, stats)
                await asyncio.sleep(PROGRESS_SECONDS)

        reporter = asyncio.create_task(report())
        senders = [open_loop() if rate else closed_loop() for _ in range(self._plan.connections)]
        try:
            await asyncio.gather(*senders, *([schedule(rate)] if rate else []))
        finally:
            reporter.cancel()
        return stats

    async def _send(self, session: aiohttp.ClientSession, due: float, stats: RunStats) -> None:
        index, request = next(self._requests)
        try:
            if (left := due + self._plan.timeout - perf_counter()) <= 0:
                raise TimeoutError
            async with (
                asyncio.timeout(left),
                session.post(
                    self._url, data=request.body, headers=request.headers, allow_redirects=False
                ) as reply,
            ):
                content = await reply.read()
        except TimeoutError:
            stats.errors["timeout"] += 1
            stats.latency.add(perf_counter() - due)
            return
        except aiohttp.ClientError as error:
            stats.errors[
                "cannot connect"
                if isinstance(error, aiohttp.ClientConnectorError)
                else "connection lost"
            ] += 1
            return
        if reply.status != 200:
            stats.errors[f"HTTP {reply.status}"] += 1
            return
        stats.latency.add(perf_counter() - due)
        if self._checker and (
            fault := self._checker.fault(index, content, reply.headers.get(HEADER_LENGTH))
        ):
            stats.wrong[fault] += 1
        else:
            stats.answered += 1
