"""Turns what a Python caller has, such as a DataFrame or an image's path, into what a request would hold."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from ..core.batch import Batch
from ..core.errors import InputError, listed, quoted
from ..core.locations import Locator
from ..core.nested_lists import as_lists
from ..core.signature import Data, Instances, Signature
from ..core.types import Array
from .encodings.cells import match_key
from .encodings.image import ImageEncoding, NamedImage, open_image
from .encodings.table import NumberColumn, TableEncoding
from .encodings.text import TextEncoding

Columns = dict[Any, list[Any]]


def encode_values(values: Any, signature: Signature) -> Batch:
    """Encodes anything that `Predictor.predict` takes. Arrays of numbers go to the signature as they are."""
    if isinstance(values, Batch):
        return values
    if isinstance(values, Iterator) and not hasattr(values, "read"):
        values = list(values)
    data, encoding, warnings = values, signature.encoding, list[str]()
    if isinstance(encoding, TableEncoding):
        data, warnings = _table_data(values, encoding, signature)
    elif isinstance(encoding, ImageEncoding):
        data = _image_data(_only_input(values, signature), encoding)
    elif isinstance(encoding, TextEncoding):
        data = _text_data(values, encoding, signature)
    elif len(signature.inputs) > 1:
        data = _frame_columns(values) or values
    batch = signature.encode(data)
    return Batch(batch.arrays, [*warnings, *batch.warnings]) if warnings else batch


def _only_input(values: Any, signature: Signature) -> Any:
    """Returns the rows in a dict that has them under the name of the model's one input. Anything else is unchanged."""
    is_by_input = isinstance(values, Mapping) and signature.is_only_input(values)
    return next(iter(values.values())) if is_by_input else values


def _table_data(
    values: Any, encoding: TableEncoding, signature: Signature
) -> tuple[Data, list[str]]:
    if isinstance(values, Mapping) and len(_missing_columns(values, encoding)) == len(
        encoding.columns
    ):
        values = _only_input(values, signature)
    if isinstance(values, Mapping):
        return Instances(_records(_mapping_columns(values))), []
    is_one_row = any(isinstance(name, str) for name in _field_names(values))
    rows = [values] if is_one_row else values
    if (columns := _frame_columns(rows) or _row_columns(rows)) is None:
        return _table_rows(rows, encoding, signature), []
    if list(columns) == list(range(len(columns))):  # What a DataFrame made from an array has.
        return _table_rows(list(zip(*columns.values(), strict=True)), encoding, signature), []
    if (missing := _missing_columns(columns, encoding)) and _is_encoded(
        columns, encoding, signature
    ):
        warning = f"the columns were read by position, since none is named {listed(missing, 5)}"
        return np.array(list(columns.values())).T, [warning]
    return Instances(_records(columns)), []


def _table_rows(rows: Any, encoding: TableEncoding, signature: Signature) -> Data:
    """Returns rows that are each a record, an array of cells, or numbers that are encoded already."""
    if (numbers := _as_numbers(rows)) is not None:
        if numbers.ndim != 2 or not numbers.size:
            return numbers
        has_empty_cells = numbers.shape[1] == len(encoding.columns) and np.isnan(numbers).any()
        if numbers.shape[1] == len(signature.inputs[0].column_names) and not has_empty_cells:
            return Instances(numbers, locator=Locator("rows"))
        rows = numbers
    has_rows = _is_vector(rows) or (isinstance(rows, np.ndarray) and rows.ndim == 2)
    return Instances(list(map(_instance, _cells(rows)))) if has_rows and len(rows) else rows


def _as_numbers(rows: Any) -> Array | None:
    try:
        array = np.asarray(rows)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "buif" else None


def _missing_columns(columns: Mapping[Any, Any], encoding: TableEncoding) -> list[str]:
    given = {match_key(str(name)) for name in columns}
    return [column.name for column in encoding.columns if match_key(column.name) not in given]


def _is_encoded(columns: Columns, encoding: TableEncoding, signature: Signature) -> bool:
    """Returns whether columns that lack some of the model's names hold rows as its graph takes them.

    They must be as many numbers, with either none of its names, or each of its number columns in its place.
    """
    given, wanted = (
        [match_key(str(name)) for name in columns],
        list(map(match_key, signature.inputs[0].column_names)),
    )
    if len(given) != len(wanted) or not all(
        isinstance(c, int | float) for cells in columns.values() for c in cells
    ):
        return False
    numbers = [
        match_key(column.name) for column in encoding.columns if isinstance(column, NumberColumn)
    ]
    has_no_name = len(_missing_columns(columns, encoding)) == len(encoding.columns)
    return has_no_name or all(given[wanted.index(name)] == name for name in numbers)


def _text_data(values: Any, encoding: TextEncoding, signature: Signature) -> Data:
    if isinstance(values, str):
        return [values]
    fields = [match_key(str(name)) for name in _field_names(values)]
    if fields and (
        not hasattr(values, "iloc") or match_key(encoding.column) in fields
    ):  # Other Series are columns.
        values = [values]
    columns = _frame_columns(values) or _row_columns(values)
    if isinstance(values, Mapping):
        by_input = all(signature.input_name(key) in signature.specs for key in values)
        if by_input and not any(
            isinstance(cell, str) for each in values.values() for cell in _first_cell(each)
        ):
            return values
        columns = _mapping_columns(values)
    if columns:
        return _records(columns)
    return list(map(_instance, _cells(values))) if _is_vector(values) else values


