"""`InputSpec`: one of a model's inputs, and the checks of its shape and values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from .arrays import (
    FLOAT32_MAX,
    as_number_rows,
    check_finite,
    describe,
    dimensions,
    extremes,
    first_position,
    fit_rows,
    fits,
)
from .batch import Encoded
from .encoding import InstanceEncoding
from .errors import InputError, quoted
from .locations import Locate, Locator, Place
from .nested_lists import flatten, to_array
from .record import Record
from .scale import Scale
from .types import Array, Shape

VARIABLE = -1
"""In a shape, the size of an axis along which rows may differ."""

MAX_INTEGER = 2**63 - 2**10
"""The largest int64 that a float64 holds exactly."""

MAX_EXACT_FLOAT64 = 2**53 - 1
"""A larger whole number may have been rounded on its way to a float64."""

ONLY_AS_INTEGER = (
    "an id above 2^{bits} only as an integer, in JSON or an int64 array, "
    "as a float may have rounded it"
)
"""What an input takes, for the refusal of such a number."""

DType = Literal["float32", "int64", "int32", "int16", "int8", "uint8", "bool"]
Role = Literal["values", "mask", "lengths"]


class IdRange(Record):
    """The values that the model can look up in its tables, such as an embedding's vocabulary."""

    low: int | float
    high: int | float
    whole: bool = Field(
        default=True, description="False where the model itself turns a measurement into an index."
    )
    columns: tuple[int, ...] | None = Field(
        default=None,
        description="Where it applies, as flat indices over a row's fixed axes. "
        "By default, everywhere.",
    )


class Limits(NamedTuple):
    """What each value of a row must be. The arrays broadcast over rows."""

    low: Array
    high: Array
    whole: Array
    is_id: Array


