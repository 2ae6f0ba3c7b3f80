"""A private file of lines, to which several processes append."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

OWNER_ONLY = 0o600


def append_lines(path: Path, content: bytes) -> None:
    """Appends all of the lines, or else raises OSError and appends none.

    The file is opened each time, so that it may be rotated or deleted at any moment.
    """
    with _locked(path) as descriptor:
        size = os.fstat(descriptor).st_size
        # A process that was killed may have left half a line.
        if content and size and os.pread(descriptor, 1, size - 1) != b"\n":
            content = b"\n" + content
        unwritten = memoryview(content)
        try:
            while unwritten:
                written = os.write(descriptor, unwritten)
                unwritten = unwritten[written:]
        except OSError:
            os.ftruncate(descriptor, size)
            raise


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[int]:
    """Opens the file, makes it private, and waits until no other process is appending."""
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, OWNER_ONLY)
    try:
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISREG(mode):
            raise OSError(0, "It is a pipe or a device, and no ordinary file")
        if stat.S_IMODE(mode) != OWNER_ONLY:
            os.fchmod(descriptor, OWNER_ONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
