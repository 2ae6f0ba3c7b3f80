"""Chooses the reader for each kind of DATA."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...core.arrays import as_rows
from ...core.errors import InputError, listed
from ...core.options import flag_name
from ...core.types import StrPath
from ..encodings import Encoding
from ..encodings.text import TextEncoding
from ..read_options import ReadOptions
from .dataset import ArrayRecords, Dataset, ExampleReader, Examples, Parameters
from .downloads import DOWNLOADS, fetch
from .idx import has_idx_files, open_idx_folder
from .image_files import SUFFIXES, open_images
from .npz import open_npz
from .tables.layout import table_format
from .tables.records import open_table
from .tables.scan import OnProgress
from .tables.texts import open_texts

KINDS = (
    "a table (.csv, .csv.gz, .xlsx or .parquet), an .npz file, images, a folder of IDX files, "
    "or digits, mnist or fashion-mnist"
)
TABLES = ("CSV", "Excel", "Parquet")
KINDS_FOR: dict[str, tuple[str, tuple[str, ...]]] = {
    "encoding": ("a CSV file", ("CSV",)),
    "no_header": ("a CSV or .xlsx file", ("CSV", "Excel")),
    "sheet": ("an .xlsx file", ("Excel",)),
    "image_size": ("image files", ("images",)),
    "shape": ("a table of pixels or image files", (*TABLES, "images")),
    "skip_unreadable": ("image files", ("images",)),
    "keep": ("a table or an .npz file", (*TABLES, "npz")),
}
"""The data that an option is for, in words and as kinds, unless it is for any table."""
FOR_TABLES = ("a CSV file or another table", TABLES)


def data_kind(data: object) -> str | None:
    """Returns one of TABLES, `npz`, `images` or `IDX`, or None for any other data."""
    if not isinstance(data, str | os.PathLike) or data == "digits":
        return None
    if (path := Path(data)).is_dir():
        return "IDX" if has_idx_files(path) else "images"
    suffix = path.suffix.lower()
    return table_format(path) or (
        "npz" if suffix == ".npz" else "images" if suffix in SUFFIXES else None
    )


def share_options(
    options: ReadOptions, data: object, test: object
) -> tuple[ReadOptions, ReadOptions]:
    """Returns the options for each of two data sets. One that suits just one of them is for that one alone."""

    def for_first(own: str | None, other: str | None) -> ReadOptions:
        unsuited = [
            name for name in options.given() if _suits(name, other) and not _suits(name, own)
        ]
        return replace(options, **{name: getattr(ReadOptions(), name) for name in unsuited})

    return for_first(data_kind(data), data_kind(test)), for_first(data_kind(test), data_kind(data))


def _suits(option: str, kind: str | None) -> bool:
    return kind in KINDS_FOR.get(option, FOR_TABLES)[1]


def read_dataset(
    data: StrPath,
    read_options: ReadOptions | None = None,
    model_encoding: Encoding | None = None,
    parameters: Parameters | None = None,
) -> Dataset:
    """Reads a whole data set into memory. See `open_dataset`."""
    return Dataset(
        *(source.read() for source in open_dataset(data, read_options, model_encoding, parameters))
    )


def open_dataset(
    data: StrPath,
    read_options: ReadOptions | None = None,
    model_encoding: Encoding | None = None,
    parameters: Parameters | None = None,
    on_progress: OnProgress = lambda share: None,
) -> list[ExampleReader]:
    """Returns a data set's splits: all of it, or its training split and then its test split.

    `model_encoding` and `parameters` are those of the model that it is for, if there is one yet. `on_progress` follows
    the first pass over a table.

    The text `digits` is always the built-in set. `mnist` is a folder of that name if there is one.
    """
    read_options, path = read_options or ReadOptions(), Path(data)
    if isinstance(data, str) and data in DOWNLOADS and not path.exists():
        path = fetch(data)
    elif data != "digits" and not path.exists():
        raise InputError(f"{path} does not exist; data is {KINDS}")
    kind = data_kind(data if data == "digits" else path)
    for option in read_options.given():
        if not _suits(option, kind):
            raise InputError(
                f"{flag_name(option)} is for {KINDS_FOR.get(option, FOR_TABLES)[0]}, which {data} is not"
            )
    is_new = model_encoding is None or (
        isinstance(model_encoding, TextEncoding) and not model_encoding.column
    )
    is_training = is_new and parameters is None
    if isinstance(model_encoding, TextEncoding) and kind in TABLES:
        return [
            open_texts(path, read_options, model_encoding, on_progress, is_training=is_training)
        ]
    if read_options.text is not None:
        raise InputError(
            "--text is for a text model, which this is not; `export --tokenizer` makes one of your own"
        )
    if parameters and len(parameters.required) > 1 and kind != "npz":
        raise InputError(
            f"the model takes {listed(parameters.required, 10)}, so it needs an .npz file with an array for each"
        )
    if data == "digits":
        return [_digits()]
    if kind in TABLES:
        return [
            open_table(path, read_options, model_encoding, on_progress, is_training=is_training)
        ]
    if kind == "images":
        return open_images(path, read_options)
    if kind == "IDX":
        return open_idx_folder(path)
    if kind == "npz":
        return open_npz(path, parameters, read_options.keep)
    fix = (
        "save it as .xlsx or CSV"
        if path.suffix.lower() in (".xls", ".xlsb", ".ods")
        else f"data is {KINDS}"
    )
    raise InputError(f"{path} is not a kind of data that can be read; {fix}")


def _digits() -> ExampleReader:
    from sklearn.datasets import load_digits  # In the train extra, and slow to import.

    digits = load_digits()
    images, labels = as_rows(digits.images, "digits"), digits.target.astype(str)

    def chunks(rows: int) -> Iterator[Examples]:
        for start in range(0, len(images), rows):
            own = slice(start, start + rows)
            yield Examples("digits", ArrayRecords(images[own], 16.0), labels[own], start=start)

    return ExampleReader("digits", len(images), chunks)
