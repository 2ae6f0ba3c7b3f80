"""Reads a folder of IDX files, the format of MNIST and its relatives."""

import gzip
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np

from ...core.arrays import dimensions
from ...core.errors import InputError, first_line
from ...core.types import Shape
from .dataset import ExampleReader
from .stored_arrays import StoredArray, array_source

# Unpacking tools turn the last hyphen into a dot, and some put each file in a folder of its own name.
FILE_NAME = re.compile(r"(?!\.).*?(train|t10k|test)[-_.](images|labels)[-_.]idx\d.*", re.IGNORECASE)
ELEMENT_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def has_idx_files(folder: Path) -> bool:
    return bool(_find_files(folder))


def open_idx_folder(folder: Path) -> list[ExampleReader]:
    files = _find_files(folder)
    return list(filter(None, (_open_split(files, split) for split in ("train", "test"))))


def _find_files(folder: Path) -> dict[tuple[str, str], Path]:
    files: dict[tuple[str, str], Path] = {}
    for path in sorted([*folder.iterdir(), *folder.glob("*idx*/*")]):
        if path.is_file() and (match := FILE_NAME.fullmatch(path.name)):
            role = ("train" if match[1].lower() == "train" else "test", match[2].lower())
            first = files.setdefault(role, path)
            if _canonical_name(first) != _canonical_name(path):
                raise InputError(
                    f"{folder} holds both {first.name} and {path.name}; keep one set a folder"
                )
    return files


def _canonical_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").replace(".", "-")


def _open_split(files: dict[tuple[str, str], Path], split: str) -> ExampleReader | None:
    images, labels = files.get((split, "images")), files.get((split, "labels"))
    if images is None:
        if labels:
            raise InputError(f"{labels} has no file of images beside it")
        return None
    stored = _stored_array(images)
    return array_source(
        str(images), {"x": stored}, _stored_array(labels) if labels else None, as_float=True
    )


def _stored_array(path: Path) -> StoredArray:
    with _open(path) as file:
        dtype, shape = _read_header(file, path)

    @contextmanager
    def open_values() -> Iterator[IO[bytes]]:
        with _open(path) as file:
            _read_header(file, path)
            yield file

    def size_error(found: int) -> InputError:
        return InputError(
            f"{path} is damaged: its header promises {dimensions(shape)} values, "
            f"and {found} bytes follow; download it again"
        )

    return StoredArray(str(path), shape, dtype, open_values, size_error)


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2).startswith(
                b"\x1f\x8b"
            )  # Browsers unpack a download and keep its .gz name.
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_packed else file
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}); download it again") from None


def _read_header(file: IO[bytes], path: Path) -> tuple[np.dtype[np.generic], Shape]:
    zero, element_type, rank = struct.unpack(">HBB", file.read(4))
    if zero or element_type not in ELEMENT_TYPES:
        raise InputError(f"{path} is not an IDX file; download it again")
    return np.dtype(ELEMENT_TYPES[element_type]), struct.unpack(f">{rank}I", file.read(4 * rank))
