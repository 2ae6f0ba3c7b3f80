"""Splitting a multipart form into its parts, in memory."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from ...core.errors import first_line
from ..errors import BadRequest, TooLarge

FIRST_BOUNDARY = re.compile(rb"(?:\r\n)?--([ -~]{1,200})\r\n")
MAX_OPTIONS_BYTES = 512  # No more of a header is parsed, since each of its options takes time.


class Part(NamedTuple):
    name: str
    filename: str | None
    content: bytes


def form_boundary(body: bytes, headers: Mapping[bytes, bytes]) -> bytes | None:
    """Returns None unless the body is a form. A client that sets Content-Type itself often leaves the boundary out."""
    kind, options = parse_options_header(headers.get(b"content-type", b"")[:MAX_OPTIONS_BYTES])
    if (
        kind.startswith(b"multipart/")
        and (boundary := options.get(b"boundary"))
        and b"--" + boundary in body
    ):
        return boundary
    return match[1] if (match := FIRST_BOUNDARY.match(body)) else None


def split_form(body: bytes, boundary: bytes, max_parts: int) -> list[Part]:
    """Starlette's own parser is not used, since it writes a large file to disk."""
    form = _Form(max_parts)
    try:
        MultipartParser(
            boundary,
            {
                "on_header_field": form.on_header_field,
                "on_header_value": form.on_header_value,
                "on_header_end": form.on_header_end,
                "on_part_data": form.on_part_data,
                "on_part_end": form.on_part_end,
                "on_end": form.on_end,
            },
        ).write(body)
    except FormParserError as error:
        raise BadRequest(f"the body is not a valid multipart form: {first_line(error)}") from None
    if not form.is_complete:
        raise BadRequest(
            "the body is not a valid multipart form: it ends before its closing boundary"
        )
    return form.parts


class _Form:
    """Collects what the parser finds."""

    def __init__(self, max_parts: int) -> None:
        self.parts: list[Part] = []
        self.is_complete, self._max_parts = False, max_parts
        self._field = self._value = self._disposition = b""
        self._chunks: list[bytes] = []

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._field += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def on_header_end(self) -> None:
        if self._field.lower() == b"content-disposition":
            self._disposition = self._value
        self._field = self._value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._chunks.append(data[start:end])

    def on_part_end(self) -> None:
        if len(self.parts) == self._max_parts:
            raise TooLarge(
                f"the form has more than {self._max_parts} parts; send fewer files a request"
            )
        _, options = parse_options_header(self._disposition[:MAX_OPTIONS_BYTES])
        names = {key: value.decode(errors="replace") for key, value in options.items()}
        self.parts.append(
            Part(names.get(b"name", ""), names.get(b"filename"), b"".join(self._chunks))
        )
        self._disposition, self._chunks = b"", []

    def on_end(self) -> None:
        self.is_complete = True
