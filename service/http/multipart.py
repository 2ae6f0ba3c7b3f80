"""Splitting a multipart form into its parts, in memory.

It uses the parser under Starlette's, which is asynchronous and turns a part with no file name
into text. Some clients send an image that way.
"""

import math
import re
from io import BytesIO
from typing import NamedTuple, cast

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File

from ...core.errors import first_line
from ..errors import BadRequest, TooLarge

# In a form with no parts, the first boundary is the closing one.
FIRST_BOUNDARY = re.compile(rb"^--([ -~]{1,200}?)(?:--\s*\Z|\r\n)", re.MULTILINE)
MAX_PREAMBLE_BYTES = 4096
PARSER_CONFIG = {
    "MAX_MEMORY_FILE_SIZE": math.inf,  # Nothing is written to disk.
    "MAX_FIELD_SIZE": math.inf,  # The body has a limit already.
    "MAX_FIELDS": math.inf,
    "MAX_HEADER_SIZE": 1024,  # Each of a header's options takes time to parse.
    "UPLOAD_ERROR_ON_BAD_CTE": True,
}
INVALID = "the body is not a valid multipart form"


class Part(NamedTuple):
    name: str
    filename: str | None
    content: bytes


def form_boundary(body: bytes) -> bytes | None:
    """Returns the boundary of a form, or None for another body. Content-Type need not name it."""
    match = FIRST_BOUNDARY.search(body, endpos=MAX_PREAMBLE_BYTES)
    return match[1] if match else None


def split_form(body: bytes, boundary: bytes, max_parts: int) -> list[Part]:
    parts: list[Part] = []
    is_complete = False

    def add(name: bytes | None, filename: str | None, content: bytes) -> None:
        if len(parts) == max_parts:
            raise TooLarge(f"the form has more than {max_parts} parts; send fewer files a request")
        parts.append(Part(_text(name), filename, content))

    def on_field(field: Field) -> None:
        add(field.field_name, None, field.value or b"")

    def on_file(file: File) -> None:
        content = cast(BytesIO, file.file_object).getvalue()
        add(file.field_name, _text(file.file_name), content)

    def on_end() -> None:
        nonlocal is_complete
        is_complete = True

    try:
        parser = FormParser(
            "multipart/form-data", on_field, on_file, on_end, boundary, config=PARSER_CONFIG
        )
        parser.write(body)
    except FormParserError as error:
        raise BadRequest(f"{INVALID}: {first_line(error)}") from None
    if not is_complete:
        raise BadRequest(f"{INVALID}: it ends before its closing boundary")
    return parts


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
