"""Defaults and choices that the command line shows in its help, which must not wait for numpy."""

from typing import Literal

DEFAULT_MAX_LENGTH = 512

GateDetail = Literal["none", "mean", "full", "positions"]
