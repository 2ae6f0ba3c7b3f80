"""The Open Inference Protocol's BYTES tensors."""

import asyncio

import numpy as np

from ...bundle.format.manifest import TOKENS
from ...core.datatypes import LENGTH_BYTES, pack_strings
from ...core.types import Array
from ..batcher import Outputs
from ..errors import BadRequest, TooLarge
from .replies import VALUES_PER_PIECE


def decode_strings(content: memoryview, max_rows: int) -> list[str]:
    texts, end = list[str](), 0
    while end < len(content):
        if len(texts) == max_rows:
            raise TooLarge(f"the request has more rows than the limit of {max_rows}; send several")
        start = end + LENGTH_BYTES
        if (end := start + int.from_bytes(content[end:start], "little")) > len(content):
            raise BadRequest(f"text {len(texts)} runs past binary_data_size; each starts with its length in 4 bytes")
        try:
            texts.append(str(content[start:end], "utf-8"))
        except UnicodeError:
            raise BadRequest(f"text {len(texts)} is not UTF-8") from None
    return texts


async def encode_strings(strings: Array) -> bytes:
    """Other requests get a turn between the pieces of a large tensor."""
    pieces = []
    for start in range(0, strings.size, VALUES_PER_PIECE):
        await asyncio.sleep(0)
        pieces.append(pack_strings(strings.ravel()[start : start + VALUES_PER_PIECE]))
    return b"".join(pieces)


def padded_tokens(outputs: Outputs) -> Array:
    """Returns [rows, tokens], with empty strings after each row's last."""
    rows = outputs[TOKENS]
    tensor = np.full((len(rows), max(map(len, rows))), "", object)
    for row, tokens in enumerate(rows):
        tensor[row, : len(tokens)] = tokens
    return tensor
