"""Reads NumPy archives: `x` and `y`, or Keras's `x_train`, `y_train`, `x_test` and `y_test`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from ...core.arrays import as_rows
from ...core.errors import InputError, first_line
from ...core.types import Array
from .dataset import Dataset, Examples, array_records
from .labels import labels_from_array


def read_npz(path: Path) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is damaged or is not an .npz archive; write it with numpy.savez(file, x=, y=)")
    with np.load(path, allow_pickle=False) as archive:
        names = {name.lower(): name for name in archive.files}

        def array(name: str) -> Array:
            try:
                return np.asarray(archive[names[name]])
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                if "allow_pickle" in str(error):
                    raise InputError(
                        f"{path}: {name} holds Python objects, which are never unpickled; "
                        "save it after .astype(float) or .astype(str)"
                    ) from None
                raise InputError(f"{path} is damaged: {name} cannot be read ({first_line(error)})") from None

        def examples(suffix: str) -> Examples | None:
            x, y = f"x{suffix}", f"y{suffix}"
            if x not in names:
                return None
            rows = as_rows(array(x), f"{path}: {x}")
            labels = labels_from_array(array(y), len(rows), f"{path}: {y}") if y in names else None
            return Examples(f"{path}: {x}", array_records(rows), labels)

        train, test = examples("") or examples("_train"), examples("_test")
    if train is None:
        raise InputError(f"{path} has no array named x (it has: {', '.join(names.values()) or 'nothing'})")
    return Dataset(train, test)
