"""The errors and warnings that users see, and helpers for writing their messages."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from .locations import Place

CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""All but the tab and the line feed, with those that change the direction of text."""

MAX_QUOTED_CHARACTERS = 60
JSON_SPELLING = {"None": "null", "True": "true", "False": "false", "nan": "NaN"}


class InputError(ValueError):
    """Bad usage or bad input. The message says what was wrong, where, and what to do."""

    place: "Place | None" = None
    """The row at fault, if the error is about one."""
    problem = ""
    """What the message says after that place."""

    @classmethod
    def at(cls, place: "Place", problem: str) -> Self:
        """Returns an error about one row. `problem` continues a sentence, as "is empty" does."""
        error = cls(f"{place} {problem}")
        error.place = place
        error.problem = problem
        return error

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Pickles the message alone, since a place may name its rows by a function."""
        return type(self), self.args


class InputTooLarge(InputError):
    """Input that is past a limit on its size."""


class CheckError(Exception):
    """A numerical check failed, so the model must not be shipped or served."""


class OutOfMemory(CheckError):
    """A device had too little memory to load or run a model. It may have enough later."""


@dataclass(frozen=True)
class RowWarning:
    """A warning that names the first of some rows, and counts the rest."""

    place: "Place"
    problem: str
    rows: int
    ending: str = ""
    """What follows the count, with its own punctuation."""

    def __str__(self) -> str:
        return f"{self.place} {self.problem}{more_rows(self.rows)}{self.ending}"

    @property
    def topic(self) -> str | None:
        """Warnings about one column, or about whole rows, are of one kind and can be merged."""
        return self.place.column

    def merge(self, later: Self) -> Self:
        return replace(self, rows=self.rows + later.rows)


@dataclass(frozen=True)
class FileWarning:
    """A warning that names a file, or a part of one."""

    place: str
    """The file's path, and then any part of it, as in `data/d.csv, line 3`."""
    before: str = field(default="", kw_only=True)
    after: str = field(default="", kw_only=True)

    def __str__(self) -> str:
        return f"{self.before}{self.place}{self.after}"


def first_line(error: BaseException) -> str:
    """Returns a library's error, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def quoted(value: object) -> str:
    """Returns a user's value, made short and plain enough for a message."""
    if isinstance(value, list):
        return "an array"
    if isinstance(value, dict):
        return "an object"
    if not isinstance(value, str):
        text = str(value)[:30]
        return JSON_SPELLING.get(text, text)
    shown = "".join(map(_escaped, value[:MAX_QUOTED_CHARACTERS]))
    if len(value) > MAX_QUOTED_CHARACTERS:
        shown += "..."
    return f'"{shown}"'


def _escaped(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def printable(text: str) -> str:
    """Escapes the characters that a terminal would act on, as JSON does, so JSON stays valid."""
    return CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def valid_unicode(text: str) -> str:
    """Escapes the lone surrogates that a file's name or a JSON string may have."""
    return text.encode(errors="backslashreplace").decode()


def listed(names: Sequence[str], limit: int) -> str:
    """Returns the first few names in quotes, and the number of the others."""
    shown = ", ".join(map(quoted, names[:limit]))
    if len(names) > limit:
        return f"{shown} and {len(names) - limit} more"
    return shown


def counted(count: int, noun: str) -> str:
    """Returns a number with its noun, as in `1 row` and `1,200 rows`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def more_rows(count: int) -> str:
    """Ends a warning about the first of that many rows."""
    return f" (as in {counted(count - 1, 'more row')})" if count > 1 else ""


def describe_changes(before: Sequence[str], after: Sequence[str]) -> str:
    """Returns which names were added and removed. It is empty if only their order differs."""
    added = [name for name in after if name not in before]
    removed = [name for name in before if name not in after]
    changes = {"added": added, "removed": removed}
    return "; ".join(f"{verb} {listed(names, 5)}" for verb, names in changes.items() if names)


def install_command(extra: str) -> str:
    """Returns the command that adds an extra, whether a clone, a wheel or git was installed.

    It names this Python, whose pip takes the extra from the installed package.
    """
    return f'{shlex.quote(sys.executable)} -m pip install "highwaynet[{extra}]"'
