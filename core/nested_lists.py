"""Converting nested Python lists to arrays, and naming the exact position of a value that is not a number."""

import contextlib
import math
import struct
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from .arrays import FLOAT32_MAX, subscript
from .errors import InputError, quoted
from .types import Array, Shape

MAX_NESTING = 8
NUMBERS = frozenset[type]({int, float})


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
    raise _not_a_number(values, shape, where, NUMBERS)


def to_array(values: list[Any], shape: Shape, where: str, *, booleans: bool) -> Array:
    """The values as a flat array. Unlike `pack`, it rounds nothing, so that a large id stays itself."""
    allowed, types = NUMBERS | {bool} if booleans else NUMBERS, set(map(type, values))
    if types <= allowed:
        with contextlib.suppress(OverflowError):
            if float not in types:
                return np.array(values, np.int64)
        with contextlib.suppress(OverflowError):
            if np.abs(array := np.array(values, np.float64)).max() <= FLOAT32_MAX:
                return array
    raise _not_a_number(values, shape, where, allowed)


def as_lists(value: Any) -> Any:
    """Returns Python's lists and numbers for the tuples, arrays and tensors in a value, as JSON would hold them."""
    if isinstance(value, Mapping):
        return {key: as_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_lists, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _not_a_number(
    values: list[Any], shape: Shape, where: str, allowed: Collection[type]
) -> InputError:
    index, value = next(
        (index, value)
        for index, value in enumerate(values)
        if type(value) not in allowed or not abs(value) <= FLOAT32_MAX
    )
    wanted = "a finite float32" if type(value) in NUMBERS else "a number"
    return InputError(f"{where}{_position(index, shape)} is {quoted(value)}, which is not {wanted}")


@lru_cache(64)
def _packer(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}f")


def _position(index: int, shape: Shape | list[int]) -> str:
    return subscript(tuple(map(int, np.unravel_index(index, shape))))
