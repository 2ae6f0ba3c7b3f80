"""The error for a user's mistake, which every other package raises too."""


class InputError(ValueError):
    """Bad usage or bad input. The message says what was wrong, where, and what to do."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
