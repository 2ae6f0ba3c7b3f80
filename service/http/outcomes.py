"""How a request ends: the reply to its failure, its count and its line in the log."""

import asyncio
import logging
import time
import traceback

from starlette.types import Scope

from .. import logs
from ..errors import RequestError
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


def record(service: Service, scope: Scope, context: RequestContext, status: int) -> None:
    """Counts a request that has ended, and logs it."""
    seconds = time.perf_counter() - context.started
    route = getattr(scope.get("route"), "name", "other")
    service.metrics.replies[route, context.model, status].observe(seconds)
    if status >= 500:
        level = logging.WARNING
    elif service.settings.access_log and route not in UNLOGGED_ROUTES:
        level = logging.INFO
    else:
        return
    fields = {
        "request_id": context.id.decode(),
        "method": scope["method"],
        "path": scope["path"][:MAX_LOGGED_PATH],
        "status": status,
        "ms": round(seconds * 100_000) / 100,
    }
    logs.sink(level, "request", fields)
