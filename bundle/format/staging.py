"""Atomic writes, which either finish or leave nothing behind."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...core.errors import InputError

PREFIX = ".staging-"
LOCK = "highwaynet.lock"
"""Its owner holds a lock on this file in a staging folder. The system releases it however the process ends."""
STAGED_BUNDLE = "bundle"


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yields a hidden temporary folder inside `parent`, from which finished work is renamed into place.

    It first clears those that killed processes left there.
    """
    from filelock import FileLock  # Slow to import, and a server writes nothing.

    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob(f"{PREFIX}*/"):
        with suppress(OSError):  # It is locked, gone, or another user's.
            if _is_ours(other):
                with FileLock(other / LOCK, timeout=0):
                    shutil.rmtree(other)
    folder = tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True)
    with folder as name, FileLock(Path(name, LOCK)):
        yield Path(name)


def _is_ours(folder: Path) -> bool:
    """The first release took no lock. An empty folder is left, since its owner may be about to take one."""
    names = [entry.name for entry in folder.iterdir()]
    return not folder.is_symlink() and (LOCK in names or names == [STAGED_BUNDLE])


@contextmanager
def _durable_file(path: Path) -> Iterator[BinaryIO]:
    """Opens a file, and syncs it at the end. Otherwise a power cut after the rename could leave it empty."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_durably(path: Path, content: bytes) -> None:
    with _durable_file(path) as file:
        file.write(content)


@contextmanager
def staged_file(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` in one rename and keeps its permissions, unless the block raises."""
    with staging_folder(path.parent) as staging:
        with _durable_file(staging / path.name) as file:
            yield file
        if path.exists():
            shutil.copymode(path, staging / path.name)
        (staging / path.name).replace(path)


def replace_file(path: Path, content: bytes) -> None:
    """Replaces a file, so that it always holds all of the old content or all of the new."""
    with staged_file(path) as file:
        file.write(content)


def check_writable(folder: Path) -> None:
    """Raises InputError if the folder cannot be written. It creates nothing, so it can run before slow work."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write into {folder}: {nearest} is a file")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write into {folder}: {nearest} is read-only")
