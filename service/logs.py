"""Logs: a line an event, as JSON for a collector or as text for a terminal. No payload is ever logged."""

import logging
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import orjson

log = logging.getLogger("highwaynet")

Fields = dict[str, Any]


@dataclass(frozen=True)
class Events:
    """A log record's message: events of one kind, each with its time and its fields."""

    message: str
    lines: list[tuple[float, Fields]]

    def __str__(self) -> str:
        """For the handlers of a program that embeds the app."""
        return "\n".join(_as_text(self.message, fields) for _, fields in self.lines)


def event(level: int, message: str, **fields: Any) -> None:
    log.log(level, Events(message, [(time.time(), fields)]))


def _as_text(message: str, fields: Fields) -> str:
    pairs = "".join(f" {name}={value!r}" for name, value in fields.items() if name != "trace")
    return f"{message}{pairs}\n{fields.get('trace', '')}".rstrip()


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        if not isinstance(events := record.msg, Events):
            trace = {"trace": self.formatException(record.exc_info)} if record.exc_info else {}
            events = Events(record.getMessage(), [(record.created, trace)])
        level, message = record.levelname.lower(), events.message.encode(errors="replace").decode()
        lines = ((datetime.fromtimestamp(seconds, UTC), fields) for seconds, fields in events.lines)
        if not self._as_json:
            return "\n".join(f"{at.astimezone():%H:%M:%S} {level:7} {_as_text(message, own)}" for at, own in lines)
        head = {"level": level, "message": message, "pid": record.process}
        return b"\n".join(orjson.dumps({"time": at, **head, **own}) for at, own in lines).decode()


def log_to_stderr(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(not sys.stderr.isatty() if log_format == "auto" else log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
