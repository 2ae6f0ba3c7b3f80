"""TensorFlow Serving's columnar `inputs`, as the instances that it holds."""

from typing import Any

import numpy as np

from ...core.errors import InputError, quoted
from ...core.locations import ColumnLocator, Locator, NamedRowLocator
from ...core.signature import Signature
from ...core.types import Array
from ...inputs.encodings.cells import match_key
from ..admission import Ticket
from ..errors import BadRequest

Columns = dict[str, Any]


def split_rows(
    inputs: Any, signature: Signature, ticket: Ticket
) -> tuple[list[Any] | Array, Locator]:
    """Returns the rows of one tensor, or of an object of tensors or columns, and their locator."""
    where = "inputs"
    if type(inputs) is np.ndarray:
        return inputs, Locator(where)
    if type(inputs) is dict and _is_named_tensor(inputs, signature):
        [(name, inputs)] = inputs.items()
        where += f"[{quoted(name)}]"
    if type(inputs) is list:
        _check_rows(len(inputs), where, ticket)
        if not signature.encoding.has_cells:
            inputs = _squeezed(inputs, (str, dict))
        return inputs, Locator(where)
    if type(inputs) is dict and list in map(type, inputs.values()):
        return _records(inputs, where, signature, ticket), ColumnLocator(where)
    # A bare text or image, or a bare value for each column.
    return [inputs], NamedRowLocator(where, lambda _: where)


def _is_named_tensor(inputs: Columns, signature: Signature) -> bool:
    if not signature.is_only_input(inputs):
        return False
    # A table's column may have the name of the model's input, and then the column is meant.
    [name] = inputs
    return match_key(name) not in map(match_key, signature.encoding.value_names)


def _records(columns: Columns, where: str, signature: Signature, ticket: Ticket) -> list[Columns]:
    if not signature.encoding.takes_records:
        try:
            signature.by_input_name(columns, where)
        except InputError as error:
            raise BadRequest(str(error)) from None
    first = next(name for name, column in columns.items() if type(column) is list)
    rows = len(columns[first])
    for name, column in columns.items():
        if type(column) is list and len(column) == rows:
            continue
        found = f"has length {len(column)}" if type(column) is list else f"is {quoted(column)}"
        raise BadRequest(
            f"{where}[{quoted(name)}] {found}, and {where}[{quoted(first)}] has length {rows}; "
            "each must be an array with one item a row"
        )
    _check_rows(rows, where, ticket)
    kind = object if signature.encoding.has_cells else str
    squeezed = [_squeezed(column, (kind,)) for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*squeezed, strict=True)]


def _check_rows(rows: int, where: str, ticket: Ticket) -> None:
    """`infer` checks the limit too, but only after an object has been made for each row."""
    if not rows:
        raise BadRequest(f"{where} has no rows; send at least one")
    ticket.check_rows(rows, 0)


def _squeezed(column: list[Any], kinds: tuple[type, ...]) -> list[Any]:
    """Drops the last axis of [rows, 1], in which Keras models take cells, texts and image files."""
    rows = []
    for row in column:
        if type(row) is list and len(row) == 1 and isinstance(row[0], kinds):
            row = row[0]
        rows.append(row)
    return rows
