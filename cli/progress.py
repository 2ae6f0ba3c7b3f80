"""Shows a long command's progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .options import print_status

SECONDS_BETWEEN_LINES = 10

ShowProgress = Callable[[str, float], None]
"""Is given what is being done, and the share of it that is finished."""


@contextmanager
def show_progress(*, bar: bool = True) -> Iterator[ShowProgress]:
    """Draws a bar on a terminal. Elsewhere, or without `bar`, it prints a line now and then, and none in short runs."""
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
        if (now := time.monotonic()) - printed_at >= SECONDS_BETWEEN_LINES:
            printed_at = now
            print_status(f"{note}: {share:.0%}")

    return show
