"""The options of a load test: what a request holds, and how requests are sent and judged."""

from dataclasses import dataclass
from typing import Annotated, Literal

from ..core.defaults import GateDetail
from ..core.errors import InputError
from ..core.options import Flag, Options, flag_name

Protocol = Literal["predict", "v2", "v2-binary"]


@dataclass(frozen=True, kw_only=True)
class RequestOptions(Options):
    heading = "Each request"

    model: Annotated[str | None, Flag("Which model.", shown_default="the only one")] = None
    protocol: Annotated[Protocol, Flag("Which route, and how.")] = "predict"
    gates: Annotated[GateDetail, Flag("Which gates to ask for.")] = "mean"
    rows: Annotated[int, Flag("Rows a request.")] = 1

    def __post_init__(self) -> None:
        _check_range(self, "rows", 1, 100_000)


@dataclass(frozen=True, kw_only=True)
class LoadOptions(Options):
    heading = "The load and its targets"

    concurrency: Annotated[int, Flag("Connections; with --rate, the most.")] = 64
    rate: Annotated[float | None, Flag("Requests a second, answered or not.")] = None
    sweep: Annotated[bool, Flag("Find the highest rate that meets --p99.")] = False
    duration: Annotated[float, Flag("Seconds to measure, for each rate.")] = 10
    warmup: Annotated[float, Flag("Seconds before measuring.")] = 1
    timeout: Annotated[float, Flag("Seconds until a request has failed.")] = 10
    p99: Annotated[float | None, Flag("The latency target, in milliseconds.")] = None
    max_errors: Annotated[float, Flag("The share of requests that may fail.")] = 0

    def __post_init__(self) -> None:
        _check_range(self, "concurrency", 1, 10_000)
        _check_range(self, "rate", 0.01, 1_000_000)
        _check_range(self, "duration", 0.1, 86_400)
        _check_range(self, "warmup", 0, 3600)
        _check_range(self, "timeout", 0.001, 3600)
        _check_range(self, "p99", 0, float("inf"))
        _check_range(self, "max_errors", 0, 1)
        if self.sweep and (self.p99 is None or self.rate):
            raise InputError(
                "--sweep chooses the rates itself, and needs a target: pass --p99 MS, and no --rate"
            )


def _check_range(options: Options, name: str, low: float, high: float) -> None:
    value = getattr(options, name)
    if value is not None and not low <= value <= high:
        raise InputError(f"{flag_name(name)} is {value}; it must be from {low} to {high}")
