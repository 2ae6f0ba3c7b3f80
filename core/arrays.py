"""Checking and describing arrays of rows, which have the batch on their first axis."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from .errors import InputError, first_line
from .types import Array, Shape

FLOAT32_MAX = float(np.finfo(np.float32).max)


def as_rows(values: ArrayLike, where: str, *, allow_scalars: bool = False) -> Array:
    """Converts `values` to rows of finite float32 numbers. `where` names them in an error."""
    given = as_number_rows(values, where, allow_scalars=allow_scalars)
    check_finite(given, where)
    return np.ascontiguousarray(given, np.float32)


def check_finite(given: Array, where: str) -> None:
    """Raises InputError for a number that would be NaN or infinite as a float32."""
    with np.errstate(over="ignore"):
        rows = np.asarray(given, np.float32)
    if not all_finite(rows):
        position = tuple(np.argwhere(~np.isfinite(rows))[0])
        raise InputError(
            f"{where}{subscript(position)} is {given[position]}, which is not a finite float32"
        )


def as_number_rows(values: ArrayLike, where: str, *, allow_scalars: bool = False) -> Array:
    """Checks that `values` are one or more equal rows of real numbers, and keeps their type.

    With `allow_scalars`, a row may be a bare number.
    """
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = (
            "they differ in length, so pad them to one"
            if "inhomogeneous" in str(error)
            else first_line(error)
        )
        raise InputError(f"{where} is not an array of equal rows: {cause}") from None
    if array.dtype.kind not in "buif":
        raise InputError(f"{where} holds {array.dtype.name} values; it must hold real numbers")
    if array.size == 0:
        raise InputError(f"{where} is empty")
    if array.ndim < (1 if allow_scalars else 2):
        raise InputError(
            f"{where} has shape {array.shape}; it needs one row an example, as in (1, {array.size})"
        )
    return array


def all_finite(array: Array) -> bool:
    """Returns whether all values are finite. For one row, searching the mask's bytes is quicker than `.all()`."""
    return b"\0" not in np.isfinite(array).tobytes()


def fit_rows(rows: Array, shape: Shape, where: str) -> Array:
    """Gives rows the shape that a model takes."""
    if not fits(rows.shape[1:], shape):
        raise InputError(
            f"{where} has rows of {dimensions(rows.shape[1:])} values; the model takes {describe(shape)}"
        )
    return rows.reshape(len(rows), *shape)


@lru_cache(256)
def fits(given: Shape, shape: Shape) -> bool:
    """Whether a row can take `shape` with no doubt about its order: 28x28x3 does not fit 3x28x28."""
    sides, wanted = [n for n in given if n != 1], [n for n in shape if n != 1]
    return math.prod(given) == math.prod(shape) and (
        sides == wanted or len(sides) == 1 or len(wanted) == 1
    )


def describe(shape: Shape) -> str:
    """Both ways to send a row, as in `784 (or 28x28)`."""
    return (
        str(math.prod(shape)) if len(shape) < 2 else f"{math.prod(shape)} (or {dimensions(shape)})"
    )


def dimensions(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"


def subscript(position: Shape) -> str:
    return "".join(f"[{index}]" for index in position)
