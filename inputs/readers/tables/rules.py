"""The rules by which a table is found in a file."""

from .footer import is_summary_word

__all__ = ["is_summary_word"]
