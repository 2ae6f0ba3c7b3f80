"""Opens images, from a request or a Python caller, within limits on their size."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError, InputTooLarge, first_line, quoted
from ...core.locations import Place
from .base64_text import B64, from_base64, is_b64_object

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
FORMAT_NAMES = "PNG, JPEG, WebP, BMP, GIF or TIFF"
MAX_PIXELS = 80_000_000
MAX_SPARE_TILE_PIXELS = 2**22
MAX_TIFF_PAGES = 32

# TIFF's tags.
SUBFILE_TYPE = 254
IMAGE_WIDTH = 256
BITS_PER_SAMPLE = 258
PHOTOMETRIC = 262
PLANAR_CONFIGURATION = 284
TILE_WIDTH = 322
TILE_LENGTH = 323
SAMPLE_FORMAT = 339

PREVIEW_OR_MASK = 0b101
"""Bits of a subfile's type."""


@dataclass(frozen=True)
class LocalImage:
    """A Python caller's image. A request cannot hold one, so it can never name a file."""

    value: Any


def is_instance(value: Any) -> bool:
    """Returns whether a value is a file's bytes, `{"b64": ...}`, or a `LocalImage`."""
    return type(value) in (bytes, LocalImage) or is_b64_object(value)


def is_image(value: Any) -> bool:
    """Returns whether a Python caller's value is an image, or an image file in any form."""
    from PIL.Image import Image

    if isinstance(value, Image):
        # These hold numbers on any scale, so they count as arrays.
        return value.mode not in ("F", "I")
    is_file = isinstance(value, str | os.PathLike | bytearray) or hasattr(value, "read")
    return is_file or is_instance(value)


def has_image_header(path: Path) -> bool:
    """Returns whether a file starts as an image of one of the formats does, whatever its name."""
    from PIL import Image

    if not path.is_file():
        return False
    try:
        Image.open(path, formats=FORMATS).close()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return True
    except Exception:
        return False
    return True


def open_instance(
    instance: Any, place: Place, *, first_frame: bool = False
) -> tuple["Image", Place]:
    """Opens what `is_instance` accepts. Returns its place too, which names a file by its path."""
    value = instance.value if isinstance(instance, LocalImage) else instance
    if isinstance(value, dict):
        value = from_base64(value[B64], place.of_input(B64))
    elif isinstance(value, str | os.PathLike):
        path = Path(value)
        value = _read_path(path, place)
        place = place.named(str(path))
    elif hasattr(value, "read"):
        value = _read_file(value, place)
    if isinstance(value, bytes | bytearray):
        value = open_image(bytes(value), place, first_frame=first_frame)
    if not value.width * value.height:
        raise InputError.at(place, f"is an image of {value.width}x{value.height}, with no pixels")
    return value, place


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


def open_image(content: bytes, place: Place, *, first_frame: bool = False) -> "Image":
    """Reads only the header, so that the size is known before any memory is spent on it.

    A file of several pictures is refused, unless `first_frame` says which to take.
    """
    from PIL import Image, UnidentifiedImageError

    limit = f"over the limit of {MAX_PIXELS} pixels"
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        has_several = not first_frame and _has_several_pictures(content, image)
        tags = tiff_tags(image)
        tile_pixels = int(tags.get(TILE_WIDTH, 0)) * int(tags.get(TILE_LENGTH, 0))
    except UnidentifiedImageError:
        raise InputError.at(place, f"is not a {FORMAT_NAMES} image") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputTooLarge.at(place, f"is {limit}; scale it down") from None
    except Exception as error:
        raise damaged(place, error) from None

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
    if has_several:
        problem = "has several frames or pages; save the one that you mean as an image of its own"
        raise InputError.at(place, problem)
    return image


def _has_several_pictures(content: bytes, image: "Image") -> bool:
    """A JPEG's further images are previews or depth maps, and a TIFF's may be."""
    from PIL import Image

    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    # Seeking changes an image, so this has one of its own.
    pages = Image.open(io.BytesIO(content), formats=["TIFF"])
    width = tiff_tags(pages)[IMAGE_WIDTH]
    for page in range(1, MAX_TIFF_PAGES):
        try:
            pages.seek(page)
        except EOFError:
            return False
        tags = tiff_tags(pages)
        is_marked = tags.get(SUBFILE_TYPE, 0) & PREVIEW_OR_MASK
        if not is_marked and tags[IMAGE_WIDTH] > (width + 1) // 2:
            return True
    return True


def tiff_tags(image: "Image") -> Mapping[int, Any]:
    """Returns a TIFF's tags. Any other image has none."""
    return getattr(image, "tag_v2", {})


def damaged(place: Place, error: Exception) -> InputError:
    """Pillow's parsers and decoders raise errors of many kinds."""
    return InputError.at(place, f"is a damaged image ({first_line(error)})")
