"""`InferenceRoute`: the FastAPI route that both protocols use for requests that carry rows."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic

from fastapi import Request as HttpRequest
from fastapi import Response
from fastapi.routing import APIRoute
from opentelemetry.trace import get_current_span
from pydantic import BaseModel
from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send

from ...bundle.predictions import Predictions
from ...bundle.selection import ModelOutputs
from ..admission import Ticket
from ..errors import MethodNotAllowed
from ..inference import Outcome, Room, admit, infer
from ..loader import ModelVersion
from ..request import Request
from ..state import Service
from ..tracing import describe_request
from .groups import GROUP, Group, Member
from .replies import BYTES_PER_WRITE, Reply, send_reply
from .request import RequestContext, context_of, read_body
from .schemas import ERRORS, SCHEMA_REFERENCE
from .watchdog import Watch, Watchdog

CACHED_PATHS = 256


@dataclass(frozen=True)
class Codec(Generic[Request]):
    """A protocol's part in a route."""

    name: str
    """Of its routes, in the metrics and the OpenAPI document."""
    description: str
    request_schema: type[BaseModel]
    reply_schema: type[BaseModel]
    decode: Callable[[ModelOutputs, bytes, RequestContext, Ticket], Awaitable[Request]]
    encode: Callable[[ModelVersion, list[Request], Predictions], Awaitable[list[Reply]]]
    """Takes requests whose rows the predictions have in that order."""
    may_need_thread: Callable[[bytes, RequestContext], bool]
    """Whether either of those may, for this body and these headers."""


class InferenceRoute(APIRoute, Generic[Request]):
    """Handles a request as plain ASGI: FastAPI's parameters cost more than a small model does."""

    def __init__(
        self,
        path: str,
        codec: Codec[Request],
        *,
        service: Service,
        query: list[dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        self._codec = codec
        self._service = service
        self._watchdog = Watchdog(service.settings.body_timeout)
        in_path = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", path)
        ]
        schema = {"$ref": SCHEMA_REFERENCE.format(model=codec.request_schema.__name__)}
        body = {"required": True, "content": {"application/json": {"schema": schema}}}
        super().__init__(
            path,
            self.endpoint_for_fastapi,
            methods=["POST"],
            name=codec.name,
            description=codec.description,
            response_model=codec.reply_schema,
            responses=ERRORS,
            openapi_extra={"parameters": in_path + (query or []), "requestBody": body},
            **options,
        )

    async def endpoint_for_fastapi(self, request: HttpRequest, response: Response) -> Response:
        """FastAPI only inspects it, for the OpenAPI document, unless the route has dependencies."""
        raise NotImplementedError

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Matches any method, or a GET of /v1/models/NAME:predict would look for such a model."""
        match, child_scope = super().matches(scope)
        if match is not Match.NONE:
            match = Match.FULL
        return match, child_scope

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        check_method(scope)
        parameters = scope["path_params"]
        model = self._service.repository.find(parameters.get("name"), parameters.get("version"))
        if GROUP in scope:
            await self._answer_group(model, scope[GROUP])
        else:
            await self._answer_alone(model, context_of(scope), receive, send)

    async def _answer_alone(
        self, model: ModelVersion, context: RequestContext, receive: Receive, send: Send
    ) -> None:
        """Answers a request that may wait: for admission, for its client, or for a thread."""
        service = self._service
        context.target = model.target
        describe_request(get_current_span(), model.name, model.version, context.id.decode())
        with Ticket(service.settings, service.memory) as ticket:
            await admit(model, context.content_length, ticket)
            reply = await self._read_and_infer(model, context, receive, ticket)
            await send_reply(reply, send, service.settings.body_timeout)

    async def _read_and_infer(
        self, model: ModelVersion, context: RequestContext, receive: Receive, ticket: Ticket
    ) -> Reply:
        """Returns only the reply, so that nothing else is held while a slow client reads it."""
        with Watch(self._watchdog, receive) as watch:
            body = await read_body(context, receive, ticket, watch)
            request = await self._codec.decode(model.engine.outputs, body, context, ticket)
            request.request_id = context.id
            outcomes = infer(model, [request], ticket, span=get_current_span())
            [(requests, outcome)] = [finished async for finished in outcomes]
            [reply] = await self._encode(model, requests, outcome)
            return reply

    async def _answer_group(self, model: ModelVersion, group: Group) -> None:
        """Answers requests that wait only for the model. Each step is taken for all in turn."""
        service = self._service
        group.target = model.target
        with Ticket(service.settings, service.memory) as ticket:
            members = await self._decode_group(model, group, ticket)

            def has_left(request: Request) -> bool:
                return members[request].has_left()

            outcomes = infer(model, list(members), ticket, has_left=has_left, at_once=True)
            async for requests, outcome in outcomes:
                finished = [members[request] for request in requests]
                try:
                    replies = await self._encode(model, requests, outcome)
                except Exception as error:
                    for member in finished:
                        group.fail(member, error)
                else:
                    group.answer(finished, replies)

    async def _decode_group(
        self, model: ModelVersion, group: Group, ticket: Ticket
    ) -> dict[Request, Member]:
        """Admits the members, but hands back any that would wait for room, a thread or a client."""
        codec = self._codec
        outputs = model.engine.outputs
        room = Room(model, ticket)
        body_bytes = 0
        members: dict[Request, Member] = {}
        for member in list(group.members):
            body = member.body
            if room.is_full() or codec.may_need_thread(body, member):
                group.hand_back(member)
                continue
            try:
                ticket.check_body(len(body))
                request = await codec.decode(outputs, body, member, ticket)
            except Exception as error:
                group.fail(member, error)
                continue
            request.request_id = member.id
            is_small = request.rows * request.reply_row_bytes <= BYTES_PER_WRITE
            if is_small and room.take(request, len(body)):
                members[request] = member
                body_bytes += len(body)
            else:
                group.hand_back(member)
        ticket.admit_group(model.slots, len(members))
        ticket.reserve(body_bytes)
        return members

    async def _encode(
        self, model: ModelVersion, requests: list[Request], outcome: Outcome
    ) -> list[Reply]:
        if isinstance(outcome, Exception):
            raise outcome
        return await self._codec.encode(model, requests, outcome)


MakeRoute = Callable[..., InferenceRoute[Any]]
"""Takes a path, a `Codec`, and the options of an `InferenceRoute`."""


def check_method(scope: Scope) -> None:
    if scope["method"] != "POST":
        raise MethodNotAllowed("this route takes only POST")


class GroupRouter:
    """The innermost app of a group, which gives it to the `InferenceRoute` for its path."""

    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        self._routes = [route for route in routes if isinstance(route, InferenceRoute)]
        self.match = lru_cache(CACHED_PATHS)(self._match)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope.update(self.match(scope["path"].removeprefix(scope["root_path"])))
        await scope["route"].handle(scope, receive, send)

    def _match(self, path: str) -> Scope:
        """Returns what routing adds to the scope, which is nothing if no route has the path."""
        for route in self._routes:
            match, found = route.matches({"type": "http", "method": "POST", "path": path})
            if match is Match.FULL:
                return found
        return {}
