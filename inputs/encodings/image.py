"""Encodes an image as a row of pixels. Training, `predict` and the server all use it."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from ...core.arrays import dimensions
from ...core.batch import Encoded
from ...core.disclosure import covering_range
from ...core.encoding import (
    CheckImages,
    InstanceEncoding,
    Instances,
    OtherReading,
    TableColumns,
    allow_any_images,
)
from ...core.errors import listed
from ...core.locations import Locator, Place
from ...core.nested_lists import as_lists
from ...core.record import Record
from ...core.signature import Signature
from ...core.types import Array, Shape
from . import python_values
from .column_names import column_changes
from .framing import MAX_IMAGES, Framing, measure_framing
from .image_checks import (
    UnsuitedImage,
    check_array_depth,
    check_not_cut,
    check_visible,
    white_in_16_bits,
)
from .image_decoding import DeepImage, decode, decode_rounded, on_background
from .image_formats import FORMATS, LocalImage, is_image, is_instance, open_instance
from .pixel_columns import pixel_rows
from .pixel_range import find_range

if TYPE_CHECKING:
    from PIL.Image import Image

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""Each channel's share of grey, as Pillow has it."""
MAX_SCALE_SHIFT = 0.1
"""Of the range of the pixels. The same images may be found to run to 15, or to 16."""


class PixelTable(Record):
    """The columns of a table that has an image in each row."""

    pixels: tuple[str, ...]
    label: str | None = None
    unused: tuple[str, ...]


