"""The errors that users see, and helpers for writing their messages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""All but the tab and the line feed, with those that change the direction of text."""


class InputError(ValueError):
    """Bad usage or bad input. The message says what was wrong, where, and what to do."""


class InputTooLarge(InputError):
    """Input that is past a limit on its size."""


class CheckError(Exception):
    """A numerical check failed, so the model must not be shipped or served."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def quoted(value: object) -> str:
    """A user's value, made short and plain enough for a message."""
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    if isinstance(value, str):
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in value[:60])
        return f'"{shown}..."' if len(value) > 60 else f'"{shown}"'
    return {"None": "null", "True": "true", "False": "false", "nan": "NaN"}.get(
        text := str(value)[:30], text
    )


def printable(text: str) -> str:
    """Escapes the characters that a terminal would act on. The escapes are JSON's, so JSON stays valid."""
    return CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def listed(names: Sequence[str], limit: int) -> str:
    return ", ".join(map(quoted, names[:limit])) + (
        f" and {len(names) - limit} more" if len(names) > limit else ""
    )


def more_rows(count: int) -> str:
    """Ends a warning about the first of that many rows."""
    return f" (as in {count - 1} more row{'s' * (count > 2)})" if count > 1 else ""


class RowWarning(str):
    """A warning that names the first of some rows and counts the rest. Those with one `topic` can be merged."""

    topic: str
    row_count: int
    _start: str
    _end: str

    @classmethod
    def about(cls, topic: str, row_count: int, start: str, end: str = "") -> Self:
        """The number of other rows goes between `start` and `end`."""
        warning = cls(f"{start}{more_rows(row_count)}{end}")
        warning.topic, warning.row_count, warning._start, warning._end = (
            topic,
            row_count,
            start,
            end,
        )
        return warning

    def merge(self, later: Self) -> Self:
        return self.about(self.topic, self.row_count + later.row_count, self._start, self._end)


@contextmanager
def rows_counted_from(start: int, where: str = "") -> Iterator[None]:
    """Makes an InputError about a chunk count rows as the whole file does.

    It adds `start` to the index in a message that begins as `where[3]`, `where: name[3]` or `row 3`.
    """
    try:
        yield
    except InputError as error:
        index = re.compile(rf"\A(row |{re.escape(where)}(?:: \w+)?\[)(\d+)")
        error.args = (index.sub(lambda match: f"{match[1]}{start + int(match[2])}", str(error)),)
        raise
