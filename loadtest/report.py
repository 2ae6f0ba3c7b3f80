"""Running a load test at one rate or over a sweep of rates, and reporting its verdict."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from .options import LoadOptions
from .results import PERCENTILES, Result

# Of the rate that a fixed concurrency reaches.
RATE_MULTIPLES = (0.1, 0.3, 0.5, 0.7, 0.85, 1.0, 1.2, 1.5, 2.0)
BISECTION_STEPS = 3
MIN_ANSWERED_SHARE = 0.95

Measure = Callable[[float | None], Awaitable[Result]]
"""Measures a run at that rate, or for None at a fixed concurrency."""


@dataclass(frozen=True)
class Report:
    runs: list[Result]
    misses: list[str]
    """The targets that were missed. With none, the test passed."""
    highest_rate: float | None = None
    """Of a sweep: the highest that met the targets."""

    def as_dict(self) -> dict[str, Any]:
        return {"passed": not self.misses} | asdict(self)

    def table(self) -> Iterator[str]:
        percentiles = " ".join(f"{name:>8}" for name in PERCENTILES)
        yield f"{'load':>16} {'answered/s':>11} {percentiles}  errors"
        for run in sorted(self.runs, key=lambda run: run.offered_rate or 0):
            load = f"{run.connections} connections"
            if run.offered_rate:
                load = f"{run.offered_rate:,.0f}/s"
            latencies = " ".join(f"{value:8.2f}" for value in run.latency_ms.values())
            errors = ", ".join(f"{count} {kind}" for kind, count in run.errors.items())
            yield f"{load:>16} {run.requests_per_second:11,.0f} {latencies}  {errors or 'none'}"
            if run.generator_bottleneck:
                note = "The generator is the bottleneck here, so the server can do more"
                yield f"{'':16} {note}: {run.generator_bottleneck}"


async def run_test(measure: Measure, options: LoadOptions) -> Report:
    if options.sweep:
        return await _sweep(measure, options)
    run = await measure(options.rate)
    return Report([run], run.misses(options.p99, options.max_errors))


async def _sweep(measure: Measure, options: LoadOptions) -> Report:
    """Raises the rate until a run misses a target, and then bisects the last step."""
    runs = [await measure(None)]
    capacity = runs[0].requests_per_second
    highest_good = 0.0
    lowest_bad = None

    async def attempt(rate: float) -> None:
        nonlocal highest_good, lowest_bad
        run = await measure(rate)
        runs.append(run)
        keeps_up = run.requests_per_second >= MIN_ANSWERED_SHARE * rate
        if keeps_up and not run.misses(options.p99, options.max_errors):
            highest_good = rate
        else:
            lowest_bad = rate

    for multiple in RATE_MULTIPLES:
        if capacity and lowest_bad is None:
            await attempt(multiple * capacity)
    for _ in range(BISECTION_STEPS):
        if lowest_bad is not None:
            await attempt((highest_good + lowest_bad) / 2)

    # Some runs are meant to be slow or refused, but none may be wrong.
    misses = []
    for run in runs:
        if run.wrong_answers:
            misses += run.misses(p99_ms=None, error_share=1)
    if not highest_good:
        misses.append(f"no rate that was tried kept p99 within {options.p99:g} ms")
    return Report(runs, misses, highest_good or None)
