"""What every request goes through: its id, the API key, errors as JSON, metrics and the access log."""

import logging
import re
import secrets
import time
import traceback
from collections.abc import Awaitable
from itertools import count

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import RequestError, Unauthorized
from ..logs import log_event
from ..state import Service
from . import api_page, explorer
from .api_key import has_key, key_digest
from .context import CONTEXT, RequestContext
from .monitoring import LIVE, READY
from .replies import error_reply

OPEN_PATHS = frozenset(
    {LIVE, READY, "/openapi.json", api_page.SETTINGS, *api_page.FILES, *explorer.FILES}
)
UNLOGGED_ROUTES = frozenset({"live", "ready", "metrics"})
REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._id_prefix, self._numbers = secrets.token_hex(6).encode(), count(1)
        self._key_digest = key_digest(service.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        self._service.start_polling()
        started, status = time.perf_counter(), 0
        scope[CONTEXT] = context = RequestContext(scope)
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
            if (
                self._key_digest
                and scope["path"].removeprefix(scope.get("root_path", "")) not in OPEN_PATHS
                and not has_key(context.headers, self._key_digest)
            ):
                raise Unauthorized(
                    "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
                )
            await self._app(scope, receive, send_with_id)
        except RequestError as error:
            reply = error_reply(error.status, str(error))
            if (
                b"expect" in context.headers
            ):  # The client may never send its body, which would be awaited next.
                reply.headers["Connection"] = "close"
            await reply(scope, receive, send_with_id)
            error.__traceback__ = (
                None  # Its frames hold the body, in a cycle with the future that raised it.
            )
        except Exception:
            log_event(
                logging.ERROR,
                "a request failed",
                trace=traceback.format_exc(),
                request_id=request_id.decode(),
            )
            if not status:
                message = (
                    f"the server failed; its log has the cause under request {request_id.decode()}"
                )
                await error_reply(500, message)(scope, receive, send_with_id)
        finally:
            self._record(scope, context.model, request_id, status, time.perf_counter() - started)

    def _record(
        self, scope: Scope, model: str, request_id: bytes, status: int, seconds: float
    ) -> None:
        route = getattr(scope.get("route"), "name", "other")
        self._service.metrics.replies[route, model, status].observe(seconds)
        if status >= 500 or (self._service.settings.access_log and route not in UNLOGGED_ROUTES):
            log_event(
                logging.WARNING if status >= 500 else logging.INFO,
                "request",
                request_id=request_id.decode(),
                method=scope["method"],
                path=scope["path"][:200],
                status=status,
                ms=round(seconds * 100_000) / 100,
            )
