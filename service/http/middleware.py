"""What every request goes through: a prefix, its id, its host and key, errors, metrics and logs."""

import asyncio
import hashlib
import hmac
import re
import secrets
from collections.abc import Awaitable, Sequence
from itertools import count

from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import RequestError, Unauthorized
from ..settings import Settings
from ..state import Service
from . import pages
from .groups import GROUP, MEMBERS, Group
from .hosts import HostCheck
from .monitoring import LIVE, READY
from .outcomes import failure_reply, record
from .replies import send_reply
from .request import CONTEXT, RequestContext

OPEN_PATHS = frozenset({LIVE, READY, "/openapi.json", *pages.PATHS})
REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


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
        if MEMBERS in scope:
            await self._call_for_group(scope, receive, send)
        else:
            await self._call_for_request(scope, receive, send)

    async def _call_for_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        context = scope[CONTEXT] = RequestContext(scope)
        status = 0

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", context.id)]
            return send(message)

        try:
            self._let_in(scope, context)
            await self._app(scope, receive, send_with_id)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (status or not service.draining):
                raise
            reply = failure_reply(service, context, error)
            if b"expect" in context.headers:
                # The client may never send its body, which would be awaited next.
                reply = reply.closing()
            if not status:
                await send_reply(reply, send_with_id, service.settings.body_timeout)
        finally:
            record(service, scope, context.target, status, [context])

    async def _call_for_group(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The server gives every member the headers that outer middleware adds here, such as CORS's.
        await send({"type": "http.response.start", "status": 200, "headers": []})
        group = scope[GROUP] = Group(scope, self._service)
        for member in list(group.members):
            try:
                self._let_in(scope, member)
            except RequestError as error:
                group.fail(member, error)
        try:
            await self._app(scope, receive, send)
        except (Exception, asyncio.CancelledError) as error:
            for member in list(group.members):
                group.fail(member, error)
        del scope[GROUP]  # Or the two would wait for the garbage collector, with every body.

    def _let_in(self, scope: Scope, context: RequestContext) -> None:
        """Gives a request its id, and then checks its host and its key."""
        request_id = context.headers.get(b"x-request-id")
        if not (request_id and REQUEST_ID.fullmatch(request_id)):
            request_id = b"%b-%d" % (self._id_prefix, next(self._numbers))
        context.id = request_id
        self._hosts.check(scope, context.headers.get(b"host"))
        if self._key_digest:
            _check_key(scope, context, self._key_digest)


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
