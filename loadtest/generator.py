"""Sending a workload at a fixed concurrency or at a fixed arrival rate."""

import asyncio
import math
from collections.abc import Callable
from itertools import cycle
from time import perf_counter, process_time

import aiohttp
from yarl import URL

from .checker import Checker
from .options import LoadOptions
from .results import Result, RunStats
from .workload import HEADER_LENGTH, Workload

# An event loop's timers are good to a millisecond, which is longer than a reply takes.
TIMER_SLACK = 0.0015
PROGRESS_SECONDS = 0.25

ShowProgress = Callable[[str, float], None]
"""Takes a note on the run, and the share of it that is done."""


class Generator:
    def __init__(
        self, workload: Workload, options: LoadOptions, checker: Checker | None, show: ShowProgress
    ) -> None:
        self._url = URL(workload.url)
        self._requests = cycle(enumerate(workload.requests))
        self._rows = workload.options.rows
        self._options = options
        self._checker = checker
        self._show = show

    async def measure(self, rate: float | None) -> Result:
        """Measures one run. With a rate, latency counts from when a request was due."""
        options = self._options
        label = f"{rate:.0f} a second" if rate else f"{options.concurrency} connections"
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(None),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        ) as self._session:
            warmup = await self._run(rate, options.warmup, f"{label}, warming up")
            start = perf_counter()
            cpu_start = process_time()
            stats = await self._run(rate, options.duration, label)
            # A wrong answer counts even during the warm-up.
            stats.wrong += warmup.wrong
            return stats.result(
                rate=rate,
                connections=options.concurrency,
                rows=self._rows,
                seconds=max(perf_counter() - start, options.duration),
                cpu_seconds=process_time() - cpu_start,
            )

    async def _run(self, rate: float | None, seconds: float, label: str) -> RunStats:
        stats = RunStats()
        reporter = asyncio.create_task(self._report(stats, seconds, label))
        try:
            if rate:
                await self._run_at_rate(rate, seconds, stats)
            else:
                await self._run_at_concurrency(seconds, stats)
        finally:
            reporter.cancel()
        return stats

    async def _report(self, stats: RunStats, seconds: float, label: str) -> None:
        start = perf_counter()
        while seconds:
            note = f"{label}: {stats.answered:,} answered, {stats.failed:,} failed"
            self._show(note, (perf_counter() - start) / seconds)
            await asyncio.sleep(PROGRESS_SECONDS)

    async def _run_at_concurrency(self, seconds: float, stats: RunStats) -> None:
        end = perf_counter() + seconds

        async def connection() -> None:
            while perf_counter() < end:
                await self._send(perf_counter(), stats)

        await asyncio.gather(*(connection() for _ in range(self._options.concurrency)))

    async def _run_at_rate(self, rate: float, seconds: float, stats: RunStats) -> None:
        """Requests fall due on a schedule, whether or not earlier ones have been answered."""
        connections = self._options.concurrency
        start = perf_counter()
        arrivals: asyncio.Queue[float | None] = asyncio.Queue()

        async def connection() -> None:
            while (due := await arrivals.get()) is not None:
                await self._send(due, stats)

        async def schedule() -> None:
            for number in range(math.ceil(rate * seconds)):
                due = start + number / rate
                while perf_counter() < due:
                    await asyncio.sleep(max(0, due - perf_counter() - TIMER_SLACK))
                stats.lateness.add(perf_counter() - due)
                arrivals.put_nowait(due)
                # Yields to the event loop, even when behind schedule.
                if number % connections == 0:
                    await asyncio.sleep(0)
            for _ in range(connections):
                arrivals.put_nowait(None)

        await asyncio.gather(*(connection() for _ in range(connections)), schedule())

    async def _send(self, due: float, stats: RunStats) -> None:
        index, request = next(self._requests)
        seconds_left = due + self._options.timeout - perf_counter()
        try:
            if seconds_left <= 0:
                raise TimeoutError
            post = self._session.post(
                self._url, data=request.body, headers=request.headers, allow_redirects=False
            )
            async with asyncio.timeout(seconds_left), post as reply:
                content = await reply.read()
        except TimeoutError:
            stats.errors["timeout"] += 1
            stats.latency.add(perf_counter() - due)
            return
        except aiohttp.ClientConnectorError:
            stats.errors["cannot connect"] += 1
            return
        except aiohttp.ClientError:
            stats.errors["connection lost"] += 1
            return
        if reply.status != 200:
            stats.errors[f"HTTP {reply.status}"] += 1
            return
        stats.latency.add(perf_counter() - due)
        if self._checker:
            fault = self._checker.fault(index, content, reply.headers.get(HEADER_LENGTH))
            if fault:
                stats.wrong[fault] += 1
                return
        stats.answered += 1
