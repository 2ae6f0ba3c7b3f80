"""`TokenInputs`: turns a text's ids into all of a model's inputs, and finds them there again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...core.input_spec import VARIABLE, InputSpec
from ...core.record import Record
from ...core.sequences import Arrays, SequenceAxis, Specs
from ...core.types import Array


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
    """The first input takes the ids. Any other is their mask, their number, or a `TokenField`."""

    specs: Specs
    axis: SequenceAxis
    """The one along the tokens."""
    fields: Mapping[str, TokenField]
    pads_start: bool
    pad_multiple: int = 1

    @property
    def ids_name(self) -> str:
        return next(iter(self.specs))

    def arrays(self, ids: Array) -> dict[str, Array]:
        """Returns one text as a row of each input, with no more padding than it needs."""
        length = math.ceil(len(ids) / self.pad_multiple) * self.pad_multiple
        if self.axis.markers:
            length = max(length, self.axis.min_length)
        start = length - len(ids) if self.pads_start else 0
        real = slice(start, start + len(ids))
        return {name: self._row(spec, ids, length, real) for name, spec in self.specs.items()}

    def _row(self, spec: InputSpec, ids: Array, length: int, real: slice) -> Array:
        if spec.role == "lengths":
            return np.full((1, *spec.shape), len(ids), spec.dtype)
        row = np.full((length, *ids.shape[1:]), spec.fill_value)
        if spec.name == self.ids_name:
            row[real] = ids
        elif spec.role == "mask":
            row[real] = not spec.pad_id
        else:
            field = self.fields.get(spec.name, ZEROS)
            row[:] = field.padding
            row[real] = field.values(len(ids))
        shape = [length if size == VARIABLE else size for size in spec.shape]
        return row.reshape(1, *shape)

    def real_ids(self, row: Arrays) -> Array:
        """Returns one row's ids at its real positions, which are those that have a gate."""
        ids: Array = row[self.ids_name][self.axis.real(row, self.specs)]
        return ids
