"""Defaults and choices that the command line shows in its help, which must not wait for numpy."""

from typing import Literal

DEFAULT_MAX_LENGTH = 512
DEFAULT_MAX_TOKENS = 256
"""Of a text, in training."""

DecimalMark = Literal["point", "comma"]
GateDetail = Literal["none", "mean", "full", "positions"]
Carry = Literal["coupled", "independent"]
