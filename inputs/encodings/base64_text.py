"""Bytes in a JSON request, which TensorFlow Serving writes as `{"b64": "..."}`."""

import base64
import re
import string
from typing import Any

from ...core.errors import InputError
from ...core.locations import Place

B64 = "b64"
DATA_URL = re.compile(r"\A\s*data:[^,]{0,100},")
WITHOUT_WHITESPACE = str.maketrans("", "", string.whitespace)


def is_b64_object(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get(B64)) is str


def from_base64(text: str, place: Place) -> bytes:
    """Decodes either base64 alphabet, with or without padding, or a data URL."""
    digits = DATA_URL.sub("", text, 1).translate(WITHOUT_WHITESPACE).rstrip("=")
    padding = "=" * (-len(digits) % 4)
    try:
        return base64.b64decode(digits + padding, b"-_", validate=True)
    except ValueError:
        raise InputError.at(place, "is not base64") from None


def from_utf8(content: bytes, place: Place) -> str:
    try:
        return content.decode()
    except UnicodeError:
        raise InputError.at(place, "is not UTF-8") from None
