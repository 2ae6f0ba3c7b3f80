"""`TokenInputs`: turns a text's ids into all of a model's inputs, and rows back into their tokens."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from .batch import Batch, ragged
from .input_spec import VARIABLE, InputSpec
from .record import Record
from .sequences import Arrays, SequenceAxis, Specs
from .types import Array


class TokenField(Record):
    """A number that a tokenizer gives each token beside its id, such as its type."""

    before: tuple[int, ...] = ()
    """For the special tokens that come before a text's own."""
    text: int = 0
    after: tuple[int, ...] = ()
    padding: int = 0

    def values(self, tokens: int) -> list[int]:
        """Returns them for a text of that many tokens, counting the special ones."""
        own = tokens - len(self.before) - len(self.after)
        return [*self.before, *[self.text] * own, *self.after][:tokens]


ZEROS = TokenField()


@runtime_checkable
class TokenEncoding(Protocol):
    """An `InstanceEncoding` of texts. Each of its rows is one text's ids, with no padding."""

    @property
    def column(self) -> str: ...

    @property
    def pads_start(self) -> bool: ...

    @property
    def pad_multiple(self) -> int: ...

    @property
    def fields(self) -> Mapping[str, TokenField]: ...

    def tokens(self, ids: Array) -> list[str]: ...

    def max_tokens(self, instances: Collection[Any]) -> int: ...


@dataclass(frozen=True)
class TokenInputs:
    """The first input takes the ids. Any other is their mask, their number, or a field such as token types."""

    specs: Specs
    axis: SequenceAxis
    """The one along the tokens."""
    encoding: TokenEncoding

    @property
    def ids_name(self) -> str:
        return next(iter(self.specs))

    def arrays(self, ids: Array) -> dict[str, Array]:
        """Returns one text as a row of each input. It is padded only as far as the model or the tokenizer needs."""
        multiple = self.encoding.pad_multiple
        length = max(
            math.ceil(len(ids) / multiple) * multiple,
            self.axis.min_length if self.axis.markers else 0,
        )
        real = slice(length - len(ids), length) if self.encoding.pads_start else slice(len(ids))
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
            field = self.encoding.fields.get(spec.name, ZEROS)
            row[:] = field.padding
            row[real] = field.values(len(ids))
        return row.reshape(1, *[length if size == VARIABLE else size for size in spec.shape])

    def real_ids(self, row: Arrays) -> Array:
        """Returns one row's ids at its real positions, which are those that have a gate."""
        ids: Array = row[self.ids_name][self.axis.real(row, self.specs)]
        return ids

    def tokens(self, batch: Batch) -> Array:
        """Returns the tokens of each row's real ids. It is ragged."""
        rows = (
            {name: array[row][None] for name, array in batch.arrays.items()}
            for row in range(len(batch))
        )
        return ragged([np.array(self.encoding.tokens(self.real_ids(row)), object) for row in rows])
