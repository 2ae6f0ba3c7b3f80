"""Moved to gates/head.py and scores.py."""

from ..gates.head import MIN_PROBABILITY as MIN_PROBABILITY
from ..gates.head import Head as Head
from .scores import PER_POSITION as PER_POSITION
from .scores import check_output_shape as check_output_shape
