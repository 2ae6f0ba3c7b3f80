"""Reads the arrays of .npz and IDX files in chunks of rows.

It never seeks in them, since they may be compressed.
"""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Literal

import numpy as np

from ...core.arrays import dimensions
from ...core.errors import InputError
from ...core.locations import Locator
from ...core.types import Array, Shape
from ..encodings.pixel_range import white_of_depth
from ..read_options import ReadOptions
from .dataset import (
    ArrayRecords,
    ExampleReader,
    Examples,
    Tags,
    check_shapes,
    named_records,
    unchecked_records,
)
from .labels import check_label_count
from .tags import read_labels

READ_BYTES = 2**20


@dataclass(frozen=True)
class StoredArray:
    name: str
    """For messages."""
    shape: Shape
    dtype: np.dtype[np.generic]
    open_file: Callable[[], AbstractContextManager[IO[bytes]]]
    header_bytes: int
    order: Literal["C", "F"] = "C"

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def placeholder(self) -> Array:
        """Returns an array of this shape and type that takes no memory."""
        try:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)
        except ValueError:
            raise self._size_error("far fewer") from None

    def locator(self, start: int) -> Locator:
        """Returns the locator of the rows from this one on."""
        return Locator(self.name, numbers=range(start, self.shape[0]))

    def chunks(self, rows: int) -> Iterator[Array]:
        length = self.shape[0]
        if self.order == "F" and rows < length:
            yield from self._fortran_chunks(rows)
            return
        with self.open_file() as file:
            file.read(self.header_bytes)
            for start in range(0, length, rows):
                count = min(rows, length - start)
                content = _read(file, count * self.row_bytes)
                # Reading to the end also verifies a compressed file's checksum.
                extra = _count_rest(file) if start + count == length else 0
                if len(content) + extra != count * self.row_bytes:
                    raise self._size_error(start * self.row_bytes + len(content) + extra)
                yield self._as_array(content, count)

    def _fortran_chunks(self, rows: int) -> Iterator[Array]:
        """Unpacks the values into a temporary file, since each row is spread over all of them."""
        length = self.shape[0]
        size = self.dtype.itemsize
        with tempfile.TemporaryFile() as unpacked:
            with self.open_file() as file:
                file.read(self.header_bytes)
                shutil.copyfileobj(file, unpacked)
            if unpacked.tell() != length * self.row_bytes:
                raise self._size_error(unpacked.tell())
            for start in range(0, length, rows):
                count = min(rows, length - start)
                content = bytearray()
                for column in range(math.prod(self.shape[1:])):
                    unpacked.seek((column * length + start) * size)
                    content += unpacked.read(count * size)
                yield self._as_array(content, count)

    def _as_array(self, content: bytearray, rows: int) -> Array:
        return np.ndarray((rows, *self.shape[1:]), self.dtype, content, order=self.order)

    def _size_error(self, found: int | str) -> InputError:
        return InputError(
            f"{self.name} is damaged: its header promises {dimensions(self.shape)} values, "
            f"and {found} bytes follow; copy or download it again"
        )


def _read(file: IO[bytes], size: int) -> bytearray:
    """Reads in pieces, since a damaged header may promise more than there is memory for."""
    content = bytearray()
    while len(content) < size:
        piece = file.read(min(size - len(content), READ_BYTES))
        if not piece:
            break
        content += piece
    return content


def _count_rest(file: IO[bytes]) -> int:
    return sum(map(len, iter(lambda: file.read(READ_BYTES), b"")))


@dataclass(frozen=True)
class _ArraysLocator(Locator):
    """Names each input's array as the file does, such as `ids_test`."""

    names: Mapping[str, str]
    """By parameter."""

    def of_array(self, name: str) -> Locator:
        if name not in self.names:
            return super().of_array(name)
        return Locator(self.names[name], numbers=self.numbers)


def open_arrays(
    name: str,
    inputs: Mapping[str, StoredArray],
    labels: StoredArray | None,
    kept: Mapping[str, StoredArray],
    options: ReadOptions,
    *,
    as_float: bool,
    may_tag: bool = False,
) -> ExampleReader:
    """Opens the examples in arrays, by parameter. `as_float` makes a lone input float32."""
    placeholders = {parameter: array.placeholder() for parameter, array in inputs.items()}
    check_shapes(placeholders, lambda parameter: Locator(inputs[parameter].name))
    length = len(next(iter(placeholders.values())))
    if labels:
        check_label_count(labels.shape, length, labels.name)
    for array in kept.values():
        if array.shape != (length,) or array.dtype.kind == "V":
            raise InputError(
                f"{array.name} has shape {array.shape} and type {array.dtype}; "
                f"--keep takes an array of {length} values, one for each row"
            )

    names = {parameter: array.name for parameter, array in inputs.items()}

    def chunks(rows: int) -> Iterator[Examples]:
        input_chunks = {parameter: array.chunks(rows) for parameter, array in inputs.items()}
        kept_chunks = {column: array.chunks(rows) for column, array in kept.items()}
        label_chunks = _label_chunks(None if options.keep_bad_rows else labels, rows, may_tag)
        for start in range(0, length, rows):
            arrays = {parameter: next(each) for parameter, each in input_chunks.items()}
            numbers = np.arange(start, min(start + rows, length))
            locator = _ArraysLocator(name, names, numbers=numbers)
            if options.keep_bad_rows:
                records = unchecked_records(arrays)
            else:
                records = named_records(arrays, locator.of_array)
                if as_float and isinstance(records, ArrayRecords):
                    records = _for_training(records)
            columns = {column: _as_column(next(each)) for column, each in kept_chunks.items()}
            own_labels, tags = next(label_chunks, (None, None))
            yield Examples(
                name, records, own_labels, start=start, kept=columns, places=locator, tags=tags
            )

    row_bytes = sum(array.row_bytes for array in (*inputs.values(), *kept.values()))
    return ExampleReader(name, length, chunks, row_bytes)


def _for_training(records: ArrayRecords) -> ArrayRecords:
    """Makes the rows float32. Those of 16 bits may be pixels, as they cannot be ids here."""
    rows = records.rows
    white = records.white
    if rows.dtype.type is np.uint16 and rows.max() > 255:
        white = white_of_depth(rows.max())
    return ArrayRecords(np.ascontiguousarray(rows, np.float32), white)


def _label_chunks(
    labels: StoredArray | None, rows: int, may_tag: bool
) -> Iterator[tuple[Array | None, Tags | None]]:
    if labels:
        for index, values in enumerate(labels.chunks(rows)):
            yield read_labels(values, labels.shape, labels.locator(index * rows), may_tag=may_tag)


def _as_column(values: Array) -> list[str] | Array:
    """Numbers and booleans keep their type. Anything else, such as a date, becomes text."""
    if values.dtype.kind in "buif" and values.dtype.itemsize <= 8:
        return values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "backslashreplace")
    return list(values.astype(str).tolist())
