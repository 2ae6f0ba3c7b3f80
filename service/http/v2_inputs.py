"""What a request's tensors hold: a model's own arrays, texts, image files, or a table's cells."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ...core.arrays import describe
from ...core.encoding import Instances, PrintedNulls, TableColumns
from ...core.errors import InputError, listed, quoted
from ...core.input_spec import VARIABLE
from ...core.locations import ColumnLocator, Locator
from ...core.signature import INPUT, Signature
from ...core.types import Array
from ...inputs.encodings.base64_text import B64
from ...inputs.encodings.cells import match_key
from ...inputs.encodings.printed_nulls import PRINTED_NULLS, meanings
from .. import oip
from ..admission import BYTES_PER_SLOT, Ticket
from ..errors import BadRequest, TooLarge
from .v2_tensors import DATA, Tensor

COLUMNS = ColumnLocator("inputs")
MAX_CELLS = 2**23
MAX_QUICK_BYTES = BYTES_PER_SLOT
"""No member of a group has a larger body, so none needs a thread."""
CELL_BYTES = 100
"""As a Python object in its row."""
UNDECODED = {"undecoded": True}
"""Stands for an unread column's cell. No model takes it, as one would take a null."""
RAW_REQUEST = "with Inference-Header-Content-Length: 0, the body is one row in binary"

ReadInstances = Callable[[list[Tensor], Signature], Instances]


async def decode_inputs(
    tensors: list[Tensor],
    signature: Signature,
    ticket: Ticket,
    *,
    body_bytes: int,
    check_each: bool,
) -> tuple[Instances | dict[str, Array], int]:
    """Returns a request's data, and how many rows it has."""
    rows = tensors[0].shape[0]
    ticket.check_rows(rows, 0)
    read = _choose_reading(tensors, signature, is_logged=bool(ticket.settings.prediction_log))
    if read is None:
        names = oip.input_names([tensor.name for tensor in tensors], signature)
        arrays = {}
        for name, tensor in zip(names, tensors, strict=True):
            arrays[name] = tensor.as_array(signature.specs[name], check_each=check_each)
        return arrays, max(map(len, arrays.values()))

    cells = sum(math.prod(tensor.shape) for tensor in tensors)
    if cells > MAX_CELLS:
        raise TooLarge(f"the request has {cells} cells, and the limit is {MAX_CELLS}; send several")
    if body_bytes <= MAX_QUICK_BYTES:
        return read(tensors, signature), rows
    # A shape is only declared, and a real cell takes at least a byte.
    ticket.reserve(min(cells, body_bytes) * CELL_BYTES)
    return await asyncio.to_thread(read, tensors, signature), rows


