"""Builds a bundle's probe."""

import numpy as np

from ...bundle.format.manifest import OUTPUTS
from ...bundle.format.probe import Probe
from ...core.batch import Batch
from ...core.signature import INPUT
from ...core.types import Array
from .graph import end_to_end_tolerance
from .reference import Reference

PROBE_ROWS = 32
MIN_ROWS_FOR_FEATURE_STATISTICS = 16


def make_probe(reference: Reference) -> Probe:
    rows = _synthetic_rows(reference.rows)
    targets = reference.outputs(rows)
    return Probe(
        Batch({INPUT: rows}),
        {name: targets.exact[name].astype(np.float32) for name in OUTPUTS},
        {name: end_to_end_tolerance(targets, name) for name in OUTPUTS},
    )


def _synthetic_rows(real: Array) -> Array:
    """Returns rows whose features are drawn independently, so that none is a real record.

    With only a few real rows, per-feature statistics would reveal them, so all features share one mean and deviation.
    """
    axis = 0 if len(np.unique(real, axis=0)) >= MIN_ROWS_FOR_FEATURE_STATISTICS else None
    mean, std = real.mean(axis, dtype=np.float64), real.std(axis, dtype=np.float64)
    low, high = real.min(), real.max()
    if low == high:  # Rows that are all alike could not show a stale buffer.
        std, low, high = 1, low - 1, high + 1
    drawn: Array = np.random.default_rng(0).normal(mean, std, (PROBE_ROWS, *real.shape[1:]))
    return drawn.clip(low, high).astype(np.float32)
