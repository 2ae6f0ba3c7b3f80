"""From JSON to float32 rows: quickly when they are right, and with the exact fault when they are not."""

import json
import math
import struct
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from ..core.arrays import FLOAT32_MAX, describe, dimensions, fits, subscript
from ..core.errors import first_line, quoted
from ..core.types import Shape
from .errors import BadRequest

MAX_NESTING = 8


def parse_object(body: bytes, example: str) -> tuple[dict[str, Any], bool]:
    """The object, and whether it may hold a NaN, an infinity or a boolean, which Python takes for numbers."""
    try:
        parsed, suspect = orjson.loads(body), _holds(body, b"rue") or _holds(body, b"false")
    except orjson.JSONDecodeError:
        try:  # The standard parser reads a NaN, which can then be refused by its row and position.
            parsed, suspect = json.loads(body), True
        except RecursionError:
            raise BadRequest("the body is nested too deeply") from None
        except ValueError as error:
            problem = f"is not JSON ({first_line(error)})" if body.strip() else "is empty"
            raise BadRequest(f"the body {problem}; send {example}") from None
    if not isinstance(parsed, dict):
        raise BadRequest(f"the body is {quoted(parsed)}; send {example}")
    return parsed, suspect


def _holds(body: bytes, word: bytes) -> bool:
    """`word in body`. A search for one byte is many times quicker, so the rare first letter narrows it down."""
    first = body.find(word[0])
    return first >= 0 and body.find(word, first, body.rfind(word[0]) + len(word)) >= 0


def decode_array(instance: list[Any], shape: Shape, index: int, model: str, *, check_each: bool) -> bytes:
    given, values = flatten(instance, where := f"instances[{index}]")
    if given != (math.prod(shape),) and not fits(given, shape):
        raise BadRequest(f'{where} has {dimensions(given)} values; model "{model}" takes {describe(shape)}')
    return pack(values, given, where, check_each=check_each)


def flatten(nested: list[Any], where: str) -> tuple[Shape, list[Any]]:
    """The shape of nested arrays, and their values in order."""
    shape, values = [len(nested)], nested
    while values and type(values[0]) is list:
        if len(shape) == MAX_NESTING:
            raise BadRequest(f"{where} is nested too deeply")
        width, inner = len(values[0]), []
        for index, row in enumerate(values):
            if type(row) is not list or len(row) != width:
                found = f"has {len(row)} values" if type(row) is list else f"is {quoted(row)}"
                raise BadRequest(
                    f"{where}{_position(index, shape)} {found}, but the first beside it has {width} values"
                )
            inner += row
        shape.append(width)
        values = inner
    return tuple(shape), values


def pack(values: list[Any], shape: Shape, where: str, *, check_each: bool) -> bytes:
    """The values as float32. `shape` is how they were nested, for naming one that is not a finite number."""
    try:
        if not check_each or (bool not in map(type, values) and math.isfinite(sum(values))):
            return _packer(len(values)).pack(*values)
    except (TypeError, OverflowError, struct.error):
        pass
    index, value = next(
        (index, value)
        for index, value in enumerate(values)
        if type(value) not in (int, float) or not abs(value) <= FLOAT32_MAX
    )
    wanted = "a finite float32" if type(value) in (int, float) else "a number"
    raise BadRequest(f"{where}{_position(index, shape)} is {quoted(value)}, which is not {wanted}")


@lru_cache(64)
def _packer(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}f")


def _position(index: int, shape: Shape | list[int]) -> str:
    return subscript(tuple(map(int, np.unravel_index(index, shape))))
