"""Structured log events, sent to the standard `highwaynet` logger. No payload is ever logged."""

import logging
from typing import Any, NamedTuple

log = logging.getLogger("highwaynet")


class Event(NamedTuple):
    """A log record's message, with its fields kept apart for a formatter that writes JSON."""

    message: str
    fields: dict[str, Any]

    def __str__(self) -> str:
        pairs = "".join(f" {name}={value!r}" for name, value in self.fields.items() if name != "trace")
        return f"{self.message}{pairs}\n{self.fields.get('trace', '')}".rstrip()


def log_event(level: int, message: str, **fields: Any) -> None:
    if log.isEnabledFor(level):  # `log.log` would also search the stack for the caller, which is always this.
        log.handle(log.makeRecord(log.name, level, "", 0, Event(message, fields), (), None))
