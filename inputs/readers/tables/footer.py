"""The old home of `is_summary_word`, until its last user has moved."""

from .rules import is_summary_word

__all__ = ["is_summary_word"]
