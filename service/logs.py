"""Logs: a line an event, as JSON for a collector or as text for a terminal. No payload is ever logged."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

import orjson

log = logging.getLogger("highwaynet")


def event(level: int, message: str, **fields: Any) -> None:
    log.log(level, message, extra={"fields": fields})


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time, fields = datetime.fromtimestamp(record.created, UTC), getattr(record, "fields", {})
        message = record.getMessage().encode(errors="replace").decode()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            head = {"time": time, "level": record.levelname.lower(), "message": message, "pid": record.process}
            return orjson.dumps(head | fields | ({"trace": trace} if trace else {})).decode()
        pairs = "".join(f" {name}={value!r}" for name, value in fields.items())
        return f"{time.astimezone():%H:%M:%S} {record.levelname.lower():7} {message}{pairs}\n{trace}".rstrip()


def log_to_stderr(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(not sys.stderr.isatty() if log_format == "auto" else log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
