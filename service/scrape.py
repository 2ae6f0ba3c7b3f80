"""The text of a Prometheus scrape: the counts of all workers, and the state of each model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from prometheus_client import Metric, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    SummaryMetricFamily,
)
from prometheus_client.utils import floatToGoString

from ..bundle.format.store import MODEL_NAME
from .metrics import ROWS, SECONDS, Counts, Metrics, add_up
from .row_counts import CONFIDENCE_BOUNDS, MAX_COUNTED_CLASSES
from .versions import Model

BY_MODEL = ("model",)
BY_ROLE = ("model", "role")
BY_LAYER = ("model", "layer")
LATER_CLASSES = ""
"""The label of all the classes past MAX_COUNTED_CLASSES."""


def scrape(metrics: Metrics, models: Mapping[str, Model]) -> bytes:
    """Returns the text. It may block, to hear from the other workers."""
    well_named = {name: model for name, model in models.items() if MODEL_NAME.fullmatch(name)}
    return generate_latest(_Collector(add_up(metrics.all_snapshots()), well_named))


class _Collector:
    def __init__(self, counts: Counts, models: Mapping[str, Model]) -> None:
        self._series: dict[str, Counts] = defaultdict(dict)
        """By kind, and then by labels."""
        for (kind, *labels), values in counts.items():
            self._series[kind][tuple(labels)] = values
        self._models = models
        self._defaults = {name: model.default for name, model in models.items() if model.default}

    def collect(self) -> list[Metric]:
        return [
            *self._replies(),
            *self._batches(),
            *self._predictions(),
            *self._unusual_rows(),
            *self._gates(),
            *self._versions(),
            *self._prediction_log(),
        ]

    def _replies(self) -> Iterator[Metric]:
        requests = {}
        by_status = []
        for (route, model, role, status), values in self._series["replies"].items():
            requests[route, model, role, str(status)] = sum(values[:-1])
            by_status.append({(route, model, role): values})
        text = "Replies. The status 499 is a client that left."
        yield _counter("requests", text, ("route", *BY_ROLE, "status"), requests)
        latency = add_up(by_status)
        text = "From headers to reply."
        yield _histogram("request_seconds", text, ("route", *BY_ROLE), SECONDS, latency)

    def _batches(self) -> Iterator[Metric]:
        waits = self._series["queue_seconds"]
        text = "Until a request's first row ran."
        yield _histogram("queue_seconds", text, BY_ROLE, SECONDS, waits)
        yield _histogram("batch_rows", "Rows a run.", BY_ROLE, ROWS, self._series["batch_rows"])

    def _predictions(self) -> Iterator[Metric]:
        """Leaves out a class that no loaded version has, so that renamed ones do not pile up."""
        rows: dict[tuple[str, ...], float] = defaultdict(float)
        for (model, role, names, is_cut, tells_unusual), counts in self._series["classes"].items():
            current = self._counted_labels(model)
            labels = orjson.loads(names)
            if is_cut:
                labels.append(LATER_CLASSES)
            for label, usual, unusual in zip(labels, counts[::2], counts[1::2], strict=True):
                if label in current and tells_unusual:
                    rows[model, role, label, "false"] += usual
                    rows[model, role, label, "true"] += unusual
                elif label in current:
                    rows[model, role, label, ""] += usual
        text = (
            "Rows, or a tagger's positions, by their class. "
            f"Classes after the first {MAX_COUNTED_CLASSES} share an empty label."
        )
        yield _counter("predictions", text, (*BY_ROLE, "label", "unusual"), rows)
        confidence = self._series["confidence"]
        text = "The probability of a row's class."
        yield _histogram("confidence", text, BY_ROLE, CONFIDENCE_BOUNDS, confidence)

    def _counted_labels(self, model: str) -> set[str]:
        labels = {LATER_CLASSES}
        if model in self._models:
            for version in self._models[model].loaded.values():
                labels.update(version.manifest.labels[:MAX_COUNTED_CLASSES])
        return labels

    def _unusual_rows(self) -> Iterator[Metric]:
        """Only the default version's count, so that trying another sets off no alert."""
        unusual: dict[tuple[str], float] = defaultdict(float)
        checked: dict[tuple[str], float] = defaultdict(float)
        for (model, role, tells_unusual), (unusual_rows, rows) in self._series["unusual"].items():
            is_counted = tells_unusual and role == "default"
            unusual[model,] += unusual_rows if is_counted else 0
            checked[model,] += rows if is_counted else 0
        text = "The default version's rows that were unlike its data."
        yield _counter("unusual_rows", text, BY_MODEL, unusual)
        yield _counter("checked_rows", "Its rows that were checked.", BY_MODEL, checked)

    def _gates(self) -> Iterator[Metric]:
        text = "A layer's mean gate, over the default version's rows."
        live = SummaryMetricFamily("highway_gate_mean", text, labels=BY_LAYER)
        at_export = _gauge("gate_mean_at_export", "The same, over the export's rows.", BY_LAYER)
        for name, default in self._defaults.items():
            layers = default.manifest.layers
            *sums, rows = self._series["gates"][name, "default", len(layers)]
            for index, layer in enumerate(layers):
                live.add_metric((name, str(index)), int(rows), sums[index])
                if layer.mean_gate is not None:
                    at_export.add_metric((name, str(index)), layer.mean_gate)
        yield from (live, at_export)

    def _versions(self) -> Iterator[Metric]:
        device = _gauge("device_info", "Where a model runs.", ("model", "device", "provider"))
        version = _gauge("model_version", "The default version.")
        for name, default in self._defaults.items():
            device.add_metric((name, str(default.engine.device), default.provider), 1)
            version.add_metric((name,), int(default.version))
        refused = _gauge("refused_versions", "Versions that failed to load.")
        pin = _gauge("pin_failed", "1 if the model's pin cannot be followed.")
        for name, model in self._models.items():
            refused.add_metric((name,), len(model.refused))
            pin.add_metric((name,), bool(model.pin_failure))
        yield from (device, version, refused, pin)

    def _prediction_log(self) -> Iterator[Metric]:
        rows = {labels: count for labels, [count] in self._series["logged_rows"].items()}
        if rows:
            text = "Rows that were written to the prediction log, or dropped."
            yield _counter("prediction_log_rows", text, ("outcome",), rows)


def _gauge(name: str, text: str, labels: Sequence[str] = BY_MODEL) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"highway_{name}", text, labels=labels)


def _counter(name: str, text: str, labels: Sequence[str], series: Mapping[Any, float]) -> Metric:
    family = CounterMetricFamily(f"highway_{name}", text, labels=labels)
    for label_values, value in series.items():
        family.add_metric(label_values, value)
    return family


def _histogram(
    name: str, text: str, labels: Sequence[str], bounds: Sequence[float], series: Counts
) -> Metric:
    family = HistogramMetricFamily(f"highway_{name}", text, labels=labels)
    bucket_names = list(map(floatToGoString, (*bounds, np.inf)))
    for label_values, (*counts, total) in series.items():
        buckets = zip(bucket_names, np.cumsum(counts), strict=True)
        family.add_metric(label_values, list(buckets), total)
    return family
