"""Structured log events. No payload is ever logged."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

log = logging.getLogger("highwaynet")

Fields = dict[str, Any]


class Event(NamedTuple):
    """A log record's message, with its fields kept apart for a formatter that writes JSON."""

    message: str
    fields: Fields

    def __str__(self) -> str:
        fields = dict(self.fields)
        trace = fields.pop("trace", "")
        pairs = "".join(f" {name}={value!r}" for name, value in fields.items())
        return f"{self.message}{pairs}\n{trace}".rstrip()


def _to_logger(level: int, message: str, fields: Fields) -> None:
    log.log(level, Event(message, fields))


sink: Callable[[int, str, Fields], None] = _to_logger
"""Where events go. `highway serve` replaces it: a LogRecord costs 5% of a small request."""


def log_event(level: int, message: str, **fields: Any) -> None:
    sink(level, message, fields)
