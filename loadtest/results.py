"""What a run measured, and whether it met its targets."""

from collections import Counter
from dataclasses import dataclass

from hdrh.histogram import HdrHistogram

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
MICROSECONDS = 1_000_000
MAX_SECONDS = 3600
MAX_CPU_SHARE = 0.9


@dataclass(frozen=True)
class Result:
    offered_rate: float | None
    """None at a fixed concurrency."""
    connections: int
    seconds: float
    requests: int
    requests_per_second: float
    """Of right answers."""
    rows_per_second: float
    latency_ms: dict[str, float]
    """Of answers and time-outs. Errors are left out, since quick ones would lower it."""
    errors: dict[str, int]
    wrong_answers: int
    first_wrong_answer: str | None
    generator_bottleneck: str | None
    """Why these figures may describe the generator and not the server."""

    def misses(self, p99_ms: float | None, error_share: float) -> list[str]:
        misses = []
        if self.wrong_answers:
            first = self.first_wrong_answer
            misses.append(f"{self.wrong_answers} wrong answers, the first: {first}")
        failed = sum(self.errors.values())
        if failed > error_share * self.requests:
            misses.append(f"{failed} of {self.requests} requests failed")
        elif not self.requests_per_second and not self.wrong_answers:
            misses.append("no request was answered")
        p99 = self.latency_ms["p99"]
        if p99_ms is not None and p99 > p99_ms:
            misses.append(f"p99 is {p99:.4g} ms, over the target of {p99_ms:g} ms")
        return misses


class Histogram:
    def __init__(self) -> None:
        self._histogram = HdrHistogram(1, MAX_SECONDS * MICROSECONDS, 3)

    def add(self, seconds: float) -> None:
        self._histogram.record_value(round(min(seconds, MAX_SECONDS) * MICROSECONDS))

    def milliseconds(self) -> dict[str, float]:
        values = self._histogram.get_percentile_to_value_dict(list(PERCENTILES.values()))
        return {name: values.get(percentile, 0) / 1000 for name, percentile in PERCENTILES.items()}


class RunStats:
    """The counts of a run in progress."""

    def __init__(self) -> None:
        self.latency = Histogram()
        self.lateness = Histogram()
        """How long after it was due the generator got to each request."""
        self.answered = 0
        self.errors: Counter[str] = Counter()
        self.wrong: Counter[str] = Counter()

    @property
    def failed(self) -> int:
        return self.errors.total() + self.wrong.total()

    def result(
        self, *, rate: float | None, connections: int, rows: int, seconds: float, cpu_seconds: float
    ) -> Result:
        latency = self.latency.milliseconds()
        late = self.lateness.milliseconds()["p90"]
        bottleneck = None
        if rate is None and cpu_seconds > MAX_CPU_SHARE * seconds:
            bottleneck = f"the generator used {cpu_seconds / seconds:.0%} of a core"
        elif rate is not None and late > max(1, latency["p90"] / 10):
            bottleneck = f"the generator was over {late:.3g} ms late for a tenth of its requests"
        return Result(
            offered_rate=rate,
            connections=connections,
            seconds=seconds,
            requests=self.answered + self.failed,
            requests_per_second=self.answered / seconds,
            rows_per_second=self.answered * rows / seconds,
            latency_ms=latency,
            errors=dict(self.errors),
            wrong_answers=self.wrong.total(),
            first_wrong_answer=next(iter(self.wrong), None),
            generator_bottleneck=bottleneck,
        )
