"""Encodes an image file as a row of pixels. Training, `predict` and the server all use it."""

import base64
import io
import re
from collections import deque
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from ...core.errors import InputError, InputTooLarge, first_line
from ...core.input_spec import CheckImages, Encoded
from ...core.locations import Locator
from ...core.record import Record
from ...core.types import Array, Shape

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
FORMAT_NAMES = "PNG, JPEG, WebP, BMP, GIF or TIFF"
PHOTOMETRIC, TILE_WIDTH, TILE_LENGTH = 262, 322, 323  # TIFF's tags.
MAX_SPARE_TILE_PIXELS = 2**22
MAX_PIXELS = 80_000_000
DATA_URL = re.compile(r"data:[^,]{0,100},")


class NamedImage(NamedTuple):
    """An open image, and what to call it in a message."""

    image: "Image"
    where: str


class PixelTable(Record):
    """The columns of a table that has an image in each row."""

    pixels: tuple[str, ...]
    label: str | None = None
    unused: tuple[str, ...]


class ImageEncoding(Record):
    """An image is turned upright, laid on the background, resized, and scaled from `black` to `white`."""

    kind: Literal["image"] = "image"
    height: int
    width: int
    channels: Literal[1, 3]
    channels_last: bool = Field(
        default=False, description="Whether a row is height x width x channels."
    )
    black: float = 0
    white: float = 255
    background: Literal["black", "white"] = Field(
        default="black", description="What shows through transparency."
    )
    table: PixelTable | None = Field(
        default=None, description="If the model was made from a table of pixels."
    )

    @classmethod
    def of_shape(cls, shape: Shape) -> Self | None:
        """Returns the encoding for rows of this shape, or None if it is not an image's."""
        match shape:
            case (height, width) if min(shape) > 3:
                return cls(height=height, width=width, channels=1)
            case (1 | 3 as channels, height, width) if min(height, width) > 3:
                return cls(height=height, width=width, channels=channels)
            case (height, width, 1 | 3 as channels) if min(height, width) > 3:
                return cls(height=height, width=width, channels=channels, channels_last=True)
        return None

    @classmethod
    def of_pixels(cls, images: Array, white: float | None = None) -> Self:
        """Returns the encoding for these images. Unless `white` is given, the scale is taken from them too."""
        encoding, black = cls.of_shape(images.shape[1:]), 0.0
        assert encoding, "the caller has checked the shape"
        if white is None:
            black, highest = min(float(images.min()), 0), float(images.max())
            white = (
                255
                if not black and 128 <= highest <= 255
                else highest
                if highest > black
                else black + 1
            )
        corners = images.reshape(len(images), -1)[:, [0, -1]]
        background = "white" if np.median(corners) > (black + white) / 2 else "black"
        return encoding.model_copy(
            update={"black": black, "white": float(white), "background": background}
        )

    @property
    def shape(self) -> Shape:
        sides = (self.height, self.width)
        if self.channels == 1:
            return sides
        return (*sides, self.channels) if self.channels_last else (self.channels, *sides)

    def accepts(self, instance: object) -> bool:
        """Returns whether the instance is an image file's bytes, `{"b64": ...}`, or a NamedImage."""
        return type(instance) in (bytes, NamedImage) or (
            type(instance) is dict and list(instance) == ["b64"] and type(instance["b64"]) is str
        )

    def describe_instance(self, as_array: str) -> str:
        return f'an image as {{"b64": "..."}}, or {as_array}'

    def max_fields(self) -> int:
        return 1

    def is_slow(self, instances: Collection[Any]) -> bool:
        return len(instances) > 0

    def encode_instances(
        self, instances: Mapping[int, Any], check_images: CheckImages, locator: Locator
    ) -> Encoded:
        images = deque(
            _open_instance(instance, locator.row(index)) for index, instance in instances.items()
        )
        check_images([image.width * image.height for image, _ in images])
        # Each image is dropped once it is encoded, since by then it holds its pixels.
        return Encoded(np.stack([self.encode(*images.popleft()) for _ in instances]), [])

    def encode(self, image: "Image", where: str) -> Array:
        """Returns the row of pixels for an image from `open_image`."""
        from PIL import Image

        upright = decode(image, where)
        if upright.mode == "RGBA":
            upright = Image.alpha_composite(
                Image.new("RGBA", upright.size, self.background), upright
            )
        resized = upright.convert("L" if self.channels == 1 else "RGB").resize(
            (self.width, self.height), Image.Resampling.BILINEAR
        )
        pixels = np.asarray(resized, np.float32) * np.float32(
            (self.white - self.black) / 255
        ) + np.float32(self.black)
        return (
            pixels if self.channels == 1 or self.channels_last else pixels.transpose(2, 0, 1).copy()
        )


def _open_instance(instance: Any, where: str) -> NamedImage:
    if isinstance(instance, NamedImage):
        return instance
    return NamedImage(
        open_image(instance if type(instance) is bytes else _from_base64(instance, where), where),
        where,
    )


def _from_base64(instance: dict[str, str], where: str) -> bytes:
    """Decodes either base64 alphabet, with or without padding, or a data URL."""
    text = "".join(DATA_URL.sub("", instance["b64"], 1).split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise InputError(f"{where}.b64 is not base64") from None


def open_image(content: bytes, where: str) -> "Image":
    """Reads only the header, so that the size is known before any memory is spent on it."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        tags = getattr(image, "tag_v2", {})
        tile_pixels = int(tags.get(TILE_WIDTH, 0)) * int(tags.get(TILE_LENGTH, 0))
    except UnidentifiedImageError:
        raise InputError(f"{where} is not a {FORMAT_NAMES} image") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputTooLarge(
            f"{where} is over the limit of {MAX_PIXELS} pixels; scale it down"
        ) from None
    except Exception as error:  # Pillow's parsers raise errors of many kinds.
        raise InputError(f"{where} is a damaged image ({first_line(error)})") from None
    if image.width * image.height > MAX_PIXELS:
        raise InputTooLarge(
            f"{where} is {image.width}x{image.height}, over the limit of {MAX_PIXELS} pixels"
        )
    if (
        tile_pixels > image.width * image.height + MAX_SPARE_TILE_PIXELS
    ):  # A whole tile is decoded at once.
        raise InputTooLarge(
            f"{where} has tiles that are far larger than the image; save it without tiles"
        )
    if image.mode in ("I", "F"):
        raise InputError(
            f"{where} has signed or 32-bit pixels, whose white is not known; save it with 8 or 16 bits"
        )
    return image


def decode(image: "Image", where: str) -> "Image":
    """Returns the image upright, with 8 bits a channel, in mode L, RGB or RGBA."""
    from PIL import Image, ImageOps

    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith(
            "I"
        ):  # Pillow's own conversion from 16 bits clips, where it should scale.
            pixels = np.asarray(upright)
            if (
                getattr(image, "tag_v2", {}).get(PHOTOMETRIC) == 0
            ):  # 0 is white, which Pillow heeds only at 8 bits.
                pixels = ~pixels
            grey = Image.fromarray((pixels / np.float32(257)).round().astype(np.uint8))
            if (transparent := upright.info.get("transparency")) is not None:
                grey.putalpha(Image.fromarray(pixels != transparent).convert("L"))
            upright = grey
        return upright.convert(
            "RGBA" if upright.has_transparency_data else "L" if upright.mode == "L" else "RGB"
        )
    except Exception as error:  # Pillow's decoders raise errors of many kinds.
        raise InputError(f"{where} is a damaged image ({first_line(error)})") from None
