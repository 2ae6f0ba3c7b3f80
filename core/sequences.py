"""`SequenceAxis`: an axis of positions that inputs share, its padding, and the checks that they agree along it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from .errors import InputError
from .input_spec import InputSpec
from .record import Record
from .types import Array
from .windows import Windows

Arrays = Mapping[str, Array]
"""Rows of one shape, by input name."""
Specs = Mapping[str, InputSpec]
DescribeInput = Callable[[int, str], str]
"""Names one input of one row, for an error message."""

Batching = Literal["padded", "equal_lengths", "trimmed"]


class PositionInput(Record):
    """An input that holds positions along an axis, so that a shorter row takes only smaller values."""

    name: str
    least: int
    gap: int = Field(
        description="How far its largest value is below the length: 1 for an index, and 0 for a count."
    )

    def bounds(self, lengths: Array, values: Array) -> tuple[Array, Array]:
        """Returns the smallest and the largest value for rows of these lengths. Both broadcast over `values`."""
        by_row = lengths.reshape(-1, *[1] * (values.ndim - 1))
        return np.maximum(self.least, -by_row), by_row - self.gap


class SequenceAxis(Record):
    """An axis that is variable, or padded, or both: a text's words, or a word's characters."""

    members: tuple[tuple[str, int], ...] = Field(
        description="Each input that has it, and where. The batch is axis 0."
    )
    min_length: int
    max_length: int
    usual_length: int = Field(description="Its size in the data at export.")
    markers: tuple[str, ...] = Field(
        default=(),
        description="The inputs that tell its padding: masks, or else lengths, or else those with a pad id.",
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
        description="Groups of markers by which a row needs a real position, for a gate to be averaged.",
    )
    windows: tuple[tuple[tuple[str, ...], Windows], ...] = Field(
        default=(),
        description="Groups of markers, each with a layer's windows, one of which must see a real position.",
    )
    positions: tuple[PositionInput, ...] = ()
    batching: Batching = Field(
        default="equal_lengths",
        description="`padded` if padding never changes an answer, so that any rows run together. Otherwise only rows "
        "of equal length do, and with `trimmed` a row's trailing padding is removed first.",
    )

    @property
    def is_variable(self) -> bool:
        return self.min_length < self.max_length

    def size(self, arrays: Arrays) -> int:
        name, axis = self.members[0]
        return int(arrays[name].shape[axis])

    def axis_of(self, name: str) -> int | None:
        return next((axis for member, axis in self.members if member == name), None)

    def real(self, arrays: Arrays, specs: Specs, markers: Sequence[str] | None = None) -> Array:
        """Returns [rows, positions], which is true where any of the markers says that a position is not padding."""
        if not (markers := self.markers if markers is None else markers):
            return np.ones((len(arrays[self.members[0][0]]), self.size(arrays)), bool)
        real: Array = np.logical_or.reduce(
            [real_positions(specs[name], arrays, [self]) for name in markers]
        )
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
            cropped[name] = np.ascontiguousarray(
                cropped[name][(slice(None),) * axis + (slice(length),)]
            )
        return cropped

    def pad_from(self, arrays: Arrays, specs: Specs, lengths: Array) -> dict[str, Array]:
        """Returns the rows with everything past each one's length made padding, in every input."""
        padded, is_real = dict(arrays), np.arange(self.size(arrays)) < lengths[:, None]
        for name, axis in self.members:
            others = [n for n in range(1, padded[name].ndim) if n != axis]
            padded[name] = np.where(
                np.expand_dims(is_real, others), padded[name], specs[name].fill_value
            )
        for each in self.positions:
            values = padded[each.name]
            padded[each.name] = values.clip(*each.bounds(lengths, values)).astype(values.dtype)
        return padded | {
            name: lengths.reshape(arrays[name].shape).astype(specs[name].dtype)
            for name in self.lengths
        }

    def check(self, arrays: Arrays, specs: Specs, describe: DescribeInput) -> None:
        """Raises InputError unless the rows' inputs agree along this axis, and are of a length that the model takes."""
        first, size = self.members[0][0], self.size(arrays)
        for name, axis in self.members[1:]:
            if (other := arrays[name].shape[axis]) != size:
                raise InputError(
                    f'{describe(0, name)} has length {other}, and "{first}" has {size}; they must agree'
                )
        if not self.min_length <= size <= self.max_length:
            along = f" along axis {self.members[0][1]}" if arrays[first].ndim > 2 else ""
            raise InputError(
                f"{describe(0, first)} is too {'short' if size < self.min_length else 'long'}: it has length {size}"
                f'{along}, and "{first}" takes {self.min_length} to {self.max_length}'
            )
        for name in self.lengths:
            if (bad := ((lengths := arrays[name].ravel()) < 1) | (lengths > size)).any():
                raise InputError(
                    f'{describe(row := int(bad.argmax()), name)} is {lengths[row]:.0f}, and "{first}" has length '
                    f"{size}; it must be from 1 to {size}"
                )
        for name, other in self.agreeing:
            lengths, actual = arrays[name].ravel(), self.real_lengths(arrays, specs, [other])
            if (bad := lengths != actual).any():
                raise InputError(
                    f'{describe(row := int(bad.argmax()), name)} is {lengths[row]:.0f}, and "{other}" has length '
                    f"{actual[row]} before its padding; they must agree"
                )
        for markers in self.nonempty:
            if not (has_real := self.real(arrays, specs, markers).any(1)).all():
                where = describe(int(has_real.argmin()), markers[0])
                raise InputError(f'{where} is all padding; "{markers[0]}" needs a real position')
        for markers, windows in self.windows:
            real = self.real(arrays, specs, markers)
            if not real.all() and not (is_seen := windows.sees_real(real)).all():
                raise InputError(
                    f"{describe(int(is_seen.argmin()), markers[0])} has its real positions only where the model skips "
                    "them, so that a highway layer sees nothing but padding"
                )
        for each in self.positions:
            self._check_positions(each, arrays, specs, describe)

    def _check_positions(
        self, each: PositionInput, arrays: Arrays, specs: Specs, describe: DescribeInput
    ) -> None:
        values = arrays[each.name]
        lengths = np.full(len(values), self.size(arrays))
        if self.batching == "trimmed":
            lengths = self.real_lengths(arrays, specs)
        low, high = each.bounds(lengths, values)
        outside = np.argwhere((values < low) | (values > high))
        if len(outside):
            row = int(outside[0, 0])
            raise InputError(
                f'{describe(row, each.name)} has {values[tuple(outside[0])]:.0f}, and "{self.members[0][0]}" has '
                f"length {lengths[row]}; it must be from {low[row].item()} to {high[row].item()}"
            )


def real_positions(marker: InputSpec, arrays: Arrays, axes: Sequence[SequenceAxis]) -> Array:
    """Returns what one marker says is not padding, as [rows, *axes], with a size of 1 for an axis that it lacks.

    A position is padding only if all its values are: a word, only if all its characters are.
    """
    array = arrays[marker.name]
    if marker.role == "lengths":
        [own] = [index for index, axis in enumerate(axes) if marker.name in axis.lengths]
        real: Array = np.arange(axes[own].size(arrays)) < array.reshape(-1, 1)
        return np.expand_dims(real, [index + 1 for index in range(len(axes)) if index != own])
    found = [axis.axis_of(marker.name) for axis in axes]
    kept = [axis for axis in found if axis]
    real = np.not_equal(array, marker.pad_id or 0)
    if found == [1]:  # The commonest case, which a server checks for each row.
        return np.asarray(real.any(tuple(range(2, real.ndim)))) if real.ndim > 2 else real
    along_axes = np.moveaxis(real, kept, range(1, len(kept) + 1)).any(
        tuple(range(len(kept) + 1, real.ndim))
    )
    return np.expand_dims(along_axes, [index + 1 for index, axis in enumerate(found) if not axis])
