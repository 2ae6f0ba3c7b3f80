"""`highway serve`."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from ..logs import log_event
from ..settings import Settings
from ..state import Service
from ..tracing import start_tracing
from .listener import listen, raise_open_file_limit, stop_handshakes, url_of
from .log_writer import log_to_stderr
from .restart import start_limit, take_inheritance
from .server import Server
from .workers import Supervisor


def serve(
    path: Path, settings: Settings, on_ready: Callable[[str], None] = lambda url: None
) -> None:
    """Serves until a signal. Raises InputError or CheckError if nothing can be served."""
    log_handler = log_to_stderr(settings.log_format)
    start_tracing()
    raise_open_file_limit()
    inheritance = take_inheritance()
    awaited = None
    if inheritance:
        listener, awaited = inheritance
    else:
        listener = listen(settings.host, settings.port, settings.body_timeout)
    with listener:
        url = url_of(listener)

        def drain() -> None:
            timer = threading.Timer(settings.drain_seconds, stop_handshakes, (listener,))
            timer.daemon = True
            timer.start()

        def ready() -> None:
            log_event(logging.INFO, "serving", url=url)
            log_handler.flush()
            on_ready(url)

        try:
            if settings.workers == 1:
                with start_limit(is_replacement=inheritance is not None):
                    service = Service(path, settings, awaited)
                Server(service, drain, restarts_itself=True).serve_on(listener, ready)
            else:
                Supervisor(path, settings, drain).serve_on(listener, ready)
            log_event(logging.INFO, "stopped")
        finally:
            log_handler.flush()  # So that an error's message comes last.
