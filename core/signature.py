"""`Signature`: what a model takes, and the one function that turns a user's data into a `Batch`."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import describe, dimensions, fits
from .batch import Batch, DataWarning, ragged
from .encoding import CheckImages, InstanceEncoding, Instances, allow_any_images
from .errors import InputError, listed, quoted
from .input_spec import InputSpec
from .locations import ROWS, Locator, Place
from .nested_lists import as_lists, flatten, has_rows, pack
from .sequences import LocateInput, SequenceAxis
from .types import Array, Shape

INPUT = "input"
"""The name of a model's only input."""

MAX_QUICK_INSTANCES = 64
"""Of those that are checked one at a time."""


Data = ArrayLike | Mapping[str, Any] | list[Any] | Instances | Batch


@dataclass(frozen=True)
class Signature:
    inputs: tuple[InputSpec, ...]
    model: str = ""
    """The model's name, for error messages."""
    axes: tuple[SequenceAxis, ...] = ()

    @classmethod
    def single(cls, shape: Shape, encoding: InstanceEncoding) -> Self:
        return cls((InputSpec(INPUT, shape, encoding),))

    @cached_property
    def specs(self) -> dict[str, InputSpec]:
        return {spec.name: spec for spec in self.inputs}

    @cached_property
    def encoding(self) -> InstanceEncoding:
        """The first input's, which fills any others too."""
        return self.inputs[0].encoding

    @cached_property
    def variable_axes(self) -> tuple[SequenceAxis, ...]:
        return tuple(axis for axis in self.axes if axis.is_variable)

    @cached_property
    def flat_values(self) -> int | None:
        """How many numbers a row has, if it is one float array of a fixed shape.

        Such rows are read in bulk.
        """
        spec, *others = self.inputs
        if others or spec.dtype != "float32" or spec.is_variable or self.encoding.has_tokens:
            return None
        return math.prod(spec.shape)

    @cached_property
    def min_row_bytes(self) -> int:
        return sum(
            math.prod(spec.column_shape) * np.dtype(spec.dtype).itemsize for spec in self.inputs
        )

    def row_shape(self, spec: InputSpec, lengths: Mapping[SequenceAxis, int]) -> Shape:
        """Returns the shape of an input's rows, given the lengths of some axes."""
        shape = list(spec.shape)
        for axis, length in lengths.items():
            for name, dimension in axis.members:
                if name == spec.name:
                    shape[dimension - 1] = length
        return tuple(shape)

    def input_name(self, given: Any) -> Any:
        """Returns the input that a request means. A lone one also goes by its source's name."""
        if len(self.inputs) == 1 and given == self.inputs[0].parameter:
            return INPUT
        return given

    def is_only_input(self, names: Collection[Any]) -> bool:
        """Returns whether an object with these keys holds a model's one input."""
        return len(names) == 1 and list(map(self.input_name, names)) == list(self.specs)

    def by_input_name(self, given: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        """Returns an object by the bundle's input names, if it has exactly those inputs."""
        if given.keys() == self.specs.keys():
            return given
        if self.is_only_input(given):
            return dict(zip(self.specs, given.values(), strict=True))
        missing = [name for name in self.specs if name not in given]
        unknown = [name for name in given if self.input_name(name) not in self.specs]
        if unknown:
            problem = f"an unknown input {listed(unknown, 5)}"
        elif missing:
            problem = f"no {listed(missing, 5)}"
        else:
            problem = "two names for one input"
        raise InputError(f'{where} has {problem}; model "{self.model}" takes {self._input_names}')

    def as_instance(self, row: Mapping[str, Array]) -> Any:
        """Returns one row's arrays as a request would hold them."""
        if len(self.inputs) > 1:
            return {name: array.tolist() for name, array in row.items()}
        [array] = row.values()
        return array.ravel().tolist() if self.flat_values else array.tolist()

    @cached_property
    def _checks_only_range(self) -> bool:
        """Whether the model's numbers are one float array, of which only the range is checked."""
        has_rules = self.axes or self.inputs[0].ids or self.encoding.has_cells
        return bool(self.flat_values) and not has_rules

    def as_flat_rows(self, data: Data) -> Array | None:
        """Returns `data` as [rows, `flat_values`] floats, if `InputSpec.are_plain` can judge it."""
        rows = None
        if type(data) is Instances:
            rows = data.items
        elif type(data) is dict and len(data) == 1:
            rows = data.get(self.inputs[0].name)
        if not (type(rows) is np.ndarray and rows.dtype.kind == "f" and self._checks_only_range):
            return None
        shape = rows.shape[1:]
        if shape == (self.flat_values,):
            return rows
        if shape and fits(shape, self.inputs[0].shape):
            return rows.reshape(len(rows), -1)
        return None

    def is_slow_to_encode(self, data: Data) -> bool:
        """Returns whether `encode` would take long enough to need a thread."""
        if not (isinstance(data, Instances) and isinstance(data.items, list)):
            return False
        if not self.flat_values and len(data.items) > MAX_QUICK_INSTANCES:
            return True
        return self.encoding.is_slow(data.items)

    def max_encoded_bytes(self, data: Data) -> int:
        """Returns about how much memory `data` can take once encoded, beyond the smallest rows."""
        if isinstance(data, Instances) and isinstance(data.items, list):
            return self.encoding.max_bytes(data.items, self)
        return 0

    def encode_python(self, values: Any) -> Batch:
        """Encodes anything that `Predictor.predict` takes."""
        if not isinstance(values, np.ndarray):  # The commonest, and much quicker to tell.
            if isinstance(values, Batch):
                return values
            is_open_file = hasattr(values, "read")
            if isinstance(values, Iterator) and not is_open_file:
                values = list(values)
        return self.encode(self.encoding.from_python(values, self))

    def encode(
        self, data: Data, locator: Locator = ROWS, check_images: CheckImages = allow_any_images
    ) -> Batch:
        """Encodes instances, an array of rows, or a dict of such arrays by input name.

        Raises InputError at the place of the fault. `locator` names the rows of arrays.
        """
        if isinstance(data, Instances):
            if isinstance(data.items, list):
                return self._encode_instances(data.items, data, check_images)
            return self._encode_numbers(data.items, data.locator)
        if isinstance(data, np.ndarray) and len(self.inputs) == 1:
            return self._encode_numbers(data, locator)
        if isinstance(data, Batch):
            return data
        if isinstance(data, Mapping):
            return self._encode_named(data, locator)
        if isinstance(data, list | tuple) and not self.flat_values:
            return self.encode(Instances(as_lists(data)))
        if len(self.inputs) > 1:
            raise InputError(f"{locator} is one array; the model takes {self._input_names}")
        return self._encode_numbers(data, locator)

    def checked(self, arrays: dict[str, Array], locate: LocateInput) -> dict[str, Array]:
        """Checks rows of one shape along each sequence axis, and returns them as a Batch would."""
        for axis in self.axes:
            axis.check(arrays, self.specs, locate)
        if not self.variable_axes:
            return arrays
        rows = {name: list(arrays[name]) for name, spec in self.specs.items() if spec.is_variable}
        for axis in self.variable_axes:
            if axis.batching == "trimmed":
                axis.trim(rows, axis.real_lengths(arrays, self.specs), locate)
        return arrays | {name: ragged(own) for name, own in rows.items()}

    def encode_array(self, values: ArrayLike, locator: Locator) -> Batch:
        """Checks the shape and the values of a lone input's rows, which an encoding has made."""
        spec = self.inputs[0]
        rows, warnings = spec.encode(values, locator)
        arrays = {spec.name: rows}
        if self.axes:
            arrays = self.checked(arrays, lambda row, _: locator.row(row))
        return Batch(arrays, warnings)

    def _encode_numbers(self, rows: ArrayLike, locator: Locator) -> Batch:
        """Encodes a lone input's rows that came from a user as the model's own numbers."""
        batch = self.encode_array(rows, locator)
        self.encoding.check_numbers(batch.arrays[self.inputs[0].name], locator)
        return batch

    def _encode_named(self, given: Mapping[str, Any], locator: Locator) -> Batch:
        given = self.by_input_name(given, "the data")
        columns = list(given.values())
        counts = {len(rows) for rows in columns if has_rows(rows)}
        if len(counts) > 1:
            raise InputError(
                f"the inputs have {min(counts)} and {max(counts)} rows; each needs the same number"
            )
        has_lists = any(isinstance(rows, list | tuple) for rows in columns)
        if self.variable_axes and has_lists and all(map(has_rows, columns)):
            rows = zip(*columns, strict=True)
            return self.encode([dict(zip(given, row, strict=True)) for row in rows])

        locators = {name: locator.of_array(name) for name in self.specs}
        if len(self.inputs) == 1:
            [(name, values)] = given.items()
            return self._encode_numbers(values, locators[name])
        arrays = {}
        warnings: list[DataWarning] = []
        for name, spec in self.specs.items():
            arrays[name], own = spec.encode(given[name], locators[name])
            warnings += own
        return Batch(self.checked(arrays, lambda row, name: locators[name].row(row)), warnings)

    def _encode_instances(
        self, items: list[Any], given: Instances, check_images: CheckImages
    ) -> Batch:
        """Gives the encoding the instances that it accepts. The others must be numbers."""
        if not items:
            raise InputError("there are no instances")
        locator = given.locator
        accepted = {}
        numbers = {}
        for index, item in enumerate(items):
            instance = self._unwrapped(item)
            if self.encoding.accepts(instance, self, locator.row(index)):
                accepted[index] = instance
            else:
                numbers[index] = instance if type(instance) is list else item

        parts = []
        if numbers:
            own = locator.take(list(numbers)) if accepted else locator
            parts.append(self._encode_lists(list(numbers.values()), own, given.check_each))
        if accepted:
            own = locator.take(list(accepted)) if numbers else locator
            encoded = self.encoding.encode_instances(list(accepted.values()), own, check_images)
            batch = self.encoding.to_batch(encoded.rows, self, own)
            parts.append(batch.with_warnings(encoded.warnings))
        if len(parts) == 1:
            return parts[0]
        in_order = Batch.concatenate(parts)[np.argsort([*numbers, *accepted])]
        return in_order.with_warnings([*parts[0].warnings, *parts[1].warnings])

    def _unwrapped(self, instance: Any) -> Any:
        """Returns the value of an object that holds a model's one input under its name."""
        if type(instance) is not dict or not self.is_only_input(instance):
            return instance
        [value] = instance.values()
        may_be_a_record = self.encoding.takes_records and type(value) is not list
        return instance if may_be_a_record else value

    def _encode_lists(self, instances: Sequence[Any], locator: Locator, check_each: bool) -> Batch:
        """Encodes instances that are nested lists of numbers, or objects of those."""
        places = map(locator.row, range(len(instances)))
        if self.flat_values:
            packed = [
                self._pack(instance, place, check_each)
                for instance, place in zip(instances, places, strict=True)
            ]
            rows = np.frombuffer(b"".join(packed), "<f4").reshape(-1, *self.inputs[0].shape)
            return self._encode_numbers(rows, locator)

        batches = []
        first_warnings: dict[str, DataWarning] = {}
        for instance, place in zip(instances, places, strict=True):
            batches.append(self._encode_row(instance, place, first_warnings))
        return Batch(Batch.concatenate(batches).arrays, list(first_warnings.values()))

    def _pack(self, instance: Any, place: Place, check_each: bool) -> bytes:
        if type(instance) is not list:
            raise self._wrong_kind(self._unwrapped(instance), place)
        shape = self.inputs[0].shape
        given, values = flatten(instance, place)
        if not fits(given, shape):
            takes = f'model "{self.model}" takes {describe(shape)}'
            raise InputError.at(place, f"has {dimensions(given)} values; {takes}")
        return pack(values, given, place, check_each=check_each)

    def _encode_row(
        self, instance: Any, place: Place, first_warnings: dict[str, DataWarning]
    ) -> Batch:
        """Encodes an instance whose shape may be its own. Keeps each input's first warning."""
        has_one_input = len(self.inputs) == 1
        if type(instance) is list and has_one_input:
            instance = {self.inputs[0].name: instance}
        if type(instance) is not dict:
            raise self._wrong_kind(instance, place)
        named = self.by_input_name(instance, place.describe_keys())

        def locate(_: int, name: str) -> Place:
            return place if has_one_input else place.of_input(name)

        arrays = {}
        for name, spec in self.specs.items():
            arrays[name], warnings = spec.encode_instance(named[name], locate(0, name))
            if warnings:
                first_warnings.setdefault(name, warnings[0])
        return Batch(self.checked(arrays, locate))

    def _wrong_kind(self, instance: object, place: Place) -> InputError:
        if len(self.inputs) > 1:
            as_array = f"an object with the inputs {self._input_names}"
        else:
            as_array = f"{self.inputs[0].describe()}, as in [[0, 1, ...]]"
        found = "an image" if type(instance) is bytes else quoted(instance)
        takes = f'model "{self.model}" takes {self.encoding.describe_instance(as_array)}'
        return InputError.at(place, f"is {found}; for each instance, {takes}")

    @property
    def _input_names(self) -> str:
        return listed(list(self.specs), 20)
