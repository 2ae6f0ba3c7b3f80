"""Finding the highest arrival rate that a server takes within its targets."""

from collections.abc import Awaitable, Callable

from .results import Result

RATE_MULTIPLES = (
    0.1,
    0.3,
    0.5,
    0.7,
    0.85,
    1.0,
    1.2,
    1.5,
    2.0,
)  # Of the rate at a fixed concurrency.
BISECTION_STEPS = 3
MIN_ANSWERED_SHARE = 0.95


async def sweep(
    measure: Callable[[float | None], Awaitable[Result]], is_good: Callable[[Result], bool]
) -> tuple[list[Result], Result | None]:
    """Returns every run, and the best. The rate climbs until a run fails, and the last step is then halved."""
    runs, best = [await measure(None)], None
    capacity, low, high = runs[0].requests_per_second, 0.0, None

    async def attempt(rate: float) -> None:
        nonlocal best, low, high
        runs.append(run := await measure(rate))
        if is_good(run) and run.requests_per_second >= MIN_ANSWERED_SHARE * rate:
            best, low = run, rate
        else:
            high = rate

    for multiple in RATE_MULTIPLES:
        if capacity and high is None:
            await attempt(multiple * capacity)
    for _ in range(BISECTION_STEPS):
        if high is not None:
            await attempt((low + high) / 2)
    return runs, best
