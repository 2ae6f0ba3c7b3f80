"""The three kinds of instance: an array, an object of a table's cells, and an image."""

import asyncio
import base64
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import describe
from ..core.errors import InputError, InputTooLarge, listed, quoted
from ..core.signature import Encoded
from ..core.types import Array
from ..inputs.encodings.image import ImageEncoding, open_image
from ..inputs.encodings.table import TableEncoding
from .calls import Call
from .decoding import decode_array
from .errors import BadRequest, TooLarge
from .repository import Served

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"RIFF", b"GIF8", b"BM", b"II*\0", b"MM\0*")
DATA_URL = re.compile(r"data:[^,]{0,100},")
BYTES_A_PIXEL = 12  # While it is decoded, turned and converted.
FEW_CELLS = 2000  # A few milliseconds of work. More is done off the event loop.


async def decode_instances(call: Call, served: Served, instances: list[Any], *, check_each: bool) -> Encoded:
    """An instance that is bytes is an image that came as the whole body."""
    takes = served.manifest.input
    encoding, packed, others = takes.encoding, [], {}
    for index, instance in enumerate(instances):
        if type(instance) is list:
            packed.append(decode_array(instance, takes.shape, index, served.name, check_each=check_each))
        else:
            others[index] = instance
    rows = np.frombuffer(b"".join(packed), "<f4").reshape(-1, *takes.shape)
    if not others:
        return Encoded(rows, served.scale_warnings(rows))

    try:
        if isinstance(encoding, ImageEncoding):
            encoded = await _images(call, encoding, others, served)
        elif not isinstance(encoding, TableEncoding):
            raise _unfit(*next(iter(others.items())), served)
        elif len(others) * len(encoding.columns) > FEW_CELLS:
            encoded = await asyncio.to_thread(_records, encoding, others, served)
        else:
            encoded = _records(encoding, others, served)
    except InputError as error:
        raise (TooLarge if isinstance(error, InputTooLarge) else BadRequest)(str(error)) from None
    decoded = encoded.rows.reshape(-1, *takes.shape)
    if not packed:
        return Encoded(decoded, encoded.warnings)
    # Each goes before the array that followed it.
    merged = np.insert(rows, [index - rank for rank, index in enumerate(others)], decoded, axis=0)
    return Encoded(merged, served.scale_warnings(rows) + encoded.warnings)


def _unfit(index: int, instance: object, served: Served) -> BadRequest:
    takes = served.manifest.input
    wanted = f"an array of {describe(takes.shape)} values, as in [[0, 1, ...]]"
    if isinstance(takes.encoding, TableEncoding):
        wanted = f"an object with the columns {listed([column.name for column in takes.encoding.columns], 5)}"
    elif isinstance(takes.encoding, ImageEncoding):
        wanted = f'an image as {{"b64": "..."}}, or {wanted}'
    given = "the body is an image" if type(instance) is bytes else f"instances[{index}] is {quoted(instance)}"
    return BadRequest(f'{given}; for each instance, model "{served.name}" takes {wanted}')


def _records(encoding: TableEncoding, records: dict[int, Any], served: Served) -> Encoded:
    spellings: dict[tuple[str, ...], list[str]] = {}
    table, ignored = [], dict[str, None]()
    for index, record in records.items():
        if type(record) is not dict:
            raise _unfit(index, record, served)
        if (keys := tuple(record)) not in spellings:
            spellings[keys], unknown = encoding.locate(keys, f"instances[{index}]")
            ignored |= dict.fromkeys(unknown)
        table.append([record[name] for name in spellings[keys]])
    indices = list(records)
    encoded = encoding.encode(list(zip(*table, strict=True)), lambda row: f"instances[{indices[row]}]")
    if ignored:
        encoded.warnings.append(f"ignored {listed(list(ignored), 5)}: the model has no such column")
    return encoded


async def _images(call: Call, encoding: ImageEncoding, instances: dict[int, Any], served: Served) -> Encoded:
    images = await asyncio.to_thread(_open_all, instances, served)
    sizes, limit = [image.width * image.height for image in images.values()], call.service.settings.max_image_pixels
    if sum(sizes) > limit:
        raise TooLarge(
            f"the request's images have {sum(sizes)} pixels, and the limit is {limit}; scale them down, or send fewer"
        )
    call.reserve(max(sizes) * BYTES_A_PIXEL)

    def encode() -> Array:  # Each is let go as soon as it is done with, since it then holds its pixels.
        return np.stack([encoding.encode(images.pop(where), where) for where in list(images)])

    return Encoded(await asyncio.to_thread(encode), [])


def _open_all(instances: dict[int, Any], served: Served) -> dict[str, "Image"]:
    images = {}
    for index, instance in instances.items():
        where, content = "the body", instance
        if type(instance) is not bytes:
            if type(instance) is not dict or list(instance) != ["b64"] or type(instance["b64"]) is not str:
                raise _unfit(index, instance, served)
            where, text = f"instances[{index}]", "".join(DATA_URL.sub("", instance["b64"], 1).split()).rstrip("=")
            try:  # Either alphabet, with or without its padding.
                content = base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
            except ValueError:
                raise BadRequest(f"{where}.b64 is not base64") from None
        images[where] = open_image(content, where)
    return images
