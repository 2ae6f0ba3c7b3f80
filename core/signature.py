"""`Signature`: what a model takes, and the one function that turns a user's data into a `Batch`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import FLOAT32_MAX, as_number_rows, as_rows, describe, dimensions, fit_rows, fits
from .batch import Batch
from .errors import InputError, listed, quoted
from .nested_lists import flatten, pack
from .types import Array, Shape

INPUT = "input"
"""The name of a model's only input."""

CheckImages = Callable[[list[int]], None]
"""Is given each image's number of pixels before any is decoded, and raises an error to refuse them."""


class Encoded(NamedTuple):
    rows: Array
    warnings: list[str]


class InstanceEncoding(Protocol):
    """Turns the instances that are not arrays, such as images or a table's records, into rows."""

    def accepts(self, instance: object) -> bool: ...

    def describe_instance(self, as_array: str) -> str:
        """What an instance should be, for an error message. `as_array` describes one that is an array."""
        ...

    def max_fields(self) -> int:
        """How many fields an instance that is an object may have."""
        ...

    def is_slow(self, count: int) -> bool:
        """Whether that many instances take more than a few milliseconds."""
        ...

    def encode_instances(self, instances: Mapping[int, Any], check_images: CheckImages) -> Encoded:
        """`instances` are all accepted, and are keyed by their index in the request."""
        ...


@dataclass(frozen=True)
class Instances:
    """A request's rows as Python values: nested lists, records or image files, in any mix."""

    items: list[Any]
    check_each: bool = True
    """False if the lists are known to hold no boolean, NaN or infinity, which saves a pass over them."""


Data = ArrayLike | dict[str, Array] | Instances


@dataclass(frozen=True)
class Scale:
    """The values seen at export."""

    low: float
    high: float
    min_peak: float
    """Every row had a value at least this far from 0."""

    def warnings(self, low: float, high: float) -> list[str]:
        """Warns if values from `low` to `high` are plainly on another scale."""
        margin = 4 * max(self.high - self.low, abs(self.low), abs(self.high))
        if self.low - margin <= low and high <= self.high + margin and not 0 < max(high, -low) < self.min_peak / 8:
            return []
        return [
            f"the input runs from {low:.3g} to {high:.3g}, and the model's data from {self.low:.3g} to "
            f"{self.high:.3g}; send values on the scale of that data"
        ]


@dataclass(frozen=True)
class InputSpec:
    """One of a model's inputs."""

    name: str
    shape: Shape
    """Of one row."""
    encoding: InstanceEncoding
    scale: Scale | None = None

    def encode(self, values: ArrayLike, where: str) -> Encoded:
        """Checks rows of numbers, and gives them this input's type and shape. `where` names them in an error."""
        given = as_number_rows(values, where or "rows")
        low, high = given.item(given.argmin()), given.item(given.argmax())  # Quicker than min and max.
        if not -FLOAT32_MAX <= low <= high <= FLOAT32_MAX:  # Both find a NaN, if there is one.
            given = as_rows(given, where or "rows")
        rows = fit_rows(np.ascontiguousarray(given, np.float32), self.shape, where or "the input")
        return Encoded(rows, self.scale.warnings(low, high) if self.scale else [])


@dataclass(frozen=True)
class Signature:
    inputs: tuple[InputSpec, ...]
    model: str = ""
    """The model's name, for error messages."""

    @classmethod
    def single(cls, shape: Shape, encoding: InstanceEncoding) -> Self:
        return cls((InputSpec(INPUT, shape, encoding),))

    @cached_property
    def input(self) -> InputSpec:
        """The input of a model that has only one."""
        [spec] = self.inputs
        return spec

    @cached_property
    def row_values(self) -> int:
        """How many numbers a row has, over all inputs."""
        return sum(math.prod(spec.shape) for spec in self.inputs)

    def encode(self, data: Data, where: str = "", check_images: CheckImages = lambda pixels: None) -> Batch:
        """Encodes an array of rows, a dict of such arrays by input name, or a request's instances.

        Raises InputError, naming the row and the position at fault. `where` names an array that has no name.
        """
        if isinstance(data, Instances):
            rows, warnings = self._encode_instances(data, check_images)
        elif isinstance(data, dict):
            return self._encode_named(data)
        else:
            rows, warnings = self.input.encode(data, where)
        return Batch({self.input.name: rows}, warnings)

    def is_slow_to_encode(self, data: Data) -> bool:
        """Whether `encode` would take long enough to need a thread."""
        if not isinstance(data, Instances):
            return False
        return self.input.encoding.is_slow(sum(type(instance) is not list for instance in data.items))

    def _encode_named(self, arrays: dict[str, Array]) -> Batch:
        names = [spec.name for spec in self.inputs]
        if arrays.keys() != set(names):
            raise InputError(f"the input is named {listed(list(arrays), 5)}; the model's is {listed(names, 20)}")
        encoded = {spec.name: spec.encode(arrays[spec.name], spec.name) for spec in self.inputs}
        if len(counts := {len(rows) for rows, _ in encoded.values()}) > 1:
            raise InputError(f"the inputs have {min(counts)} and {max(counts)} rows; each needs the same number")
        warnings = [warning for _, own in encoded.values() for warning in own]
        return Batch({name: rows for name, (rows, _) in encoded.items()}, warnings)

    def _encode_instances(self, instances: Instances, check_images: CheckImages) -> Encoded:
        spec, packed, others = self.input, [], {}
        for index, instance in enumerate(instances.items):
            if type(instance) is list:
                packed.append(self._pack_array(instance, f"instances[{index}]", instances.check_each))
            elif spec.encoding.accepts(instance):
                others[index] = instance
            else:
                raise self._wrong_kind(instance, index)
        arrays = np.frombuffer(b"".join(packed), "<f4").reshape(-1, *spec.shape)
        if not others:
            return spec.encode(arrays, "instances")
        rows, warnings = spec.encoding.encode_instances(others, check_images)
        rows = rows.reshape(-1, *spec.shape)
        if not packed:
            return Encoded(rows, warnings)
        # Each goes before the array that followed it.
        merged = np.insert(arrays, [index - rank for rank, index in enumerate(others)], rows, axis=0)
        return Encoded(merged, spec.encode(arrays, "instances").warnings + warnings)

    def _pack_array(self, instance: list[Any], where: str, check_each: bool) -> bytes:
        (given, values), shape = flatten(instance, where), self.input.shape
        if not fits(given, shape):
            raise InputError(f'{where} has {dimensions(given)} values; model "{self.model}" takes {describe(shape)}')
        return pack(values, given, where, check_each=check_each)

    def _wrong_kind(self, instance: object, index: int) -> InputError:
        spec = self.input
        given = "the body is an image" if type(instance) is bytes else f"instances[{index}] is {quoted(instance)}"
        wanted = spec.encoding.describe_instance(f"an array of {describe(spec.shape)} values, as in [[0, 1, ...]]")
        return InputError(f'{given}; for each instance, model "{self.model}" takes {wanted}')
