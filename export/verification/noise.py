"""Synthetic inputs for verification: noise that is injected into each layer, strong enough to saturate its gates."""

import numpy as np

from ...core.types import Array

SATURATING_PRE_ACTIVATION = 8.0  # sigmoid(-8) is 0.0003.
MAX_GAIN = 1000.0


def scaled_noise(real: Array, gain: float, random: np.random.Generator) -> Array:
    """Returns Gaussian noise of `gain` times the RMS of a real tensor, in numbers that float32 holds exactly."""
    size = max(float(np.sqrt(np.mean(np.square(np.nan_to_num(real, posinf=0, neginf=0))))), 0.1)
    return random.normal(0, gain * size, real.shape).astype(np.float32)


def saturating_gain(pre_activation: Array, unit_axis: int) -> float:
    """Returns the gain at which one standard deviation of noise opens and shuts most of a layer's gates.

    `pre_activation` is the layer's response to noise of gain 1.
    """
    by_unit = np.moveaxis(pre_activation, unit_axis, -1).reshape(
        -1, pre_activation.shape[unit_axis]
    )
    needed = (np.abs(by_unit.mean(0)) + SATURATING_PRE_ACTIVATION) / np.maximum(
        by_unit.std(0), 1e-9
    )
    return float(np.clip(np.nan_to_num(np.median(needed), nan=1.0), 1, MAX_GAIN))
