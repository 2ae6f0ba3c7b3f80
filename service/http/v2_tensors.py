"""One tensor of an Open Inference Protocol request, and its values in JSON or in binary."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from ...core.arrays import fits
from ...core.errors import InputError, quoted
from ...core.input_spec import InputSpec
from ...core.locations import Locate, Locator, Place
from ...core.nested_lists import MAX_NESTING, flatten, pack, to_array
from ...core.types import Array
from ...inputs.encodings.base64_text import from_base64, from_utf8
from .. import oip
from ..errors import BadRequest

DATA = Locator("data")
BASE64 = "base64"
JSON_CELLS = "pd_json"
CONTENT_TYPES = (None, "str", "np", "pd", "datetime", BASE64, JSON_CELLS)
"""MLServer's names for what BYTES hold. All but the last two leave them as they are."""

Json = dict[str, Any]


@dataclass(slots=True)
class Tensor:
    name: str
    datatype: str
    shape: list[int]
    data: list[Any] | memoryview
    """From the JSON, or its part of the bytes that follow."""
    content_type: Any = None

    def __str__(self) -> str:
        return oip.describe_input(self.name)

    @property
    def has_one_value_a_row(self) -> bool:
        return self.shape[1:] in ([], [1])

    def as_array(self, spec: InputSpec, *, check_each: bool) -> Array:
        """Returns the rows of one of a model's own inputs."""
        oip.check_datatype(self.datatype, spec)
        oip.check_shape(self.shape, spec)
        if isinstance(self.data, memoryview):
            return oip.unpack_numbers(self.data, self.datatype, self.shape)
        values = self._flattened(self.data)
        shape = tuple(self.shape)
        locator = Locator(spec.name)
        if spec.dtype != "float32" or spec.takes_booleans:
            return to_array(values, shape, locator, booleans=spec.takes_booleans).reshape(shape)
        packed = pack(values, shape, locator, check_each=check_each)
        return np.frombuffer(packed, "<f4").reshape(shape)

    def has_empty_values(self) -> bool:
        """Returns whether a tensor of numbers has a NaN or a null."""
        if isinstance(self.data, memoryview):
            return bool(np.isnan(oip.unpack_numbers(self.data, self.datatype, self.shape)).any())
        values = self._flattened(self.data)
        return None in values or any(map(operator.ne, values, values))

    def values(self, locate: Locate) -> list[Any]:
        """Returns a flat list, in which BYTES are decoded, to `bytes` or to JSON's values."""
        values = self._undecoded_values()
        if self.datatype != oip.BYTES:
            return values
        if self.content_type not in CONTENT_TYPES:
            raise BadRequest(
                f"{self} has the content_type {quoted(self.content_type)}, which is not supported; "
                f'use "str" or "{BASE64}"'
            )
        if self.content_type == BASE64:
            return [_from_base64(value, locate(index)) for index, value in enumerate(values)]
        if self.content_type == JSON_CELLS:
            return [_from_json(value, locate(index)) for index, value in enumerate(values)]
        return values

    def cells(self, locate: Locate) -> list[Any]:
        """Returns the same, with text in place of `bytes`."""
        values = self.values(locate)
        if bytes not in map(type, values):
            return values
        return [_as_text(value, locate(index)) for index, value in enumerate(values)]

    def _undecoded_values(self) -> list[Any]:
        if not isinstance(self.data, memoryview):
            return self._flattened(self.data)
        if self.datatype == oip.BYTES:
            return oip.unpack_strings(self.data, math.prod(self.shape), str(self))
        numbers = oip.unpack_numbers(self.data, self.datatype, self.shape).ravel()
        if self.datatype == "BOOL":
            numbers = numbers.astype(bool)
        return list(numbers.tolist())

    def _flattened(self, data: list[Any]) -> list[Any]:
        """The data may be flat, nested in its shape, or an array of flat rows."""
        nesting, values = flatten(data, DATA)
        shape = tuple(self.shape)
        flat_rows = (shape[0], math.prod(shape[1:]))
        if len(values) != math.prod(shape) or not (fits(nesting, shape) or nesting == flat_rows):
            raise BadRequest(
                f"the data of {self} has shape {list(nesting)}, "
                f"which does not fit its shape {self.shape}"
            )
        return values


