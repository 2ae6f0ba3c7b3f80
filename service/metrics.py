"""Prometheus metrics. No label comes from a client's text, and none names a version.

Counts are plain numbers in memory, which are cheap to update and can be added up over workers. What describes a
loaded model is not stored, and is worked out for each scrape.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    SummaryMetricFamily,
)
from prometheus_client.utils import floatToGoString

from ..bundle.format.manifest import UNUSUAL
from ..bundle.runtime.engine import Engine
from ..core.types import Array

SECONDS = (
    0.00025,
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
)
ROWS = tuple(2**n for n in range(11))

Counts = dict[str, dict[Any, Array]]
"""A snapshot of every series, by kind and by labels. Those of several workers are added up to give the totals."""


class ModelState(NamedTuple):
    """What a scrape says of a model, beside its counts."""

    default: Engine | None
    refused_versions: int
    pin_failed: bool


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self.values = [0.0] * (len(bounds) + 2)
        """Each bucket's own count, then that above the last bound, and then the sum."""

    def observe(self, value: float) -> None:
        self.values[bisect_left(self._bounds, value)] += 1
        self.values[-1] += value


class GateSums:
    def __init__(self, layers: int) -> None:
        self.values = np.zeros(layers + 1)
        """Each layer's mean gate summed over the rows, and then the number of rows."""

    def observe(self, gate_means: Array) -> None:
        self.values[:-1] += gate_means[0] if len(gate_means) == 1 else gate_means.sum(0, np.float64)
        self.values[-1] += len(gate_means)


class UnusualRows:
    def __init__(self) -> None:
        self.values = [0, 0]
        """How many rows were unusual, and how many were checked."""

    def observe(self, unusual: Array) -> None:
        self.values[0] += int(np.count_nonzero(unusual))
        self.values[1] += len(unusual)


class Metrics:
    """One worker's counts. Only the event loop updates them, and any thread may take a snapshot."""

    def __init__(self) -> None:
        self.replies: dict[tuple[str, str, int], Histogram] = defaultdict(
            partial(Histogram, SECONDS)
        )
        """Latency by route, model and status."""
        self.queue_seconds: dict[str, Histogram] = defaultdict(partial(Histogram, SECONDS))
        self.batch_rows: dict[str, Histogram] = defaultdict(partial(Histogram, ROWS))
        self.gates: dict[tuple[str, int], GateSums] = {}
        """By model and number of layers."""
        self.unusual: dict[str, UnusualRows] = defaultdict(UnusualRows)
        self.totals: Callable[[], Counts] = self.snapshot
        """Returns the whole server's counts, and may block. It is replaced when there are several workers."""

    def snapshot(self) -> Counts:
        return {
            kind: {
                labels: np.array(series.values)
                for labels, series in getattr(self, kind).copy().items()
            }
            for kind in ("replies", "queue_seconds", "batch_rows", "gates", "unusual")
        }

    def render(self, models: dict[str, ModelState]) -> bytes:
        """Returns a scrape's text."""
        counts = self.totals()
        return generate_latest(
            _Scrape([*_traffic(counts), *_unusual(counts), *_models(models, counts["gates"])])
        )


class BatchMetrics:
    """The series that one model version's batches count towards."""

    def __init__(self, metrics: Metrics, model: str, layers: int) -> None:
        self._queue_seconds, self._batch_rows = (
            metrics.queue_seconds[model],
            metrics.batch_rows[model],
        )
        self._gates = metrics.gates.setdefault((model, layers), GateSums(layers))
        self._unusual = metrics.unusual[model]
        self.is_default = False
        """Only the default version's gates and unusual rows count, so that trying another sets off no alert."""

    def count_waits(self, seconds: list[float]) -> None:
        for wait in seconds:
            self._queue_seconds.observe(wait)

    def count_batch(self, outputs: dict[str, Array], overflowed: list[int]) -> None:
        self._batch_rows.observe(len(gate_means := outputs["gate_means"]))
        if self.is_default:
            self._gates.observe(np.delete(gate_means, overflowed, 0) if overflowed else gate_means)
            if UNUSUAL in outputs:
                self._unusual.observe(outputs[UNUSUAL])


