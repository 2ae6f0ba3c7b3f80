"""Chooses the reader for each kind of DATA."""

from pathlib import Path

from ...core.arrays import as_rows
from ...core.errors import InputError, listed
from ...core.types import StrPath
from ..encodings import Encoding
from ..encodings.table import TableEncoding
from ..encodings.text import TextEncoding
from .dataset import ArrayRecords, Dataset, Examples, Parameters, ReadOptions
from .downloads import DOWNLOADS, fetch
from .idx import has_idx_files, read_idx_folder
from .image_files import SUFFIXES, read_images
from .npz import read_npz
from .tables import read_table
from .texts import read_texts

KINDS = "a CSV file, an .npz file, images, a folder of IDX files, or digits, mnist or fashion-mnist"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".data")


def read_dataset(
    data: StrPath,
    read_options: ReadOptions | None = None,
    model_encoding: Encoding | None = None,
    parameters: Parameters | None = None,
) -> Dataset:
    """Reads a data set. `model_encoding` and `parameters` are those of the model that it is for, if there is one yet.

    The text `digits` is always the built-in set. `mnist` is a folder of that name if there is one.
    """
    read_options, path = read_options or ReadOptions(), Path(data)
    if isinstance(data, str) and data in DOWNLOADS and not path.exists():
        path = fetch(data)
    elif data != "digits" and not path.exists():
        raise InputError(f"{path} does not exist; data is {KINDS}")
    suffix = path.suffix.lower() if path.is_file() else None
    is_table = suffix in TABLE_SUFFIXES
    is_images = data != "digits" and (suffix in SUFFIXES or (path.is_dir() and not has_idx_files(path)))
    for flag, value in vars(read_options).items():
        if value not in (None, ()) and not (is_images if flag == "image_size" else is_table):
            kind = "image files" if flag == "image_size" else "a CSV file"
            raise InputError(f"--{flag.replace('_', '-')} is for {kind}, which {data} is not")
    if isinstance(model_encoding, TextEncoding) and is_table:
        return read_texts(path, read_options, model_encoding)
    if read_options.text is not None:
        raise InputError("--text is for a text model, which this is not; `export --tokenizer` makes one of your own")
    if parameters and len(parameters.required) > 1 and suffix != ".npz":
        raise InputError(
            f"the model takes {listed(parameters.required, 10)}, so it needs an .npz file with an array for each"
        )
    if data == "digits":
        return _digits()
    if is_table:
        return read_table(path, read_options, model_encoding if isinstance(model_encoding, TableEncoding) else None)
    if is_images:
        return read_images(path, read_options.image_size)
    if path.is_dir():
        return read_idx_folder(path)
    if suffix == ".npz":
        return read_npz(path, parameters)
    raise InputError(f"{path} is not a kind of data that can be read; data is {KINDS}")


def _digits() -> Dataset:
    from sklearn.datasets import load_digits  # In the train extra, and slow to import.

    digits = load_digits()
    return Dataset(Examples("digits", ArrayRecords(as_rows(digits.images, "digits"), 16.0), digits.target.astype(str)))
