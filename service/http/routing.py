"""`InferenceRoute`: the FastAPI route that both protocols use for requests that carry rows."""

import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from ..admission import Ticket
from ..errors import MethodNotAllowed
from ..inference import admit
from ..loader import ModelVersion
from ..state import Service
from .replies import Reply, send_reply
from .request import CONTEXT, RequestContext, read_body
from .schemas import ERRORS, SCHEMA_REFERENCE
from .watchdog import Watch, Watchdog

Handler = Callable[[ModelVersion, bytes, RequestContext, Ticket], Awaitable[Reply]]
"""A protocol's part: it decodes the body, calls `infer`, and encodes the reply."""


class InferenceRoute(APIRoute):
    """Handles a request as plain ASGI: FastAPI's parameters cost more than a small model does."""

    def __init__(
        self,
        path: str,
        handler: Handler,
        service: Service,
        request: type[BaseModel],
        reply: type[BaseModel],
        *,
        query: list[dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        self._handler = handler
        self._service = service
        self._watchdog = Watchdog(service.settings.body_timeout)
        in_path = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", path)
        ]
        schema = {"$ref": SCHEMA_REFERENCE.format(model=request.__name__)}
        body = {"required": True, "content": {"application/json": {"schema": schema}}}
        super().__init__(
            path,
            lambda: None,  # FastAPI only inspects it, for the OpenAPI document.
            methods=["POST"],
            name=handler.__name__,
            description=inspect.getdoc(handler),
            response_model=reply,
            responses=ERRORS,
            openapi_extra={"parameters": in_path + (query or []), "requestBody": body},
            **options,
        )

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Matches any method, or a GET of /v1/models/NAME:predict would look for such a model."""
        match, child_scope = super().matches(scope)
        if match is not Match.NONE:
            match = Match.FULL
        return match, child_scope

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            raise MethodNotAllowed("this route takes only POST")
        service = self._service
        context = scope[CONTEXT]
        parameters = scope["path_params"]
        model = service.repository.find(parameters.get("name"), parameters.get("version"))
        context.model = model.name
        with Ticket(service.settings, service.memory) as ticket:
            await admit(model, context.content_length, ticket)
            with Watch(self._watchdog, receive) as watch:
                body = await read_body(context, receive, ticket, watch)
                reply = await self._handler(model, body, context, ticket)
            del body  # A slow client may take long to read the reply.
            await send_reply(reply, send, service.settings.body_timeout)
