"""Converts nested Python lists to arrays, and names the place of a value that is not a number."""

import contextlib
import math
import struct
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .arrays import FLOAT32_MAX
from .errors import InputError, quoted
from .locations import Locator, Place
from .types import Array, Shape

MAX_NESTING = 8
NUMBERS = frozenset[type]({int, float})

Where = Place | Locator
"""The lists are one row at this place, or else all this locator's rows."""


def flatten(nested: list[Any], where: Where) -> tuple[Shape, list[Any]]:
    """Returns the shape of nested arrays, and their values in order."""
    shape = [len(nested)]
    values = nested
    while values and type(values[0]) is list:
        if len(shape) == MAX_NESTING:
            raise InputError.at(_place(where, 0, shape[:1]), "is nested too deeply")
        width = len(values[0])
        inner = []
        for index, row in enumerate(values):
            if type(row) is not list or len(row) != width:
                found = f"has {len(row)} values" if type(row) is list else f"is {quoted(row)}"
                problem = f"{found}, but the first beside it has {width} values"
                raise InputError.at(_place(where, index, shape), problem)
            inner += row
        shape.append(width)
        values = inner
    return tuple(shape), values


def pack(values: list[Any], shape: Shape, where: Where, *, check_each: bool) -> bytes:
    """Returns the values as float32. `shape` is how they were nested, for naming a bad one."""
    try:
        if not check_each or (bool not in map(type, values) and math.isfinite(sum(values))):
            return _packer(len(values)).pack(*values)
    except (TypeError, OverflowError, struct.error):
        pass
    raise _not_a_number(values, shape, where, NUMBERS)


def to_array(values: list[Any], shape: Shape, where: Where, *, booleans: bool) -> Array:
    """Returns the values as a flat array. It rounds nothing, so that a large id stays itself."""
    allowed = NUMBERS | {bool} if booleans else NUMBERS
    types = set(map(type, values))
    if types <= allowed:
        with contextlib.suppress(OverflowError):
            if float not in types:
                return np.array(values, np.int64)
        with contextlib.suppress(OverflowError):
            array = np.array(values, np.float64)
            if np.abs(array).max() <= FLOAT32_MAX:
                return array
    raise _not_a_number(values, shape, where, allowed)


def as_lists(value: Any) -> Any:
    """Returns a value as JSON would hold it, with lists for its tuples, arrays and tensors."""
    if isinstance(value, Mapping):
        return {key: as_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_lists, value))
    return value.tolist() if hasattr(value, "tolist") else value


def has_rows(values: Any) -> bool:
    """Returns whether `values` has a first axis. A number has none, even as an array."""
    if isinstance(values, str | bytes | Mapping):
        return False
    return hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0


def _not_a_number(
    values: list[Any], shape: Shape, where: Where, allowed: Collection[type]
) -> InputError:
    index, value = next(
        (index, value)
        for index, value in enumerate(values)
        if type(value) not in allowed or not abs(value) <= FLOAT32_MAX
    )
    wanted = "a finite float32" if type(value) in NUMBERS else "a number"
    return InputError.at(_place(where, index, shape), f"is {quoted(value)}, which is not {wanted}")


@lru_cache(64)
def _packer(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}f")


def _place(where: Where, index: int, shape: Sequence[int]) -> Place:
    """Returns the place of the value at a flat index."""
    position = tuple(map(int, np.unravel_index(index, shape))) if shape else ()
    return where.value(position)
