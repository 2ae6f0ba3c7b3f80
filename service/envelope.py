"""What surrounds every request: its id, the API key, errors as JSON, and its count and log line."""

import hashlib
import hmac
import logging
import re
import secrets
import time
from itertools import count

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from . import explorer
from .calls import CALL, Call
from .errors import Refusal, Unauthorized, error_reply
from .logs import event, log
from .monitoring import LIVE, READY
from .state import Service

OPEN_PATHS = frozenset({LIVE, READY, "/docs", "/openapi.json", *explorer.FILES})
QUIET_ROUTES = frozenset({"live", "ready", "metrics"})
REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


class Envelope:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._id_prefix, self._numbers = secrets.token_hex(6).encode(), count(1)
        key = service.settings.api_key
        self._key_digest = hashlib.sha256(key.get_secret_value().strip().encode()).digest() if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        scope[CALL] = call = Call(self._service, scope, receive)
        request_id = call.headers.get(b"x-request-id")
        if not (request_id and REQUEST_ID.fullmatch(request_id)):
            request_id = b"%b-%d" % (self._id_prefix, next(self._numbers))

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        try:
            if self._key_digest and _route_path(scope) not in OPEN_PATHS:
                self._check_key(call.headers, self._key_digest)
            await self._app(scope, receive, send_with_id)
        except Refusal as refusal:
            await error_reply(refusal.status, str(refusal), refusal.headers)(scope, receive, send_with_id)
            refusal.__traceback__ = None  # Its frames hold the body, in a cycle with the future that raised it.
        except Exception:
            log.exception("a request failed", extra={"fields": {"request_id": request_id.decode()}})
            if not status:
                message = f"the server failed; its log has the cause under request {request_id.decode()}"
                await error_reply(500, message)(scope, receive, send_with_id)
        finally:
            call.release()
            self._record(scope, call, request_id, status, time.perf_counter() - started)

    @staticmethod
    def _check_key(headers: dict[bytes, bytes], digest: bytes) -> None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = (headers.get(b"x-api-key", b""), token.strip() if scheme.lower() == b"bearer" else b"")
        # Digests are compared, so that the time taken does not tell even the key's length.
        if not any(key and hmac.compare_digest(hashlib.sha256(key).digest(), digest) for key in offered):
            raise Unauthorized("the API key is missing or wrong; send it as `Authorization: Bearer KEY`")

    def _record(self, scope: Scope, call: Call, request_id: bytes, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "name", "other")
        self._service.metrics.count_reply(route, call.model, status, seconds)
        if status >= 500 or (self._service.settings.access_log and route not in QUIET_ROUTES):
            event(
                logging.WARNING if status >= 500 else logging.INFO,
                "request",
                request_id=request_id.decode(),
                method=scope["method"],
                path=scope["path"][:200],
                status=status,
                ms=round(seconds * 1000, 2),
            )


def _route_path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))
