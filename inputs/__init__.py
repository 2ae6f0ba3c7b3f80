"""Reads data sets, and encodes a user's data as the tensor that a model takes."""

from ..core.errors import InputError

__all__ = ["InputError"]
