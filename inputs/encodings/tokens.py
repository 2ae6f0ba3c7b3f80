"""`TokenInputs`: turns a text's ids into all of a model's inputs, and finds them there again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.input_spec import VARIABLE, InputSpec
from ...core.record import Record
from ...core.sequences import Arrays, SequenceAxis, Specs
from ...core.types import Array

NO_ID = -1
"""Pads a word's characters, until an input's own pad id takes its place."""


def join_ids(parts: Sequence[Array]) -> Array:
    """Returns a text's ids for several inputs as one array, with a record for each token."""
    fields = [(str(index), np.int64, part.shape[1:]) for index, part in enumerate(parts)]
    joined = np.empty(len(parts[0]), fields)
    for index, part in enumerate(parts):
        joined[str(index)] = part
    return joined


def split_ids(ids: Array) -> list[Array]:
    """Returns a text's ids for each input that takes any."""
    if ids.dtype.names is None:
        return [ids]
    return [ids[field] for field in ids.dtype.names]


class TokenField(Record):
    """A number that a tokenizer gives each token beside its id, such as its type."""

    before: tuple[int, ...] = ()
    """For the special tokens that come before a text's own."""
    text: int = 0
    after: tuple[int, ...] = ()
    padding: int = 0

    def values(self, tokens: int) -> list[int]:
        """Returns them for a text of that many tokens, counting the special ones."""
        own = [self.text] * (tokens - len(self.before) - len(self.after))
        return [*self.before, *own, *self.after][:tokens]


ZEROS = TokenField()


@dataclass(frozen=True)
class TokenInputs:
    """Some inputs take ids. Any other is their mask, their number, or a `TokenField`."""

    specs: Specs
    ids_names: Sequence[str]
    axis: SequenceAxis
    """The one along the tokens."""
    fields: Mapping[str, TokenField]
    pads_start: bool
    pad_multiple: int = 1

    def arrays(self, ids: Array) -> dict[str, Array]:
        """Returns one text as a row of each input, with no more padding than it needs."""
        length = math.ceil(len(ids) / self.pad_multiple) * self.pad_multiple
        if self.axis.markers:
            length = max(length, self.axis.min_length)
        start = length - len(ids) if self.pads_start else 0
        real = slice(start, start + len(ids))
        by_input = dict(zip(self.ids_names, split_ids(ids), strict=True))
        return {name: self._row(spec, by_input, length, real) for name, spec in self.specs.items()}

    def _row(self, spec: InputSpec, ids: Arrays, length: int, real: slice) -> Array:
        count = real.stop - real.start
        if spec.role == "lengths":
            return np.full((1, *spec.shape), count, spec.dtype)
        if spec.name in ids:
            own = ids[spec.name]
            row = np.full((length, *own.shape[1:]), spec.fill_value)
            np.copyto(row[real], own, "unsafe", where=own != NO_ID)
        elif is_mask_of_characters(spec):
            characters = next(part for part in ids.values() if part.ndim == 2)
            row = np.full((length, characters.shape[1]), spec.fill_value)
            row[real][characters != NO_ID] = not spec.pad_id
        elif spec.role == "mask":
            row = np.full(length, spec.fill_value)
            row[real] = not spec.pad_id
        else:
            field = self.fields.get(spec.name, ZEROS)
            row = np.full(length, field.padding, spec.dtype)
            row[real] = field.values(count)
        if row.ndim == len(spec.shape):
            return row[None]
        shape = [length if size == VARIABLE else size for size in spec.shape]
        return row.reshape(1, *shape)

    def real_ids(self, row: Arrays) -> Array:
        """Returns one row's ids at its real positions, which are those that have a gate."""
        real = self.axis.real(row, self.specs)
        parts: list[Array] = [row[name][real] for name in self.ids_names]
        return parts[0] if len(parts) == 1 else join_ids(parts)

    def hidden_from_a_layer(self, row: Arrays) -> tuple[int, str] | None:
        """Returns the first real token that is padding by some layer's markers, and one of them."""
        for markers in self.axis.nonempty:
            if markers == self.axis.markers:
                continue
            is_seen = self.axis.real(row, self.specs, markers)[self.axis.real(row, self.specs)]
            if not is_seen.all():
                return int(is_seen.argmin()), markers[0]
        return None


def is_mask_of_characters(spec: InputSpec) -> bool:
    """Returns whether an input is a mask of [words, characters], and not just of the tokens."""
    return spec.role == "mask" and len(spec.shape) == 2 and 1 not in spec.shape
