"""Opens and decodes images, from a request or a Python caller, within limits on their size."""

import base64
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.errors import InputError, InputTooLarge, first_line, quoted
from ...core.locations import Place

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
FORMAT_NAMES = "PNG, JPEG, WebP, BMP, GIF or TIFF"
MAX_PIXELS = 80_000_000
MAX_SPARE_TILE_PIXELS = 2**22
DATA_URL = re.compile(r"data:[^,]{0,100},")

# TIFF's tags.
PHOTOMETRIC = 262
TILE_WIDTH = 322
TILE_LENGTH = 323


@dataclass(frozen=True)
class LocalImage:
    """A Python caller's image. A request cannot hold one, so it can never name a file."""

    value: Any


def is_instance(value: Any) -> bool:
    """Returns whether a value is a file's bytes, `{"b64": ...}`, or a `LocalImage`."""
    if type(value) is dict:
        return list(value) == ["b64"] and type(value["b64"]) is str
    return type(value) in (bytes, LocalImage)


def is_image(value: Any) -> bool:
    """Returns whether a Python caller's value is an image, or an image file in any form."""
    from PIL.Image import Image

    if isinstance(value, Image):
        # These hold numbers on any scale, so they count as arrays.
        return value.mode not in ("F", "I")
    is_file = isinstance(value, str | os.PathLike | bytearray) or hasattr(value, "read")
    return is_file or is_instance(value)


def open_instance(instance: Any, place: Place) -> tuple["Image", Place]:
    """Opens what `is_instance` accepts. Returns its place too, which names a file by its path."""
    value = instance.value if isinstance(instance, LocalImage) else instance
    if isinstance(value, dict):
        value = _from_base64(value["b64"], place)
    elif isinstance(value, str | os.PathLike):
        path = Path(value)
        value = _read_path(path, place)
        place = place.named(str(path))
    elif hasattr(value, "read"):
        value = _read_file(value, place)
    if isinstance(value, bytes | bytearray):
        value = open_image(bytes(value), place)
    return value, place


def _from_base64(text: str, place: Place) -> bytes:
    """Decodes either base64 alphabet, with or without padding, or a data URL."""
    digits = "".join(DATA_URL.sub("", text, 1).split()).rstrip("=")
    padding = "=" * (-len(digits) % 4)
    try:
        return base64.b64decode(digits + padding, b"-_", validate=True)
    except ValueError:
        raise InputError.at(place.of_input("b64"), "is not base64") from None


def _read_path(path: Path, place: Place) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        problem = f"names the file {quoted(path.name)}, which cannot be read ({reason})"
        raise InputError.at(place, problem) from None


def _read_file(file: Any, place: Place) -> Any:
    if getattr(file, "closed", False):
        raise InputError.at(place, "is a file that has been closed")
    content = file.read()
    if isinstance(content, str):
        raise InputError.at(place, 'is a file that was opened as text; open it with "rb"')
    return content


def open_image(content: bytes, place: Place) -> "Image":
    """Reads only the header, so that the size is known before any memory is spent on it."""
    from PIL import Image, UnidentifiedImageError

    limit = f"over the limit of {MAX_PIXELS} pixels"
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        tags = getattr(image, "tag_v2", {})
        tile_pixels = int(tags.get(TILE_WIDTH, 0)) * int(tags.get(TILE_LENGTH, 0))
    except UnidentifiedImageError:
        raise InputError.at(place, f"is not a {FORMAT_NAMES} image") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputTooLarge.at(place, f"is {limit}; scale it down") from None
    except Exception as error:
        raise _damaged(place, error) from None

    pixels = image.width * image.height
    if pixels > MAX_PIXELS:
        raise InputTooLarge.at(place, f"is {image.width}x{image.height}, {limit}")
    # A whole tile is decoded at once.
    if tile_pixels > pixels + MAX_SPARE_TILE_PIXELS:
        problem = "has tiles that are far larger than the image; save it without tiles"
        raise InputTooLarge.at(place, problem)
    if image.mode in ("I", "F"):
        problem = "has signed or 32-bit pixels, whose white is not known; save it with 8 or 16 bits"
        raise InputError.at(place, problem)
    return image


def decode(image: "Image", place: Place) -> "Image":
    """Returns the image upright, with 8 bits a channel, in mode L, RGB or RGBA."""
    from PIL import ImageOps

    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):
            # Pillow heeds this tag only at 8 bits.
            zero_is_white = getattr(image, "tag_v2", {}).get(PHOTOMETRIC) == 0
            upright = _to_8_bits(upright, zero_is_white)
        if upright.has_transparency_data:
            return upright.convert("RGBA")
        return upright.convert("L" if upright.mode == "L" else "RGB")
    except Exception as error:
        raise _damaged(place, error) from None


def _to_8_bits(image: "Image", zero_is_white: bool) -> "Image":
    """Scales 16-bit grey, which Pillow's own conversion would clip."""
    from PIL import Image

    pixels = np.asarray(image)
    if zero_is_white:
        pixels = ~pixels
    grey = Image.fromarray((pixels / np.float32(257)).round().astype(np.uint8))
    transparent = image.info.get("transparency")
    if transparent is not None:
        grey.putalpha(Image.fromarray(pixels != transparent).convert("L"))
    return grey


def _damaged(place: Place, error: Exception) -> InputError:
    """Pillow's parsers and decoders raise errors of many kinds."""
    return InputError.at(place, f"is a damaged image ({first_line(error)})")
