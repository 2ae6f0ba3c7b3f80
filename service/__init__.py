"""The HTTP server: routes, batching, the model folder and metrics."""

from .app import create_app

__all__ = ["create_app"]
