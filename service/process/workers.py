"""Several serving processes on one socket."""

import logging
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType

from ...core.errors import CheckError, InputError
from ..logs import log_event
from ..settings import Settings
from ..state import Service
from .log_writer import log_to_stderr
from .server import Server
from .shared_state import SharedState, SupervisorLink

RESTART_SECONDS = 0.5  # So that a worker that cannot start does not take a core in trying.


class Supervisor:
    """Starts the workers, replaces any that dies, and passes signals on."""

    def __init__(self, path: Path, settings: Settings, on_drain: Callable[[], None]) -> None:
        self._path = path
        self._settings = settings
        self._on_drain = on_drain
        self._workers: list[BaseProcess] = []
        self._shared = SharedState()
        self._stopping = False
        self._awaited: frozenset[str] | None = None
        """The models that the first workers could not serve. A later worker awaits no others."""

    def serve_on(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        try:
            pipes = [self._start(listener) for _ in range(self._settings.workers)]
            self._awaited = frozenset().union(*map(self._wait_for_start, pipes))
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._stop)
            on_ready()
            self._replace_dead_workers(listener)
        finally:
            for worker in self._workers:
                worker.terminate()  # One that is already stopping ignores this.
            listener.close()
            for worker in self._workers:
                worker.join()

    def _start(self, listener: socket.socket) -> Connection:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        pipe, workers_end = context.Pipe()
        with workers_end:
            arguments = self._path, self._settings, self._awaited, listener, workers_end
            worker = context.Process(target=_work, args=arguments)
            worker.start()
        self._workers.append(worker)
        return pipe

    def _wait_for_start(self, pipe: Connection) -> frozenset[str]:
        """Returns the models that the worker's readiness waits for."""
        try:
            outcome: frozenset[str] | Exception = pipe.recv()
        except EOFError:
            outcome = CheckError("a worker died while starting; check the memory limit")
        if isinstance(outcome, Exception):
            pipe.close()
            raise outcome
        self._shared.serve(pipe)
        return outcome

    def _replace_dead_workers(self, listener: socket.socket) -> None:
        while self._workers:
            wait([worker.sentinel for worker in self._workers])
            dead = [worker for worker in self._workers if not worker.is_alive()]
            for worker in dead:
                self._workers.remove(worker)
                if not self._stopping:
                    self._replace(worker, listener)

    def _replace(self, dead: BaseProcess, listener: socket.socket) -> None:
        message = "a worker died; replacing it"
        log_event(logging.ERROR, message, worker=dead.pid, exit_code=dead.exitcode)
        time.sleep(RESTART_SECONDS)
        if self._stopping:
            return
        pipe = self._start(listener)
        if self._stopping:  # The signal came before this worker could be told of it.
            self._workers[-1].terminate()
        try:
            self._wait_for_start(pipe)
        except (InputError, CheckError) as error:
            log_event(logging.ERROR, "a worker failed to start", reason=str(error))

    def _stop(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGTERM and not self._stopping:
            self._on_drain()
        self._stopping = True
        for worker in self._workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)


def _work(
    path: Path,
    settings: Settings,
    awaited: frozenset[str] | None,
    listener: socket.socket,
    pipe: Connection,
) -> None:
    # Otherwise Ctrl-C comes from the terminal too, and a second one forces an exit.
    if hasattr(os, "setpgrp"):
        os.setpgrp()
    log_handler = log_to_stderr(settings.log_format)
    try:
        service = Service(path, settings, awaited)
    except (InputError, CheckError) as error:
        pipe.send(error)
        return
    finally:
        log_handler.flush()

    def report_ready() -> None:
        pipe.send(service.repository.awaited)
        SupervisorLink(pipe, service).start()

    Server(service).serve_on(listener, report_ready)
