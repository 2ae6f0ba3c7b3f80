"""The FastAPI application."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi import HTTPException as FastAPIHTTPException
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException

from ...core.types import StrPath
from ..settings import read_settings
from ..state import Service
from . import explorer, monitoring, openapi, v1, v2
from .middleware import RequestMiddleware
from .replies import error_reply
from .schemas import ERRORS


def create_app(path: StrPath, **settings: Any) -> FastAPI:
    """Returns an app that serves a version, a model, or a folder of models, and follows changes to it.

    Keyword arguments are settings, and override the HIGHWAY_* variables. The models are loaded and probed before
    this returns, and it raises InputError or CheckError if none can be served. The settings of the process are
    left to whatever runs the app: its address, its workers, the drain, and the log's format.
    """
    return build_app(Service(Path(path), read_settings(settings)))


def build_app(service: Service, **options: Any) -> FastAPI:
    """`options` are for FastAPI."""
    app = FastAPI(
        title="highwaynet",
        summary="Predictions from highway networks, with each layer's gates.",
        version=version("highwaynet"),
        lifespan=lambda _: service.lifespan(),
        responses=ERRORS,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _routing_error},
        **options,
    )
    app.add_middleware(RequestMiddleware, service=service)
    app.router.routes[:0] = v1.inference_routes(service) + v2.inference_routes(service)  # Routes are tried in order.
    for part in (v1, v2, monitoring):
        part.add_routes(app, service)
    explorer.add_routes(app)
    generate = app.openapi
    app.openapi = lambda: openapi.extend_schema(generate(), service)  # type: ignore[method-assign]
    return app


async def _routing_error(request: Request, error: HTTPException) -> Response:
    if isinstance(error, FastAPIHTTPException):  # From a route that the app's user has added.
        return await http_exception_handler(request, error)
    return error_reply(error.status_code, f"{error.detail.lower()}; /docs lists the routes", error.headers)