def read_tensors(given: list[Json], binary: memoryview, content_type: Any) -> list[Tensor]:
    """Returns a request's tensors. Those in binary take all of `binary`, in their order."""
    if content_type not in CONTENT_TYPES:  # Such as the body's own, "application/json".
        content_type = None
    tensors = []
    for fields in given:
        tensor = _read_tensor(fields, binary, content_type)
        if isinstance(tensor.data, memoryview):
            binary = binary[len(tensor.data) :]
        tensors.append(tensor)
    if binary:
        raise BadRequest(
            f"{len(binary)} bytes follow the JSON beyond what any binary_data_size accounts for"
        )
    return tensors


def read_parameters(owner: Json, where: str) -> Json:
    parameters = owner.get("parameters")
    if parameters is None:
        return {}
    if type(parameters) is not dict:
        raise BadRequest(f"the parameters of {where} must be an object")
    if parameters.get("shared_memory_region"):
        raise BadRequest(f"{where} asks for shared_memory_region, which is not supported")
    return parameters


def _read_tensor(fields: Json, binary: memoryview, content_type: Any) -> Tensor:
    name = fields.get("name")
    if type(name) is not str:
        raise BadRequest(f"an input is named {quoted(name)}; a name must be text")
    where = oip.describe_input(name)
    datatype = fields.get("datatype")
    if type(datatype) is not str or not (datatype in oip.NUMPY_NAMES or datatype == oip.BYTES):
        raise BadRequest(
            f"{where} has the datatype {quoted(datatype)}, which is not supported; "
            "use FP32, another type of number, BOOL or BYTES"
        )
    shape = _shape(fields, where)
    parameters = read_parameters(fields, where)
    size = parameters.get("binary_data_size")
    data: Any = fields.get("data")
    if size is None and type(data) is not list:
        raise BadRequest(f'{where} needs "data", an array, or parameters.binary_data_size')
    if size is not None and "data" in fields:
        raise BadRequest(f'{where} has both "data" and binary_data_size; send one')
    if size is not None:
        _check_size(size, datatype, shape, len(binary), where)
        data = binary[:size]
    return Tensor(name, datatype, shape, data, parameters.get("content_type") or content_type)


def _shape(fields: Json, where: str) -> list[int]:
    shape = fields.get("shape")
    if (
        type(shape) is list
        and 0 < len(shape) <= MAX_NESTING
        and all(type(size) is int and 0 < size < 2**32 for size in shape)
    ):
        return shape
    raise BadRequest(f"the shape of {where} must be an array of whole numbers above 0")


def _check_size(size: Any, datatype: str, shape: list[int], left: int, where: str) -> None:
    needed = None if datatype == oip.BYTES else oip.binary_size(datatype, shape)
    if type(size) is int and 0 <= size <= left and needed in (None, size):
        return
    problem = f"binary_data_size is {quoted(size)}, and {left} bytes follow the JSON for {where}"
    if needed is not None:
        problem = f"shape {shape} of {datatype} takes {needed} bytes, {problem}"
    raise BadRequest(problem)


def _as_text(value: Any, place: Place) -> Any:
    return from_utf8(value, place) if type(value) is bytes else value


def _from_base64(value: Any, place: Place) -> Any:
    text = _as_text(value, place)
    return from_base64(text, place) if type(text) is str else text


def _from_json(value: Any, place: Place) -> Any:
    """Parses a cell of a DataFrame's column that holds more than strings."""
    text = _as_text(value, place)
    if type(text) is not str:
        return text
    problem = f"is {quoted(text)}, which is not one number, string, boolean or null in JSON"
    if text.lstrip().startswith(("[", "{")):  # Parsed, these can take 30 times their size.
        raise InputError.at(place, problem)
    try:
        return orjson.loads(text)
    except ValueError:
        raise InputError.at(place, problem) from None
