"""Several serving processes on one socket."""

import logging
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType

from ...core.errors import CheckError, InputError
from ..logs import log_event
from ..settings import Settings
from ..state import Service
from ..tracing import start_tracing
from .log_writer import log_to_stderr
from .restart import exit_at_once, start_limit
from .server import Server
from .shared_state import SharedState, SupervisorLink

CHECK_SECONDS = 0.1
# The wait before a replacement starts. It doubles each time that one cannot.
RESTART_SECONDS = 0.5
MAX_RESTART_SECONDS = 30.0


@dataclass
class Slot:
    """The place of one worker, and of those that replace it."""

    process: BaseProcess | None = None
    starting: Connection | None = None
    """The worker's pipe, until it has said whether it started."""
    error: Exception | None = None
    """Why the last worker here could not start."""
    delay: float = RESTART_SECONDS
    start_at: float = 0.0


class Supervisor:
    """Starts the workers, replaces any that exits, and passes signals on."""

    def __init__(self, path: Path, settings: Settings, on_drain: Callable[[], None]) -> None:
        self._path = path
        self._settings = settings
        self._on_drain = on_drain
        self._slots = [Slot() for _ in range(settings.workers)]
        self._shared = SharedState()
        self._stopping = False
        self._awaited: frozenset[str] = frozenset()
        """The models that a worker could not serve as it started. A later one awaits no others."""

    def serve_on(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        """Raises if a worker cannot start at first, or later if none is left and none can."""
        try:
            for slot in self._slots:
                self._start(slot, listener, awaited=None)
            for slot in self._slots:
                self._wait_for_start(slot)
                if slot.error:
                    raise slot.error
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._stop)
            on_ready()
            self._supervise(listener)
        finally:
            for worker in self._workers():
                worker.terminate()  # One that is already stopping ignores this.
            listener.close()
            for worker in self._workers():
                worker.join()

    def _workers(self) -> list[BaseProcess]:
        return [slot.process for slot in self._slots if slot.process]

    def _start(self, slot: Slot, listener: socket.socket, awaited: frozenset[str] | None) -> None:
        """Only a replacement has `awaited`."""
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        slot.starting, workers_end = context.Pipe()
        with workers_end:
            arguments = self._path, self._settings, listener, workers_end, awaited
            worker = context.Process(target=_work, args=arguments)
            worker.start()
        slot.process = worker
        if self._stopping:  # The signal came before this worker could be told of it.
            worker.terminate()

    def _wait_for_start(self, slot: Slot) -> None:
        pipe = slot.starting
        assert pipe
        try:
            outcome: frozenset[str] | Exception = pipe.recv()
        except EOFError:
            outcome = CheckError(
                "a worker died or hung while starting; check the memory limit and the device"
            )
        slot.starting = None
        if isinstance(outcome, Exception):
            slot.error = outcome
            pipe.close()
        else:
            slot.error = None
            self._awaited |= outcome
            self._shared.serve(pipe)

    def _supervise(self, listener: socket.socket) -> None:
        """Waits for no one worker, so that several are replaced at once."""
        while self._workers() or not self._stopping:
            wait([worker.sentinel for worker in self._workers()], CHECK_SECONDS)
            for slot in self._slots:
                self._tend(slot, listener)
            # The socket would go on taking connections that nothing answers.
            if not self._stopping and all(slot.error for slot in self._slots):
                raise CheckError(f"no worker is left, and none can start: {self._slots[0].error}")

    def _tend(self, slot: Slot, listener: socket.socket) -> None:
        if not slot.process:
            if not self._stopping and time.monotonic() >= slot.start_at:
                self._start(slot, listener, self._awaited)
        elif slot.starting:
            if slot.starting.poll():
                self._wait_for_start(slot)
        elif not slot.process.is_alive():
            if not self._stopping:
                _schedule_replacement(slot, slot.process)
            slot.process = None

    def _stop(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGTERM and not self._stopping:
            self._on_drain()
        self._stopping = True
        for slot in self._slots:
            worker = slot.process
            if worker and worker.pid and worker.is_alive():
                # Python acts on SIGINT only between calls, and a load may be hung in one.
                os.kill(worker.pid, signal.SIGTERM if slot.starting else number)


def _schedule_replacement(slot: Slot, dead: BaseProcess) -> None:
    if slot.error:
        slot.delay = min(2 * slot.delay, MAX_RESTART_SECONDS)
        message = "a worker failed to start"
        log_event(logging.ERROR, message, reason=str(slot.error), retry_seconds=slot.delay)
    else:
        slot.delay = RESTART_SECONDS
        message = "a worker died; replacing it"
        log_event(logging.ERROR, message, worker=dead.pid, exit_code=dead.exitcode)
    slot.start_at = time.monotonic() + slot.delay


def _work(
    path: Path,
    settings: Settings,
    listener: socket.socket,
    pipe: Connection,
    awaited: frozenset[str] | None,
) -> None:
    # Otherwise Ctrl-C comes from the terminal too, and a second one forces an exit.
    if hasattr(os, "setpgrp"):
        os.setpgrp()
    log_handler = log_to_stderr(settings.log_format)
    try:
        start_tracing()
        with start_limit(is_replacement=awaited is not None):
            service = Service(path, settings, awaited)
    except (InputError, CheckError) as error:
        log_handler.flush()
        pipe.send(error)
        exit_at_once()
    log_handler.flush()

    def report_ready() -> None:
        pipe.send(service.repository.awaited)
        SupervisorLink(pipe, service).start()

    Server(service).serve_on(listener, report_ready)
