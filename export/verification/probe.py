"""Making a bundle's probe."""

import numpy as np

from ...bundle.format.manifest import OUTPUTS
from ...bundle.format.probe import Probe
from ...core.batch import Batch
from ...core.signature import INPUT
from ...core.types import Array
from .graph import tolerance_of
from .reference import Reference

PROBE_ROWS = 32
ENOUGH_TO_HIDE_IN = 16


def make_probe(reference: Reference) -> Probe:
    rows = _synthetic(reference.rows)
    answers = reference.answers(rows)
    return Probe(
        Batch({INPUT: rows}),
        {name: answers.exact[name].astype(np.float32) for name in OUTPUTS},
        {name: tolerance_of(answers, name) for name in OUTPUTS},
    )


def _synthetic(real: Array) -> Array:
    """Each feature drawn on its own, so that no row is anyone's record.

    The features of only a few rows would give those rows away, so they share one mean and deviation.
    """
    axis = 0 if len(np.unique(real, axis=0)) >= ENOUGH_TO_HIDE_IN else None
    mean, spread = real.mean(axis, dtype=np.float64), real.std(axis, dtype=np.float64)
    low, high = real.min(), real.max()
    if low == high:  # Rows that are all alike could not show a stale buffer.
        spread, low, high = 1, low - 1, high + 1
    drawn: Array = np.random.default_rng(0).normal(mean, spread, (PROBE_ROWS, *real.shape[1:]))
    return drawn.clip(low, high).astype(np.float32)
