"""Several serving processes on one socket. They share nothing else but the folder and their counts."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType

from ..core.errors import CheckError, InputError
from .logs import event, log_to_stderr
from .metrics import SHARED_FOLDER
from .server import Server
from .settings import Settings

RESTART_SECONDS = 0.5  # So that a worker that cannot start does not take a core in trying.


class Supervisor:
    """Starts the workers, replaces any that dies, and passes signals on."""

    def __init__(self, path: Path, settings: Settings, on_drain: Callable[[], None]) -> None:
        self._path, self._settings, self._on_drain = path, settings, on_drain
        self._workers: list[BaseProcess] = []
        self._stopping = False

    def serve_on(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        with tempfile.TemporaryDirectory(prefix="highway-metrics-") as folder:
            os.environ[SHARED_FOLDER] = folder
            try:
                for outcome in [self._start(listener) for _ in range(self._settings.workers)]:
                    self._wait_for_start(outcome)
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, self._stop)
                on_ready()
                self._keep_alive(listener)
            finally:
                for worker in self._workers:
                    worker.terminate()  # One that is already stopping ignores this.
                listener.close()
                for worker in self._workers:
                    worker.join()

    def _start(self, listener: socket.socket) -> Connection:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        outcome, report = context.Pipe(duplex=False)
        with report:
            worker = context.Process(target=_work, args=(self._path, self._settings, listener, report))
            worker.start()
        self._workers.append(worker)
        return outcome

    @staticmethod
    def _wait_for_start(outcome: Connection) -> None:
        with outcome:
            try:
                error = outcome.recv()
            except EOFError:
                raise CheckError("a worker died while starting; check the memory limit") from None
        if error:
            raise error

    def _keep_alive(self, listener: socket.socket) -> None:
        while self._workers:
            wait([worker.sentinel for worker in self._workers])
            for worker in [worker for worker in self._workers if not worker.is_alive()]:
                self._workers.remove(worker)
                if not self._stopping:
                    event(logging.ERROR, "a worker died; replacing it", worker=worker.pid, exit_code=worker.exitcode)
                    time.sleep(RESTART_SECONDS)
                if not self._stopping:
                    self._replace(listener)

    def _replace(self, listener: socket.socket) -> None:
        outcome = self._start(listener)
        if self._stopping:  # The signal came before this worker could be told of it.
            self._workers[-1].terminate()
        try:
            self._wait_for_start(outcome)
        except (InputError, CheckError) as error:
            event(logging.ERROR, "a worker failed to start", reason=str(error))

    def _stop(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGTERM and not self._stopping:
            self._on_drain()
        self._stopping = True
        for worker in self._workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)


def _work(path: Path, settings: Settings, listener: socket.socket, report: Connection) -> None:
    if hasattr(os, "setpgrp"):  # Or Ctrl-C would come twice, from the terminal and the supervisor, and mean "now".
        os.setpgrp()
    log_to_stderr(settings.log_format)
    threading.Thread(target=_leave_with_supervisor, daemon=True).start()
    try:
        server = Server(path, settings)
    except (InputError, CheckError) as error:
        report.send(error)
    else:
        server.serve_on(listener, on_ready=lambda: report.send(None))


def _leave_with_supervisor() -> None:
    """A worker whose supervisor was killed would otherwise hold the port for ever."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        signal.raise_signal(signal.SIGTERM)
