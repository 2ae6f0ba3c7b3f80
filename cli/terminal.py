"""Keeps a terminal from acting on control characters in a label, a column's name or a cell."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from typing import Any, TextIO, cast

from ..core.errors import printable


class _EscapedOutput:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def escaping_output(command: Callable[..., None]) -> Callable[..., None]:
    """Escapes what a command prints to a terminal. A pipe or a file gets the text as it is."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        with redirect_stdout(
            cast(TextIO, _EscapedOutput(sys.stdout)) if sys.stdout.isatty() else sys.stdout
        ):
            command(**arguments)

    return run
