"""The same app, as a Ray Serve deployment. Ray places, scales and balances the replicas: see deploy/ray.yaml."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve

from ..core.errors import InputError
from .http.app import build_app
from .process.log_writer import log_to_stderr
from .settings import read_settings
from .state import Service


class Highway:
    """One replica. Its app is made where it runs, since a loaded model cannot be sent from one process to another."""

    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        chosen = read_settings(settings)
        log_to_stderr(chosen.log_format)
        self._service = Service(Path(path), chosen)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._service)

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if failure := self._service.failure():
            raise RuntimeError(failure)


def build(args: dict[str, Any]) -> Any:
    """`args` holds `path`, the folder of models as every node sees it, and any of the server's settings."""
    settings = dict(args)
    if not (path := settings.pop("path", None)):
        raise InputError("the application's args need `path`, the folder of models")
    read_settings(settings)  # So that a mistake is reported once, and not by every replica.
    # Ray's own limit of 5 requests at a time would leave nothing to batch.
    return serve.deployment(serve.ingress()(Highway), max_ongoing_requests=256).bind(path, settings)
