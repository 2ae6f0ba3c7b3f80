"""What the middleware and the routes share about one request."""

from starlette.types import Scope

CONTEXT = "highwaynet.context"  # Its key in the ASGI scope.


class RequestContext:
    __slots__ = ("headers", "model", "query")

    def __init__(self, scope: Scope) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.query: bytes = scope["query_string"]
        self.model = ""
        """The name of the model that it reached, for metrics."""

    @property
    def content_length(self) -> int:
        """0 if the request does not declare one."""
        return int(self.headers.get(b"content-length", 0))
