"""Atomic writes, which either finish or leave nothing behind."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...core.errors import InputError

FOLDER_PREFIX, LOCK_PREFIX = ".staging-", ".highwaynet-lock-"
STAGED_BUNDLE = "bundle"


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yields a hidden temporary folder inside `parent`, from which finished work is renamed into place.

    A file beside it is locked for as long as it exists. The system releases the lock however the process ends, which
    lets a later run clear what a killed one left.
    """
    from filelock import FileLock  # Slow to import, and a server writes nothing.

    parent.mkdir(parents=True, exist_ok=True)
    for lock in parent.glob(f"{LOCK_PREFIX}*"):
        with suppress(OSError), FileLock(lock, timeout=0):  # It may be held, or another user's.
            _remove(parent, lock.name.removeprefix(LOCK_PREFIX))
    for other in parent.glob(f"{FOLDER_PREFIX}*"):  # The first release took no lock.
        key = other.name.removeprefix(FOLDER_PREFIX)
        if not (parent / (LOCK_PREFIX + key)).exists() and list(other.glob("*")) == [
            other / STAGED_BUNDLE
        ]:
            _remove(parent, key)
    with FileLock(parent / (LOCK_PREFIX + (key := secrets.token_hex(8)))):
        try:
            (folder := parent / (FOLDER_PREFIX + key)).mkdir(0o700)
            yield folder
        finally:
            _remove(parent, key)


def _remove(parent: Path, key: str) -> None:
    shutil.rmtree(parent / (FOLDER_PREFIX + key), ignore_errors=True)
    with suppress(OSError):
        (parent / (LOCK_PREFIX + key)).unlink()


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
