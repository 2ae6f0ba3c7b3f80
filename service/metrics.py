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
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ..bundle.outputs import GATE_MEANS, UNUSUAL
from ..core.types import Array

MILLISECONDS = (0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000)
SECONDS = tuple(bound / 1000 for bound in MILLISECONDS)
ROWS = tuple(2**power for power in range(11))
MAX_UNSUMMED_ROWS = 256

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


class GateSums:
    """Adds up batches when it has many, since a sum takes nearly as long for one row."""

    def __init__(self, layers: int) -> None:
        self._state: tuple[Array, list[Array]] = (np.zeros(layers + 1), [])
        """The sums, and the batches since. It is replaced whole, so any thread may read it."""
        self._waiting_rows = 0

    @property
    def values(self) -> Array:
        """Each layer's mean gate summed over the rows, and then the number of rows."""
        sums, batches = self._state
        if not batches:
            return sums
        rows = np.concatenate(batches.copy())
        added: Array = np.append(rows.sum(0, np.float64), len(rows))
        return sums + added

    def observe(self, gate_means: Array) -> None:
        # onnxruntime's own array would keep all of its session's memory, even after an unload.
        self._state[1].append(gate_means.copy())
        self._waiting_rows += len(gate_means)
        if self._waiting_rows >= MAX_UNSUMMED_ROWS:
            self._state = (self.values, [])
            self._waiting_rows = 0


class UnusualRows:
    def __init__(self) -> None:
        self.values = [0, 0]
        """How many rows were unusual, and how many were checked."""

    def observe(self, unusual: Array) -> None:
        self.values[0] += unusual.tobytes().count(1)  # Quicker than NumPy, for a few.
        self.values[1] += len(unusual)


class Metrics:
    """One worker's counts. Only the event loop updates them, and any thread may take a snapshot."""

    def __init__(self) -> None:
        latency = partial(Histogram, SECONDS)
        self.replies: dict[tuple[str, str, int], Histogram] = defaultdict(latency)
        """By route, model and status."""
        self.queue_seconds: dict[tuple[str], Histogram] = defaultdict(latency)
        self.batch_rows: dict[tuple[str], Histogram] = defaultdict(partial(Histogram, ROWS))
        self.gates: dict[tuple[str, int], GateSums] = {}
        """By model and number of layers."""
        self.unusual: dict[tuple[str], UnusualRows] = defaultdict(UnusualRows)
        self.all_snapshots: Callable[[], list[Counts]] = lambda: [self.snapshot()]
        """Returns every worker's counts, and may block. It is replaced when there are several."""

    def snapshot(self) -> Counts:
        counts = {}
        for kind in ("replies", "queue_seconds", "batch_rows", "gates", "unusual"):
            for labels, series in getattr(self, kind).copy().items():
                counts[kind, *labels] = np.array(series.values).tolist()
        return counts


class BatchMetrics:
    """The series that one model version's batches count towards."""

    def __init__(self, metrics: Metrics, model: str, layers: int) -> None:
        labels = (model,)
        self._queue_seconds = metrics.queue_seconds[labels]
        self._batch_rows = metrics.batch_rows[labels]
        self._unusual = metrics.unusual[labels]
        self._gates = metrics.gates.setdefault((model, layers), GateSums(layers))
        self.is_default = False
        """Only its gates and unusual rows count, so trying another version sets off no alert."""

    def count_waits(self, seconds: float, requests: int) -> None:
        self._queue_seconds.observe(seconds, requests)

    def count_batch(self, outputs: Mapping[str, Array], overflowed: list[int]) -> None:
        gate_means = outputs[GATE_MEANS]
        self._batch_rows.observe(len(gate_means))
        if not self.is_default:
            return
        if overflowed:
            gate_means = np.delete(gate_means, overflowed, 0)
        self._gates.observe(gate_means)
        if UNUSUAL in outputs:
            self._unusual.observe(outputs[UNUSUAL])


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
