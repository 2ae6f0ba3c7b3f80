"""Stored JSON that carries its format version and its own hash, so that an edit is detected."""

import hashlib
import json
from typing import Any, TypeVar

from pydantic import ValidationError

from ...core.errors import InputError
from ...core.record import Record

AnyRecord = TypeVar("AnyRecord", bound=Record)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def dump_with_checksum(record: Record, format_version: int) -> str:
    fields = {"format_version": format_version} | record.model_dump(mode="json")
    return json.dumps(fields | {"sha256": _digest(fields)}, indent=1)


def load_checked(
    text: str | bytes, kind: type[AnyRecord], newest_format: int, where: str
) -> AnyRecord:
    try:
        fields = json.loads(text)
        format_version = int(fields["format_version"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise InputError(f"{where} is damaged: its description cannot be read") from None
    if format_version > newest_format:
        raise InputError(
            f"{where} has format version {format_version}, and this highwaynet reads up to "
            f"{newest_format}; upgrade highwaynet"
        )
    stored_digest = fields.pop("sha256", None)
    if stored_digest != _digest(fields):
        raise InputError(f"{where} has been edited or damaged: it does not match its own hash")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{where} is not valid: {problem['loc']}: {problem['msg']}") from None


def _digest(fields: dict[str, Any]) -> str:
    """Hashes the values and not the text, so new line endings or indentation change nothing."""
    return sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
