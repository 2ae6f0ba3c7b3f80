"""The types that every reader returns."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...core.batch import Batch
from ...core.signature import Encoded, InstanceEncoding, Signature
from ...core.types import Array
from ..encodings import Encoding
from ..encodings.cells import DecimalMark
from ..encodings.image import ImageEncoding
from ..encodings.tensor import TensorEncoding


@dataclass(frozen=True)
class ReadOptions:
    """How to read a user's data. The command line has a flag for each field."""

    label: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    decimal: DecimalMark | None = None
    encoding: str | None = None
    """The text encoding of a CSV file."""
    image_size: int | None = None


class Records(Protocol):
    """Examples as they were stored, before encoding."""

    def __len__(self) -> int: ...

    def learn(self, indices: Array) -> Encoding:
        """Returns an encoding that suits the examples at these indices."""
        ...

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded: ...


@dataclass(frozen=True)
class ArrayRecords:
    rows: Array
    white: float | None = None
    """The maximum value that a pixel can have, where the rows may be images."""

    def __len__(self) -> int:
        return len(self.rows)

    def learn(self, indices: Array) -> Encoding:
        image = ImageEncoding.of_shape(self.rows.shape[1:])
        if image is None or self.white is None:
            return TensorEncoding()
        corners = self.rows.reshape(len(self.rows), -1)[:, [0, -1]][indices]
        background = "white" if np.median(corners) > self.white / 2 else "black"
        return image.model_copy(update={"white": self.white, "background": background})

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        return Encoded(self.rows[indices], [])


def array_records(rows: Array) -> ArrayRecords:
    """Wraps rows of numbers. Whole numbers that fill the range of a byte are taken for pixels."""
    pixels = rows.ndim > 2 and rows.min() >= 0 and 128 <= rows.max() <= 255 and not (rows[:256] % 1).any()
    return ArrayRecords(rows, 255.0 if pixels else None)


@dataclass(frozen=True)
class Examples:
    name: str
    records: Records
    labels: Array | None = None
    """Text, where the source has labels. It is empty for an example that has none."""

    def __len__(self) -> int:
        return len(self.records)

    def batch(self, signature: Signature, indices: Array) -> Batch:
        """Encodes the examples at these indices for a model."""
        rows, warnings = self.records.encode(signature.input.encoding, indices)
        batch = signature.encode(rows, self.name)
        return Batch(batch.arrays, [*warnings, *batch.warnings])

    def sample(self, max_rows: int) -> Array:
        """Returns random indices, since a file is often sorted by class. They are the same on every call."""
        return np.random.default_rng(0).permutation(len(self))[:max_rows]


@dataclass(frozen=True)
class Dataset:
    """`test` is the source's own test split. Where it has none, every example is in `train`."""

    train: Examples
    test: Examples | None = None

    @property
    def test_or_all(self) -> Examples:
        """The examples to predict or to verify with."""
        return self.train if self.test is None else self.test
