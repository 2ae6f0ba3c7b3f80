"""`InputSpec`: one of a model's inputs, and the checks of its shape and values."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from .arrays import (
    FLOAT32_MAX,
    as_number_rows,
    as_rows,
    describe,
    dimensions,
    fit_rows,
    fits,
    subscript,
)
from .errors import InputError, quoted
from .locations import Locator
from .nested_lists import flatten, to_array
from .record import Record
from .types import Array, Shape

VARIABLE = -1
"""In a shape, the size of an axis along which rows may differ."""

MAX_INTEGER = 2**63 - 2**10
"""The largest int64 that a float64 holds exactly."""

MAX_EXACT_FLOAT64 = 2**53 - 1
"""A larger whole number may have been rounded on its way to a float64."""

ONLY_AS_INTEGER = "an id above 2^{bits} only as an integer, in JSON or an int64 array, as a float may have rounded it"
"""What an input takes, for the refusal of such a number."""

DType = Literal["float32", "int64", "int32", "int16", "int8", "uint8", "bool"]
Role = Literal["values", "mask", "lengths"]

CheckImages = Callable[[list[int]], None]
"""Is given each image's number of pixels before any is decoded, and raises an error to refuse them."""


class Encoded(NamedTuple):
    rows: Array
    warnings: list[str]


class InstanceEncoding(Protocol):
    """Turns the instances that are not arrays, such as images, texts or a table's records, into rows."""

    def accepts(self, instance: object) -> bool: ...

    def describe_instance(self, as_array: str) -> str:
        """What an instance should be, for an error message. `as_array` describes one that is an array."""
        ...

    def max_fields(self) -> int:
        """How many fields an instance that is an object may have."""
        ...

    def is_slow(self, instances: Collection[Any]) -> bool:
        """Whether these instances take more than a few milliseconds."""
        ...

    def encode_instances(
        self, instances: Mapping[int, Any], check_images: CheckImages, locator: Locator
    ) -> Encoded:
        """`instances` are all accepted, and are keyed by their index in the request."""
        ...


@runtime_checkable
class CellEncoding(Protocol):
    """An `InstanceEncoding` of a table, for which an array is either a row's cells or a row that is encoded already."""

    def holds_cells(self, instance: list[Any], where: str) -> bool:
        """Returns False for an encoded row. Raises InputError for an array that has the length of neither."""
        ...

    def encoded_row_warnings(self, rows: Array, describe_row: Callable[[int], str]) -> list[str]:
        """Warns of rows that were taken as encoded, and that no cells could have given."""
        ...


class ScaleWarning(str):
    """A warning about the range of all the rows that were encoded together."""


@dataclass(frozen=True)
class Scale:
    """The values seen at export."""

    low: float
    high: float
    min_peak: float
    """Every row had a value at least this far from 0."""

    @cached_property
    def _plausible(self) -> tuple[float, float, float]:
        """The lowest and highest value, and the smallest peak, that get no warning."""
        margin = 4 * max(self.high - self.low, abs(self.low), abs(self.high))
        return self.low - margin, self.high + margin, self.min_peak / 8

    def warnings(self, low: float, high: float, name: str) -> list[str]:
        """Warns if an input's values, from `low` to `high`, are plainly on another scale."""
        lowest, highest, min_peak = self._plausible
        if lowest <= low and high <= highest and not 0 < max(high, -low) < min_peak:
            return []
        return [self.warning(low, high, name)]

    def is_too_small(self, peaks: Array) -> Array:
        """Returns whether each row would get a warning alone for being too close to 0, from its largest magnitude."""
        *_, min_peak = self._plausible
        return (peaks > 0) & (peaks < min_peak)

    def warning(self, low: float, high: float, name: str, which_rows: str = "") -> ScaleWarning:
        name = name if name == "input" else f"input {name}"
        return ScaleWarning(
            f"the {name} runs from {low:.3g} to {high:.3g}{which_rows}, and the model's data from {self.low:.3g} to "
            f"{self.high:.3g}; send values on the scale of that data"
        )


