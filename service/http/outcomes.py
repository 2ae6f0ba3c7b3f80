"""How a request ends: the reply to its failure, its count and its line in the log."""

import asyncio
import logging
import time
import traceback
from collections.abc import Iterable

from starlette.types import Scope

from .. import logs
from ..errors import RequestError
from ..loader import Target
from ..state import Service
from .replies import Reply, error_reply
from .request import RequestContext

UNLOGGED_ROUTES = frozenset({"live", "ready", "metrics"})
MAX_LOGGED_PATH = 200


def failure_reply(service: Service, context: RequestContext, error: BaseException) -> Reply:
    """Returns the reply to a request that raised an error, and logs one that was unexpected."""
    if isinstance(error, RequestError):
        # Its frames hold the body, in a cycle with whatever held the error.
        error.__traceback__ = None
        error.__context__ = None
        return error_reply(error.status, str(error))
    if isinstance(error, asyncio.CancelledError):
        # The process is about to end, and uvicorn's own reply would be a 500 in plain text.
        return error_reply(503, service.failure() or "the server is shutting down")
    request_id = context.id.decode()
    trace = "".join(traceback.format_exception(error))
    logs.log_event(logging.ERROR, "a request failed", trace=trace, request_id=request_id)
    return error_reply(500, f"the server failed; its log has the cause under request {request_id}")


def record(
    service: Service, scope: Scope, target: Target, status: int, contexts: Iterable[RequestContext]
) -> None:
    """Counts requests that have ended in the same way, and logs each."""
    now = time.perf_counter()
    route = getattr(scope.get("route"), "name", "other")
    model, version, role = target
    latency = service.metrics.replies[route, model, role, status]
    level = logging.WARNING if status >= 500 else logging.INFO
    is_logged = status >= 500 or (service.settings.access_log and route not in UNLOGGED_ROUTES)
    method = scope["method"]
    path = scope["path"][:MAX_LOGGED_PATH]
    for context in contexts:
        seconds = now - context.started
        latency.observe(seconds)
        if is_logged:
            fields = {
                "request_id": context.id.decode(),
                "method": method,
                "path": path,
                "status": status,
                "ms": round(seconds * 100_000) / 100,
            }
            if model:
                fields["model"] = model
                fields["version"] = version
            logs.sink(level, "request", fields)