def _first_cell(value: Any) -> list[Any]:
    return _cells(value[:1]) if _is_column(value) else [value]


def _image_data(values: Any, encoding: ImageEncoding) -> Data:
    items = [values] if _is_image(values) or encoding.accepts(values) else values
    if getattr(items, "ndim", 1) == 1 and _is_column(items):
        cells = _cells(items)
        if any(_is_image(cell) or encoding.accepts(cell) for cell in cells):
            return Instances(
                [_named_image(cell, f"instances[{index}]") for index, cell in enumerate(cells)]
            )
    return values  # type: ignore[no-any-return]


def _is_image(value: Any) -> bool:
    from PIL.Image import Image

    if isinstance(value, Image):
        return value.mode not in (
            "F",
            "I",
        )  # These hold numbers on any scale, so they count as arrays.
    return isinstance(value, str | os.PathLike | bytes | bytearray) or hasattr(value, "read")


def _named_image(value: Any, where: str) -> Any:
    """Opens an image. Any other value is returned as a request would hold it."""
    if not _is_image(value):
        return as_lists(np.asarray(value) if hasattr(value, "__array_interface__") else value)
    if isinstance(value, str | os.PathLike):
        try:
            value, where = Path(value).read_bytes(), str(value)
        except (OSError, ValueError) as error:
            name, reason = quoted(Path(value).name), getattr(error, "strerror", error)
            raise InputError(
                f"{where} names the file {name}, which cannot be read ({reason})"
            ) from None
    if getattr(value, "closed", False):
        raise InputError(f"{where} is a file that has been closed")
    content = value.read() if hasattr(value, "read") else value
    if isinstance(content, str):
        raise InputError(f'{where} is a file that was opened as text; open it with "rb"')
    return NamedImage(
        open_image(bytes(content), where) if isinstance(content, bytes | bytearray) else content,
        where,
    )


def _frame_columns(values: Any) -> Columns | None:
    """Returns the columns of a table from pandas, Polars or Arrow, or of a structured array."""
    if hasattr(type(values), "collect"):
        raise InputError(
            "the data is a lazy table, which has no rows yet; call its collect() first"
        )
    names = getattr(values, "column_names", getattr(values, "columns", None))
    if names is None and (names := getattr(getattr(values, "dtype", None), "names", None)) is None:
        return None
    return {name: _cells(values[name]) for name in _distinct(list(names))}


def _row_columns(rows: Any) -> Columns | None:
    """Returns the columns of a list of named tuples or of pandas rows."""
    if not (isinstance(rows, list | tuple) and rows and (names := _field_names(rows[0]))):
        return None
    by_name = [dict(zip(_field_names(row), _cells(row), strict=False)) for row in rows]
    if other := [index for index, row in enumerate(by_name) if row.keys() != set(names)]:
        raise InputError(f"instances[{other[0]}] does not have the columns of instances[0]")
    return {name: [row[name] for row in by_name] for name in _distinct(names)}


def _field_names(row: Any) -> list[Any]:
    if isinstance(row, np.void):
        return list(row.dtype.names or ())
    return (
        list(row.index)
        if hasattr(row, "iloc") and row.ndim == 1
        else list(getattr(row, "_fields", ()))
    )


def _mapping_columns(values: Mapping[Any, Any]) -> Columns:
    """Returns the columns of a dict that holds either one record, or a sequence for each column."""
    if not all(map(_is_column, values.values())):
        return {name: [cell] for name, cell in values.items()}
    columns = {name: _cells(cells) for name, cells in values.items()}
    if len(counts := set(map(len, columns.values()))) > 1:
        raise InputError(
            f"the columns have {min(counts)} and {max(counts)} rows; each needs the same number"
        )
    return columns


def _distinct(names: Sequence[Any]) -> Sequence[Any]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the data has two columns named {quoted(repeated[0])}; keep one")
    return names


def _records(columns: Columns) -> list[Any]:
    if not any(columns.values()):
        raise InputError("there are no instances")
    return [
        _instance(dict(zip(columns, cells, strict=True)))
        for cells in zip(*columns.values(), strict=True)
    ]


def _is_vector(values: Any) -> bool:
    """Returns whether they are a list, or an array of one axis from NumPy, pandas, Polars or Arrow."""
    has_one_axis = (
        getattr(values, "ndim", 0) == 1
        or hasattr(values, "to_list")
        or hasattr(values, "to_pylist")
    )
    return isinstance(values, list | tuple) or has_one_axis


def _is_column(value: Any) -> bool:
    return (
        hasattr(value, "__len__")
        and not isinstance(value, str | bytes | Mapping)
        and getattr(value, "ndim", 1) > 0
    )


def _cells(column: Any) -> list[Any]:
    convert = getattr(column, "to_pylist", None) or getattr(column, "tolist", None)
    return list(convert() if convert else column)


def _instance(row: Any) -> Any:
    if isinstance(row, Mapping):
        return {str(name): _cell(cell) for name, cell in row.items()}
    return list(map(_cell, row)) if type(row := _cell(row)) is list else row


def _cell(value: Any) -> Any:
    """Returns a value as JSON would hold it. Each library's mark for a missing one becomes None."""
    value = float(value) if isinstance(value, Decimal) else as_lists(value)
    is_missing = type(value).__name__ in ("NAType", "NaTType") or (
        isinstance(value, float) and math.isnan(value)
    )
    return None if is_missing else value
