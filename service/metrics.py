"""The server's counts, and adding them up over workers. `scrape` turns them into Prometheus's text.

They are plain numbers in memory, since prometheus_client's own series take 26 microseconds a batch.
No label comes from a client's text, and none names a version.
"""

import os
import secrets
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson

from ..bundle.format.manifest import Manifest
from ..bundle.outputs import GATE_MEANS
from ..core.types import Array
from .row_counts import MAX_COUNTED_CLASSES, RowCounts

MILLISECONDS = (0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000)
SECONDS = tuple(bound / 1000 for bound in MILLISECONDS)
ROWS = tuple(2**power for power in range(11))
INFERENCE_ROUTES = ("predict", "infer")
WATCHED_STATUSES = (200, 400, 500, 503)

Role = Literal["default", "other"]
"""Whether a version is its model's default. Series by version number would pile up."""

Counts = dict[tuple[Any, ...], list[float]]
"""A snapshot of the values of every series. A key is the kind of series, and then its labels."""


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self.values = [0.0] * (len(bounds) + 2)
        """Each bucket's own count, then that above the last bound, and then the sum."""

    def observe(self, value: float, count: int = 1) -> None:
        self.values[bisect_left(self._bounds, value)] += count
        self.values[-1] += value * count


class Answers(NamedTuple):
    """What a version answers with. Versions that agree on it are counted together."""

    layers: int
    labels: tuple[str, ...]
    tells_unusual: bool


class Metrics:
    """One worker's counts. Only the event loop updates them, and any thread may take a snapshot."""

    def __init__(self) -> None:
        latency = partial(Histogram, SECONDS)
        self.replies: dict[tuple[str, str, str, int], Histogram] = defaultdict(latency)
        """By route, model, role and status."""
        self.queue_seconds: dict[tuple[str, str], Histogram] = defaultdict(latency)
        self.batch_rows: dict[tuple[str, str], Histogram] = defaultdict(partial(Histogram, ROWS))
        self.rows: dict[tuple[str, str, Answers], RowCounts] = {}
        self.logged_rows: dict[str, int] = {}
        """By outcome. The prediction log updates it, if there is one."""
        self.all_snapshots: Callable[[], list[Counts]] = lambda: [self.snapshot()]
        """Returns every worker's counts, and may block. It is replaced when there are several."""

    def snapshot(self) -> Counts:
        counts: Counts = {}
        for kind in ("replies", "queue_seconds", "batch_rows"):
            for labels, histogram in getattr(self, kind).copy().items():
                counts[kind, *labels] = histogram.values.copy()
        for outcome, rows in self.logged_rows.items():
            counts["logged_rows", outcome] = [rows]
        return counts | add_up(map(_row_snapshot, self.rows.copy().items()))


def _row_snapshot(series: tuple[tuple[str, str, Answers], RowCounts]) -> Counts:
    (model, role, answers), counts = series
    sums = counts.sums()
    # A key is flat, so that JSON can hold it.
    labels = orjson.dumps(answers.labels[:MAX_COUNTED_CLASSES]).decode()
    is_cut = len(answers.labels) > MAX_COUNTED_CLASSES
    return {
        ("gates", model, role, answers.layers): sums.gates.tolist(),
        ("confidence", model, role): sums.confidence.tolist(),
        ("classes", model, role, labels, is_cut, answers.tells_unusual): sums.classes.tolist(),
        ("unusual", model, role, answers.tells_unusual): sums.unusual.tolist(),
    }


class VersionMetrics:
    """The series that one version counts towards, which are those of its role."""

    def __init__(self, metrics: Metrics, model: str, manifest: Manifest) -> None:
        self._metrics = metrics
        self._model = model
        tells_unusual = manifest.usual_input is not None
        self._answers = Answers(len(manifest.layers), manifest.labels, tells_unusual)
        self.role = ""

    def take_role(self, role: Role) -> None:
        """Starts the role's series at 0, or Prometheus would miss their first counts."""
        if role == self.role:
            return
        metrics = self._metrics
        answers = self._answers
        labels = (self._model, role)
        self._queue_seconds = metrics.queue_seconds[labels]
        self._batch_rows = metrics.batch_rows[labels]
        for route, status in product(INFERENCE_ROUTES, WATCHED_STATUSES):
            metrics.replies.setdefault((route, *labels, status), Histogram(SECONDS))
        no_rows = RowCounts(answers.layers, len(answers.labels))
        self._rows = metrics.rows.setdefault((*labels, answers), no_rows)
        self.role = role

    def count_waits(self, seconds: float, requests: int) -> None:
        self._queue_seconds.observe(seconds, requests)

    def count_batch(self, outputs: Mapping[str, Array], overflowed: list[int]) -> None:
        self._batch_rows.observe(len(outputs[GATE_MEANS]))
        if overflowed:
            outputs = {name: np.delete(array, overflowed, 0) for name, array in outputs.items()}
        self._rows.observe(outputs)


def add_up(snapshots: Iterable[Counts]) -> Counts:
    totals: Counts = {}
    for snapshot in snapshots:
        for key, values in snapshot.items():
            totals[key] = np.add(totals.get(key, 0), values).tolist()
    return totals


class MetricsFolder:
    """Shares snapshots between workers that another program runs, such as gunicorn.

    Each worker has a file, which outlasts it so that the totals never fall. prometheus_client's
    memory-mapped files would kill a worker with SIGBUS when their disk is full.
    """

    def __init__(self, folder: Path, metrics: Metrics) -> None:
        self._folder = folder
        self._metrics = metrics
        self._token = secrets.token_hex(4)  # A process id may be used again.
        self._lock = threading.Lock()

    def save(self) -> None:
        """Writes this worker's snapshot, or raises OSError."""
        path = self._folder / f"highway-{os.getpid()}-{self._token}.counts"
        unfinished = path.with_suffix(".partial")
        with self._lock:
            unfinished.write_bytes(orjson.dumps(list(self._metrics.snapshot().items())))
            unfinished.replace(path)

    def all_snapshots(self) -> list[Counts]:
        self.save()
        snapshots = []
        for path in self._folder.glob("highway-*.counts"):
            series = orjson.loads(path.read_bytes())
            snapshots.append({tuple(key): values for key, values in series})
        return snapshots
