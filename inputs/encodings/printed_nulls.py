"""Words such as `None`, which a client sends for an empty cell where a protocol has no null.

Such a word is empty unless the model has learnt it as a category, so two versions may differ.
"""

from collections.abc import Mapping
from typing import Any

from ...core.encoding import TableColumns
from .cells import match_key

PRINTED_NULLS = ("nan", "None", "<NA>", "NaT")
"""Triton's and KServe's clients send `str(cell)` for an empty cell of BYTES."""


def meanings(column: str, columns: TableColumns) -> dict[str, str | None]:
    """Returns the cell that each word stands for in a column: itself, or None."""
    by_key = {match_key(name): categories for name, categories in columns.categorical.items()}
    learnt = set(map(match_key, by_key.get(match_key(column), ())))
    return {word: word if match_key(word) in learnt else None for word in PRINTED_NULLS}


def read_again(row: Any, words: Mapping[str, str], columns: TableColumns) -> Any:
    """Returns a row as this model reads it, given its words by column name, or else by index."""
    if isinstance(row, dict):
        keys: dict[Any, str] = {name: name for name in row}
        cells: Any = dict(row)
    elif isinstance(row, list) and len(row) == len(columns.inputs):
        keys = dict(enumerate(columns.inputs))
        cells = list(row)
    else:
        return row
    for key, column in keys.items():
        word = words.get(str(key))
        if word is not None and word in PRINTED_NULLS:
            cells[key] = meanings(column, columns)[word]
    return cells
