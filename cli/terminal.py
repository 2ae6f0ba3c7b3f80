"""What commands show beside their results: status lines, progress, and escaped text."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from typing import Any, TextIO, cast

from ..core.errors import printable

SECONDS_BETWEEN_LINES = 10

ShowProgress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is finished."""


def print_status(message: str) -> None:
    """Prints to standard error, so that standard output holds only the result."""
    print(printable(message), file=sys.stderr, flush=True)


def announce_device(request: str) -> None:
    """Says which device `auto` stands for. Raises InputError if the one asked for is unusable."""
    from ..bundle.runtime.devices import choose_device

    device = choose_device(request)
    if request == "auto":
        print_status(f"Running on {device}: {device.reason}")


@contextmanager
def show_progress(*, bar: bool = True) -> Iterator[ShowProgress]:
    """Draws a bar on a terminal. Elsewhere, or without `bar`, it prints a line now and then."""
    if not (bar and sys.stderr.isatty()):
        yield _line_printer()
        return
    from rich.console import Console
    from rich.progress import Progress

    # By default rich would send standard output to the bar's console.
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=1)
        yield lambda note, share: progress.update(task, description=note, completed=share)


def _line_printer() -> ShowProgress:
    printed_at = time.monotonic()

    def show(note: str, share: float) -> None:
        nonlocal printed_at
        now = time.monotonic()
        if now - printed_at >= SECONDS_BETWEEN_LINES:
            printed_at = now
            print_status(f"{note}: {share:.0%}")

    return show


class _EscapedOutput:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def escaping_output(command: Callable[..., None]) -> Callable[..., None]:
    """Escapes the control characters, as in a label, that a command prints to a terminal.

    A pipe or a file gets the text as it is.
    """

    @wraps(command)
    def run(**arguments: Any) -> None:
        output = sys.stdout
        if output.isatty():
            output = cast(TextIO, _EscapedOutput(output))
        with redirect_stdout(output):
            command(**arguments)

    return run
