"""Checks and describes arrays of rows, which have the batch on their first axis."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from .errors import InputError, first_line
from .locations import Locator
from .types import Array, Shape

FLOAT32_MAX = float(np.finfo(np.float32).max)
FEW_VALUES = 2**13


def as_rows(values: ArrayLike, locator: Locator) -> Array:
    """Converts `values` to rows of finite float32 numbers."""
    given = as_number_rows(values, locator)
    check_finite(given, locator)
    return np.ascontiguousarray(given, np.float32)


def check_finite(rows: Array, locator: Locator) -> None:
    """Raises InputError for a number that would be NaN or infinite as a float32."""
    with np.errstate(over="ignore"):
        rounded = np.asarray(rows, np.float32)
    if not all_finite(rounded):
        position = first_position(~np.isfinite(rounded))
        problem = f"is {rows[position]}, which is not a finite float32"
        raise InputError.at(locator.value(position), problem)


def as_number_rows(values: ArrayLike, name: str | Locator, *, allow_scalars: bool = False) -> Array:
    """Checks that `values` are one or more equal rows of real numbers, and keeps their type.

    With `allow_scalars`, a row may be a bare number.
    """
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(
            f"{name} is not an array of equal rows: they differ in length, so pad them to one"
        ) from None
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of equal rows: {first_line(error)}") from None
    if array.ndim == 0 and hasattr(values, "to_pandas"):
        raise InputError(f"{name} is a table of an unknown library; convert it with to_pandas()")
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} holds {array.dtype.name} values; it must hold real numbers")
    if array.size == 0:
        raise InputError(f"{name} is empty")
    if array.ndim == 0 or (array.ndim == 1 and not allow_scalars):
        raise InputError(
            f"{name} has shape {array.shape}; it needs one row an example, as in (1, {array.size})"
        )
    return array


def extremes(array: Array) -> tuple[float, float]:
    """Returns the lowest and the highest value. Both are NaN if any value is."""
    # These start sooner than min and max, but copy an array that is read-only or not contiguous.
    if array.size <= FEW_VALUES:
        return array.item(array.argmin()), array.item(array.argmax())
    return array.min().item(), array.max().item()


def all_finite(array: Array) -> bool:
    # For one row, searching the mask's bytes is quicker than `.all()`.
    return b"\0" not in np.isfinite(array).tobytes()


def first_position(mask: Array) -> Shape:
    """Returns the position of a mask's first true value."""
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def fit_rows(rows: Array, shape: Shape, name: str | Locator) -> Array:
    """Gives rows the shape that a model takes."""
    given = rows.shape[1:]
    if given == shape:
        return rows
    if not fits(given, shape):
        raise InputError(
            f"{name} has rows of {dimensions(given)} values; the model takes {describe(shape)}"
        )
    return rows.reshape(len(rows), *shape)


@lru_cache(256)
def fits(given: Shape, shape: Shape) -> bool:
    """Returns whether a row can take `shape` with no doubt: 28x28x3 does not fit 3x28x28."""
    if math.prod(given) != math.prod(shape):
        return False
    given_sides = [size for size in given if size != 1]
    wanted_sides = [size for size in shape if size != 1]
    return given_sides == wanted_sides or len(given_sides) == 1 or len(wanted_sides) == 1


def describe(shape: Shape) -> str:
    """Returns both ways to send a row, as in `784 (or 28x28)`."""
    if len(shape) < 2:
        return str(math.prod(shape))
    return f"{math.prod(shape)} (or {dimensions(shape)})"


def dimensions(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"
