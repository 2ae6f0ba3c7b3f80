"""Moved to bundle/unusual.py. This goes once nothing imports it."""

from ..unusual import *  # noqa: F403
