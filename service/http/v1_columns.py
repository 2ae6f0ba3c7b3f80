"""TensorFlow Serving's columnar `inputs`, as the instances that it holds."""

from typing import Any

from ...core.errors import InputError, quoted
from ...core.locations import ColumnLocator, Locator, NamedRowLocator
from ...core.signature import Signature
from ...inputs.encodings.cells import match_key
from ..admission import Ticket
from ..errors import BadRequest

INPUTS = Locator("inputs")


def split_rows(inputs: Any, signature: Signature, ticket: Ticket) -> tuple[list[Any], Locator]:
    """Returns the rows of one tensor, or of an object of tensors or columns, and how to name them in a message."""
    where = INPUTS.name
    if type(inputs) is dict and _is_named_tensor(inputs, signature):
        [(name, inputs)] = inputs.items()
        where += f"[{quoted(name)}]"
    if type(inputs) is list:
        _check_rows(len(inputs), where, ticket)
        return inputs if signature.table else _squeezed(inputs, (str, dict)), Locator(where)
    if type(inputs) is dict and list in map(type, inputs.values()):
        return _records(inputs, where, signature, ticket), ColumnLocator(where)
    return [inputs], NamedRowLocator(
        where, [where]
    )  # A bare text or image, or a bare value for each column.


def _is_named_tensor(inputs: dict[str, Any], signature: Signature) -> bool:
    """A table's column may have the name of the model's input, and then it is the column that is meant."""
    columns = signature.inputs[0].column_names
    return signature.is_only_input(inputs) and match_key(next(iter(inputs))) not in map(
        match_key, columns
    )


def _records(
    columns: dict[str, Any], where: str, signature: Signature, ticket: Ticket
) -> list[dict[str, Any]]:
    if not (signature.table or signature.text):
        try:
            signature.by_input_name(columns, where)
        except InputError as error:
            raise BadRequest(str(error)) from None
    first, rows = next(
        (name, len(column)) for name, column in columns.items() if type(column) is list
    )
    for name, column in columns.items():
        if type(column) is not list or len(column) != rows:
            found = f"has length {len(column)}" if type(column) is list else f"is {quoted(column)}"
            raise BadRequest(
                f"{where}[{quoted(name)}] {found}, and {where}[{quoted(first)}] has length {rows}; "
                "each must be an array with one item a row"
            )
    _check_rows(rows, where, ticket)
    squeezed = [
        _squeezed(column, (object,) if signature.table else (str,)) for column in columns.values()
    ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*squeezed, strict=True)]


def _check_rows(rows: int, where: str, ticket: Ticket) -> None:
    """`infer` checks the limit too, but only after an object has been made for each row."""
    if not rows:
        raise BadRequest(f"{where} has no rows; send at least one")
    ticket.check_rows(rows, 0)


def _squeezed(column: list[Any], kinds: tuple[type, ...]) -> list[Any]:
    """Drops the last axis of a tensor of shape [rows, 1], in which Keras models take cells, texts and image files."""
    return [
        row[0] if type(row) is list and len(row) == 1 and isinstance(row[0], kinds) else row
        for row in column
    ]
