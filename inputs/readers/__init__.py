"""Chooses the reader for each kind of DATA."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...core.arrays import as_rows
from ...core.defaults import DATA_KINDS
from ...core.encoding import InstanceEncoding
from ...core.errors import InputError, listed
from ...core.locations import Locator
from ...core.options import flag_name
from ...core.types import StrPath
from ..encodings.tensor import TensorEncoding
from ..encodings.text import as_text
from ..read_options import ReadOptions
from .dataset import ArrayRecords, Dataset, ExampleReader, Examples, OnProgress, Parameters
from .downloads import DOWNLOADS, fetch
from .idx import has_idx_files, open_idx_folder
from .image_files import open_images
from .image_folders import SUFFIXES
from .npz import open_npz
from .prediction_log import is_prediction_log
from .tables import FORMATS, table_format
from .tables.records import open_table
from .tables.texts import open_texts

TABLES = tuple(FORMATS)
SCOPES: dict[str, tuple[str, Sequence[str | None]]] = {
    "encoding": ("a CSV or JSON Lines file", ["CSV", "JSON Lines"]),
    "delimiter": ("a CSV file", ["CSV"]),
    "no_header": ("a CSV or .xlsx file", ["CSV", "Excel"]),
    "header": ("a CSV or .xlsx file", ["CSV", "Excel"]),
    "quoting": ("a CSV file", ["CSV"]),
    "sheet": ("an .xlsx file", ["Excel"]),
    "image_size": ("image files", ["images"]),
    "shape": ("a table of pixels or image files", [*TABLES, "images"]),
    "skip_unreadable": ("image files", ["images"]),
    "keep": ("a table or an .npz file", [*TABLES, "npz"]),
    "keep_bad_rows": ("any data", [*TABLES, "npz", "images", "IDX", None]),
}
"""The data that an option is for, in words and as kinds, unless it is for any table."""
ANY_TABLE = ("a CSV file or another table", [*TABLES])


def data_kind(data: object) -> str | None:
    """Returns one of TABLES, `npz`, `images` or `IDX`, or None for any other data."""
    if not isinstance(data, str | os.PathLike) or data == "digits":
        return None
    path = Path(data)
    if path.is_dir():
        return "IDX" if has_idx_files(path) else table_format(path) or "images"
    if path.suffix.lower() == ".npz":
        return "npz"
    if path.suffix.lower() in SUFFIXES:
        return "images"
    return table_format(path)


def share_options(
    options: ReadOptions, data: object, test: object
) -> tuple[ReadOptions, ReadOptions]:
    """Returns the options for each of two data sets. One that suits just one is for that alone."""

    def options_for(own: object, other: object) -> ReadOptions:
        defaults = {}
        for name in options.given():
            _, kinds = SCOPES.get(name, ANY_TABLE)
            if data_kind(other) in kinds and data_kind(own) not in kinds:
                defaults[name] = getattr(ReadOptions(), name)
        return replace(options, **defaults)

    return options_for(data, test), options_for(test, data)


def read_dataset(
    data: StrPath,
    read_options: ReadOptions | None = None,
    model_encoding: InstanceEncoding | None = None,
    parameters: Parameters | None = None,
    classes: Sequence[str] = (),
) -> Dataset:
    """Reads a whole data set into memory. See `open_dataset`."""
    readers = open_dataset(data, read_options, model_encoding, parameters, classes)
    return Dataset(*(reader.read() for reader in readers))


def open_dataset(
    data: StrPath,
    read_options: ReadOptions | None = None,
    model_encoding: InstanceEncoding | None = None,
    parameters: Parameters | None = None,
    classes: Sequence[str] = (),
    on_progress: OnProgress = lambda share: None,
) -> list[ExampleReader]:
    """Returns a data set's splits: all of it, or its training split and then its test split.

    `model_encoding`, `parameters` and `classes` are of the model that it is for, if there is one.
    `on_progress` follows the first pass over a table.

    The text `digits` is always the built-in set. `mnist` is a folder of that name if there is one.
    """
    options = read_options or ReadOptions()
    path = Path(data)
    kind = data_kind(data)
    if isinstance(data, str) and data in DOWNLOADS and not path.exists():
        path = fetch(data)
        kind = "IDX"
    elif data != "digits" and not path.exists():
        raise InputError(f"{path} does not exist; data is {DATA_KINDS}")
    if data != "digits" and is_prediction_log(path):
        raise InputError(
            f"{path} is a prediction log, whose labels are a model's own answers; "
            "save its inputs with their true labels as a table or an .npz file"
        )
    for name in options.given():
        scope, kinds = SCOPES.get(name, ANY_TABLE)
        if kind not in kinds:
            raise InputError(f"{flag_name(name)} is for {scope}, which {data} is not")

    text_encoding = as_text(model_encoding)
    if text_encoding and kind in TABLES:
        is_training = not text_encoding.column and parameters is None
        return [
            open_texts(path, options, text_encoding, classes, on_progress, is_training=is_training)
        ]
    if options.text is not None:
        raise InputError(
            "--text is for a text model, which this is not; "
            "`export --tokenizer` makes one of your own"
        )
    if parameters and len(parameters.required) > 1 and kind != "npz":
        raise InputError(
            f"the model takes {listed(parameters.required, 10)}, "
            "so it needs an .npz file with an array for each"
        )
    if data == "digits":
        return [_open_digits()]
    is_training = model_encoding is None and parameters is None
    if kind in TABLES:
        encoding = model_encoding or TensorEncoding()
        return [open_table(path, options, encoding, classes, on_progress, is_training=is_training)]
    if kind == "images":
        has_classes = model_encoding is not None
        return open_images(path, options, is_training=is_training, has_classes=has_classes)
    if kind == "IDX":
        return open_idx_folder(path, options)
    if kind == "npz":
        return open_npz(path, parameters, options)
    problem = f"{path} is not a kind of data that can be read"
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise InputError(f"{problem}; save it as .xlsx or CSV")
    raise InputError(f"{problem}; data is {DATA_KINDS}")


def _open_digits() -> ExampleReader:
    from sklearn.datasets import load_digits  # In the train extra, and slow to import.

    digits = load_digits()
    images = as_rows(digits.images, Locator("digits"))
    labels = digits.target.astype(str)

    def chunks(count: int) -> Iterator[Examples]:
        for start in range(0, len(images), count):
            own = slice(start, start + count)
            yield Examples("digits", ArrayRecords(images[own], 16.0), labels[own], start=start)

    return ExampleReader("digits", len(images), chunks)
