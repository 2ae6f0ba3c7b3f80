"""Reads NumPy archives: an array for each input, and `y`. As in Keras, each may be split as `x_train` and `x_test`."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ...core.arrays import dimensions
from ...core.errors import InputError, first_line, quoted
from ...core.types import Shape
from .dataset import ExampleReader, MissingArray, Parameters
from .stored_arrays import StoredArray, array_source
from .tables.grid import find_name, suggest

Header = tuple[Shape, bool, np.dtype[np.generic]]
"""An array's shape, whether it is in Fortran order, and its type."""


def open_npz(path: Path, parameters: Parameters | None, keep: Sequence[str]) -> list[ExampleReader]:
    """With no parameters, it reads `x` as float32, which is what training takes. `keep` applies to the last split."""
    archive, picked, missing = _Archive(path), {}, []
    for suffix in ("", "_train", "_test"):
        try:
            picked[suffix] = (parameters or Parameters(("x",))).pick(
                archive.names(suffix), str(path)
            )
        except MissingArray as error:
            missing.append(error)
    if not picked.keys() & {"", "_train"}:
        raise missing[0]
    suffixes = ["" if "" in picked else "_train", *picked.keys() & {"_test"}]

    def source(suffix: str) -> ExampleReader:
        names, used = archive.names(suffix), picked[suffix]
        inputs = {parameter: archive.array(names[name]) for parameter, name in used.items()}
        y = next(
            (names[name] for name in names if name.lower() == "y" and name not in used.values()),
            None,
        )
        return array_source(
            str(path) if len(inputs) > 1 else next(iter(inputs.values())).name,
            inputs,
            archive.array(y) if y else None,
            archive.kept_arrays(keep, suffix) if suffix == suffixes[-1] else None,
            as_float=parameters is None,
        )

    return [source(suffix) for suffix in suffixes]


class _Archive:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with zipfile.ZipFile(path) as archive:
                self._members = {
                    member.removesuffix(".npy"): member for member in archive.namelist()
                }
        except zipfile.BadZipFile:
            raise InputError(
                f"{path} is damaged or is not an .npz archive; write it with numpy.savez(file, x=, y=)"
            ) from None

    def names(self, suffix: str) -> dict[str, str]:
        """Returns the names that end in a suffix, keyed by what comes before it."""
        return {
            name[: len(name) - len(suffix)]: name
            for name in self._members
            if name.lower().endswith(suffix)
        }

    def kept_arrays(self, keep: Sequence[str], suffix: str) -> dict[str, StoredArray]:
        """A name may leave out the split's suffix."""
        names, arrays = self.names("") | self.names(suffix), {}
        for wanted in keep:
            if not (name := wanted if wanted in names else find_name(wanted, names)):
                fix = suggest(wanted, list(self._members))
                raise InputError(f"{self._path} has no array {quoted(wanted)} for --keep; {fix}")
            arrays[name] = self.array(names[name])
        return arrays

    def array(self, name: str) -> StoredArray:
        with self._open(name) as (_, (shape, fortran_order, dtype)):
            pass
        if dtype.hasobject:
            raise InputError(
                f"{self._path}: {name} holds Python objects, which are never unpickled; "
                "pad its rows to one length if they differ, and save it after .astype(float) or .astype(str)"
            )

        @contextmanager
        def open_values() -> Iterator[IO[bytes]]:
            with self._open(name) as (file, _):
                yield file

        def size_error(found: int) -> InputError:
            return self._damaged(
                name, f"its header promises {dimensions(shape)} values, and {found} bytes follow"
            )

        return StoredArray(
            f"{self._path}: {name}", shape, dtype, open_values, size_error, fortran_order
        )

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[IO[bytes], Header]]:
        try:
            with zipfile.ZipFile(self._path) as archive, archive.open(self._members[name]) as file:
                is_first_version = npy.read_magic(file) == (1, 0)
                yield (
                    file,
                    npy.read_array_header_1_0(file)
                    if is_first_version
                    else npy.read_array_header_2_0(file),
                )
        except InputError:
            raise
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise self._damaged(name, first_line(error)) from None

    def _damaged(self, name: str, cause: str) -> InputError:
        return InputError(f"{self._path} is damaged: {name} cannot be read ({cause})")
