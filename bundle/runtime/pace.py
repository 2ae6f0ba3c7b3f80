"""How much work is quick, and how much is one turn at a device, from a model's timings.

Work is counted as its cost: the memory of its rows, which grows with their lengths as time does.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

TIMED_RUNS = 3
MAX_INLINE_SECONDS = 0.001
TURN_SECONDS = 0.05
LEAST_GAIN = 1.1
"""A turn is made longer than TURN_SECONDS only while doubling it gains this much in speed."""


@dataclass(frozen=True)
class Pace:
    max_inline_cost: int
    """A batch of up to this cost is too quick to be worth handing to the device's thread."""
    turn_cost: int
    """The cost of a batch that keeps the device efficient, and others waiting only briefly."""


def measure_pace(time_rows: Callable[[int], float], row_cost: int, max_batch: int) -> Pace:
    """`time_rows` returns the seconds that a number of rows take, each of which has `row_cost`."""
    inline_rows = 0
    rows = 0
    seconds = 0.0
    for more_rows in doubling_sizes(max_batch):
        more_seconds = time_rows(more_rows)
        if more_seconds < MAX_INLINE_SECONDS:
            inline_rows = more_rows
        is_faster = more_rows * seconds >= LEAST_GAIN * rows * more_seconds
        if more_seconds > TURN_SECONDS and not is_faster:
            break
        rows = more_rows
        seconds = more_seconds
    turn_rows = rows * max(TURN_SECONDS / seconds, 1)
    return Pace(inline_rows * row_cost, int(turn_rows * row_cost))


def least_working_seconds(run: Callable[[], object], threads: int) -> float:
    """Returns the shortest time of a few runs on the CPU, less their waits on a busy machine.

    Long runs are repeated less, since noise matters less to them.
    """
    # Where a session has other threads, they may do all of a run's work.
    cpu_clock = time.thread_time if threads == 1 else time.process_time
    timings: list[float] = []
    while len(timings) < TIMED_RUNS and sum(timings) < TURN_SECONDS:
        started = time.perf_counter()
        worked_before = cpu_clock()
        run()
        worked = cpu_clock() - worked_before
        elapsed = time.perf_counter() - started
        # Some systems count CPU time in ticks, which are longer than a quick run.
        timings.append(min(worked or elapsed, elapsed))
    return min(timings)


def doubling_sizes(limit: int) -> list[int]:
    """Returns the powers of two below a limit, and the limit."""
    powers = [2**n for n in range((limit - 1).bit_length())]
    return [*powers, limit]
