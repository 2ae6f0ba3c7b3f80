"""Reads a folder of IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from ...core.arrays import as_rows, dimensions
from ...core.errors import InputError, first_line
from ...core.types import Array
from .dataset import Dataset, Examples, array_records
from .labels import labels_from_array

# Unpacking tools turn the last hyphen into a dot, and some put each file in a folder of its own name.
FILE_NAME = re.compile(r"(?!\.).*?(train|t10k|test)[-_.](images|labels)[-_.]idx\d.*", re.IGNORECASE)
ELEMENT_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def has_idx_files(folder: Path) -> bool:
    return bool(_find_files(folder))


def read_idx_folder(folder: Path) -> Dataset:
    files = _find_files(folder)
    return Dataset(*filter(None, (_read_split(files, split) for split in ("train", "test"))))


def _find_files(folder: Path) -> dict[tuple[str, str], Path]:
    files: dict[tuple[str, str], Path] = {}
    for path in sorted([*folder.iterdir(), *folder.glob("*idx*/*")]):
        if path.is_file() and (match := FILE_NAME.fullmatch(path.name)):
            role = ("train" if match[1].lower() == "train" else "test", match[2].lower())
            first = files.setdefault(role, path)
            if _canonical_name(first) != _canonical_name(path):
                raise InputError(f"{folder} holds both {first.name} and {path.name}; keep one set a folder")
    return files


def _canonical_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").replace(".", "-")


def _read_split(files: dict[tuple[str, str], Path], split: str) -> Examples | None:
    images, labels = files.get((split, "images")), files.get((split, "labels"))
    if images is None:
        if labels:
            raise InputError(f"{labels} has no file of images beside it")
        return None
    x = as_rows(_read_array(images), str(images))
    return Examples(
        str(images), array_records(x), labels_from_array(_read_array(labels), len(x), str(labels)) if labels else None
    )


def _read_array(path: Path) -> Array:
    content = path.read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):  # Browsers unpack a download and keep its .gz name.
            content = gzip.decompress(content)
        zero, element_type, rank = struct.unpack_from(">HBB", content)
        if zero or element_type not in ELEMENT_TYPES:
            raise InputError(f"{path} is not an IDX file; download it again")
        shape = struct.unpack_from(f">{rank}I", content, 4)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}); download it again") from None
    dtype, data = np.dtype(ELEMENT_TYPES[element_type]), memoryview(content)[4 + 4 * rank :]
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise InputError(
            f"{path} is damaged: its header promises {dimensions(shape)} values, "
            f"and {len(data)} bytes follow; download it again"
        )
    return np.frombuffer(data, dtype).reshape(shape)
