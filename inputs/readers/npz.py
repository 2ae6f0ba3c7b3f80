"""Reads NumPy archives: an array for each input, and `y`.

As in Keras, each may be split as `x_train` and `x_test`.
"""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Literal

from numpy.lib import format as npy

from ...core.errors import InputError, first_line, quoted
from ..read_options import ReadOptions
from .dataset import ExampleReader, MissingArray, Parameters
from .stored_arrays import StoredArray, open_arrays
from .tables.grid import find_name, suggest


def open_npz(
    path: Path, parameters: Parameters | None, options: ReadOptions
) -> list[ExampleReader]:
    """Opens an archive's splits. `options.keep` applies to the last.

    With no parameters, it reads `x` as float32, which is what training takes.
    """
    archive = _Archive(path)
    wanted = parameters or Parameters(("x",), may_tag=False)
    picked = {}
    for suffix in ("", "_train", "_test"):
        with suppress(MissingArray):
            picked[suffix] = wanted.pick(archive.names(suffix), str(path))
    if "" in picked:
        picked.pop("_train", None)
    elif "_train" not in picked:
        # This raises the error that names what is missing.
        wanted.pick(archive.names(""), str(path))

    readers = []
    for suffix, used in picked.items():
        names = archive.names(suffix)
        inputs = {parameter: archive.array(names[name]) for parameter, name in used.items()}
        spare = [name for name in names if name.lower() == "y" and name not in used.values()]
        labels = archive.array(names[spare[0]]) if spare else None
        kept = {}
        if suffix == list(picked)[-1]:
            kept = archive.kept_arrays(options.keep, suffix)
        first, *others = inputs.values()
        name = str(path) if others else first.name
        reader = open_arrays(
            name, inputs, labels, kept, options, as_float=parameters is None, may_tag=wanted.may_tag
        )
        readers.append(reader)
    return readers


class _Archive:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with zipfile.ZipFile(path) as archive:
                members = archive.namelist()
        except zipfile.BadZipFile:
            raise InputError(
                f"{path} is damaged or is not an .npz archive; "
                "write it with numpy.savez(file, x=, y=)"
            ) from None
        self._members = {member.removesuffix(".npy"): member for member in members}

    def names(self, suffix: str) -> dict[str, str]:
        """Returns the names that end in a suffix, keyed by what comes before it."""
        names = [name for name in self._members if name.lower().endswith(suffix)]
        return {name[: len(name) - len(suffix)]: name for name in names}

    def kept_arrays(self, keep: Sequence[str], suffix: str) -> dict[str, StoredArray]:
        """Returns the arrays of these names, which may leave out the split's suffix."""
        names = self.names("") | self.names(suffix)
        arrays = {}
        for wanted in keep:
            name = find_name(wanted, names)
            if not name:
                fix = suggest(wanted, list(self._members))
                raise InputError(f"{self._path} has no array {quoted(wanted)} for --keep; {fix}")
            arrays[name] = self.array(names[name])
        return arrays

    def array(self, name: str) -> StoredArray:
        where = f"{self._path}: {name}"
        with self._open(name) as file:
            if npy.read_magic(file) == (1, 0):
                shape, is_fortran, dtype = npy.read_array_header_1_0(file)
            else:
                shape, is_fortran, dtype = npy.read_array_header_2_0(file)
            header_bytes = file.tell()
        if dtype.hasobject:
            raise InputError(
                f"{where} holds Python objects, which are never unpickled; pad its rows to one "
                "length if they differ, and save it after .astype(float) or .astype(str)"
            )
        order: Literal["C", "F"] = "F" if is_fortran else "C"
        return StoredArray(where, shape, dtype, partial(self._open, name), header_bytes, order)

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with zipfile.ZipFile(self._path) as archive, archive.open(self._members[name]) as file:
                yield file
        except InputError:
            raise
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{self._path} is damaged: {name} cannot be read ({first_line(error)})"
            ) from None
