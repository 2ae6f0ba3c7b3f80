"""`highway serve`."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from .listener import address_of, listen, stop_handshakes
from .logs import event, log_to_stderr
from .server import Server
from .settings import Settings
from .workers import Supervisor


def serve(path: Path, settings: Settings, on_ready: Callable[[str], None] = lambda url: None) -> None:
    """Serve until a signal. Raises InputError or CheckError if there is nothing that can be served."""
    log_to_stderr(settings.log_format)
    with listen(settings.host, settings.port) as listener:
        url = address_of(listener)

        def drain() -> None:
            timer = threading.Timer(settings.drain_seconds, stop_handshakes, (listener,))
            timer.daemon = True
            timer.start()

        def ready() -> None:
            event(logging.INFO, "serving", url=url)
            on_ready(url)

        (Server if settings.workers == 1 else Supervisor)(path, settings, drain).serve_on(listener, ready)
    event(logging.INFO, "stopped")