class IdRange(Record):
    """The values that the model can look up in its tables, such as an embedding's vocabulary."""

    low: int | float
    high: int | float
    whole: bool = Field(
        default=True, description="False where the model itself turns a measurement into an index."
    )
    columns: tuple[int, ...] | None = Field(
        default=None,
        description="Where it applies, as flat indices over a row's fixed axes. By default, everywhere.",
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
    column_names: tuple[str, ...] = ()
    """For a table, the column that each of a row's values comes from."""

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
        is_binary, is_float = self.takes_booleans, self.dtype == "float32"
        if is_binary or is_float:
            lowest, highest = (0, 1) if is_binary else (-FLOAT32_MAX, FLOAT32_MAX)
        else:
            lowest, highest = (
                max(np.iinfo(self.dtype).min, -MAX_INTEGER),
                min(np.iinfo(self.dtype).max, MAX_INTEGER),
            )
        shape = self.column_shape if any(ids.columns for ids in self.ids) else ()
        whole = is_binary or not is_float or self.role == "lengths"
        limits = Limits(
            *(np.full(shape, value) for value in (float(lowest), float(highest), whole, False))
        )
        for ids in self.ids:
            for array, value in zip(limits, (ids.low, ids.high, ids.whole, True), strict=True):
                array.flat[list(ids.columns or [0])] = value
        return limits

    @cached_property
    def fill_value(self) -> Array:
        """What a row is padded with: the pad id, or else the valid value nearest to 0. A length is at least 1."""
        wanted = 1 if self.role == "lengths" else self.pad_id or 0
        return np.asarray(np.clip(wanted, self.limits.low, self.limits.high), self.dtype)

    def without_ids(self, rows: Array) -> Array:
        """Returns the rows with 0 for each id, since only the other values have a scale."""
        return np.where(self.limits.is_id, 0, rows)

    def encode(self, values: ArrayLike, where: str) -> Encoded:
        """Checks equal rows of numbers, and gives them this input's type and shape. `where` names them in an error."""
        given = as_number_rows(values, where or "rows", allow_scalars=not self.shape)
        low, high = (
            given.item(given.argmin()),
            given.item(given.argmax()),
        )  # Quicker than min and max.
        if not -FLOAT32_MAX <= low <= high <= FLOAT32_MAX:  # Both find a NaN, if there is one.
            given = as_rows(given, where or "rows", allow_scalars=True)
        if not self.is_variable:
            rows = fit_rows(given, self.shape, where or "the input")
        elif shape := self._variable_shape(given.shape[1:]):
            rows = given.reshape(len(given), *shape)
        else:
            raise InputError(
                f"{where or 'the input'} has rows of {dimensions(given.shape[1:])} values; {self._takes}"
            )
        return self._convert(rows, low, high, where or "rows")

    def encode_instance(self, instance: Any, where: str) -> Encoded:
        """Does the same for one row, which is nested lists or a bare number."""
        nesting, values = flatten(instance, where) if type(instance) is list else ((), [instance])
        if not values:
            raise InputError(f"{where} is empty; {self._takes}")
        given = to_array(values, nesting, where, booleans=self.takes_booleans)
        shape = (
            self._variable_shape(nesting)
            if self.is_variable
            else self.shape
            if fits(nesting, self.shape)
            else None
        )
        if shape is None:
            found = f"has {dimensions(nesting)} values" if nesting else f"is {quoted(instance)}"
            raise InputError(f"{where} {found}; {self._takes}")
        row, warnings = self._convert(given.reshape(shape), min(values), max(values), where)
        return Encoded(row.reshape(1, *shape), warnings)

    def describe(self) -> str:
        """What one row is, for a message."""
        if self.is_variable:
            return f"an array of shape [{', '.join('any' if size == VARIABLE else str(size) for size in self.shape)}]"
        return f"an array of {describe(self.shape)} values" if self.shape else "one number"

    @property
    def _takes(self) -> str:
        return f'"{self.name}" takes {self.describe()}'

    def _variable_shape(self, given: Shape) -> Shape | None:
        """Returns a row's shape as the model takes it, or None if it does not fit. Axes of size 1 may be left out."""
        if len(given) == len(self.shape) - self.shape.count(1):
            sizes = iter(given)
            given = tuple(1 if size == 1 else next(sizes) for size in self.shape)
        fit = len(given) == len(self.shape) and all(
            n in (VARIABLE, m) for n, m in zip(self.shape, given, strict=True)
        )
        return given if fit else None

    @cached_property
    def _safe_range(self) -> tuple[float, float, bool]:
        """The values that are allowed in every column, and whether any column must be whole."""
        return (
            float(self.limits.low.max()),
            float(self.limits.high.min()),
            bool(self.limits.whole.any()),
        )

    def _convert(self, given: Array, low: float, high: float, where: str) -> Encoded:
        lowest, highest, whole = self._safe_range
        if low < lowest or high > highest or (whole and given.dtype.kind == "f"):
            self._check_values(given, where)
        if self.scale and self.ids:
            low, high = (others := self.without_ids(given)).min(), others.max()
        warnings = self.scale.warnings(low, high, self.name) if self.scale else []
        return Encoded(np.asarray(given, self.dtype, "C"), warnings)

    def _check_values(self, given: Array, where: str) -> None:
        low, high, whole, _ = self.limits
        bad = (given < low) | (given > high) | (whole & (given % 1 != 0))
        is_rounded = given.dtype.kind == "f" and self.dtype != "float32" and not bad.any()
        if is_rounded:
            exact_bits = np.finfo(given.dtype).nmant + 1
            bad = np.abs(given) >= 2**exact_bits
        if not bad.any():
            return
        position = tuple(np.argwhere(bad)[0])
        low, high, whole, is_id = (
            np.broadcast_to(limit, given.shape)[position] for limit in self.limits
        )
        if is_rounded:
            wanted = ONLY_AS_INTEGER.format(bits=exact_bits)
        elif self.takes_booleans:
            wanted = "0 or 1, or true or false"
        elif is_id:
            wanted = (
                f"whole ids from {low:.0f} to {high:.0f}"
                if whole
                else f"numbers from {low:.8g} to {high:.8g}"
            )
        else:
            wanted = f"whole numbers of type {self.dtype}"
        value = given[position].item()
        shown = int(value) if value % 1 == 0 and abs(value) < MAX_INTEGER else given[position]
        if self.column_names:
            row = position[: given.ndim - len(self.shape)]
            column = quoted(
                self.column_names[np.ravel_multi_index(position[len(row) :], self.shape)]
            )
            raise InputError(f"{where}{subscript(row)}: {column} is {shown!s}; it takes {wanted}")
        there = " there" if math.prod(self.limits.low.shape) > 1 else ""
        raise InputError(
            f'{where}{subscript(position)} is {shown!s}; "{self.name}" takes {wanted}{there}'
        )
