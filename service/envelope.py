"""What surrounds every request: its id, the API key, errors as JSON, and its entry in the ledger."""

import asyncio
import hashlib
import hmac
import logging
import re
import secrets
import time
import traceback
from functools import lru_cache, partial
from itertools import count
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from . import explorer
from .calls import CALL, WATCH_SECONDS, Call
from .errors import PostOnly, Refusal, Unauthorized, error_reply
from .ledger import Entry
from .logs import event
from .monitoring import LIVE, READY
from .routing import find_inference_route
from .state import Service

OPEN_PATHS = frozenset({LIVE, READY, "/docs", "/openapi.json", *explorer.FILES})
REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


class Envelope:
    """It calls an inference route's handler itself, since FastAPI's way there costs more than a small model does."""

    def __init__(self, app: ASGIApp, service: Service, routes: list[Any]) -> None:
        self._app, self._service = app, service
        self._find_inference_route = lru_cache(256)(partial(find_inference_route, routes))
        self._id_prefix, self._numbers = secrets.token_hex(6).encode(), count(1)
        key = service.settings.api_key
        self._key_digest = hashlib.sha256(key.get_secret_value().strip().encode()).digest() if key else None
        self._calls: set[Call] = set()
        self._round_due_on: asyncio.AbstractEventLoop | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0
        scope[CALL] = call = Call(self._service, scope, receive)
        self._calls.add(call)
        if self._round_due_on is not (loop := asyncio.get_running_loop()):
            self._service.follow_folder()
            self._plan_round(loop)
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
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            if self._key_digest and path not in OPEN_PATHS:
                _check_key(call.headers, self._key_digest)
            if found := self._find_inference_route(path):
                if scope["method"] != "POST":
                    raise PostOnly("this route takes only POST")
                scope["route"], parameters = found
                reply = await scope["route"].handler(call, parameters, scope["query_string"])
                reply.raw_headers.append((b"x-request-id", request_id))
                status = reply.status_code
                await reply(scope, receive, send)
            else:
                await self._app(scope, receive, send_with_id)
        except Refusal as refusal:
            await error_reply(refusal.status, str(refusal), refusal.headers)(scope, receive, send_with_id)
            refusal.__traceback__ = None  # Its frames hold the body, in a cycle with the future that raised it.
        except Exception:
            event(logging.ERROR, "a request failed", trace=traceback.format_exc(), request_id=request_id.decode())
            if not status:
                message = f"the server failed; its log has the cause under request {request_id.decode()}"
                await error_reply(500, message)(scope, receive, send_with_id)
        finally:
            call.release()
            self._calls.remove(call)
            route, seconds = getattr(scope.get("route"), "name", "other"), time.perf_counter() - started
            self._service.ledger.entries.append(
                Entry(time.time(), request_id, scope["method"], scope["path"][:200], route, call.model, status, seconds)
            )

    def _plan_round(self, loop: asyncio.AbstractEventLoop) -> None:
        self._round_due_on = loop
        loop.call_later(WATCH_SECONDS, self._make_round, loop)

    def _make_round(self, loop: asyncio.AbstractEventLoop) -> None:
        """One timer looks in on every request in progress, so that none needs a timer of its own."""
        self._round_due_on = None
        if self._calls:
            self._plan_round(loop)
        for call in self._calls:
            call.look_in()
        self._service.flush_meters()


def _check_key(headers: dict[bytes, bytes], digest: bytes) -> None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    offered = (headers.get(b"x-api-key", b""), token.strip() if scheme.lower() == b"bearer" else b"")
    # Digests are compared, so that the time taken does not tell even the key's length.
    if not any(key and hmac.compare_digest(hashlib.sha256(key).digest(), digest) for key in offered):
        raise Unauthorized("the API key is missing or wrong; send it as `Authorization: Bearer KEY`")
