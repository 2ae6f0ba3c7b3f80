"""The server. The modules here know no HTTP: `http` has the app, and `process` runs it."""

from .http.app import create_app

__all__ = ["create_app"]
