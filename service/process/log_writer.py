"""Writing the log to standard error: a line an event, as JSON or as text for a terminal."""

import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache

import orjson

from .. import logs
from ..logs import Event, Fields

STDERR = 2
MAX_PENDING_LINES = 20_000
WRITE_EVERY_SECONDS = 0.05
FLUSH_SECONDS = 1

Line = tuple[float, int, str, Fields]
"""Its time, level, message and fields."""


class BackgroundHandler(logging.Handler):
    """Formats and writes on its own thread. If nobody reads the log, lines are dropped.

    Unlike the standard `QueueHandler`, it takes a line with no LogRecord, and does not wake its
    thread for each.
    """

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._format_lines = _as_json if as_json else _as_text
        self._pending: deque[Line] = deque()
        self._dropped = 0
        self._writing = False
        threading.Thread(target=self._write_forever, name="highway-log", daemon=True).start()

    def add(self, level: int, message: str, fields: Fields) -> None:
        if len(self._pending) < MAX_PENDING_LINES:
            self._pending.append((time.time(), level, message, fields))
        else:
            self._dropped += 1

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {}
            if record.exc_info:
                fields["trace"] = logging.Formatter().formatException(record.exc_info)
            self.add(record.levelno, record.getMessage(), fields)
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """Waits for the pending lines to be written, but only briefly."""
        deadline = time.monotonic() + FLUSH_SECONDS
        while (self._pending or self._writing) and time.monotonic() < deadline:
            time.sleep(WRITE_EVERY_SECONDS / 10)

    def _write_forever(self) -> None:
        while True:
            # Waking for each line would cost more than the line does.
            time.sleep(WRITE_EVERY_SECONDS)
            self._writing = True
            self._write([self._pending.popleft() for _ in range(len(self._pending))])
            self._writing = False

    def _write(self, lines: list[Line]) -> None:
        count = len(lines)
        dropped = self._dropped
        if dropped:
            notice = "log lines were dropped, since standard error was not being read"
            lines.append((time.time(), logging.WARNING, notice, {"lines": dropped}))
        content = memoryview(b"".join(self._format_lines(lines)))
        try:
            # Not through sys.stderr, whose lock a blocked write would hold at exit.
            while content:
                written = os.write(STDERR, content)
                content = content[written:]
            self._dropped -= dropped
        except OSError:
            self._dropped += count


def _as_text(lines: list[Line]) -> Iterator[bytes]:
    for seconds, level, message, fields in lines:
        at = datetime.fromtimestamp(seconds)
        text = f"{at:%H:%M:%S} {_level_name(level):7} {Event(message, fields)}\n"
        yield text.encode(errors="backslashreplace")


def _as_json(lines: list[Line]) -> Iterator[bytes]:
    pid = os.getpid()
    for seconds, level, message, fields in lines:
        at = datetime.fromtimestamp(seconds, UTC)
        line = {"time": at, "level": _level_name(level), "message": message, "pid": pid, **fields}
        try:
            yield orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
        except TypeError:  # A file name that is not UTF-8 has lone surrogates.
            escaped = {name: _escape_surrogates(value) for name, value in line.items()}
            yield orjson.dumps(escaped, option=orjson.OPT_APPEND_NEWLINE)


def _escape_surrogates(value: object) -> object:
    """Spells them out as text, since strict parsers refuse JSON's own escape for one."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return value


@cache
def _level_name(level: int) -> str:
    return logging.getLevelName(level).lower()


def log_to_stderr(log_format: str) -> logging.Handler:
    """Sends this process's log to standard error, and returns the handler."""
    if log_format == "auto":
        log_format = "text" if sys.stderr.isatty() else "json"
    handler = BackgroundHandler(as_json=log_format == "json")
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logs.sink = handler.add
    return handler
