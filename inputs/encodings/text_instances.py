"""The forms in which a request or a caller gives a text, and how they differ from ids."""

from collections.abc import Mapping
from typing import Any

from ...core.errors import InputError, quoted
from ...core.locations import Place
from ...core.signature import Signature
from . import python_values
from .base64_text import B64, from_base64, from_utf8, is_b64_object


def _unwrapped(value: Any) -> Any:
    """Drops the axis of 1 in which Keras models take a text."""
    return value[0] if type(value) is list and len(value) == 1 else value


def is_text(value: Any) -> bool:
    """Returns whether a value is a string or `{"b64": ...}`, alone or in an array of one."""
    text = _unwrapped(value)
    return isinstance(text, str) or is_b64_object(text)


def is_ids(instance: Any) -> bool:
    return type(instance) is list and not is_text(instance)


def as_string(value: Any, place: Place) -> str:
    if not is_text(value):
        raise InputError.at(place, f"is {quoted(value)}, which is not a string")
    text = _unwrapped(value)
    if isinstance(text, str):
        return text
    return from_utf8(from_base64(text[B64], place), place)


def holds_ids(arrays: Mapping[Any, Any], signature: Signature) -> bool:
    """Returns whether a dict holds arrays by input name, and no texts."""
    for name, values in arrays.items():
        if signature.input_name(name) not in signature.specs:
            return False
        cells = python_values.cells_of(values) if python_values.is_vector(values) else [values]
        if any(isinstance(cell, str) for cell in cells):
            return False
    return True


def count_characters(instance: Any) -> int:
    """Returns the length of a text in any form, or of a record's keys and texts."""
    value = _unwrapped(instance)
    if isinstance(value, str):
        return len(value)
    if type(value) is dict:
        return sum([count_characters(part) for part in [*value, *value.values()] if is_text(part)])
    return 0
