"""Serving under a path prefix that a proxy strips."""

from collections.abc import Sequence

from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send


class RootPathMiddleware:
    """Puts the prefix back on each request's path, and makes it the `root_path` that links are built from.

    FastAPI's own `root_path` leaves the path alone, so under the prefix /v1 it would route /v1/models as /models.
    """

    def __init__(self, app: ASGIApp, prefix: str, routes: Sequence[BaseRoute]) -> None:
        self._app, self._prefix = app, prefix
        first_segment = "/" + prefix.split("/")[1]
        self._starts_a_route = any(
            _is_under(getattr(route, "path", ""), first_segment) for route in routes
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix, root_path = self._prefix, scope.get("root_path", "")
        if scope["type"] != "lifespan" and not _is_under(
            root_path, prefix
        ):  # Whatever runs the app may have it too.
            scope["root_path"] = prefix + root_path
            # A request may still have the prefix, as when /docs is opened without the proxy.
            if self._starts_a_route or not _is_under(scope["path"], prefix):
                scope["path"] = prefix + scope["path"]
                scope["raw_path"] = scope.get("raw_path") and prefix.encode() + scope["raw_path"]
            elif scope["path"] == prefix:
                scope["path"] += "/"
        await self._app(scope, receive, send)


def _is_under(path: str, prefix: str) -> bool:
    return f"{path}/".startswith(f"{prefix}/")
