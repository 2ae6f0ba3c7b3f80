"""Measures where the ink lies in a model's images, so that a drawing can be framed as they are."""

import numpy as np
from pydantic import Field

from ...core.record import Record
from ...core.types import Array
from .image import ImageEncoding

MAX_IMAGES = 1000
MIN_INK, MAX_BLANK = 0.25, 0.1
"""How far a pixel is from the background's shade to the opposite one."""
MIN_BLANK_SHARE = 1 / 3
MAX_SPREAD = 0.15
"""Of the middle 80% of the sizes or centres. Past it they may be what tells the classes apart."""


class Framing(Record):
    """Medians of images that each have one figure on a plain background, all of about one size and in one place."""

    size: float = Field(
        description="The larger of the ink's shares of the width and of the height."
    )
    centre: tuple[float, float] = Field(
        description="Its centre of mass, as shares of the width and the height."
    )
    stroke: float = Field(description="The width of its lines, in pixels.")


def measure_framing(encoding: ImageEncoding, rows: Array) -> Framing | None:
    """Returns None for images that share no framing, such as photographs."""
    ink = _ink(encoding, rows[:: -(-len(rows) // MAX_IMAGES)])
    ink = ink[ink.max((1, 2)) > MIN_INK]
    if not len(ink) or (ink < MAX_BLANK).mean() < MIN_BLANK_SHARE:
        return None
    by_column, by_row = (np.where(ink > MIN_INK, ink, 0).sum(axis) for axis in (1, 2))
    size = np.maximum(_extent(by_column > 0), _extent(by_row > 0))
    low, middle, high = np.quantile(
        [size, _centre(by_column), _centre(by_row)], [0.1, 0.5, 0.9], axis=1
    )
    if (high - low).max() > MAX_SPREAD:
        return None
    # A line's area is its width times half of its outline.
    outline = np.hypot(
        *(np.diff(np.pad(ink, ((0, 0), (1, 1), (1, 1))), axis=axis, prepend=0) for axis in (1, 2))
    )
    stroke = np.median(2 * ink.sum((1, 2)) / outline.sum((1, 2)))
    return Framing(size=middle[0], centre=(middle[1], middle[2]), stroke=stroke)


def _ink(encoding: ImageEncoding, rows: Array) -> Array:
    """Returns [images, height, width], from 0 at the background's shade to 1 at the opposite one."""
    images = rows.astype(np.float64).reshape(len(rows), *encoding.shape)
    if encoding.channels > 1:
        images = images.mean(-1 if encoding.channels_last else 1)
    light: Array = np.clip((images - encoding.black) / (encoding.white - encoding.black), 0, 1)
    return light if encoding.background == "black" else 1 - light


def _extent(is_inked: Array) -> Array:
    """Returns the share of each line that lies from its first inked pixel to its last."""
    shares: Array = 1 - (is_inked.argmax(1) + is_inked[:, ::-1].argmax(1)) / is_inked.shape[1]
    return shares


def _centre(mass: Array) -> Array:
    places = (np.arange(mass.shape[1]) + 0.5) / mass.shape[1]
    centres: Array = mass @ places / mass.sum(1)
    return centres
