"""Adding up metrics over workers that another program runs, such as `uvicorn --workers` or gunicorn.

prometheus_client can do this too, but its memory-mapped files kill a worker with SIGBUS when their disk is full.
"""

import os
import secrets
import threading
from pathlib import Path

import numpy as np
import orjson

from .metrics import Counts, Metrics, add_counts

VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # The name that prometheus_client gives such a folder.


class MetricsFolder:
    """Each worker keeps its counts in a file of its own, which outlasts it so that the totals never fall."""

    def __init__(self, folder: Path, metrics: Metrics) -> None:
        self._folder, self._metrics = folder, metrics
        self._token = secrets.token_hex(4)  # A process id may be used again.
        self._lock = threading.Lock()

    def save(self) -> None:
        """Writes this worker's counts, or raises OSError."""
        path = self._folder / f"highway-{os.getpid()}-{self._token}.json"
        with self._lock:
            counts = {
                kind: list(series.items()) for kind, series in self._metrics.snapshot().items()
            }
            (partial := path.with_suffix(".partial")).write_bytes(
                orjson.dumps(counts, np.ndarray.tolist)
            )
            partial.replace(path)

    def totals(self) -> Counts:
        self.save()
        totals: Counts = {}
        for path in self._folder.glob("highway-*.json"):
            for kind, series in orjson.loads(path.read_bytes()).items():
                pairs = {
                    tuple(key) if type(key) is list else key: np.array(values)
                    for key, values in series
                }
                add_counts(totals, {kind: pairs})
        return totals
