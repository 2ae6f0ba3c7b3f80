"""Reads NumPy archives: an array for each input, and `y`. As in Keras, each may be split as `x_train` and `x_test`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from ...core.arrays import as_rows
from ...core.errors import InputError, first_line
from ...core.types import Array
from .dataset import Dataset, Examples, MissingArray, Parameters, named_records
from .labels import labels_from_array


def read_npz(path: Path, parameters: Parameters | None = None) -> Dataset:
    """With no parameters, it reads `x` as float32, which is what training takes."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is damaged or is not an .npz archive; write it with numpy.savez(file, x=, y=)")
    with np.load(path, allow_pickle=False) as archive:

        def array(name: str) -> Array:
            try:
                return np.asarray(archive[name])
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                if "allow_pickle" in str(error):
                    raise InputError(
                        f"{path}: {name} holds Python objects, which are never unpickled; "
                        "pad its rows to one length if they differ, and save it after .astype(float) or .astype(str)"
                    ) from None
                raise InputError(f"{path} is damaged: {name} cannot be read ({first_line(error)})") from None

        def examples(suffix: str) -> Examples:
            names = {name[: len(name) - len(suffix)]: name for name in archive.files if name.lower().endswith(suffix)}
            picked = (parameters or Parameters(("x",))).pick(names, str(path))
            where = {parameter: f"{path}: {names[name]}" for parameter, name in picked.items()}
            arrays = {parameter: array(names[name]) for parameter, name in picked.items()}
            records = named_records(
                arrays if parameters else {"x": as_rows(arrays["x"], where["x"])}, where.__getitem__
            )
            y = next((names[name] for name in names if name.lower() == "y" and name not in picked.values()), None)
            labels = labels_from_array(array(y), len(records), f"{path}: {y}") if y else None
            return Examples(str(path) if len(where) > 1 else next(iter(where.values())), records, labels)

        splits: dict[str, Examples] = {}
        missing = []
        for suffix in ("", "_train", "_test"):
            try:
                splits[suffix] = examples(suffix)
            except MissingArray as error:
                missing.append(error)
    if (train := splits.get("") or splits.get("_train")) is None:
        raise missing[0]
    return Dataset(train, splits.get("_test"))
