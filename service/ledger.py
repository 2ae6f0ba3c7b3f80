"""Counting and logging replies, many at a time: one loop over them costs far less than a detour from each."""

import logging
from typing import NamedTuple

from .logs import Events, log
from .metrics import Metrics

QUIET_ROUTES = frozenset({"live", "ready", "metrics"})


class Entry(NamedTuple):
    time: float
    request_id: bytes
    method: str
    path: str
    route: str
    model: str
    status: int
    seconds: float


class Ledger:
    def __init__(self, metrics: Metrics, access_log: bool) -> None:
        self._metrics, self._access_log = metrics, access_log
        self.entries: list[Entry] = []

    def flush(self) -> None:
        entries, self.entries = self.entries, []
        for entry in entries:
            self._metrics.count_reply(entry.route, entry.model, entry.status, entry.seconds)
        _log(logging.WARNING, [entry for entry in entries if entry.status >= 500])
        if self._access_log:
            _log(logging.INFO, [entry for entry in entries if entry.status < 500 and entry.route not in QUIET_ROUTES])


def _log(level: int, entries: list[Entry]) -> None:
    lines = [
        (time, {"request_id": id_.decode(), "method": method, "path": path, "status": status, "ms": round(s * 1e3, 2)})
        for time, id_, method, path, _, _, status, s in entries
    ]
    if lines:
        log.log(level, Events("request", lines))
