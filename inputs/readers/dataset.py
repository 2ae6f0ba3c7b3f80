"""The types that every reader returns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import as_number_rows, check_finite
from ...core.batch import Batch, Encoded
from ...core.encoding import InstanceEncoding, Instances, PrintedNulls
from ...core.errors import FileWarning, InputError
from ...core.locations import Locator
from ...core.signature import INPUT, Signature
from ...core.types import Array
from ..encodings import Encoding
from ..encodings.image import ImageEncoding
from ..encodings.printed_nulls import read_again
from ..encodings.tensor import TensorEncoding
from ..encodings.text import TextEncoding

OnProgress = Callable[[float], None]
"""Is given the share of the work that is done."""


@dataclass(frozen=True)
class Parameters:
    """The names of a model's inputs, by which arrays are picked from an .npz file or a dict."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    may_tag: bool = True
    """False if the model is known to need one label a row."""

    def pick(self, available: Collection[str], where: str) -> dict[str, str]:
        """Returns, for each parameter that the data has, the name of its array.

        If only one is required, `x` or `input` stands for it. Unless it is required, `y` is labels.
        """
        spelling = {name.lower(): name for name in available} | {name: name for name in available}
        picked = {}
        for parameter in (*self.required, *(name for name in self.optional if name != "y")):
            names = [parameter, parameter.lower()]
            if self.required == (parameter,):
                names += [alias for alias in ("x", INPUT) if alias not in self.optional]
            found = [spelling[name] for name in names if name in spelling]
            if found:
                picked[parameter] = found[0]
        missing = [name for name in self.required if name not in picked]
        if not missing:
            return picked
        wanted = ", ".join(missing)
        if len(self.required) == 1 and wanted != "x":
            wanted += " or x"
        raise MissingArray(
            f"{where} has no array named {wanted} (it has: {', '.join(available) or 'nothing'})"
        )


class MissingArray(InputError):
    """The data has no array for one of a model's inputs."""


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
        if self.white is None or ImageEncoding.of_shape(self.rows.shape[1:]) is None:
            return TensorEncoding()
        return ImageEncoding.of_pixels(self.rows[indices], self.white)

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        return Encoded(self.rows[indices])


@dataclass(frozen=True)
class TextRecords:
    texts: Sequence[str]
    locator: Locator
    encoding: TextEncoding
    """With this file's columns."""

    def __len__(self) -> int:
        return len(self.texts)

    def learn(self, indices: Array) -> Encoding:
        return self.encoding

    def encode(self, encoding: InstanceEncoding, indices: Array) -> Encoded:
        texts = [self.texts[row] for row in indices.tolist()]
        return encoding.encode_instances(texts, self.locator.take(indices))


@dataclass(frozen=True)
class NamedArrays:
    """The arrays of a model with several inputs, by parameter."""

    arrays: dict[str, Array]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))


@dataclass(frozen=True)
class RequestRecords:
    """Instances as a request holds them, which only a model's signature can encode."""

    instances: list[Any]
    printed_nulls: PrintedNulls

    def __len__(self) -> int:
        return len(self.instances)

    def batch(self, signature: Signature, indices: Array, locator: Locator) -> Batch:
        """Each came in a request of its own, so every fault is one row's."""
        items = [self._instance(row, signature) for row in indices.tolist()]
        try:
            return signature.encode(Instances(items, locator=locator))
        except InputError as error:
            if error.place:
                raise
            if len(items) == 1:
                place = locator.row(0)
                raise InputError.at(place, str(error).removeprefix(f"{place} ")) from None
            for index in range(len(items)):
                self.batch(signature, indices[index : index + 1], locator.take([index]))
            raise

    def _instance(self, row: int, signature: Signature) -> Any:
        columns = signature.encoding.table_columns
        if row in self.printed_nulls and columns and signature.encoding.has_cells:
            return read_again(self.instances[row], self.printed_nulls[row], columns)
        return self.instances[row]


def named_records(
    arrays: Mapping[str, ArrayLike], locate: Callable[[str], Locator]
) -> ArrayRecords | NamedArrays:
    """Checks arrays by parameter. Each keeps its type, since it may hold long ids."""
    checked = check_shapes(arrays, locate)
    for name, rows in checked.items():
        if rows.dtype.kind == "f":
            check_finite(rows, locate(name))
    records = unchecked_records(checked)
    if isinstance(records, NamedArrays):
        return records
    rows = records.rows
    # Whole numbers that fill the range of a byte are taken for pixels.
    fill_a_byte = rows.ndim > 2 and rows.min() >= 0 and 128 <= rows.max() <= 255
    if fill_a_byte and not (rows[:256] % 1).any():
        return ArrayRecords(rows, white=255.0)
    return records


