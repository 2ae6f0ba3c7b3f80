"""What every request goes through: a prefix, its id, its host and key, errors, metrics and logs."""

import asyncio
import hashlib
import hmac
import logging
import re
import secrets
import time
import traceback
from collections.abc import Awaitable, Sequence
from itertools import count

from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import RequestError, Unauthorized
from ..logs import log_event
from ..settings import Settings
from ..state import Service
from . import pages
from .hosts import HostCheck
from .monitoring import LIVE, READY
from .replies import error_reply
from .request import CONTEXT, RequestContext

OPEN_PATHS = frozenset({LIVE, READY, "/openapi.json", *pages.PATHS})
UNLOGGED_ROUTES = frozenset({"live", "ready", "metrics"})
REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
MAX_LOGGED_PATH = 200


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._id_prefix = secrets.token_hex(6).encode()
        self._numbers = count(1)
        self._hosts = HostCheck(service.settings)
        self._key_digest = key_digest(service.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        self._service.start_polling()
        started = time.perf_counter()
        status = 0
        context = scope[CONTEXT] = RequestContext(scope)
        request_id = context.headers.get(b"x-request-id")
        if not (request_id and REQUEST_ID.fullmatch(request_id)):
            request_id = b"%b-%d" % (self._id_prefix, next(self._numbers))

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            return send(message)

        try:
            self._hosts.check(scope, context.headers.get(b"host"))
            if self._key_digest:
                _check_key(scope, context, self._key_digest)
            await self._app(scope, receive, send_with_id)
        except RequestError as error:
            reply = error_reply(error.status, str(error))
            if b"expect" in context.headers:
                # The client may never send its body, which would be awaited next.
                reply.headers["Connection"] = "close"
            await reply(scope, receive, send_with_id)
            # Its frames hold the body, in a cycle with the future that raised it.
            error.__traceback__ = None
        except asyncio.CancelledError:
            if status or not self._service.draining:
                raise
            # The process is about to end, and uvicorn's own reply would be a 500 in plain text.
            reason = self._service.failure() or "the server is shutting down"
            await error_reply(503, reason)(scope, receive, send_with_id)
        except Exception:
            shown_id = request_id.decode()
            trace = traceback.format_exc()
            log_event(logging.ERROR, "a request failed", trace=trace, request_id=shown_id)
            if not status:
                message = f"the server failed; its log has the cause under request {shown_id}"
                await error_reply(500, message)(scope, receive, send_with_id)
        finally:
            self._record(scope, request_id, status, time.perf_counter() - started)

    def _record(self, scope: Scope, request_id: bytes, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "name", "other")
        self._service.metrics.replies[route, scope[CONTEXT].model, status].observe(seconds)
        if status >= 500:
            level = logging.WARNING
        elif self._service.settings.access_log and route not in UNLOGGED_ROUTES:
            level = logging.INFO
        else:
            return
        log_event(
            level,
            "request",
            request_id=request_id.decode(),
            method=scope["method"],
            path=scope["path"][:MAX_LOGGED_PATH],
            status=status,
            ms=round(seconds * 100_000) / 100,
        )


def key_digest(settings: Settings) -> bytes | None:
    """Returns what `has_key` compares with, or None if the server has no key."""
    if not settings.api_key:
        return None
    key = settings.api_key.get_secret_value().strip()
    return hashlib.sha256(key.encode()).digest()


def has_key(headers: dict[bytes, bytes], digest: bytes) -> bool:
    offered = [headers.get(b"x-api-key", b"")]
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        offered.append(token.strip())
    # Digests are compared, so that the time taken does not tell even the key's length.
    return any(key and hmac.compare_digest(hashlib.sha256(key).digest(), digest) for key in offered)


def _check_key(scope: Scope, context: RequestContext, digest: bytes) -> None:
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    if path not in OPEN_PATHS and not has_key(context.headers, digest):
        raise Unauthorized(
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
        )


class RootPathMiddleware:
    """Puts back the prefix that a proxy strips, and makes it the `root_path` that links start with.

    FastAPI's own `root_path` leaves the path alone. So under the prefix /v1 it routes /v1/models
    as /models, and in a mounted app it finds no route at all.
    """

    def __init__(self, app: ASGIApp, prefix: str, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._prefix = prefix
        first_segment = "/" + prefix.split("/")[1]
        paths = [getattr(route, "path", "") for route in routes]
        self._starts_a_route = any(_is_under(path, first_segment) for path in paths)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Whatever runs the app may have added the prefix already.
        if scope["type"] != "lifespan" and not _is_under(scope.get("root_path", ""), self._prefix):
            self._add_prefix(scope)
        await self._app(scope, receive, send)

    def _add_prefix(self, scope: Scope) -> None:
        prefix = self._prefix
        scope["root_path"] = prefix + scope.get("root_path", "")
        # A request may still have the prefix, as when /docs is opened without the proxy.
        if self._starts_a_route or not _is_under(scope["path"], prefix):
            scope["path"] = prefix + scope["path"]
            if scope.get("raw_path"):
                scope["raw_path"] = prefix.encode() + scope["raw_path"]
        elif scope["path"] == prefix:
            scope["path"] += "/"


def _is_under(path: str, prefix: str) -> bool:
    return f"{path}/".startswith(f"{prefix}/")
