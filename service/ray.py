"""The import path that a Ray Serve configuration names."""

from .process.ray import build

__all__ = ["build"]
