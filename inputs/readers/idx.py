"""Reads a folder of IDX files, the format of MNIST and its relatives."""

import gzip
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np

from ...core.errors import InputError, first_line
from ..read_options import ReadOptions
from .dataset import ExampleReader
from .stored_arrays import StoredArray, open_arrays

# Unpacking tools turn the last hyphen into a dot, and some put each file in a folder.
FILE_NAME = re.compile(r"(?!\.).*?(train|t10k|test)[-_.](images|labels)[-_.]idx\d.*", re.IGNORECASE)
ELEMENT_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
GZIP_MAGIC = b"\x1f\x8b"


def has_idx_files(folder: Path) -> bool:
    return bool(_find_files(folder))


def open_idx_folder(folder: Path, options: ReadOptions) -> list[ExampleReader]:
    files = _find_files(folder)
    readers = []
    for split in ("train", "test"):
        images = files.get((split, "images"))
        labels = files.get((split, "labels"))
        if images:
            inputs = {"x": _stored_array(images)}
            stored_labels = _stored_array(labels) if labels else None
            reader = open_arrays(str(images), inputs, stored_labels, {}, options, as_float=True)
            readers.append(reader)
        elif labels:
            raise InputError(f"{labels} has no file of images beside it")
    return readers


def _find_files(folder: Path) -> dict[tuple[str, str], Path]:
    """Returns a folder's IDX files by their split, and by whether they hold images or labels."""
    files: dict[tuple[str, str], Path] = {}
    for path in sorted([*folder.iterdir(), *folder.glob("*idx*/*")]):
        match = FILE_NAME.fullmatch(path.name)
        if not (match and path.is_file()):
            continue
        split = match[1].lower().replace("t10k", "test")
        first = files.setdefault((split, match[2].lower()), path)
        if _canonical_name(first) != _canonical_name(path):
            raise InputError(
                f"{folder} holds both {first.name} and {path.name}; keep one set a folder"
            )
    return files


def _canonical_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").replace(".", "-")


def _stored_array(path: Path) -> StoredArray:
    with _open(path) as file:
        zero, element_type, rank = struct.unpack(">HBB", file.read(4))
        if zero or element_type not in ELEMENT_TYPES:
            raise InputError(f"{path} is not an IDX file; download it again")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        dtype = np.dtype(ELEMENT_TYPES[element_type])
        return StoredArray(str(path), shape, dtype, partial(_open, path), file.tell())


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            # The name does not tell, since browsers unpack a download and keep its .gz.
            if file.peek(2).startswith(GZIP_MAGIC):
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
            else:
                yield file
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}); download it again") from None
