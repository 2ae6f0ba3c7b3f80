"""Finds the line of a user's code that caused an error or a refusal."""

import contextlib
import inspect
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from ...core.errors import InputError, first_line

DATA_BRANCH = (
    "the model branches on its data{at}, and an export would keep only one branch; compute both "
    "and choose with torch.where, or remove the test. Rows that an assert stopped then get an "
    "answer"
)
LIBRARY_PATHS = ("site-packages", "dist-packages", "<", sysconfig.get_path("stdlib"))


class UserCodeError(InputError):
    """A user's code raised an error, which is its cause."""


class RefusedOperation(InputError):
    """A user's code did what no export can. `user_code_errors` fills in the message's `{at}`."""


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
        cause = f"{type(error).__name__}: {first_line(error)}{error_line(error)}"
        raise UserCodeError(f"{failure}: {cause}") from error


def error_line(error: BaseException) -> str:
    """Names the user's last line in an error's traceback. It is empty if there is none."""
    lines = [user_line(frame, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    return next(filter(None, reversed(lines)), "")


def calling_line() -> str:
    """Returns the `user_line` that called the function which calls this.

    No frame refers to itself here. One that did would keep its callers' tensors alive, which
    changes what PyTorch exports.
    """
    frame = inspect.currentframe()
    for _ in range(2):
        frame = frame and frame.f_back
    # The truth of a size is tested inside PyTorch, one frame below the line that asks for it.
    if frame and frame.f_code.co_name == "__bool__":
        frame = frame.f_back
    return user_line(frame, frame.f_lineno) if frame else ""


def user_line(frame: FrameType, number: int) -> str:
    """Names a line, as in ` (at net.py:12)`. It is empty for a library's line, or one of ours."""
    file = frame.f_code.co_filename
    is_ours = str(frame.f_globals.get("__name__")).startswith("highwaynet.")
    if is_ours or any(path in file for path in LIBRARY_PATHS):
        return ""
    return f" (at {Path(file).name}:{number})"
