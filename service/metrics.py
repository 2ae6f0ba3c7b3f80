"""Prometheus metrics. No label comes from a client's text, and none names a version.

With several workers, prometheus_client keeps the counts in files, from which a series can never be dropped.
What describes a loaded model is therefore not stored, and is made afresh for each scrape.
"""

import os
import time
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from ..bundle.runtime.engine import Engine
from ..core.types import Array

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
ROWS = tuple(2**n for n in range(11))
GATE_SUMS, GATE_ROWS = "highway_stored_gate_sums", "highway_stored_gate_rows"


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter("highway_requests", "Replies.", ("route", "model", "status"), registry=registry)
        latency = Histogram(
            "highway_request_seconds", "From headers to reply.", ("route", "model"), buckets=SECONDS, registry=registry
        )
        self._series = cache(
            lambda route, model, status: (requests.labels(route, model, status), latency.labels(route, model))
        )
        self.queue_time = Histogram(
            "highway_queue_seconds", "Until a request's first row ran.", ("model",), buckets=SECONDS, registry=registry
        )
        self.batch_rows = Histogram("highway_batch_rows", "Rows a run.", ("model",), buckets=ROWS, registry=registry)
        self.gate_sums = Counter(GATE_SUMS, "", ("model", "layer"), registry=registry)
        self.gate_rows = Counter(GATE_ROWS, "", ("model",), registry=registry)

    def count_reply(self, route: str, model: str, status: int, seconds: float) -> None:
        requests, latency = self._series(route, model, status)
        requests.inc()
        latency.observe(seconds)

    def render(self, newest: Iterable[Engine], failures: dict[str, int]) -> bytes:
        """`newest` has an engine for each model that is served, and `failures` counts refused versions by model."""
        shared = SHARED_FOLDER in os.environ
        stored = MultiProcessCollector(None) if shared else self._registry  # type: ignore[no-untyped-call]
        families = {family.name: family for family in stored.collect()}
        totals = {
            (name, sample.labels["model"], sample.labels.get("layer")): sample.value
            for name in (GATE_SUMS, GATE_ROWS)
            if (family := families.pop(name, None))
            for sample in family.samples
            if sample.name.endswith("_total")
        }
        return generate_latest(_Scrape([*families.values(), *_describe(newest, failures, totals)]))


class _Scrape:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        for family in self._families:  # Several workers do not give these, so one does not either.
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
        return self._families


def _describe(
    newest: Iterable[Engine], failures: dict[str, int], totals: dict[tuple[str, str, str | None], float]
) -> Iterator[Metric]:
    by_layer = ("model", "layer")
    live = SummaryMetricFamily("highway_gate_mean", "A layer's mean gate, over rows served.", labels=by_layer)
    usual = GaugeMetricFamily("highway_gate_mean_at_export", "The same, at export.", labels=by_layer)
    device = GaugeMetricFamily("highway_device_info", "Where a model runs.", labels=("model", "device", "provider"))
    version = GaugeMetricFamily("highway_model_version", "The newest version served.", labels=("model",))
    refused = GaugeMetricFamily("highway_refused_versions", "Versions that failed to load.", labels=("model",))
    for engine in newest:
        name = engine.bundle.name
        device.add_metric((name, str(engine.device), engine.device.provider), 1)
        version.add_metric((name,), int(engine.bundle.version))
        rows = int(totals.get((GATE_ROWS, name, None), 0))
        for index, layer in enumerate(engine.bundle.manifest.layers):
            live.add_metric((name, str(index)), rows, totals.get((GATE_SUMS, name, str(index)), 0))
            usual.add_metric((name, str(index)), layer.mean_gate)
    for name, count in failures.items():
        refused.add_metric((name,), count)
    yield from (live, usual, device, version, refused)


class BatchMeter:
    """One version's batches. Gate means are summed in numpy, and reach the counters only when flushed."""

    def __init__(self, metrics: Metrics, model: str, layers: int) -> None:
        self._metrics, self._model = metrics, model
        self._queue_time, self._batch_rows = (metrics.queue_time.labels(model), metrics.batch_rows.labels(model))
        self._sums, self._rows = np.zeros(layers), 0

    def count_wait(self, since: float) -> None:
        self._queue_time.observe(time.monotonic() - since)

    def count_batch(self, rows: int, gate_means: Array) -> None:
        """`gate_means` leaves out any row that overflowed."""
        self._batch_rows.observe(rows)
        self._sums += gate_means[0] if len(gate_means) == 1 else gate_means.sum(0, np.float64)
        self._rows += len(gate_means)

    def flush(self, *, keep: bool) -> None:
        """Only the newest version's gates are kept, since it is their mean at export that is shown beside them."""
        if not self._rows:
            return
        if keep:
            for index, total in enumerate(self._sums.tolist()):
                self._metrics.gate_sums.labels(self._model, index).inc(total)
            self._metrics.gate_rows.labels(self._model).inc(self._rows)
        self._sums[:], self._rows = 0, 0
