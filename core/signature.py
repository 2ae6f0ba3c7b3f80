"""`Signature`: what a model takes, and the one function that turns a user's data into a `Batch`."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import describe, dimensions, fits
from .batch import Batch, ragged
from .errors import InputError, listed, quoted
from .input_spec import CellEncoding, CheckImages, Encoded, InputSpec, InstanceEncoding
from .locations import INSTANCES, Locator
from .nested_lists import as_lists, flatten, pack
from .sequences import DescribeInput, SequenceAxis
from .tokens import TokenEncoding, TokenInputs
from .types import Array, Shape

INPUT = "input"
"""The name of a model's only input."""

MAX_QUICK_INSTANCES = 64  # Of those that are checked one at a time.


@dataclass(slots=True)
class Instances:
    """A request's rows as Python values: nested lists, objects of them, texts, records or image files."""

    items: list[Any] | Array
    """Rows that are each `Signature.flat_values` numbers may be one array."""
    check_each: bool = True
    """False if the lists are known to hold no boolean, NaN or infinity, which saves a pass over them."""
    locator: Locator = INSTANCES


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

    def input_name(self, given: Any) -> Any:
        """Returns the name of the input that a request means. A lone input also goes by its source's name for it."""
        return INPUT if len(self.inputs) == 1 and given == self.inputs[0].parameter else given

    def is_only_input(self, names: Collection[Any]) -> bool:
        """Returns whether an object with these keys holds a model's one input, under a name for it."""
        return len(names) == 1 and list(map(self.input_name, names)) == list(self.specs)

    @cached_property
    def encoding(self) -> InstanceEncoding:
        """How instances that are not arrays are encoded. A model with several inputs takes none but texts."""
        return self.inputs[0].encoding

    @cached_property
    def text(self) -> TokenInputs | None:
        """How a text fills the inputs, if the model takes texts."""
        if not isinstance(self.encoding, TokenEncoding):
            return None
        axis = next((axis for axis in self.axes if (self.inputs[0].name, 1) in axis.members), None)
        return TokenInputs(self.specs, axis, self.encoding) if axis else None

    @cached_property
    def table(self) -> CellEncoding | None:
        """How a table's cells are told from its encoded rows, if the model takes a table."""
        return self.encoding if isinstance(self.encoding, CellEncoding) else None

    @cached_property
    def variable_axes(self) -> tuple[SequenceAxis, ...]:
        return tuple(axis for axis in self.axes if axis.is_variable)

    @cached_property
    def flat_values(self) -> int | None:
        """How many numbers an instance has, if it is one float array of a fixed shape. Such rows are read in bulk."""
        spec = self.inputs[0]
        is_flat = (
            len(self.inputs) == 1
            and spec.dtype == "float32"
            and not (spec.is_variable or self.text)
        )
        return math.prod(spec.shape) if is_flat else None

    @cached_property
    def min_row_bytes(self) -> int:
        return sum(
            math.prod(spec.column_shape) * np.dtype(spec.dtype).itemsize for spec in self.inputs
        )

    def row_shape(self, spec: InputSpec, lengths: Mapping[SequenceAxis, int]) -> Shape:
        """Returns the shape of an input's rows, given the lengths of some axes."""
        sizes = {
            at: length
            for axis, length in lengths.items()
            for name, at in axis.members
            if name == spec.name
        }
        return tuple(sizes.get(at, size) for at, size in enumerate(spec.shape, 1))

    def encode(
        self, data: Data, where: str = "", check_images: CheckImages = lambda pixels: None
    ) -> Batch:
        """Encodes an array of rows, a dict of such arrays by input name, or a list of instances.

        Raises InputError, naming the row and the position at fault. `where` names an array that has no name.
        """
        if isinstance(data, Batch):
            return data
        if isinstance(data, Instances):
            if not isinstance(data.items, list):
                return self._encode_numbers(data.items, data.locator)
            if self.flat_values:
                return self._encode_flat(data, check_images)
            return self._encode_each(data.items, data.locator)
        if isinstance(data, Mapping):
            return self._encode_named(data, f"{where}: " if where not in ("", "instances") else "")
        if isinstance(data, list | tuple) and not self.flat_values:
            return self._encode_each(as_lists(data), INSTANCES)
        if len(self.inputs) > 1:
            raise InputError(
                f"{where or 'the data'} is one array; the model takes {listed(list(self.specs), 20)}"
            )
        return self._single_input_batch(self.inputs[0].encode(data, where), where or "rows")

    def encode_tokens(self, rows: Array, describe_row: Callable[[int], str]) -> Batch:
        """Encodes texts that are tokenized already. Each of `rows` is one text's ids."""
        return Batch.concatenate(
            [self._token_row(ids, describe_row(row)) for row, ids in enumerate(rows)]
        )

    def as_instance(self, row: Mapping[str, Array]) -> Any:
        """Returns one row's arrays as a request would hold them."""
        values = {
            name: (array.ravel() if self.flat_values else array).tolist()
            for name, array in row.items()
        }
        return values if len(values) > 1 else values[self.inputs[0].name]

    def is_slow_to_encode(self, data: Data) -> bool:
        """Whether `encode` would take long enough to need a thread."""
        if not (isinstance(data, Instances) and isinstance(data.items, list)):
            return False
        if not self.flat_values and len(data.items) > MAX_QUICK_INSTANCES:
            return True
        return self.encoding.is_slow(
            [instance for instance in data.items if self.table or type(instance) is not list]
        )

    def max_text_bytes(self, data: Data) -> int:
        """Returns about how much memory the texts in `data` can take once encoded, which is many times their size."""
        if not (self.text and self.variable_axes and isinstance(data, Instances)):
            return 0
        return self.text.encoding.max_tokens(data.items) * self.min_row_bytes

    def _single_input_batch(self, encoded: Encoded, where: str) -> Batch:
        arrays = {self.inputs[0].name: encoded.rows}
        return Batch(
            self._check_axes(arrays, lambda row, _: f"{where}[{row}]") if self.axes else arrays,
            encoded.warnings,
        )

    def _encode_named(self, given: Mapping[str, Any], prefix: str) -> Batch:
        given = self.by_input_name(given, "the data")
        if len(counts := {len(rows) for rows in given.values() if _has_rows(rows)}) > 1:
            raise InputError(
                f"the inputs have {min(counts)} and {max(counts)} rows; each needs the same number"
            )
        has_lists = any(isinstance(rows, list | tuple) for rows in given.values())
        if self.variable_axes and has_lists and all(map(_has_rows, given.values())):
            return self.encode(
                [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
            )
        encoded = {
            name: spec.encode(given[name], prefix + name) for name, spec in self.specs.items()
        }
        arrays = {name: rows for name, (rows, _) in encoded.items()}
        warnings = [warning for _, own in encoded.values() for warning in own]
        return Batch(self._check_axes(arrays, lambda row, name: f"{prefix}{name}[{row}]"), warnings)

    def _encode_each(self, instances: list[Any], locator: Locator) -> Batch:
        """Encodes instances one at a time, since they may differ in shape."""
        if not instances:
            raise InputError("there are no instances")
        raw = {
            n: each for n, each in enumerate(instances) if self._needs_encoding(each, n, locator)
        }
        encoded, raw_warnings = (
            self.encoding.encode_instances(raw, lambda _: None, locator) if raw else ((), [])
        )
        rows, warnings, encoded_of = [], dict[str, str](), dict(zip(raw, encoded, strict=True))
        for index, instance in enumerate(instances):
            if index in encoded_of and self.text:
                rows.append(self._token_row(encoded_of[index], locator.row(index)))
                continue
            if index in encoded_of:
                instance = encoded_of[index].tolist()
            describe_input, arrays = self._instance_describer(index, locator), {}
            for name, values in self._split_instance(instance, index, locator).items():
                arrays[name], own = self.specs[name].encode_instance(
                    values, describe_input(0, name)
                )
                if own:
                    warnings.setdefault(name, own[0])
            rows.append(Batch(self._check_axes(arrays, describe_input)))
        return Batch(Batch.concatenate(rows).arrays, [*raw_warnings, *warnings.values()])

    def _needs_encoding(self, instance: Any, index: int, locator: Locator) -> bool:
        """Returns whether an instance is a text or a table's cells, and not the model's own numbers."""
        if not self.table:
            return bool(self.text) and self.encoding.accepts(instance)
        if type(instance) is list:
            return not self.inputs[0].takes_booleans and self.table.holds_cells(
                instance, locator.row(index)
            )
        if not self.encoding.accepts(instance):
            return False
        return not (self.is_only_input(instance) and list in map(type, instance.values()))

    def _token_row(self, ids: Array, where: str) -> Batch:
        assert self.text, "only a text model's encoding gives tokens"
        return Batch(self._check_axes(self.text.arrays(ids), lambda *_: f"{where}, as tokens,"))

    def _instance_describer(self, index: int, locator: Locator) -> DescribeInput:
        return lambda _, name: (
            locator.input(index, name) if len(self.inputs) > 1 else locator.row(index)
        )

    def _split_instance(self, instance: object, index: int, locator: Locator) -> dict[str, object]:
        """Returns an instance's values for each input, in the inputs' order."""
        if type(instance) is list and len(self.inputs) == 1:
            return {self.inputs[0].name: instance}
        if type(instance) is not dict:
            raise self._wrong_kind(instance, locator.row(index))
        named = self.by_input_name(instance, locator.keys(index))
        return {name: named[name] for name in self.specs}

    def by_input_name(self, given: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        """Returns an instance or a dict of arrays by the bundle's input names, if it has exactly those inputs."""
        if given.keys() == self.specs.keys():
            return given
        if [self.input_name(name) for name in given] == list(self.specs):
            return dict(zip(self.specs, given.values(), strict=True))
        missing = [name for name in self.specs if name not in given]
        unknown = [name for name in given if self.input_name(name) not in self.specs]
        problem = (
            f"an unknown input {listed(unknown, 5)}" if unknown else f"no {listed(missing, 5)}"
        )
        if not (missing or unknown):
            problem = "two names for one input"
        raise InputError(
            f'{where} has {problem}; model "{self.model}" takes {listed(list(self.specs), 20)}'
        )

    def _check_axes(
        self, arrays: dict[str, Array], describe_input: DescribeInput
    ) -> dict[str, Array]:
        """Checks rows of one shape along each sequence axis, and returns them as a Batch holds them."""
        for axis in self.axes:
            axis.check(arrays, self.specs, describe_input)
        if not self.variable_axes:
            return arrays
        rows = {name: list(arrays[name]) for name, spec in self.specs.items() if spec.is_variable}
        for axis in self.variable_axes:
            for row, length in enumerate(
                axis.real_lengths(arrays, self.specs) if axis.batching == "trimmed" else ()
            ):
                if length < axis.min_length:
                    raise InputError(
                        f"{describe_input(row, axis.members[0][0])} is too short: it has length {length} without its "
                        f'padding, and "{axis.members[0][0]}" takes {axis.min_length} to {axis.max_length}'
                    )
                for name, at in axis.members:
                    rows[name][row] = rows[name][row].take(range(length), at - 1)
        return arrays | {name: ragged(own) for name, own in rows.items()}

    def _encode_numbers(self, rows: Array, locator: Locator) -> Batch:
        encoded = self.inputs[0].encode(rows, locator.name)
        if self.table:
            encoded.warnings.extend(self.table.encoded_row_warnings(encoded.rows, locator.row))
        return self._single_input_batch(encoded, locator.name)

    def _encode_flat(self, instances: Instances, check_images: CheckImages) -> Batch:
        spec, locator, packed, others = self.inputs[0], instances.locator, [], {}
        for index, instance in enumerate(instances.items):
            if type(instance) is dict and not self.table and self.is_only_input(instance):
                [instance] = instance.values()
            if type(instance) is not list:
                if not spec.encoding.accepts(instance):
                    raise self._wrong_kind(instance, locator.row(index))
                others[index] = instance
            elif self.table and self.table.holds_cells(instance, locator.row(index)):
                others[index] = instance
            else:
                packed.append(self._pack_array(instance, locator.row(index), instances.check_each))
        rows = np.frombuffer(b"".join(packed), "<f4").reshape(-1, *spec.shape)
        if not others:
            return self._encode_numbers(rows, locator)
        encoded, warnings = spec.encoding.encode_instances(others, check_images, locator)
        encoded = encoded.reshape(-1, *spec.shape)
        if not (packed or spec.ids):
            return self._single_input_batch(Encoded(encoded, warnings), locator.name)
        # Each goes before the array that followed it.
        rows = np.insert(rows, [index - rank for rank, index in enumerate(others)], encoded, axis=0)
        batch = self._encode_numbers(rows, locator)
        return Batch(batch.arrays, [*batch.warnings, *warnings])

    def _pack_array(self, instance: list[Any], where: str, check_each: bool) -> bytes:
        (given, values), shape = flatten(instance, where), self.inputs[0].shape
        if not fits(given, shape):
            raise InputError(
                f'{where} has {dimensions(given)} values; model "{self.model}" takes {describe(shape)}'
            )
        return pack(values, given, where, check_each=check_each)

    def _describe_instance(self) -> str:
        if len(self.inputs) > 1:
            return self.encoding.describe_instance(
                f"an object with the inputs {listed(list(self.specs), 20)}"
            )
        return self.encoding.describe_instance(f"{self.inputs[0].describe()}, as in [[0, 1, ...]]")

    def _wrong_kind(self, instance: object, where: str) -> InputError:
        given = f"{where} is {'an image' if type(instance) is bytes else quoted(instance)}"
        return InputError(
            f'{given}; for each instance, model "{self.model}" takes {self._describe_instance()}'
        )


def _has_rows(values: Any) -> bool:
    """Returns whether `values` has a first axis. A number has none, even as an array or a tensor."""
    return hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
