"""What DATA may name, and the reader for each kind."""

import os
from pathlib import Path

from .dataset import Dataset, Examples
from .errors import InputError
from .idx import read_idx_folder
from .npz import read_npz
from .rows import as_rows

StrPath = str | os.PathLike[str]
KINDS = "digits, a folder of IDX files, or an .npz file"


def read_dataset(data: StrPath) -> Dataset:
    """The text `digits` always means the built-in set; `./digits` is a folder of that name."""
    if data == "digits":
        return _digits()
    path = Path(data)
    if path.is_dir():
        return read_idx_folder(path)
    if not path.exists():
        raise InputError(f"{path} does not exist; data is {KINDS}")
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    raise InputError(f"{path} is not a kind of data that can be read; data is {KINDS}")


def _digits() -> Dataset:
    from sklearn.datasets import load_digits  # In the train extra, and slow to import.

    digits = load_digits()
    return Dataset("digits", Examples(as_rows(digits.images, "digits"), digits.target))
