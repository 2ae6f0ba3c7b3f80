"""Synthetic inputs for verification: noise that is injected into each layer, strong enough to saturate its gates."""

import numpy as np

from ...core.types import Array
from ..gates.structure import GateLayout

SATURATING_PRE_ACTIVATION = 8.0  # sigmoid(-8) is 0.0003.
MAX_GAIN = 1000.0


def scaled_noise(real: Array, gain: float, random: np.random.Generator) -> Array:
    """Returns Gaussian noise of `gain` times the RMS of a real tensor, in numbers that float32 holds exactly."""
    size = max(float(np.sqrt(np.mean(np.square(real)))), 0.1)
    return random.normal(0, gain * size, real.shape).astype(np.float32)


def saturating_gain(pre_activation: Array, layout: GateLayout) -> float:
    """Returns the gain at which one standard deviation of noise opens and shuts most of a layer's gates.

    `pre_activation` is the layer's response to noise of gain 1.
    """
    by_unit = layout.by_row(pre_activation).reshape(-1, layout.width)
    needed = (np.abs(by_unit.mean(0)) + SATURATING_PRE_ACTIVATION) / np.maximum(by_unit.std(0), 1e-9)
    return float(np.clip(np.nan_to_num(np.median(needed), nan=1.0), 1, MAX_GAIN))


def uniform_rows(rows: Array, count: int, random: np.random.Generator) -> Array:
    """Returns rows drawn uniformly from the data's range, to test the weights of features that the data never sets."""
    return random.uniform(rows.min(), rows.max(), (count, *rows.shape[1:])).astype(np.float32)
