"""The FastAPI application."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response, params
from fastapi import HTTPException as FastAPIHTTPException
from fastapi.exception_handlers import http_exception_handler
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from ...core.errors import InputError
from ...core.types import StrPath
from ..errors import RequestError
from ..settings import Settings
from ..state import Service
from . import monitoring, openapi, pages, v1, v2
from .guards import GuardedRoute, check_dependencies
from .middleware import RequestMiddleware, RootPathMiddleware
from .own_routes import App
from .replies import error_body
from .request import NOT_INCLUDABLE, context_of
from .routing import GroupRouter, InferenceRoute, MakeRoute
from .schemas import ERRORS
from .unsupported import unsupported_route

EXPOSED_HEADERS = (
    "X-Request-ID",
    "Retry-After",
    "WWW-Authenticate",
    "Allow",
    "Inference-Header-Content-Length",
)


def create_app(
    path: StrPath, *, dependencies: Sequence[params.Depends] | None = None, **settings: Any
) -> App:
    """Returns an app that serves a version, a model or a folder of models, and follows its changes.

    `dependencies` are FastAPI's, for every route that the API key would guard, and for those that
    are added later. A mount or a plain Starlette route cannot have any, and so is refused.
    They run before the model is looked up, and may read a prediction's body within the limits.
    Their errors keep FastAPI's form, {"detail": ...}.
    /openapi.json stays open, so with dependencies it says nothing of the models.

    Other keywords are settings, and override the HIGHWAY_* variables. The models are loaded and
    probed before this returns, and it raises InputError or CheckError if none can be served. The
    settings of the process are left to whatever runs the app: its address, its workers, the drain,
    the log's format, and the timeouts of connections.
    The app never ends its process: if inference fails, so does liveness.

    A mounted app starts its threads at its first request. To have it start and stop with its
    parent, make that with `FastAPI(lifespan=app.router.lifespan_context)`.
    """
    check_dependencies(dependencies or ())
    return build_app(Service(Path(path), Settings.read(**settings)), dependencies or ())


def build_app(service: Service, guards: Sequence[params.Depends] = (), **options: Any) -> App:
    """`options` are for FastAPI."""

    def lifespan(running: FastAPI) -> AbstractAsyncContextManager[None]:
        if running is not app and _includes(running, app):
            raise InputError(NOT_INCLUDABLE)
        return service.lifespan()

    app = App(
        service,
        title="highwaynet",
        summary="Predictions from highway networks, with each layer's gates.",
        version=version("highwaynet"),
        lifespan=lifespan,
        responses=ERRORS,
        openapi_url=None,  # And so none of FastAPI's pages, which load from other hosts.
        redirect_slashes=False,
        exception_handlers={HTTPException: _routing_error},
        **options,
    )
    _add_middleware(app, service)
    _add_routes(app, service, guards)
    # For those who read it. FastAPI adds its pages only as the app is made.
    app.openapi_url = "/openapi.json"
    return app


def _add_routes(app: FastAPI, service: Service, guards: Sequence[params.Depends]) -> None:
    """A route gets the dependencies that its router has when it is added."""
    make_route: MakeRoute = partial(InferenceRoute, service=service)
    if guards:
        make_route = partial(
            GuardedRoute, service=service, dependencies=guards, dependency_overrides_provider=app
        )
    # Routes are tried in order, so the busiest go first.
    app.router.routes[:0] = [*v1.inference_routes(make_route), *v2.inference_routes(make_route)]

    app.router.dependencies = [Depends(_check_middleware), *guards]
    v1.add_routes(app, service)
    v2.add_routes(app, service)
    monitoring.add_metrics_route(app, service)

    app.router.dependencies = []
    monitoring.add_health_routes(app, service)
    openapi.add_routes(app, service, has_dependencies=bool(guards))
    pages.add_routes(app, service)
    _add_head_routes(app)

    app.router.dependencies = list(guards)


def _includes(parent: FastAPI, app: FastAPI) -> bool:
    routes = iter_route_contexts(parent.routes)
    return any(route.original_route is app.routes[0] for route in routes)


async def _check_middleware(request: Request) -> None:
    """An app that includes the router may have no lifespan, in which to be refused."""
    context_of(request.scope)


def build_group_app(app: FastAPI, router: GroupRouter) -> ASGIApp:
    """Returns an app for groups, with the same middleware.

    FastAPI's own layers do nothing for an inference route, but take a tenth of a request's time.
    """
    stack: ASGIApp = router
    for middleware, arguments, keywords in reversed(app.user_middleware):
        stack = middleware(stack, *arguments, **keywords)
    return stack


def _add_middleware(app: FastAPI, service: Service) -> None:
    """Each wraps those before it, so errors get CORS's headers.

    A preflight therefore needs no key, is neither logged nor counted, and is refused in plain text.
    """
    app.add_middleware(RequestMiddleware, service=service)
    origins = service.settings.cors_origins
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=EXPOSED_HEADERS,
        )
    prefix = service.settings.root_path
    if prefix:
        app.add_middleware(RootPathMiddleware, prefix=prefix, routes=app.routes)


def _add_head_routes(app: FastAPI) -> None:
    """Answers HEAD wherever GET is answered, which FastAPI does not do by itself."""
    for route in list(app.routes):
        if isinstance(route, APIRoute) and route.methods == {"GET"}:
            app.add_api_route(
                route.path,
                route.endpoint,
                methods=["HEAD"],
                name=route.name,
                dependencies=route.dependencies,
                include_in_schema=False,
                # So that Content-Length is GET's.
                response_model_exclude_none=route.response_model_exclude_none,
            )


async def _routing_error(request: Request, error: HTTPException) -> Response:
    if isinstance(error.__cause__, RequestError):  # FastAPI met it in a dependency's body.
        raise error.__cause__
    if isinstance(error, FastAPIHTTPException) or error.status_code not in (404, 405):
        # It is from a route or a dependency that the app's user has added.
        return await http_exception_handler(request, error)
    root_path = request.scope.get("root_path", "")
    refusal = unsupported_route(request.scope["path"].removeprefix(root_path))
    if refusal:
        return Response(error_body(refusal), 404, media_type="application/json")
    message = f"{error.detail.lower()}; {root_path}/docs lists the routes"
    return Response(error_body(message), error.status_code, error.headers, "application/json")
