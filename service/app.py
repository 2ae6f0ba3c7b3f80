"""The FastAPI application."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi import HTTPException as RaisedByARoute
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException

from ..core.types import StrPath
from . import explorer, monitoring, openapi, v1, v2
from .envelope import Envelope
from .errors import error_reply
from .routing import ERRORS
from .settings import read_settings
from .state import Service


def create_app(path: StrPath, **settings: Any) -> FastAPI:
    """An app that serves a version, a model, or a folder of models, and follows changes to it.

    Keyword arguments are settings, and override the HIGHWAY_* variables. The models are loaded and probed before
    this returns, and it raises InputError or CheckError if none can be served. The settings of the process are
    left to whatever runs the app: its address, its workers, the drain, and the log's format.
    """
    return build_app(Service(Path(path), read_settings(settings)))


def build_app(service: Service) -> FastAPI:
    app = _bare_app(service)
    app.add_middleware(Envelope, service=service, routes=app.routes)
    return app


def build_sealed_app(service: Service) -> Envelope:
    """With the envelope outside FastAPI's own middleware, which is quicker, but leaves no way to add more."""
    return Envelope(app := _bare_app(service), service, app.routes)


def _bare_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="highwaynet",
        summary="Predictions from highway networks, with each layer's gates.",
        version=version("highwaynet"),
        lifespan=lambda _: service.running(),
        responses=ERRORS,
        redoc_url=None,
        redirect_slashes=False,
    )
    for part in (v1, v2, monitoring):
        part.add_routes(app, service)
    explorer.add_routes(app)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        if isinstance(error, RaisedByARoute):  # One that the app's user has added.
            return await http_exception_handler(request, error)
        return error_reply(error.status_code, f"{error.detail.lower()}; /docs lists the routes", error.headers)

    @app.exception_handler(Exception)
    async def leave_to_the_envelope(request: Request, error: Exception) -> Response:
        raise error

    generate = app.openapi
    app.openapi = lambda: openapi.complete(generate(), service)  # type: ignore[method-assign]
    return app