def unchecked_records(arrays: dict[str, Array]) -> ArrayRecords | NamedArrays:
    """Takes arrays by parameter as they are. Encoding them for a model finds any bad value."""
    if len(arrays) > 1:
        return NamedArrays(arrays)
    [rows] = arrays.values()
    return ArrayRecords(rows)


def check_shapes(
    arrays: Mapping[str, ArrayLike], locate: Callable[[str], Locator]
) -> dict[str, Array]:
    """Returns the arrays if each has the same number of rows of numbers. It reads no value."""
    checked = {}
    for name, values in arrays.items():
        rows = as_number_rows(values, str(locate(name)), allow_scalars=len(arrays) > 1)
        checked[name] = rows
        first = next(iter(checked))
        if len(rows) != len(checked[first]):
            raise InputError(
                f"{locate(name)} has {len(rows)} rows, and {first} has {len(checked[first])}; "
                "every array needs the batch on its first axis"
            )
    return checked


class Tags(NamedTuple):
    """An array `y` as it is stored, if it may have a label for each position."""

    values: Array
    locator: Locator


@dataclass(frozen=True)
class Examples:
    name: str
    records: Records | NamedArrays | RequestRecords
    labels: Array | None = None
    """Text, where the source has labels. It is empty for an example that has none."""
    has_markers: bool = False
    """Whether a label such as NA is none, unless it is one of a model's classes."""
    blank: Array = field(default_factory=lambda: np.empty(0, int))
    """The indices of the examples that a model cannot take, since their text is empty."""
    warnings: Sequence[str | FileWarning] = ()
    """What was doubtful in reading them."""
    start: int = 0
    """How many of the source's rows come before these."""
    kept: Mapping[str, Sequence[str] | Array] = field(default_factory=dict)
    """The columns of `ReadOptions.keep`, as the source spells their names."""
    places: Locator | None = None
    """Names the rows, if the source does so by more than their numbers."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """With `ReadOptions.keep_bad_rows`, why a row could not be read, by its index here.

    Such a row's record must not be encoded.
    """
    tags: Tags | None = None

    def __len__(self) -> int:
        return len(self.records)

    @property
    def of_one_input(self) -> Records:
        """The records, where the caller has not asked for several inputs or opened a log."""
        assert not isinstance(self.records, NamedArrays | RequestRecords)
        return self.records

    @cached_property
    def locator(self) -> Locator:
        """Names each row as the source does."""
        return self.places or Locator(self.name, numbers=self.start + np.arange(len(self)))

    def batch(self, signature: Signature, indices: Array) -> Batch:
        """Encodes the examples at these indices for a model."""
        locator = self.locator.take(indices)
        if isinstance(self.records, NamedArrays):
            arrays = zip(signature.specs, self.records.arrays.values(), strict=True)
            return signature.encode({name: array[indices] for name, array in arrays}, locator)
        if isinstance(self.records, RequestRecords):
            return self.records.batch(signature, indices, locator).with_warnings(self.warnings)
        rows, warnings = self.records.encode(signature.encoding, indices)
        if isinstance(self.records, TextRecords):
            locator = self.records.locator.take(indices)
            batch = signature.encoding.to_batch(rows, signature, locator)
        else:
            batch = signature.encode(rows, locator)
        return batch.with_warnings([*self.warnings, *warnings])

    def located(self, error: InputError, indices: Array) -> InputError:
        """Returns an error about a batch of these rows, with the source's name for the row."""
        if error.place is None:
            return error
        return InputError.at(self.locator.row(int(indices[error.place.row])), error.problem)

    def sample(self, max_rows: int) -> Array:
        """Returns seeded random indices of rows that are not blank. A file is often sorted."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        return shuffled[~np.isin(shuffled, self.blank)][:max_rows]


@dataclass(frozen=True)
class Dataset:
    """A data set in memory. Unless it has a test split of its own, every example is in `train`."""

    train: Examples
    test: Examples | None = None

    @property
    def test_or_all(self) -> Examples:
        """The examples to predict or to verify with."""
        return self.test or self.train


@dataclass(frozen=True)
class ExampleReader:
    """Reads one split of a data set, a chunk at a time.

    Its structure has been checked. A bad value raises InputError when its chunk is read or encoded.
    """

    name: str
    length: int
    """The number of rows, which is at least 1."""
    chunks: Callable[[int], Iterator[Examples]]
    """Reads all the rows in order, that many at a time. The count never changes how a row reads."""
    row_bytes: int = 0
    """About how much memory reading a row takes, before it is encoded."""
    first_fault: str | None = None
    """The first of its chunks' `faults`, which were found when its structure was checked."""
    is_log: bool = False
    """Whether it is a prediction log, whose rows any version can encode for itself."""

    def __len__(self) -> int:
        return self.length

    def read(self) -> Examples:
        """Returns all the rows as one chunk."""
        [examples] = self.chunks(self.length)
        return examples
