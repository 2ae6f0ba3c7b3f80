"""Parsing a JSON body: with simdjson if it is strict JSON, and otherwise with the standard library."""

import json
import math
import sys
from itertools import permutations
from typing import Any

import numpy as np

from ...core.errors import first_line, quoted
from ...core.signature import Signature
from ..errors import BadRequest, TooLarge

if HAS_SIMDJSON := sys.version_info < (3, 14):  # It has no wheels for later versions.
    import simdjson

    SHARED_PARSER = simdjson.Parser()

SHARED_PARSER_BYTES = (
    2**16
)  # Reusing a parser halves a small body's time, but it keeps the memory of its largest.
MAX_EXTRA_TOKENS = 1_000_000  # Arrays, objects or values beyond what the rows need. Parsed, they take up to 200 MB.
MIN_VARIABLE_ARRAY_BYTES = (
    16  # On average, in a large body. A short word's characters take about that.
)
ROWS_FIELD = {
    names: rows
    for rows in ("instances", "inputs")
    for others in ((), ("gates",), ("signature_name",), ("gates", "signature_name"))
    for names in permutations((rows, *others))
}
"""For each order of a predict request's fields, the one that has the rows."""


def check_complexity(body: bytes, signature: Signature | None = None, max_rows: int = 0) -> None:
    """Refuses JSON with more structure than any request can use, since parsing `[]` takes 30 times its size."""
    if len(body) <= MAX_EXTRA_TOKENS:
        return
    arrays = fields = values = 0
    advice = ""
    if signature:
        longest = {axis: axis.max_length for axis in signature.variable_axes}
        shapes = [signature.row_shape(spec, longest) for spec in signature.inputs]
        values, fields = (
            sum(map(math.prod, shapes)),
            max(signature.encoding.max_fields(), len(shapes)),
        )
        row_arrays = sum(math.prod(shape[:axis]) for shape in shapes for axis in range(len(shape)))
        if longest:
            arrays = min(max_rows * row_arrays, len(body) // MIN_VARIABLE_ARRAY_BYTES)
            advice = "; send fewer rows in each request, or binary tensors"
        else:
            arrays = min(max_rows, len(body) // (2 * values)) * row_arrays
            advice = f"; send at most {max_rows} rows a request, each flat or in the model's shape"
    for name, token, needed in (
        ("arrays", b"[", arrays),
        ("objects", b"{", max_rows),
        ("strings", b'"', max_rows * 4 * fields),
        ("values", b",", max_rows * max(values, fields)),
    ):
        if body.count(token) > needed + MAX_EXTRA_TOKENS:
            raise TooLarge(f"the body has more {name} than a request can use{advice}")


def parse_object(
    body: bytes, example: str, row_values: int | None = None
) -> tuple[dict[str, Any], bool]:
    """Returns the object, and whether it may hold a NaN, an infinity or a boolean, which Python takes for numbers.

    Flat rows of `row_values` numbers, in `instances` or `inputs`, come as one array, with no Python object for each.
    """
    if HAS_SIMDJSON:
        try:
            document: Any = (
                SHARED_PARSER if len(body) <= SHARED_PARSER_BYTES else simdjson.Parser()
            ).parse(body)
            if row_values and (fields := _with_flat_rows(document, body, row_values)):
                return fields, False
            return document.as_dict(), _contains(body, b"rue") or _contains(body, b"false")
        except (ValueError, RuntimeError, AttributeError):
            document = None
    try:  # This also reads UTF-16, lone surrogates and NaN, which can then be refused by its row and position.
        parsed = json.loads(body)
    except RecursionError:
        raise BadRequest("the body is nested too deeply") from None
    except ValueError as error:
        problem = f"is not JSON ({first_line(error)})" if body.strip() else "is empty"
        raise BadRequest(f"the body {problem}; send {example}") from None
    if not isinstance(parsed, dict):
        raise BadRequest(f"the body is {quoted(parsed)}; send {example}")
    return parsed, True


def _with_flat_rows(document: Any, body: bytes, row_values: int) -> dict[str, Any] | None:
    if (rows_field := ROWS_FIELD.get(names := tuple(document.keys()))) is None:
        return None
    rows = document[rows_field]
    fields: dict[str, Any] = {}
    for name in names:
        if name != rows_field:
            if type(value := document[name]) is not str:
                return None
            fields[name] = value
    try:
        # `as_buffer` flattens whatever it is given, so the brackets are counted to rule out deeper arrays.
        if body.count(b"[") != len(rows) + 1 or set(map(len, rows)) != {row_values}:
            return None
        fields[rows_field] = np.frombuffer(rows.as_buffer(of_type="d")).reshape(-1, row_values)
    except (TypeError, AttributeError):
        return None
    return fields


def _contains(body: bytes, word: bytes) -> bool:
    """`word in body`. A search for one byte is many times quicker, so the rare first letter narrows it down."""
    first = body.find(word[0])
    return first >= 0 and body.find(word, first, body.rfind(word[0]) + len(word)) >= 0