class ImageEncoding(InstanceEncoding):
    """An image is turned upright, laid on the background, resized, and scaled."""

    kind_name: ClassVar[str] = "images"
    has_pixels: ClassVar[bool] = True
    media_types: ClassVar[tuple[str, ...]] = tuple(f"image/{name.lower()}" for name in FORMATS)

    kind: Literal["image"] = "image"
    height: int
    width: int
    channels: Literal[1, 3]
    channels_last: bool = Field(
        default=False, description="Whether a row is height x width x channels."
    )
    black: float = 0
    white: float = 255
    deep_white: int | None = Field(
        default=None, description="What is white in a file of 16 bits, if the model's data told."
    )
    files: Literal["exact", "rounded", "refused"] = Field(
        default="rounded",
        description="How image files are read: with all their bits, in 8 bits and by their first "
        "frame as in formats 1 and 2, or not at all since `black` and `white` are only the "
        "extremes of the model's data.",
    )
    background: Literal["black", "white"] = Field(
        default="black", description="What shows through transparency."
    )
    table: PixelTable | None = Field(
        default=None, description="If the model was made from a table of pixels."
    )

    @classmethod
    def of_shape(cls, shape: Shape) -> Self | None:
        """Returns the encoding for rows of this shape, or None if it is not an image's."""
        exact = partial(cls, files="exact")
        match shape:
            case (height, width) if min(shape) > 3:
                return exact(height=height, width=width, channels=1)
            case (1 | 3 as channels, height, width) if min(height, width) > 3:
                return exact(height=height, width=width, channels=channels)
            case (height, width, 1 | 3 as channels) if min(height, width) > 3:
                return exact(height=height, width=width, channels=channels, channels_last=True)
        return None

    @classmethod
    def of_pixels(cls, images: Array, white: float | None = None) -> Self:
        """Returns the encoding for these images. Without `white`, the scale is theirs too."""
        encoding = cls.of_shape(images.shape[1:])
        assert encoding, "the caller has checked the shape"
        known = find_range(images) if white is None else (0, white)
        black, white = known or _extremes(images)
        corners = images.reshape(len(images), -1)[:, [0, -1]]
        background = "white" if np.median(corners) > (black + white) / 2 else "black"
        found = {
            "black": float(black),
            "white": float(white),
            "deep_white": int(white) if known and black == 0 and white > 256 else None,
            "files": "exact" if known else "refused",
            "background": background,
        }
        return encoding.model_copy(update=found)

    @property
    def shape(self) -> Shape:
        if self.channels == 1:
            return self.height, self.width
        if self.channels_last:
            return self.height, self.width, self.channels
        return self.channels, self.height, self.width

    @property
    def table_columns(self) -> TableColumns | None:
        if self.table is None:
            return None
        return TableColumns(self.table.pixels, self.table.label, self.table.unused)

    def accepts(self, instance: Any, signature: Signature, place: Place) -> bool:
        return is_instance(instance)

    def encode_instances(
        self,
        instances: Sequence[Any],
        locator: Locator,
        check_images: CheckImages = allow_any_images,
    ) -> Encoded:
        if self.files == "refused":
            raise UnsuitedImage.at(
                locator.row(0),
                f"is an image, and nothing tells what is white in the model's data, which ran from "
                f"{self.black:g} to {self.white:g}; send its pixels as numbers on that scale",
            )
        places = map(locator.row, range(len(instances)))
        open_one = partial(open_instance, first_frame=self.files == "rounded")
        opened = deque(map(open_one, instances, places))
        check_images([image.width * image.height for image, _ in opened])
        # Each image is dropped once it is encoded, since by then it holds its pixels.
        return Encoded(np.stack([self.encode(*opened.popleft()) for _ in instances]))

    def encode(self, image: "Image", place: Place) -> Array:
        """Returns the row of pixels for an image from `open_image`."""
        if self.files == "rounded":
            pixels = self._from_8_bits(decode_rounded(image, place))
        else:
            pixels = self._from_decoded(decode(image, place), place)
        pixels += np.float32(self.black)
        if self.channels == 1 or self.channels_last:
            return pixels
        return pixels.transpose(2, 0, 1).copy()

    def _from_decoded(self, image: "Image | DeepImage", place: Place) -> Array:
        if not isinstance(image, DeepImage):
            if self.deep_white is not None and self.deep_white == self.white:
                check_not_cut(image, self.deep_white, place)
            check_visible(image, self.background, place)
            return self._from_8_bits(image)
        white = image.white or white_in_16_bits(int(image.values.max()), self.deep_white, place)
        if image.alpha is not None:
            check_visible(image.rounded(white), self.background, place)
        return self._from_deep(image, white)

    def _from_8_bits(self, image: "Image") -> Array:
        """Returns the pixels at the model's size and scale, with black at 0."""
        opaque = on_background(image, self.background)
        converted = opaque.convert("L" if self.channels == 1 else "RGB")
        return self._resized(converted) * np.float32((self.white - self.black) / 255)

    def _from_deep(self, image: DeepImage, white: int) -> Array:
        """Returns the same as `_from_8_bits`, with no rounding."""
        from PIL import Image

        behind = np.float32(white if self.background == "white" else 0)
        planes = []
        for values in np.moveaxis(image.values, 2, 0):
            plane = values.astype(np.float32)
            if image.alpha is not None:
                plane = behind + (plane - behind) * (image.alpha / np.float32(255))
            planes.append(self._resized(Image.fromarray(plane)))
        pixels: Array = np.stack(planes, 2) * np.float32((self.white - self.black) / white)
        if self.channels == 3:
            return pixels.repeat(3 // len(planes), 2)
        if len(planes) == 3:
            return pixels @ LUMA
        return pixels[..., 0]

    def _resized(self, image: "Image") -> Array:
        from PIL.Image import Resampling

        return np.asarray(image.resize((self.width, self.height), Resampling.BILINEAR), np.float32)

    def from_python(self, values: Any, signature: Signature) -> Any:
        """Takes one or more PIL images, paths, open files or files' bytes, among any arrays.

        A model that was made from a table also takes its columns by name.
        """
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            return values
        values = python_values.only_input(values, signature)
        if self.files == "exact":
            check_array_depth(values, self.white)
        if is_image(values):
            values = [values]
        if python_values.is_vector(values):
            items = python_values.cells_of(values)
            has_images = list(map(is_image, items))
            # A table's row may have its label among its pixels.
            is_record = self.table and python_values.field_names(values) and not all(has_images)
            if any(has_images) and not is_record:
                return Instances(list(map(_as_instance, items)))
        if self.table:
            return pixel_rows(values, self.table.pixels)
        return values

    def is_slow(self, instances: Sequence[Any]) -> bool:
        return any(type(instance) is not list for instance in instances)

    def describe_instance(self, as_array: str) -> str:
        return f'an image as {{"b64": "..."}}, or {as_array}'

    def summary(self) -> list[str]:
        colour = "grey" if self.channels == 1 else "colour"
        sides = f"{self.width} wide and {self.height} high"
        line = f"Images are {sides}, in {colour}, on {self.background}"
        if self.deep_white:
            line += f"; in 16 bits, white is {self.deep_white:,}"
        if self.table and self.table.unused:
            line += f"; left out {listed(self.table.unused, 10)}"
        return [line]

    def changes_from(self, old: InstanceEncoding) -> Iterator[str]:
        """The background is no change: for photographs it is as good as random."""
        if not isinstance(old, ImageEncoding):
            return
        if old.shape != self.shape:
            yield f"an image was {dimensions(old.shape)}, and is now {dimensions(self.shape)}"
        if old.table and self.table:
            in_names = column_changes(old.table.pixels, self.table.pixels)
            if in_names:
                yield in_names
        if old.files == "refused":
            return
        if self.files == "refused":
            yield "image files are now refused"
            return
        moved = max(abs(self.black - old.black), abs(self.white - old.white))
        if moved > MAX_SCALE_SHIFT * (old.white - old.black):
            yield (
                f"pixels ran from {old.black:g} to {old.white:g}, "
                f"and now run from {self.black:g} to {self.white:g}"
            )
        elif old.deep_white and self.deep_white and old.deep_white != self.deep_white:
            yield f"white in 16 bits was {old.deep_white:,}, and is now {self.deep_white:,}"

    def framing(self, rows: Array) -> Framing | None:
        step = math.ceil(len(rows) / MAX_IMAGES)
        images = rows[::step].astype(np.float64).reshape(-1, *self.shape)
        if self.channels > 1:
            images = images.mean(-1 if self.channels_last else 1)
        light = np.clip((images - self.black) / (self.white - self.black), 0, 1)
        return measure_framing(light if self.background == "black" else 1 - light)

    def other_readings(self, rows: Array) -> Iterator[OtherReading]:
        if self.white != 255:
            return
        fix = (
            "scale them inside the model, as in training, "
            "or give --data an .npz file of scaled rows, and have clients send the same"
        )
        yield OtherReading("pixels from 0 to 1, not to 255", rows / 255, fix)
        yield OtherReading("pixels that are centred on 0, not from 0 to 255", rows / 127.5 - 1, fix)
        if self.deep_white:
            as_stored = rows * (self.deep_white / 255)
            yield OtherReading(f"pixels from 0 to {self.deep_white:,}, not to 255", as_stored, fix)
        if self.channels == 3 and not self.channels_last:
            by_pixel = rows.reshape(-1, *self.shape).transpose(0, 2, 3, 1).reshape(rows.shape)
            fix = f"pass --shape {self.height}x{self.width}x3"
            yield OtherReading("images with their channels last", by_pixel, fix)

    def order_question(self) -> str | None:
        if self.channels == 1:
            return None
        sides = f"{self.height}x{self.width}"
        return (
            f"pass --shape 3x{sides} if each channel's pixels are together, "
            f"or --shape {sides}x3 if each pixel's channels are"
        )


def _extremes(images: Array) -> tuple[float, float]:
    lowest, highest = covering_range(images)
    black = min(lowest, 0)
    if highest > black:
        return black, highest
    return black, black + 1


def _as_instance(item: Any) -> Any:
    """Returns a Python caller's image as a `LocalImage`, and an array as a request holds it."""
    if is_image(item):
        return LocalImage(item)
    if hasattr(item, "__array_interface__"):
        item = np.asarray(item)
    return as_lists(item)