def raw_tensor(body: bytes, signature: Signature) -> Tensor:
    """Returns the tensor of Triton's raw binary request: one text, or one row of a lone input."""
    if signature.encoding.has_tokens:
        return Tensor(oip.text_input(signature), oip.BYTES, [1], [body])
    spec = signature.inputs[0]
    if len(signature.inputs) > 1 or spec.shape.count(VARIABLE) > 1:
        raise BadRequest(
            f"{RAW_REQUEST}, which needs a model of one input with at most one variable axis"
        )
    datatype = oip.DATATYPES[spec.dtype]
    step_bytes = oip.binary_size(datatype, [size for size in spec.shape if size != VARIABLE])
    length = max(len(body) // step_bytes, 1)
    shape = [1, *[length if size == VARIABLE else size for size in spec.shape]]
    if oip.binary_size(datatype, shape) != len(body):
        size = f"a multiple of {step_bytes}" if spec.is_variable else step_bytes
        raise BadRequest(
            f"{RAW_REQUEST}: {describe(spec.shape)} values of {datatype}, in {size} bytes; "
            f"it has {len(body)}"
        )
    return Tensor(spec.name, datatype, shape, memoryview(body))


def _choose_reading(
    tensors: list[Tensor], signature: Signature, *, is_logged: bool
) -> ReadInstances | None:
    """Returns None if the tensors are the model's own arrays."""
    records = partial(_records, is_logged=is_logged)
    encoding = signature.encoding
    first = tensors[0]
    has_bytes = oip.BYTES in [tensor.datatype for tensor in tensors]
    is_lone = len(tensors) == 1 and oip.is_lone_input(first.name, signature)
    if encoding.has_tokens and has_bytes:
        return _texts if is_lone else records
    if encoding.media_types and has_bytes and is_lone:
        return _files
    if not encoding.has_cells:
        return None
    if len(tensors) > 1:
        return records
    # A column may have the name of the model's input, and then the column is meant.
    if first.has_one_value_a_row and (not is_lone or _is_column(first.name, signature)):
        return records
    return _rows_of_cells if is_lone and _holds_cells(first, signature) else None


def _is_column(name: str, signature: Signature) -> bool:
    return match_key(name) in map(match_key, signature.encoding.value_names)


def _holds_cells(tensor: Tensor, signature: Signature) -> bool:
    """Rows of numbers that are as wide as an encoded row are encoded, unless some are empty."""
    width = math.prod(tensor.shape[1:])
    is_encoded_width = len(tensor.shape) > 1 and width == len(signature.encoding.value_names)
    if tensor.datatype == oip.BYTES or not is_encoded_width:
        return True
    return width == len(oip.columns_of(signature).inputs) and tensor.has_empty_values()


def _texts(tensors: list[Tensor], signature: Signature) -> Instances:
    [tensor] = tensors
    _check_one_a_row(tensor, "text")
    texts = tensor.cells(DATA.row)
    for index, text in enumerate(texts):
        if type(text) is not str:
            raise InputError.at(DATA.row(index), f"is {quoted(text)}, which is not a string")
    return Instances(texts, locator=DATA)


def _files(tensors: list[Tensor], signature: Signature) -> Instances:
    """A string in JSON can hold a file only in base64, so it need not say so."""
    [tensor] = tensors
    _check_one_a_row(tensor, "image file")
    files = [{B64: file} if type(file) is str else file for file in tensor.values(DATA.row)]
    return Instances(files, locator=DATA)


def _rows_of_cells(tensors: list[Tensor], signature: Signature) -> Instances:
    [tensor] = tensors
    columns = oip.columns_of(signature)
    width = len(columns.inputs)
    if math.prod(tensor.shape[1:]) != width:
        takes = f"rows of {width} cells, in the order {listed(columns.inputs, 5)}"
        encoded_width = len(signature.encoding.value_names)
        if encoded_width != width:
            takes += f", or of {encoded_width} numbers that are encoded already"
        raise BadRequest(f"{tensor} has shape {tensor.shape}; the model takes {takes}, batch first")
    locator = Locator(tensor.name)
    cells = tensor.cells(lambda index: locator.value(divmod(index, width)))
    printed: PrintedNulls = {}
    if tensor.datatype == oip.BYTES:
        for index, name in enumerate(columns.inputs):
            own = cells[index::width]
            cells[index::width] = _with_nulls(own, name, str(index), columns, printed)
    rows = [cells[start : start + width] for start in range(0, len(cells), width)]
    return Instances(rows, locator=locator, printed_nulls=printed)


def _records(tensors: list[Tensor], signature: Signature, *, is_logged: bool) -> Instances:
    """Decodes the columns that the model reads. A log has the others too, for a later version."""
    _check_columns(tensors)
    columns = oip.columns_of(signature)
    names = {match_key(name): name for name in columns.inputs}
    records: list[dict[str, Any]] = [{} for _ in range(tensors[0].shape[0])]
    # The encoding warns of any other column that it sees, so one record with their names will do.
    records[0] = dict.fromkeys([tensor.name for tensor in tensors], UNDECODED)
    printed: PrintedNulls = {}
    for tensor in tensors:
        name = names.get(match_key(tensor.name))
        if name is None and not is_logged:
            continue
        try:
            cells = _column(tensor)
        except (BadRequest, InputError):
            if name is None:
                continue
            raise
        if signature.encoding.has_cells and tensor.datatype == oip.BYTES:
            cells = _with_nulls(cells, tensor.name, tensor.name, columns, printed)
        for record, cell in zip(records, cells, strict=True):
            record[tensor.name] = cell
    if signature.encoding.has_tokens and names.keys().isdisjoint(map(match_key, records[0])):
        raise BadRequest(
            f'"inputs" has {listed(list(records[0]), 5)}, and no tensor named '
            f'{quoted(oip.text_input(signature))}; a lone tensor may also be named "{INPUT}"'
        )
    return Instances(records, locator=COLUMNS, printed_nulls=printed)


def _check_columns(tensors: list[Tensor]) -> None:
    first = tensors[0]
    names = set()
    for tensor in tensors:
        if tensor.name in names:
            raise BadRequest(f'"inputs" must hold exactly one tensor named {quoted(tensor.name)}')
        names.add(tensor.name)
        if tensor.shape[0] != first.shape[0]:
            raise BadRequest(
                f"{tensor} has shape {tensor.shape}, and {first} has shape {first.shape}; "
                "each column needs the same number of rows"
            )


def _column(tensor: Tensor) -> list[Any]:
    _check_one_a_row(tensor, "cell")
    return tensor.cells(lambda row: COLUMNS.row(row).cell(tensor.name))


def _with_nulls(
    cells: list[Any], column: str, key: str, columns: TableColumns, found: PrintedNulls
) -> list[Any]:
    """Reads a column's printed nulls, and adds each to `found` under `key`."""
    if not any(word in cells for word in PRINTED_NULLS):
        return cells
    meaning = meanings(column, columns)
    read = list(cells)
    for row, cell in enumerate(cells):
        if cell in PRINTED_NULLS:
            read[row] = meaning[cell]
            found.setdefault(row, {})[key] = cell
    return read


def _check_one_a_row(tensor: Tensor, value: str) -> None:
    if not tensor.has_one_value_a_row:
        raise BadRequest(
            f"{tensor} has shape {tensor.shape}; "
            f"the model takes one {value} a row in it, as [rows] or [rows, 1]"
        )
