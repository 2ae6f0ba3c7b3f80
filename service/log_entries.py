"""What the prediction log holds of a request, and the lines that it becomes.

A line's `input` is the row as an instance, whichever protocol brought it, with a file in base64.
A record keeps the fields that the model does not read, since a later version may.
A V2 cell such as `None` is empty or a category, as each version has it. So a row that has such
words also has them in `printed_nulls`.
"""

import base64
import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from ..core.encoding import Instances
from ..core.errors import valid_unicode
from ..core.signature import Data, Signature
from ..core.types import Array
from ..inputs.encodings.base64_text import B64

ENTRY_BYTES = 1000
ROW_BYTES = 100
POSITION_BYTES = 12
"""About what Python's objects take, beside the inputs' own bytes."""
MAX_DEPTH = 32
WHOLE_NUMBERS = range(-(2**63), 2**64)
"""Those that orjson encodes."""
LINE_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE


@dataclass(slots=True)
class JsonRows:
    instances: list[bytes]
    printed_nulls: dict[int, bytes]
    """By row, for those that have any."""


Inputs = JsonRows | Array | dict[str, Array]
"""Arrays are the rows of a model's one input, or of each of several."""


def copy_inputs(data: Data, signature: Signature, rows: slice) -> Inputs:
    """Returns some rows of data that has been encoded, in a form that shares no memory with it.

    Python objects become JSON at once, since they take ten times as much, and may be changed.
    """
    given = data.items if isinstance(data, Instances) else data
    if isinstance(given, list):
        printed = data.printed_nulls if isinstance(data, Instances) else None
        # Only arrays of numbers are merged, so these rows are all of `data`.
        words = {row: _as_json(own) for row, own in (printed or {}).items()}
        return JsonRows(list(map(_as_json, given[rows])), words)
    if isinstance(given, Mapping):
        arrays = {name: np.array(array[rows], order="C") for name, array in given.items()}
        return arrays if len(signature.inputs) > 1 else arrays.popitem()[1]
    return np.array(np.asarray(given)[rows], order="C")


@dataclass(slots=True)
class Entry:
    """A request that has been answered."""

    time: float
    request_id: str
    model: str
    version: str
    label_field: str
    labels: Array
    confidence: Array
    """For a tagger, this and the labels are ragged."""
    unusual: Array | None
    inputs: Inputs

    @property
    def rows(self) -> int:
        return len(self.labels)

    @property
    def held_bytes(self) -> int:
        if isinstance(self.inputs, JsonRows):
            size = sum(map(len, [*self.inputs.instances, *self.inputs.printed_nulls.values()]))
        elif isinstance(self.inputs, dict):
            size = sum(array.nbytes for array in self.inputs.values())
        else:
            size = self.inputs.nbytes
        if self.confidence.dtype == object:
            size += POSITION_BYTES * sum(map(len, self.confidence))
        return ENTRY_BYTES + self.rows * ROW_BYTES + size

    def lines(self) -> Iterator[bytes]:
        time = datetime.fromtimestamp(self.time, UTC).isoformat(timespec="microseconds")
        for row in range(self.rows):
            line = {
                "time": time,
                "request_id": self.request_id,
                "model": self.model,
                "version": self.version,
                self.label_field: self.labels[row],
                "confidence": self.confidence[row],
                "unusual": None if self.unusual is None else self.unusual[row],
                "input": orjson.Fragment(self._input(row)),
            }
            if isinstance(self.inputs, JsonRows) and row in self.inputs.printed_nulls:
                line["printed_nulls"] = orjson.Fragment(self.inputs.printed_nulls[row])
            yield orjson.dumps(line, _as_plain, LINE_OPTIONS)

    def _input(self, row: int) -> bytes:
        if isinstance(self.inputs, JsonRows):
            return self.inputs.instances[row]
        if isinstance(self.inputs, dict):
            return _as_json({name: array[row] for name, array in self.inputs.items()})
        return _as_json(self.inputs[row])


def _as_json(instance: Any) -> bytes:
    """A field that the model does not read may hold anything, and must not keep a row out."""
    with contextlib.suppress(TypeError):
        return orjson.dumps(instance, _as_plain, orjson.OPT_SERIALIZE_NUMPY)
    return orjson.dumps(_within_json(instance, MAX_DEPTH), _as_plain)


def _as_plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return {B64: base64.b64encode(value).decode()}
    if isinstance(value, np.floating):  # A long double has no Python type.
        return float(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return valid_unicode(str(value))


def _within_json(value: Any, depth: int) -> Any:
    """Spells out half a surrogate pair, writes a huge number as text, and cuts deep nesting."""
    if isinstance(value, dict | list) and not depth:
        return None
    if isinstance(value, dict):
        return {_as_plain(str(key)): _within_json(own, depth - 1) for key, own in value.items()}
    if isinstance(value, list):
        return [_within_json(item, depth - 1) for item in value]
    if isinstance(value, str) or (type(value) is int and value not in WHOLE_NUMBERS):
        return _as_plain(value)
    return value
