"""Finds the line of a user's code that caused an error or a refusal."""

import contextlib
import inspect
import sys
import sysconfig
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any

from ...core.errors import InputError, first_line

DATA_BRANCH = (
    "the model branches on its data{at}, and an export would keep only one branch; compute both and choose with "
    "torch.where, or remove the test"
)
LIBRARY_PATHS = ("site-packages", "dist-packages", "<", sysconfig.get_path("stdlib"))


class UserCodeError(InputError):
    """A user's code raised an error, which is its cause."""


class RefusedOperation(InputError):
    """A user's code did what no export can. `user_code_errors` puts its line in place of the message's `{at}`."""


@contextlib.contextmanager
def user_code_errors(failure: str) -> Iterator[None]:
    """Turns any error in a user's code into an InputError."""
    try:
        yield
    except RefusedOperation as refusal:
        raise InputError(str(refusal).format(at=error_line(refusal))) from None
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError(
            f"{failure}: {type(error).__name__}: {first_line(error)}{error_line(error)}"
        ) from error


def error_line(error: BaseException) -> str:
    """Names the user's last line in an error's traceback, as in ` (at net.py:12)`. It is empty if there is none."""
    own = [
        _place(frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_users(frame)
    ]
    return own[-1] if own else ""


def caller_line() -> str:
    """Names the line that called the function that calls this, if it is the user's."""
    frame, line = next(islice(traceback.walk_stack(inspect.currentframe()), 2, None))
    return _place(frame, line) if _is_users(frame) else ""


def loop_line(run_small: Callable[[], object], run_large: Callable[[], object]) -> str:
    """Names the first of the user's lines that runs more often on a larger input, which is the head of a loop."""
    small = Counter(_lines_run(run_small))
    large = Counter(_lines_run(run_large))
    return next((line for line in large if large[line] > small[line]), "")


def branch_line(run_one: Callable[[], object], run_other: Callable[[], object]) -> str:
    """Names the last of the user's lines that two runs share before they part."""
    last_shared = ""
    for one, other in zip(_lines_run(run_one), _lines_run(run_other), strict=False):
        if one != other:
            return last_shared
        last_shared = one
    return ""


def _lines_run(run: Callable[[], object]) -> list[str]:
    lines = []

    def record(frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            lines.append(_place(frame, frame.f_lineno))
        return record if _is_users(frame) else None

    earlier = sys.gettrace()
    sys.settrace(record)
    try:
        run()
    finally:
        sys.settrace(earlier)
    return lines


def _is_users(frame: FrameType) -> bool:
    if str(frame.f_globals.get("__name__")).startswith("highwaynet."):
        return False
    return not any(path in frame.f_code.co_filename for path in LIBRARY_PATHS)


def _place(frame: FrameType, line: int) -> str:
    return f" (at {Path(frame.f_code.co_filename).name}:{line})"
