"""Checking a request's API key."""

import hashlib
import hmac

from ..settings import Settings


def key_digest(settings: Settings) -> bytes | None:
    """Returns what `has_key` compares with, or None if the server has no key."""
    key = settings.api_key
    return hashlib.sha256(key.get_secret_value().strip().encode()).digest() if key else None


def has_key(headers: dict[bytes, bytes], digest: bytes) -> bool:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    offered = (
        headers.get(b"x-api-key", b""),
        token.strip() if scheme.lower() == b"bearer" else b"",
    )
    # Digests are compared, so that the time taken does not tell even the key's length.
    return any(key and hmac.compare_digest(hashlib.sha256(key).digest(), digest) for key in offered)
