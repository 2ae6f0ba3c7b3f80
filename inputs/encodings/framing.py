"""Measures where the ink lies in a model's images, so that another can be framed as they are."""

import numpy as np
from pydantic import Field

from ...core.record import Record
from ...core.types import Array

MAX_IMAGES = 1000
MIN_INK = 0.25
MAX_BLANK = 0.1
MIN_BLANK_SHARE = 1 / 3
MAX_SPREAD = 0.15
"""Of the middle 80% of the sizes or centres. Past it they may be what tells the classes apart."""
MIN_FULL_INK = 0.8
MAX_SHADE_SPREAD = 0.2
"""Of the middle 80% of the figures' mean shades. MNIST's is 0.1, from the widths of its lines."""


class Framing(Record):
    """Measures of images that each have one figure on a plain background, in about one place."""

    size: float = Field(
        description="The larger of the ink's shares of the width and of the height."
    )
    centre: tuple[float, float] = Field(
        description="Its centre of mass, as shares of the width and the height."
    )
    stroke: float = Field(description="The width of its lines, in pixels.")
    limits: tuple[float, float] = Field(
        default=(1, 1),
        description="The shares of the width and of the height that 9 figures in 10 fit within.",
    )
    shaded: bool = Field(
        default=False,
        description="Whether the figures are grey or differ in shade, which may tell their class.",
    )


def measure_framing(ink: Array) -> Framing | None:
    """Returns None for images that share no framing, such as photographs.

    `ink` is [images, height, width], from 0 at the background's shade to 1 at the opposite one.
    """
    ink = ink[ink.max((1, 2)) > MIN_INK]
    if not len(ink) or (ink < MAX_BLANK).mean() < MIN_BLANK_SHARE:
        return None
    solid = np.where(ink > MIN_INK, ink, 0)
    by_column = solid.sum(1)
    by_row = solid.sum(2)
    sizes = np.maximum(_extent(by_column > 0), _extent(by_row > 0))
    measures = [sizes, _centre(by_column), _centre(by_row)]
    low, median, high = np.quantile(measures, [0.1, 0.5, 0.9], axis=1)
    if (high - low).max() > MAX_SPREAD:
        return None
    size, x, y = median
    limits = (_limit(ink.max(1)), _limit(ink.max(2)))
    return Framing(
        size=size, centre=(x, y), stroke=_stroke_width(ink), limits=limits, shaded=_is_shaded(solid)
    )


def _is_shaded(solid: Array) -> bool:
    """A figure's mean shade counts too, since each image may have been scaled to reach white."""
    peaks = solid.max((1, 2))
    shades = solid.sum((1, 2)) / (solid > 0).sum((1, 2))
    low, high = np.quantile(shades, [0.1, 0.9])
    return bool(np.quantile(peaks, 0.1) < MIN_FULL_INK or high - low > MAX_SHADE_SPREAD)


def _stroke_width(ink: Array) -> float:
    """A line's area is its width times half of its outline."""
    bordered = np.pad(ink, ((0, 0), (1, 1), (1, 1)))
    down = np.diff(bordered, axis=1, prepend=0)
    across = np.diff(bordered, axis=2, prepend=0)
    outline = np.hypot(down, across).sum((1, 2))
    return float(np.median(2 * ink.sum((1, 2)) / outline))


def _limit(peaks: Array) -> float:
    """Returns the share of a side that most figures fit within, from their peaks along it.

    A faint pixel at either end counts as part of one, which matters in a small image.
    """
    rising = np.maximum.accumulate(peaks, 1)
    falling = np.maximum.accumulate(peaks[:, ::-1], 1)[:, ::-1]
    shares = np.minimum(rising, falling).mean(1) / peaks.max(1)
    return float(np.quantile(shares, 0.9))


def _extent(is_inked: Array) -> Array:
    """Returns the share of each line that lies from its first inked pixel to its last."""
    margins = is_inked.argmax(1) + is_inked[:, ::-1].argmax(1)
    shares: Array = 1 - margins / is_inked.shape[1]
    return shares


def _centre(mass: Array) -> Array:
    places = (np.arange(mass.shape[1]) + 0.5) / mass.shape[1]
    centres: Array = mass @ places / mass.sum(1)
    return centres
