"""Moved to bundle/unusual.py. This goes once nothing imports it."""

from ..bundle.unusual import *  # noqa: F403
