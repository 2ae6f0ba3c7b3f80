"""Inputs that no data set supplies: noise fed straight into each layer, strong enough to swing its gates."""

import numpy as np

from ...core.types import Array
from ..gates.structure import GateLayout

SWING = 8.0  # sigmoid(-8) is 0.0003.
MAX_GAIN = 1000.0


def noise_like(real: Array, gain: float, random: np.random.Generator) -> Array:
    """Noise of `gain` times the size of a real tensor, in numbers that float32 holds exactly."""
    size = max(float(np.sqrt(np.mean(np.square(real)))), 0.1)
    return random.normal(0, gain * size, real.shape).astype(np.float32)


def gain_to_swing(pre_activation: Array, layout: GateLayout) -> float:
    """Given a layer's response to noise of gain 1, the gain at which one deviation opens and shuts most gates."""
    by_unit = layout.by_row(pre_activation).reshape(-1, layout.width)
    needed = (np.abs(by_unit.mean(0)) + SWING) / np.maximum(by_unit.std(0), 1e-9)
    return float(np.clip(np.nan_to_num(np.median(needed), nan=1.0), 1, MAX_GAIN))


def spanning(rows: Array, count: int, random: np.random.Generator) -> Array:
    """Rows spread evenly over the data's range, which reach the weights of features that the data never sets."""
    return random.uniform(rows.min(), rows.max(), (count, *rows.shape[1:])).astype(np.float32)
