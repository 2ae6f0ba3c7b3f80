"""The same app, as a Ray Serve deployment. deploy/ray.yaml configures it."""

import os
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve

from ..core.errors import InputError
from .http.app import build_app
from .process.log_writer import log_to_stderr
from .settings import Settings
from .state import Service


class Highway:
    """One replica. It makes its own app, since a loaded model cannot be sent between processes."""

    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        # Ray's HAProxy is open to other machines, and calls its own node's replicas on loopback.
        if os.getenv("RAY_SERVE_ENABLE_HA_PROXY") == "1":
            settings = {"host": "0.0.0.0"} | settings
        chosen = Settings.read(**settings)
        log_to_stderr(chosen.log_format)
        self._service = Service(Path(path), chosen)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._service)

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        failure = self._service.failure()
        if failure:
            raise RuntimeError(failure)


def build(args: dict[str, Any]) -> Any:
    """Returns the deployment. `args` has `path`, the models' folder on each node, and settings."""
    settings = dict(args)
    path = settings.pop("path", None)
    if not path:
        raise InputError("the application's args need `path`, the folder of models")
    # So that a mistake is reported once, and not by every replica.
    Settings.read(**settings)
    # Ray's own limit of 5 requests at a time would leave nothing to batch.
    deployment = serve.deployment(serve.ingress()(Highway), max_ongoing_requests=256)
    return deployment.bind(path, settings)
