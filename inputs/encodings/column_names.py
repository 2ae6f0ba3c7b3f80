"""Compares the columns of two versions of a model."""

from collections.abc import Sequence

from ...core.errors import describe_changes
from .cells import match_key


def column_changes(old: Sequence[str], new: Sequence[str]) -> str | None:
    """Returns how the names differ. Spellings that match the same key are one name."""
    spellings = {match_key(name): name for name in new}
    respelt = [spellings.get(match_key(name), name) for name in old]
    if respelt == list(new):
        return None
    reordered = "the columns are in another order, which matters to clients that send arrays"
    return describe_changes(respelt, new) or reordered
