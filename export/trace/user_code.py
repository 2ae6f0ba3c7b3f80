"""Reports an error in a user's code by the line that caused it."""

import contextlib
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...core.errors import InputError, first_line

DATA_BRANCH = (
    "the model branches on its data{at}, and an export would keep only one branch; compute both and choose with "
    "torch.where, or remove the test"
)
LIBRARY_PATHS = ("site-packages", "<", str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"))


def user_line(frames: Iterable[traceback.FrameSummary] | None = None) -> str:
    """Names the last line run outside a library, as in ` (at net.py:12)`. By default it looks at the current stack."""
    own = [f for f in frames or traceback.extract_stack() if not any(path in f.filename for path in LIBRARY_PATHS)]
    return f" (at {Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""


class UserCodeError(InputError):
    """A user's code raised an error, which is its cause."""


@contextlib.contextmanager
def user_code_errors(failure: str) -> Iterator[None]:
    """Turns any error in a user's code into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        at = user_line(traceback.extract_tb(error.__traceback__))
        raise UserCodeError(f"{failure}: {type(error).__name__}: {first_line(error)}{at}") from error
