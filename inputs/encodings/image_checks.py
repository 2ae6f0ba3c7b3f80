"""Refuses images that can be read, but that a model would not see as they were meant."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.errors import InputError
from ...core.locations import Place
from .image_decoding import on_background
from .pixel_range import WHITES

if TYPE_CHECKING:
    from PIL.Image import Image

MIN_CONTRAST = 16
"""Of 255, between a drawing and the background that it is laid on."""


class UnsuitedImage(InputError):
    """An image that can be read, but not for this model."""


def white_in_16_bits(highest: int, learnt: int | None, place: Place) -> int:
    """Returns what is white in a file of 16 bits, unless its highest value casts doubt on it."""
    if learnt is None:
        if 0 < highest <= WHITES[-2]:
            raise UnsuitedImage.at(
                place,
                f"has 16 bits a channel but no value over {highest:,}, so it may be dark or "
                "use fewer bits, and the model's data does not tell; save it with 8 bits",
            )
        return WHITES[-1]
    if _is_far_over(highest, learnt):
        raise UnsuitedImage.at(
            place,
            f"has values up to {highest:,}, and white is {learnt:,} in the model's data; "
            "scale it to that range",
        )
    return learnt


def _is_far_over(highest: int, white: float) -> bool:
    """A camera may give one bit more than the model's data happened to need."""
    return highest > 2 * white + 1


def check_array_depth(values: Any, white: float) -> None:
    """Refuses a Python caller's arrays of pixels whose type shows that they have another depth."""
    arrays = values if isinstance(values, list | tuple) else [values]
    for array in arrays:
        if not isinstance(array, np.ndarray) or not array.size:
            continue
        is_shallower = array.dtype.type is np.uint8 and white >= WHITES[1]
        is_deeper = array.dtype.type is np.uint16 and _is_far_over(array.max(), white)
        if is_shallower or is_deeper:
            raise InputError(
                f"the data has {array.dtype.name} pixels of up to {array.max():,}, and white is "
                f"{white:,g} in the model's data; scale them to that, or pass the images themselves"
            )


def check_not_cut(image: "Image", deep_white: int, place: Place) -> None:
    """Refuses what is left of a file of 10 to 14 bits once only its high bytes are kept."""
    if deep_white == WHITES[-1]:
        return
    highest = int(np.max(image.convert("RGB").getextrema()))
    if 0 < highest <= deep_white // 256:
        raise UnsuitedImage.at(
            place,
            f"has 8 bits a channel and no value over {highest}, as if it had been cut from 16; "
            "give the file of 16 bits itself",
        )


def check_visible(image: "Image", background: str, place: Place) -> None:
    """Refuses a drawing on transparency that has the shade of the model's background."""
    if image.mode != "RGBA" or image.getchannel("A").getextrema() != (0, 255):
        return
    behind = 255 if background == "white" else 0
    extremes = np.array(on_background(image, background).getextrema()[:3])
    if np.abs(extremes - behind).max() < MIN_CONTRAST:
        raise UnsuitedImage.at(
            place,
            f"is {background} on transparency, and would not show on the model's "
            f"{background} background; invert it, or give it a background",
        )
