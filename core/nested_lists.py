"""Converting nested Python lists to float32, and naming the exact position of a value that is not a number."""

import math
import struct
from functools import lru_cache
from typing import Any

import numpy as np

from .arrays import FLOAT32_MAX, subscript
from .errors import InputError, quoted
from .types import Shape

MAX_NESTING = 8


def flatten(nested: list[Any], where: str) -> tuple[Shape, list[Any]]:
    """The shape of nested arrays, and their values in order."""
    shape, values = [len(nested)], nested
    while values and type(values[0]) is list:
        if len(shape) == MAX_NESTING:
            raise InputError(f"{where} is nested too deeply")
        width, inner = len(values[0]), []
        for index, row in enumerate(values):
            if type(row) is not list or len(row) != width:
                found = f"has {len(row)} values" if type(row) is list else f"is {quoted(row)}"
                raise InputError(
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
    raise InputError(f"{where}{_position(index, shape)} is {quoted(value)}, which is not {wanted}")


@lru_cache(64)
def _packer(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}f")


def _position(index: int, shape: Shape | list[int]) -> str:
    return subscript(tuple(map(int, np.unravel_index(index, shape))))
