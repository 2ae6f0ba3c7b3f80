"""Logs: a line an event, as JSON for a collector or as text for a terminal. No payload is ever logged."""

import logging
import sys
from datetime import UTC, datetime
from itertools import starmap
from typing import Any

import orjson

log = logging.getLogger("highwaynet")


def event(level: int, message: str, **fields: Any) -> None:
    log.log(level, message, extra={"fields": fields})


def events(level: int, message: str, lines: list[tuple[float, dict[str, Any]]]) -> None:
    """Events of one kind in one record, each with its time and its fields."""
    log.log(level, message, extra={"lines": lines})


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        level, message = record.levelname.lower(), record.getMessage().encode(errors="replace").decode()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        head = {"level": level, "message": message, "pid": record.process} | ({"trace": trace} if trace else {})

        def line(seconds: float, fields: dict[str, Any]) -> str:
            time = datetime.fromtimestamp(seconds, UTC)
            if self._as_json:
                return orjson.dumps({"time": time, **head, **fields}).decode()
            pairs = "".join(f" {name}={value!r}" for name, value in fields.items())
            return f"{time.astimezone():%H:%M:%S} {level:7} {message}{pairs}\n{trace}".rstrip()

        return "\n".join(starmap(line, getattr(record, "lines", [(record.created, getattr(record, "fields", {}))])))


def log_to_stderr(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(not sys.stderr.isatty() if log_format == "auto" else log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
