"""Writing the log to standard error: a line an event, as JSON for a collector or as text for a terminal."""

import logging
import os
import sys
import threading
import time
from collections import deque
from datetime import UTC, datetime

import orjson

from ..logs import Event, log

STDERR = 2
MAX_PENDING_LINES = 20_000
WRITE_EVERY_SECONDS, FLUSH_SECONDS = 0.05, 1


class BackgroundHandler(logging.Handler):
    """Formats and writes on a thread of its own. If nobody reads the log, lines are dropped and serving goes on."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._format_line = _as_json if as_json else _as_text
        self._pending: deque[logging.LogRecord] = deque()
        self._dropped, self._writing = 0, False
        threading.Thread(target=self._write_forever, name="highway-log", daemon=True).start()

    def handle(self, record: logging.LogRecord) -> bool:
        if has_room := len(self._pending) < MAX_PENDING_LINES:
            self._pending.append(record)
        else:
            self._dropped += 1
        return has_room

    def flush(self) -> None:
        """Waits for the pending lines to be written, but only briefly."""
        deadline = time.monotonic() + FLUSH_SECONDS
        while (self._pending or self._writing) and time.monotonic() < deadline:
            time.sleep(WRITE_EVERY_SECONDS / 10)

    def _write_forever(self) -> None:
        while True:
            time.sleep(WRITE_EVERY_SECONDS)  # Waking for each line would cost more than the line does.
            self._writing = True
            self._write([self._pending.popleft() for _ in range(len(self._pending))])
            self._writing = False

    def _write(self, records: list[logging.LogRecord]) -> None:
        if dropped := self._dropped:
            notice = Event("log lines were dropped, since standard error was not being read", {"lines": dropped})
            records.append(log.makeRecord(log.name, logging.WARNING, "", 0, notice, (), None))
        content = memoryview(b"".join([self._format_line(record, _event_of(record)) for record in records]))
        try:
            while content:  # Not through sys.stderr, whose lock a blocked write would hold at exit.
                content = content[os.write(STDERR, content) :]
            self._dropped -= dropped
        except OSError:
            self._dropped += len(records) - bool(dropped)


def _event_of(record: logging.LogRecord) -> Event:
    if isinstance(record.msg, Event):
        return record.msg
    try:
        message = record.getMessage()
    except Exception:  # A library's bad format string must not end the thread.
        message = str(record.msg)
    return Event(message, {"trace": logging.Formatter().formatException(record.exc_info)} if record.exc_info else {})


def _as_text(record: logging.LogRecord, event: Event) -> bytes:
    line = f"{datetime.fromtimestamp(record.created):%H:%M:%S} {record.levelname.lower():7} {event}\n"
    return line.encode(errors="backslashreplace")


def _as_json(record: logging.LogRecord, event: Event) -> bytes:
    line = {
        "time": datetime.fromtimestamp(record.created, UTC),
        "level": record.levelname.lower(),
        "message": event.message,
        "pid": record.process,
        **event.fields,
    }
    try:
        return orjson.dumps(line) + b"\n"
    except TypeError:  # A file name that is not UTF-8 has lone surrogates.
        return orjson.dumps({name: _escape_surrogates(value) for name, value in line.items()}) + b"\n"


def _escape_surrogates(value: object) -> object:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def log_to_stderr(log_format: str) -> logging.Handler:
    """Sends this process's log to standard error, and returns the handler."""
    handler = BackgroundHandler(as_json=not sys.stderr.isatty() if log_format == "auto" else log_format == "json")
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.logThreads = logging.logMultiprocessing = False  # Each record would look up names that are not shown.
    log.setLevel(logging.INFO)
    return handler
