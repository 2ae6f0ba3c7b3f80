"""Reads the lines of a text file, which may be gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

from ....core.errors import InputError, InputTooLarge, first_line, quoted
from .grid import SizeLimit

MAX_LINE_CHARACTERS = 2**24


def unpacked_size(path: Path) -> int:
    """Returns the size of the text in bytes. A gzipped file is checked against its limit, in constant memory."""
    with _open(path) as file:
        if not isinstance(file, gzip.GzipFile):
            return path.stat().st_size
        limit = SizeLimit(path)
        while file.read(2**20):
            limit.check(file.tell())
        return file.tell()


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Yields each line with its line break."""
    problem = f"{path} is not {encoding or 'UTF-8'} text"
    fix = "save it as CSV UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    if encoding == "utf-16":
        fix += " (utf-16-le, if it has no byte order mark)"
    try:
        with (
            _open(path) as content,
            io.TextIOWrapper(content, encoding or "utf-8-sig", newline="") as file,
        ):
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputTooLarge(
                        f"{path}, line {number} is past the limit of {len(line):,} characters"
                    )
                if "\0" in line.rstrip("\0"):
                    raise InputError(
                        f"{problem}, or line {number} has a stray NUL character; {fix}"
                    )
                # Only the last line can end in anything but a line break.
                if text := line.lstrip("\ufeff").rstrip("\0\x1a"):
                    yield text
    except UnicodeError:
        raise InputError(f"{problem}; {fix}") from None
    except LookupError:
        raise InputError(f"there is no text encoding named {quoted(encoding)}") from None


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except gzip.BadGzipFile as error:
        raise InputError(
            f"{path} cannot be unpacked ({first_line(error)}); if it is plain text, drop .gz"
        ) from None
    except (EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}); copy or download it again"
        ) from None
