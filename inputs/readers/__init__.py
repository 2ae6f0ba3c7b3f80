"""Chooses the reader for each kind of DATA."""

from collections.abc import Iterator
from pathlib import Path

from ...core.arrays import as_rows
from ...core.errors import InputError, listed
from ...core.types import StrPath
from ..encodings import Encoding
from ..encodings.table import TableEncoding
from ..encodings.text import TextEncoding
from .csv_files import OnProgress
from .dataset import ArrayRecords, Dataset, Examples, Parameters, ReadOptions
from .downloads import DOWNLOADS, fetch
from .idx import has_idx_files, open_idx_folder
from .image_files import SUFFIXES, open_images
from .npz import open_npz
from .source import Source
from .tables import open_table
from .texts import open_texts

KINDS = "a CSV file, an .npz file, images, a folder of IDX files, or digits, mnist or fashion-mnist"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".data")


def read_dataset(
    data: StrPath,
    read_options: ReadOptions | None = None,
    model_encoding: Encoding | None = None,
    parameters: Parameters | None = None,
) -> Dataset:
    """Reads a whole data set into memory. See `open_dataset`."""
    return Dataset(*(source.read() for source in open_dataset(data, read_options, model_encoding, parameters)))


def open_dataset(
    data: StrPath,
    read_options: ReadOptions | None = None,
    model_encoding: Encoding | None = None,
    parameters: Parameters | None = None,
    on_progress: OnProgress = lambda share: None,
) -> list[Source]:
    """Returns a data set's splits: all of it, or its training split and then its test split.

    `model_encoding` and `parameters` are those of the model that it is for, if there is one yet. `on_progress` follows
    the first pass over a CSV file.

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
    other_kinds = {
        "image_size": ("image files", is_images),
        "keep": ("a CSV or .npz file", is_table or suffix == ".npz"),
    }
    for flag, value in vars(read_options).items():
        kind, applies = other_kinds.get(flag, ("a CSV file", is_table))
        if value not in (None, ()) and not applies:
            raise InputError(f"--{flag.replace('_', '-')} is for {kind}, which {data} is not")
    if isinstance(model_encoding, TextEncoding) and is_table:
        return [open_texts(path, read_options, model_encoding, on_progress)]
    if read_options.text is not None:
        raise InputError("--text is for a text model, which this is not; `export --tokenizer` makes one of your own")
    if parameters and len(parameters.required) > 1 and suffix != ".npz":
        raise InputError(
            f"the model takes {listed(parameters.required, 10)}, so it needs an .npz file with an array for each"
        )
    if data == "digits":
        return [_digits()]
    if is_table:
        table_encoding = model_encoding if isinstance(model_encoding, TableEncoding) else None
        return [open_table(path, read_options, table_encoding, on_progress)]
    if is_images:
        return open_images(path, read_options.image_size)
    if path.is_dir():
        return open_idx_folder(path)
    if suffix == ".npz":
        return open_npz(path, parameters, read_options.keep)
    raise InputError(f"{path} is not a kind of data that can be read; data is {KINDS}")


def _digits() -> Source:
    from sklearn.datasets import load_digits  # In the train extra, and slow to import.

    digits = load_digits()
    images, labels = as_rows(digits.images, "digits"), digits.target.astype(str)

    def chunks(rows: int) -> Iterator[Examples]:
        for start in range(0, len(images), rows):
            own = slice(start, start + rows)
            yield Examples("digits", ArrayRecords(images[own], 16.0), labels[own], start=start)

    return Source("digits", len(images), chunks)
