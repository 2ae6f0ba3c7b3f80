"""Reasons to refuse a request. Each carries its status, and all become replies in one place."""

from collections.abc import Mapping
from types import MappingProxyType

import orjson
from starlette.responses import Response


class Refusal(Exception):
    status = 500
    headers: Mapping[str, str] = MappingProxyType({})


class BadRequest(Refusal):
    status = 400


class Unauthorized(Refusal):
    status = 401
    headers = MappingProxyType({"WWW-Authenticate": "Bearer"})


class NotFound(Refusal):
    status = 404


class PostOnly(Refusal):
    status = 405
    headers = MappingProxyType({"Allow": "POST"})


class TooSlow(Refusal):
    status = 408
    headers = MappingProxyType({"Connection": "close"})


class TooLarge(Refusal):
    status = 413


class UnsupportedEncoding(Refusal):
    status = 415


class ClientLeft(Refusal):
    status = 499  # Only ever logged and counted, under the number that nginx gave it.


class Unavailable(Refusal):
    status = 503
    headers = MappingProxyType({"Retry-After": "1"})


def error_reply(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    printable = message.encode(errors="replace").decode()
    return Response(orjson.dumps({"error": printable}), status, headers, "application/json")
