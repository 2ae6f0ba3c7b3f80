"""Declaring the routes that carry rows, which read their own bodies."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from .calls import CALL, Call
from .schemas import Error

Handler = Callable[[Call, dict[str, str], bytes], Awaitable[Response]]
"""Takes the call, the path's parameters and the query string."""

SCHEMAS = "#/components/schemas/{model}"
ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is at fault, and the message says where."},
    503: {"model": Error, "description": "Overloaded or not ready. Try again after `Retry-After` seconds."},
}


class InferenceRoute(APIRoute):
    handler: Handler


def find_inference_route(routes: list[Any], path: str) -> tuple[InferenceRoute, dict[str, str]] | None:
    """The route, and the path's parameters."""
    own = (route for route in routes if isinstance(route, InferenceRoute))
    return next(((route, match.groupdict()) for route in own if (match := route.path_regex.match(path))), None)


def add_inference_route(
    app: FastAPI,
    path: str,
    handler: Handler,
    request: type[BaseModel],
    reply: type[BaseModel],
    *,
    query: list[dict[str, Any]] | None = None,
    **options: Any,
) -> None:
    async def endpoint(request: Request) -> Response:
        return await handler(request.scope[CALL], request.path_params, request.scope["query_string"])

    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    schema = {"$ref": SCHEMAS.format(model=request.__name__)}
    route = InferenceRoute(
        path,
        endpoint,
        methods=["POST"],
        name=handler.__name__,
        description=handler.__doc__,
        response_model=reply,
        responses=ERRORS,
        openapi_extra={
            "parameters": in_path + (query or []),
            "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}},
        },
        **options,
    )
    route.handler = handler
    app.router.routes.append(route)
