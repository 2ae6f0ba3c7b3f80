"""Shows a row as the model read it, as a text or a small picture."""

import io
from base64 import b64encode
from typing import Any

import numpy as np
from PIL import Image
from pydantic import Field

from ..core.batch import Batch
from ..core.record import Record
from ..core.signature import Signature
from ..core.types import Array
from ..inputs.encodings.image import ImageEncoding

MAX_CHARACTERS = 500
MAX_SIDE = 96


class RowContent(Record):
    text: str | None = Field(default=None, description="A text, or the cells that the model takes.")
    png: str | None = Field(default=None, description="An image, in base64.")


def row_content(signature: Signature, row: Batch) -> RowContent | None:
    """Returns None for plain arrays, which have no form that a person could read."""
    encoding = signature.encoding
    if isinstance(encoding, ImageEncoding):
        return RowContent(png=_as_png(encoding, row.array))
    instances = encoding.decode_rows(row, signature)
    if not instances:
        return None
    text = _as_text(instances[0])
    if len(text) > MAX_CHARACTERS:
        text = text[:MAX_CHARACTERS] + "..."
    return RowContent(text=text)


def _as_text(instance: Any) -> str:
    if not isinstance(instance, dict):
        return str(instance)
    cells = []
    for column, cell in instance.items():
        if isinstance(cell, float):
            cell = str(cell).removesuffix(".0")
        if cell is not None:
            cells.append(f"{column}: {cell}")
    return ", ".join(cells)


def _as_png(encoding: ImageEncoding, row: Array) -> str:
    pixels = row.reshape(encoding.shape).astype(np.float64)
    if pixels.ndim == 3 and not encoding.channels_last:
        pixels = np.moveaxis(pixels, 0, 2)
    span = (encoding.white - encoding.black) or 1
    shades = np.clip((pixels - encoding.black) / span, 0, 1)
    image = Image.fromarray((255 * shades).round().astype(np.uint8))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    file = io.BytesIO()
    image.save(file, "PNG")
    return b64encode(file.getvalue()).decode()