def increase_since(before: Counts, now: Counts) -> Counts:
    """Returns the series that are new, and how much the others have grown, if they have."""
    increase: Counts = {kind: {} for kind in now}
    for kind, series in now.items():
        for labels, values in series.items():
            if (earlier := before.get(kind, {}).get(labels)) is None:
                increase[kind][labels] = values
            elif values.tobytes() != earlier.tobytes():
                increase[kind][labels] = values - earlier
    return increase


def add_counts(totals: Counts, increase: Counts) -> None:
    for kind, series in increase.items():
        sums = totals.setdefault(kind, {})
        for labels, values in series.items():
            sums[labels] = sums.get(labels, 0) + values


class _Scrape:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _traffic(counts: Counts) -> Iterator[Metric]:
    requests = CounterMetricFamily(
        "highway_requests", "Replies.", labels=("route", "model", "status")
    )
    latency: dict[tuple[str, ...], Any] = defaultdict(int)
    for (route, model, status), values in counts["replies"].items():
        requests.add_metric((route, model, str(status)), values[:-1].sum())
        latency[route, model] += values
    yield requests
    yield _histogram(
        "highway_request_seconds", "From headers to reply.", ("route", "model"), SECONDS, latency
    )
    for kind, text, bounds in (
        ("queue_seconds", "Until a request's first row ran.", SECONDS),
        ("batch_rows", "Rows a run.", ROWS),
    ):
        yield _histogram(
            f"highway_{kind}", text, ("model",), bounds, {(m,): v for m, v in counts[kind].items()}
        )


def _histogram(
    name: str,
    text: str,
    labels: Sequence[str],
    bounds: Sequence[float],
    series: dict[tuple[str, ...], Array],
) -> Metric:
    family = HistogramMetricFamily(name, text, labels=labels)
    names = [floatToGoString(bound) for bound in (*bounds, np.inf)]  # type: ignore[no-untyped-call]
    for own, values in series.items():
        family.add_metric(own, list(zip(names, values[:-1].cumsum(), strict=True)), values[-1])
    return family


def _unusual(counts: Counts) -> Iterator[Metric]:
    unusual = CounterMetricFamily(
        "highway_unusual_rows", "Rows unlike the model's data.", labels=("model",)
    )
    checked = CounterMetricFamily(
        "highway_checked_rows", "Rows checked for that.", labels=("model",)
    )
    for model, (unusual_rows, checked_rows) in counts["unusual"].items():
        unusual.add_metric((model,), unusual_rows)
        checked.add_metric((model,), checked_rows)
    yield from (unusual, checked)


def _models(models: dict[str, ModelState], gates: dict[Any, Array]) -> Iterator[Metric]:
    by_layer = ("model", "layer")
    live = SummaryMetricFamily(
        "highway_gate_mean", "A layer's mean gate, over rows served.", labels=by_layer
    )
    usual = GaugeMetricFamily(
        "highway_gate_mean_at_export", "The same, at export.", labels=by_layer
    )
    device = GaugeMetricFamily(
        "highway_device_info", "Where a model runs.", labels=("model", "device", "provider")
    )
    version = GaugeMetricFamily("highway_model_version", "The default version.", labels=("model",))
    refused = GaugeMetricFamily(
        "highway_refused_versions", "Versions that failed to load.", labels=("model",)
    )
    pin = GaugeMetricFamily(
        "highway_pin_failed", "1 if the model's pin cannot be followed.", labels=("model",)
    )
    for name, (engine, refused_versions, pin_failed) in models.items():
        refused.add_metric((name,), refused_versions)
        pin.add_metric((name,), pin_failed)
        if engine is None:
            continue
        layers = engine.bundle.manifest.layers
        device.add_metric((name, str(engine.device), engine.device.provider), 1)
        version.add_metric((name,), int(engine.bundle.version))
        *sums, rows = gates[name, len(layers)].tolist()
        for index, (layer, total) in enumerate(zip(layers, sums, strict=True)):
            live.add_metric((name, str(index)), int(rows), total)
            usual.add_metric((name, str(index)), layer.mean_gate)
    yield from (live, usual, device, version, refused, pin)
