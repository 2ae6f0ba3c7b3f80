"""Reads the arrays of .npz and IDX files in chunks of rows. It never seeks in them, since they may be compressed."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

import numpy as np

from ...core.arrays import as_rows, dimensions
from ...core.errors import InputError, rows_counted_from
from ...core.types import Array, Shape
from .dataset import (
    ArrayRecords,
    ExampleReader,
    Examples,
    NamedArrays,
    array_records,
    check_shapes,
    named_records,
)
from .labels import check_label_count, labels_from_array

READ_BYTES = 2**20


@dataclass(frozen=True)
class StoredArray:
    name: str
    """For messages."""
    shape: Shape
    dtype: np.dtype[np.generic]
    open_values: Callable[[], AbstractContextManager[IO[bytes]]]
    """Opens its file at the first value."""
    size_error: Callable[[int], InputError]
    """Returns the error for a file in which that many bytes follow the header, which is the wrong number."""
    fortran_order: bool = False

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def placeholder(self) -> Array:
        """Returns an array of this shape and type that takes no memory."""
        try:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)
        except ValueError:
            raise InputError(
                f"{self.name} is damaged: its header promises {dimensions(self.shape)} values"
            ) from None

    def chunks(self, rows: int) -> Iterator[Array]:
        if self.fortran_order and rows < self.shape[0]:
            yield from self._fortran_chunks(rows)
            return
        with self.open_values() as file:
            for start in range(0, self.shape[0], rows):
                count = min(rows, self.shape[0] - start)
                content = _read(file, count * self.row_bytes)
                # Reading to the end also verifies a compressed file's checksum.
                extra = _count_rest(file) if start + count == self.shape[0] else 0
                if len(content) + extra != count * self.row_bytes:
                    raise self.size_error(start * self.row_bytes + len(content) + extra)
                yield np.ndarray(
                    (count, *self.shape[1:]),
                    self.dtype,
                    content,
                    order="F" if self.fortran_order else "C",
                )

    def _fortran_chunks(self, rows: int) -> Iterator[Array]:
        """Each row is spread over the whole array, so the values are first unpacked into a temporary file."""
        length, size = self.shape[0], self.dtype.itemsize
        with tempfile.TemporaryFile() as unpacked:
            with self.open_values() as file:
                shutil.copyfileobj(file, unpacked)
            if unpacked.tell() != length * self.row_bytes:
                raise self.size_error(unpacked.tell())
            for start in range(0, length, rows):
                count, content = min(rows, length - start), bytearray()
                for column in range(math.prod(self.shape[1:])):
                    unpacked.seek((column * length + start) * size)
                    content += unpacked.read(count * size)
                yield np.ndarray((count, *self.shape[1:]), self.dtype, content, order="F")


def _read(file: IO[bytes], size: int) -> bytearray:
    """Reads in pieces, since a damaged header may promise more than there is memory for."""
    content = bytearray()
    while len(content) < size and (piece := file.read(min(size - len(content), READ_BYTES))):
        content += piece
    return content


def _count_rest(file: IO[bytes]) -> int:
    return sum(map(len, iter(lambda: file.read(READ_BYTES), b"")))


def array_source(
    name: str,
    inputs: Mapping[str, StoredArray],
    labels: StoredArray | None,
    kept: Mapping[str, StoredArray] | None = None,
    *,
    as_float: bool,
) -> ExampleReader:
    """Returns the examples in arrays, by parameter. `as_float` makes a lone input float32, even if it has integers."""
    check_shapes(
        {parameter: array.placeholder() for parameter, array in inputs.items()},
        lambda n: inputs[n].name,
    )
    first, kept_arrays = next(iter(inputs.values())), kept or {}
    length = first.shape[0]
    if labels:
        check_label_count(labels.shape, length, labels.name)
    for array in kept_arrays.values():
        if array.shape != (length,) or array.dtype.kind == "V":
            found = "records" if array.dtype.kind == "V" else f"shape {array.shape}"
            raise InputError(
                f"{array.name} has {found}; --keep takes an array of {length} values, one for each row"
            )

    def records(arrays: dict[str, Array]) -> ArrayRecords | NamedArrays:
        if as_float:
            return array_records(as_rows(next(iter(arrays.values())), first.name))
        return named_records(arrays, lambda parameter: inputs[parameter].name)

    def chunks(rows: int) -> Iterator[Examples]:
        input_chunks = {parameter: array.chunks(rows) for parameter, array in inputs.items()}
        kept_chunks = {column: array.chunks(rows) for column, array in kept_arrays.items()}
        label_chunks = _label_chunks(labels, rows) if labels else iter(())
        for start in range(0, length, rows):
            with rows_counted_from(start, name):
                own = records({parameter: next(each) for parameter, each in input_chunks.items()})
            columns = {column: _as_column(next(each)) for column, each in kept_chunks.items()}
            yield Examples(name, own, next(label_chunks, None), start=start, kept=columns)

    return ExampleReader(
        name,
        length,
        chunks,
        sum(array.row_bytes for array in (*inputs.values(), *kept_arrays.values())),
    )


def _label_chunks(labels: StoredArray, rows: int) -> Iterator[Array]:
    for index, values in enumerate(labels.chunks(rows)):
        with rows_counted_from(index * rows, labels.name):
            chunk = labels_from_array(values, labels.shape, labels.name)
        yield chunk


def _as_column(values: Array) -> list[str] | Array:
    """Numbers and booleans keep their type. Anything else, such as a date, becomes text."""
    if values.dtype.kind in "buif" and values.dtype.itemsize <= 8:
        return values.astype(values.dtype.newbyteorder("="))
    texts = (
        np.strings.decode(values, "utf-8", "backslashreplace")
        if values.dtype.kind == "S"
        else values.astype(str)
    )
    return list(texts.tolist())
