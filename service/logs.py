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
        pairs = "".join(
            f" {name}={value!r}" for name, value in self.fields.items() if name != "trace"
        )
        return f"{self.message}{pairs}\n{self.fields.get('trace', '')}".rstrip()


def _to_logger(level: int, message: str, fields: Fields) -> None:
    log.log(level, Event(message, fields))


sink: Callable[[int, str, Fields], None] = _to_logger
"""Where events go. `highway serve` takes them directly, since a LogRecord costs a twentieth of a small request."""


def log_event(level: int, message: str, **fields: Any) -> None:
    sink(level, message, fields)
