"""Ending a process that has failed, and starting a server again in its place."""

import contextlib
import faulthandler
import json
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from ..repository import Repository
from .log_writer import STDERR

FAILED = 1
# As long as the startup probe in deploy/kubernetes allows.
START_SECONDS = 300
INHERITANCE_VARIABLE = "_HIGHWAY_INHERITANCE"


class Inheritance(NamedTuple):
    """What a server leaves to the one that is started in its place."""

    listener: socket.socket
    awaited: frozenset[str]
    """The models that its readiness was waiting for."""


def exit_at_once() -> NoReturn:
    """Exits with no finalizers, which may wait for a hung thread or crash on a dead device."""
    logging.shutdown()
    os._exit(FAILED)


def restart(
    listener: socket.socket, repository: Repository, is_stopping: Callable[[], bool]
) -> None:
    """Runs this process's command again in its place, which ends every thread, hung or not.

    The socket stays open, so new connections wait for the models to load. Returns only if a signal
    has come to stop the server.
    """
    logging.shutdown()
    # Before the last look, since a signal that was caught after it would be lost.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    if is_stopping():
        return
    _close_files_on_exec()
    listener.set_inheritable(True)
    inheritance = json.dumps([listener.fileno(), sorted(repository.awaited)])
    variables = os.environ | {INHERITANCE_VARIABLE: inheritance}
    if repository.default in repository.models:
        variables["HIGHWAY_DEFAULT_MODEL"] = repository.default
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


def _close_files_on_exec() -> None:
    """A native library's files may outlast an exec, and a device's file may hold its memory."""
    for path in Path("/dev/fd").iterdir():
        descriptor = int(path.name)
        if descriptor > STDERR:
            with contextlib.suppress(OSError):  # It has been closed since.
                os.set_inheritable(descriptor, False)


def take_inheritance() -> Inheritance | None:
    """Returns what `restart` left, if this process comes from it."""
    text = os.environ.pop(INHERITANCE_VARIABLE, None)
    if text is None:
        return None
    descriptor, awaited = json.loads(text)
    listener = socket.socket(fileno=descriptor)
    listener.set_inheritable(False)
    return Inheritance(listener, frozenset(awaited))


@contextlib.contextmanager
def start_limit(*, is_replacement: bool) -> Iterator[None]:
    """Ends a replacement that hangs as it loads, as on a dead device, and prints where it hung."""
    if is_replacement:
        # Unlike a timer, this works while native code holds the GIL.
        faulthandler.dump_traceback_later(START_SECONDS, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