@dataclass(frozen=True)
class InputSpec:
    """One of a model's inputs."""

    name: str
    shape: Shape
    """Of one row."""
    encoding: InstanceEncoding
    scale: Scale | None = None
    dtype: DType = "float32"
    ids: tuple[IdRange, ...] = ()
    pad_id: int | None = None
    """The value that marks padding. A mask has one too: 0, or 1 if it is true at the padding."""
    role: Role = "values"
    parameter: str = ""
    """What the source calls it. A request may call a model's only input that too."""

    @cached_property
    def is_variable(self) -> bool:
        return VARIABLE in self.shape

    @cached_property
    def column_shape(self) -> Shape:
        """A row's shape, with one position along each variable axis."""
        return tuple(map(abs, self.shape))

    @property
    def takes_booleans(self) -> bool:
        return self.dtype == "bool" or self.role == "mask"

    @cached_property
    def limits(self) -> Limits:
        has_columns = any(ids.columns for ids in self.ids)
        shape = self.column_shape if has_columns else ()
        lowest, highest = self._type_range()
        is_whole = self.dtype != "float32" or self.role != "values"
        limits = Limits(
            low=np.full(shape, float(lowest)),
            high=np.full(shape, float(highest)),
            whole=np.full(shape, is_whole),
            is_id=np.full(shape, False),
        )
        for ids in self.ids:
            columns = list(ids.columns or [0])
            limits.low.flat[columns] = ids.low
            limits.high.flat[columns] = ids.high
            limits.whole.flat[columns] = ids.whole
            limits.is_id.flat[columns] = True
        return limits

    def _type_range(self) -> tuple[float, float]:
        if self.takes_booleans:
            return 0, 1
        if self.dtype == "float32":
            return -FLOAT32_MAX, FLOAT32_MAX
        info = np.iinfo(self.dtype)
        return max(info.min, -MAX_INTEGER), min(info.max, MAX_INTEGER)

    @cached_property
    def fill_value(self) -> Array:
        """What a row is padded with: the pad id, or else the valid value nearest to 0."""
        wanted = self.pad_id or 0
        if self.role == "lengths":
            wanted = 1
        return np.asarray(np.clip(wanted, self.limits.low, self.limits.high), self.dtype)

    def without_ids(self, rows: Array) -> Array:
        """Returns the rows with 0 for each id, since only the other values have a scale."""
        return np.where(self.limits.is_id, 0, rows)

    def encode(self, values: ArrayLike, locator: Locator) -> Encoded:
        """Checks equal rows of numbers, and gives them this input's type and shape."""
        given = as_number_rows(values, locator, allow_scalars=not self.shape)
        low, high = extremes(given)
        if not -FLOAT32_MAX <= low <= high <= FLOAT32_MAX:
            check_finite(given, locator)
        if not self.is_variable:
            return self._convert(fit_rows(given, self.shape, locator), low, high, locator.row)
        shape = self._fitted_shape(given.shape[1:])
        if shape is None:
            found = dimensions(given.shape[1:])
            raise InputError(f"{locator} has rows of {found} values; {self._takes}")
        return self._convert(given.reshape(len(given), *shape), low, high, locator.row)

    def are_plain(self, rows: Array) -> Array:
        """Returns whether each flat row gives `encode` no cause for an error or a warning.

        Any rows that are each plain are plain together. It is for an input that has no ids.
        """
        # In the rows' own type, the limits would be rounded.
        low = rows.min(1).astype(np.float64)
        high = rows.max(1).astype(np.float64)
        are_finite: Array = (low >= -FLOAT32_MAX) & (high <= FLOAT32_MAX)
        if self.scale:
            return are_finite & self.scale.is_plausible(low, high)
        return are_finite

    def encode_instance(self, instance: Any, place: Place) -> Encoded:
        """Does the same for one row, which is nested lists or a bare number."""
        nesting: Shape = ()
        values = [instance]
        if type(instance) is list:
            nesting, values = flatten(instance, place)
        if not values:
            raise InputError.at(place, f"is empty; {self._takes}")
        given = to_array(values, nesting, place, booleans=self.takes_booleans)
        shape = self._fitted_shape(nesting)
        if shape is None:
            found = f"has {dimensions(nesting)} values" if nesting else f"is {quoted(instance)}"
            raise InputError.at(place, f"{found}; {self._takes}")
        return self._convert(given.reshape(1, *shape), min(values), max(values), lambda _: place)

    def describe(self) -> str:
        """Returns what one row is, for a message."""
        if self.is_variable:
            sizes = ["any" if size == VARIABLE else str(size) for size in self.shape]
            return f"an array of shape [{', '.join(sizes)}]"
        if self.shape:
            return f"an array of {describe(self.shape)} values"
        return "one number"

    @property
    def _takes(self) -> str:
        return f'"{self.name}" takes {self.describe()}'

    def _fitted_shape(self, given: Shape) -> Shape | None:
        """Returns a row's shape as the model takes it, or None if it does not fit."""
        if not self.is_variable:
            return self.shape if fits(given, self.shape) else None
        lacks_axes_of_one = len(given) == len(self.shape) - self.shape.count(1)
        if lacks_axes_of_one:
            sizes = iter(given)
            given = tuple(1 if size == 1 else next(sizes) for size in self.shape)
        if len(given) != len(self.shape):
            return None
        for size, wanted in zip(given, self.shape, strict=True):
            if wanted not in (VARIABLE, size):
                return None
        return given

    @cached_property
    def _safe_range(self) -> tuple[float, float, bool]:
        """The values that are allowed in every column, and whether any column must be whole."""
        limits = self.limits
        return float(limits.low.max()), float(limits.high.min()), bool(limits.whole.any())

    def _convert(self, given: Array, low: float, high: float, locate: Locate) -> Encoded:
        """Checks rows whose values run from `low` to `high`, and gives them this input's type."""
        lowest, highest, needs_whole = self._safe_range
        if low < lowest or high > highest or (needs_whole and given.dtype.kind == "f"):
            self._check_values(given, locate)
        rows = np.asarray(given, self.dtype, "C")
        if not self.scale:
            return Encoded(rows, [])
        if self.ids:
            measurements = self.without_ids(given)
            low = measurements.min()
            high = measurements.max()
        return Encoded(rows, self.scale.warnings(low, high, self.name))

    def _check_values(self, given: Array, locate: Locate) -> None:
        limits = self.limits
        is_bad = (given < limits.low) | (given > limits.high) | (limits.whole & (given % 1 != 0))
        if is_bad.any():
            position = first_position(is_bad)
            raise self._refusal(given, position, locate, self._wanted(given.shape, position))
        if given.dtype.kind == "f" and self.dtype != "float32":
            exact_bits = np.finfo(given.dtype).nmant + 1
            may_be_rounded = np.abs(given) >= 2**exact_bits
            if may_be_rounded.any():
                wanted = ONLY_AS_INTEGER.format(bits=exact_bits)
                raise self._refusal(given, first_position(may_be_rounded), locate, wanted)

    def _wanted(self, shape: Shape, position: Shape) -> str:
        """Returns what the input takes at a position in rows of this shape."""
        low, high, whole, is_id = (np.broadcast_to(limit, shape)[position] for limit in self.limits)
        if self.takes_booleans:
            return "0 or 1, or true or false"
        if not is_id:
            return f"whole numbers of type {self.dtype}"
        if whole:
            return f"whole ids from {low:.0f} to {high:.0f}"
        return f"numbers from {low:.8g} to {high:.8g}"

    def _refusal(self, given: Array, position: Shape, locate: Locate, wanted: str) -> InputError:
        value = given[position]
        if value % 1 == 0 and abs(value.item()) < MAX_INTEGER:
            value = int(value)
        row = locate(position[0])
        columns = self.encoding.value_names
        if columns:
            column = columns[np.ravel_multi_index(position[1:], self.shape)]
            return InputError.at(row.cell(column), f"is {value!s}; it takes {wanted}")
        if math.prod(self.limits.low.shape) > 1:
            wanted += " there"
        return InputError.at(row.value(position[1:]), f'is {value!s}; "{self.name}" takes {wanted}')
