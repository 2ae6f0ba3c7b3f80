"""Reading data sets, and turning what users hold into the tensor that a model takes."""

from ..core.errors import InputError

__all__ = ["InputError"]
