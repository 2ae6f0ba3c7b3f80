"""Writing that either finishes or leaves no trace."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core.errors import InputError


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder inside `parent`, from which finished work is renamed into place."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=parent) as folder:
        yield Path(folder)


def write_durably(path: Path, content: bytes) -> None:
    """Reach the disk before the rename does, or a power cut could leave a whole name on an empty file."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    """In one rename, so that `path` always holds either all of the old content or all of the new."""
    with staging_folder(path.parent) as staging:
        write_durably(staging / path.name, content)
        (staging / path.name).replace(path)


def check_writable(folder: Path) -> None:
    """Refuse a bad destination before the slow work, and without creating anything."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write into {folder}: {nearest} is a file")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write into {folder}: {nearest} is read-only")
