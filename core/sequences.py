"""`SequenceAxis`: an axis of positions that inputs share, its padding, and its checks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from .arrays import first_position
from .errors import InputError
from .input_spec import VARIABLE, InputSpec
from .locations import Place
from .record import Record
from .types import Array
from .windows import Windows

Arrays = Mapping[str, Array]
"""Rows of one shape, by input name."""
Specs = Mapping[str, InputSpec]
LocateInput = Callable[[int, str], Place]
"""Returns the place of a row's values for the input with a name."""

Batching = Literal["padded", "equal_lengths", "trimmed"]
PaddingPlace = Literal["start", "middle", "end"]


class PositionInput(Record):
    """An input that holds positions along an axis, so that a shorter row takes smaller values."""

    name: str
    least: int
    gap: int = Field(
        description="How far its largest value is below the length: 1 for an index, and 0 for a "
        "count."
    )

    def bounds(self, lengths: Array, values: Array) -> tuple[Array, Array]:
        """Returns the smallest and largest value for each length. Both broadcast over `values`."""
        by_row = np.expand_dims(lengths, tuple(range(1, values.ndim)))
        return np.maximum(self.least, -by_row), by_row - self.gap


class SequenceAxis(Record):
    """An axis that is variable, or padded, or both: a text's words, or a word's characters."""

    members: tuple[tuple[str, int], ...] = Field(
        description="Each input that has it, and where. The batch is axis 0."
    )
    min_length: int
    max_length: int
    usual_length: int = Field(description="Its size in the rows that verified the export.")
    markers: tuple[str, ...] = Field(
        default=(),
        description="The inputs that tell its padding: masks, or else lengths, or else those with "
        "a pad id.",
    )
    lengths: tuple[str, ...] = Field(
        default=(), description="The inputs that give a row's length along it."
    )
    agreeing: tuple[tuple[str, str], ...] = Field(
        default=(),
        description="Each input of lengths, with an input whose padding must start at that length.",
    )
    nonempty: tuple[tuple[str, ...], ...] = Field(
        default=(),
        description="Groups of markers by which a row needs a real position, for a gate to be "
        "averaged.",
    )
    windows: tuple[tuple[tuple[str, ...], Windows], ...] = Field(
        default=(),
        description="Groups of markers, each with a layer's windows, one of which must see a real "
        "position.",
    )
    positions: tuple[PositionInput, ...] = ()
    refused_padding: tuple[PaddingPlace, ...] = Field(
        default=(), description="Where padding would put a tagger's labels out of place."
    )
    batching: Batching = Field(
        default="equal_lengths",
        description="`padded` if padding never changes an answer, so that any rows run together. "
        "Otherwise only rows of equal length do, and with `trimmed` a row's trailing padding is "
        "removed first.",
    )

    @property
    def is_variable(self) -> bool:
        return self.min_length < self.max_length

    @property
    def declared_size(self) -> int:
        """Its size in a shape."""
        return VARIABLE if self.is_variable else self.min_length

    @property
    def first_input(self) -> str:
        return self.members[0][0]

    def size(self, arrays: Arrays) -> int:
        name, axis = self.members[0]
        return int(arrays[name].shape[axis])

    def row_sizes(self, arrays: Arrays) -> list[int]:
        """Returns each row's size along it, with any padding. The rows may be ragged."""
        name, axis = self.members[0]
        return [row.shape[axis - 1] for row in arrays[name]]

    def axis_of(self, name: str) -> int | None:
        return next((axis for member, axis in self.members if member == name), None)

    def real(self, arrays: Arrays, specs: Specs, markers: Sequence[str] | None = None) -> Array:
        """Returns [rows, positions], which is true where any marker says that it is not padding."""
        if markers is None:
            markers = self.markers
        if not markers:
            return np.ones((len(arrays[self.first_input]), self.size(arrays)), bool)
        by_marker = [real_positions(specs[name], arrays, [self]) for name in markers]
        real: Array = np.logical_or.reduce(by_marker)
        return real

    def real_lengths(
        self, arrays: Arrays, specs: Specs, markers: Sequence[str] | None = None
    ) -> Array:
        """Returns each row's length without its trailing padding."""
        real = self.real(arrays, specs, markers)
        lengths: Array = (real * np.arange(1, real.shape[1] + 1)).max(1)
        return lengths

    def crop(self, arrays: Arrays, length: int) -> dict[str, Array]:
        cropped = dict(arrays)
        for name, axis in self.members:
            earlier_axes = [slice(None)] * axis
            cropped[name] = np.ascontiguousarray(cropped[name][*earlier_axes, :length])
        return cropped

    def trim(self, rows: Mapping[str, list[Array]], lengths: Array, locate: LocateInput) -> None:
        """Cuts each row to its length, in place."""
        for row, length in enumerate(lengths):
            if length < self.min_length:
                raise InputError.at(
                    locate(row, self.first_input),
                    f"is too short: it has length {length} without its padding, and {self._takes}",
                )
            for name, axis in self.members:
                rows[name][row] = rows[name][row].take(range(length), axis - 1)

    def pad_from(self, arrays: Arrays, specs: Specs, lengths: Array) -> dict[str, Array]:
        """Returns the rows with everything past each one's length made padding, in every input."""
        padded = dict(arrays)
        is_real = np.arange(self.size(arrays)) < lengths[:, None]
        for name, axis in self.members:
            other_axes = [other for other in range(1, padded[name].ndim) if other != axis]
            is_kept = np.expand_dims(is_real, other_axes)
            padded[name] = np.where(is_kept, padded[name], specs[name].fill_value)
        for each in self.positions:
            values = padded[each.name]
            padded[each.name] = values.clip(*each.bounds(lengths, values)).astype(values.dtype)
        for name in self.lengths:
            padded[name] = lengths.reshape(arrays[name].shape).astype(specs[name].dtype)
        return padded

    def check(self, arrays: Arrays, specs: Specs, locate: LocateInput) -> None:
        """Raises InputError unless the inputs agree along this axis, at a length that it takes."""
        self._check_size(arrays, locate)
        self._check_lengths(arrays, specs, locate)
        self._check_real_positions(arrays, specs, locate)
        if self.refused_padding:
            self._check_padding_places(arrays, specs, locate)
        for each in self.positions:
            self._check_positions(each, arrays, specs, locate)

    @property
    def _takes(self) -> str:
        return f'"{self.first_input}" takes {self.min_length} to {self.max_length}'

    def _check_size(self, arrays: Arrays, locate: LocateInput) -> None:
        first, first_axis = self.members[0]
        size = self.size(arrays)
        for name, axis in self.members[1:]:
            other = arrays[name].shape[axis]
            if other != size:
                problem = f'has length {other}, and "{first}" has {size}; they must agree'
                raise InputError.at(locate(0, name), problem)
        if not self.min_length <= size <= self.max_length:
            fault = "short" if size < self.min_length else "long"
            along = f" along axis {first_axis}" if arrays[first].ndim > 2 else ""
            problem = f"is too {fault}: it has length {size}{along}, and {self._takes}"
            raise InputError.at(locate(0, first), problem)

    def _check_lengths(self, arrays: Arrays, specs: Specs, locate: LocateInput) -> None:
        for name in self.lengths:
            size = self.size(arrays)
            lengths = arrays[name].ravel()
            is_bad = (lengths < 1) | (lengths > size)
            if is_bad.any():
                row = int(is_bad.argmax())
                raise InputError.at(
                    locate(row, name),
                    f'is {lengths[row]:.0f}, and "{self.first_input}" has length {size}; '
                    f"it must be from 1 to {size}",
                )
        for name, other in self.agreeing:
            lengths = arrays[name].ravel()
            actual = self.real_lengths(arrays, specs, [other])
            is_bad = lengths != actual
            if is_bad.any():
                row = int(is_bad.argmax())
                raise InputError.at(
                    locate(row, name),
                    f'is {lengths[row]:.0f}, and "{other}" has length {actual[row]} before its '
                    "padding; they must agree",
                )

    def _check_real_positions(self, arrays: Arrays, specs: Specs, locate: LocateInput) -> None:
        for markers in self.nonempty:
            has_real = self.real(arrays, specs, markers).any(1)
            if not has_real.all():
                place = locate(int(has_real.argmin()), markers[0])
                raise InputError.at(place, f'is all padding; "{markers[0]}" needs a real position')
        for markers, windows in self.windows:
            real = self.real(arrays, specs, markers)
            if real.all():
                continue
            is_seen = windows.sees_real(real)
            if not is_seen.all():
                raise InputError.at(
                    locate(int(is_seen.argmin()), markers[0]),
                    "has its real positions only where the model skips them, so that a highway "
                    "layer sees nothing but padding",
                )

    def _check_padding_places(self, arrays: Arrays, specs: Specs, locate: LocateInput) -> None:
        real = self.real(arrays, specs)
        if real.all():
            return
        is_padded = padding_places(real)
        for place in self.refused_padding:
            if is_padded[place].any():
                where = "in the middle" if place == "middle" else f"at the {place}"
                raise InputError.at(
                    locate(int(is_padded[place].argmax()), self.markers[0]),
                    f"has padding {where}, where this model would give labels to the wrong "
                    "positions; remove it",
                )

    def _check_positions(
        self, each: PositionInput, arrays: Arrays, specs: Specs, locate: LocateInput
    ) -> None:
        values = arrays[each.name]
        if self.batching == "trimmed":
            lengths = self.real_lengths(arrays, specs)
        else:
            lengths = np.full(len(values), self.size(arrays))
        low, high = each.bounds(lengths, values)
        is_outside = (values < low) | (values > high)
        if is_outside.any():
            position = first_position(is_outside)
            row = position[0]
            raise InputError.at(
                locate(row, each.name),
                f'has {values[position]:.0f}, and "{self.first_input}" has length {lengths[row]}; '
                f"it must be from {low[row].item()} to {high[row].item()}",
            )


