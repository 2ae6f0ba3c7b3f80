"""Parsing a JSON body: with simdjson if it is strict JSON, or else with the standard library."""

import json
import math
import sys
from typing import Any

import numpy as np

from ...core.errors import first_line, quoted
from ...core.signature import Signature
from ...core.types import Array, Shape
from ..errors import BadRequest, TooLarge

HAS_SIMDJSON = sys.version_info < (3, 14)  # It has no wheels for later versions.
if HAS_SIMDJSON:
    import simdjson

    SHARED_PARSER = simdjson.Parser()

# Reusing a parser halves a small body's time, but it keeps the memory of its largest.
SHARED_PARSER_BYTES = 2**16
# Arrays, objects or values beyond what the rows need. Parsed, they take up to 200 MB.
MAX_EXTRA_TOKENS = 1_000_000
# On average, in a large body. A short word's characters take about that.
MIN_VARIABLE_ARRAY_BYTES = 16
FLOAT64 = np.dtype(np.float64)
ROWS_FIELDS = ("instances", "inputs")
SCALAR_FIELDS = {"gates": str, "signature_name": str, "top_k": int}


def check_complexity(body: bytes, signature: Signature | None = None, max_rows: int = 0) -> None:
    """Refuses JSON with more structure than a request can use: `[]` parses to 30 times its size."""
    if len(body) <= MAX_EXTRA_TOKENS:
        return
    arrays = row_fields = row_values = 0
    advice = ""
    if signature:
        longest = {axis: axis.max_length for axis in signature.variable_axes}
        shapes = [signature.row_shape(spec, longest) for spec in signature.inputs]
        row_values = sum(map(math.prod, shapes))
        row_fields = max(signature.encoding.max_fields(), len(shapes))
        row_arrays = sum(map(_nested_arrays, shapes))
        if longest:
            arrays = min(max_rows * row_arrays, len(body) // MIN_VARIABLE_ARRAY_BYTES)
            advice = "; send fewer rows in each request, or binary tensors"
        else:
            rows = min(max_rows, len(body) // (2 * row_values))
            arrays = rows * row_arrays
            advice = f"; send at most {max_rows} rows a request, each flat or in the model's shape"
    for name, token, needed in (
        ("arrays", b"[", arrays),
        ("objects", b"{", max_rows),
        ("strings", b'"', max_rows * 4 * row_fields),
        ("values", b",", max_rows * max(row_values, row_fields)),
    ):
        if body.count(token) > needed + MAX_EXTRA_TOKENS:
            raise TooLarge(f"the body has more {name} than a request can use{advice}")


def _nested_arrays(shape: Shape) -> int:
    """Returns how many JSON arrays a tensor of this shape is written with."""
    return sum(math.prod(shape[:axis]) for axis in range(len(shape)))


def parse_object(
    body: bytes, example: str, row_values: int | None = None
) -> tuple[dict[str, Any], bool]:
    """Returns the object, and whether it may hold a NaN, an infinity or a boolean.

    Python takes all three for numbers. Flat rows of `row_values` numbers, in `instances` or
    `inputs`, come as one array, with no Python object for each.
    """
    if HAS_SIMDJSON:
        try:
            return _parse_strict(body, row_values)
        except (ValueError, RuntimeError, AttributeError):
            pass
    # This also reads NaN, which is a table's empty cell, and which elsewhere is refused by its row.
    try:
        parsed = json.loads(body)
    except RecursionError:
        raise BadRequest("the body is nested too deeply") from None
    except ValueError as error:
        if not body.strip():
            raise BadRequest(f"the body is empty; send {example}") from None
        raise BadRequest(f"the body is not JSON ({first_line(error)}); send {example}") from None
    if not isinstance(parsed, dict):
        raise BadRequest(f"the body is {quoted(parsed)}; send {example}")
    return parsed, True


def _parse_strict(body: bytes, row_values: int | None) -> tuple[dict[str, Any], bool]:
    parser = SHARED_PARSER if len(body) <= SHARED_PARSER_BYTES else simdjson.Parser()
    document: Any = parser.parse(body)
    if row_values:
        fields = _with_flat_rows(document, body, row_values)
        if fields:
            return fields, False
    return document.as_dict(), _contains(body, b"rue") or _contains(body, b"false")


def _with_flat_rows(document: Any, body: bytes, row_values: int) -> dict[str, Any] | None:
    """Returns a predict request's fields, or None unless it has only flat rows and options."""
    names = tuple(document.keys())
    fields = dict.fromkeys(names)
    if len(fields) < len(names):  # Of a repeated name, simdjson gives the first, and JSON the last.
        return None
    for name in names:
        value = document[name]
        if name in ROWS_FIELDS:
            value = _flat_rows(value, body, row_values)
            if value is None:
                return None
        elif type(value) is not SCALAR_FIELDS.get(name):
            return None
        fields[name] = value
    return fields


def _flat_rows(rows: Any, body: bytes, row_values: int) -> Array | None:
    try:
        count = len(rows)
        # `as_buffer` flattens whatever it is given, so brackets are counted to rule out nesting.
        if _count(body, b"[") != count + 1 or set(map(len, rows)) != {row_values}:
            return None
        return np.ndarray((count, row_values), FLOAT64, rows.as_buffer(of_type="d"))
    except (TypeError, AttributeError):
        return None


def _count(body: bytes, character: bytes) -> int:
    """Returns `body.count(character)`, several times quicker if it is rare."""
    return len(body) - len(body.replace(character, b""))


def _contains(body: bytes, word: bytes) -> bool:
    """Returns `word in body`, many times quicker, by searching first for its rare first letter."""
    first = body.find(word[0])
    if first < 0:
        return False
    end = body.rfind(word[0]) + len(word)
    return body.find(word, first, end) >= 0