def padding_places(real: Array) -> dict[PaddingPlace, Array]:
    """Returns which rows have padding in each place. `real` is [rows, positions]."""
    runs = real[:, 0] + (real[:, 1:] & ~real[:, :-1]).sum(1)
    return {"start": ~real[:, 0], "middle": runs > 1, "end": ~real[:, -1]}


def real_positions(marker: InputSpec, arrays: Arrays, axes: Sequence[SequenceAxis]) -> Array:
    """Returns what one marker says is not padding, as [rows, *axes].

    An axis that the marker lacks has size 1. A position is padding only if all its values are: a
    word, only if all its characters are.
    """
    array = arrays[marker.name]
    if marker.role == "lengths":
        [own] = [axis for axis in axes if marker.name in axis.lengths]
        real: Array = np.arange(own.size(arrays)) < array.reshape(-1, 1)
        lacking = [index for index, axis in enumerate(axes, 1) if axis is not own]
        return np.expand_dims(real, lacking)

    real = np.not_equal(array, marker.pad_id or 0)
    dimensions = [axis.axis_of(marker.name) for axis in axes]
    # The commonest case, which a server checks for each row.
    if dimensions == [1]:
        return np.asarray(real.any(tuple(range(2, real.ndim)))) if real.ndim > 2 else real
    kept = [dimension for dimension in dimensions if dimension]
    kept_first = np.moveaxis(real, kept, range(1, len(kept) + 1))
    along_axes = kept_first.any(tuple(range(len(kept) + 1, real.ndim)))
    lacking = [index for index, dimension in enumerate(dimensions, 1) if not dimension]
    return np.expand_dims(along_axes, lacking)
