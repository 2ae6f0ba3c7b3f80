"""A model's folder: its numbered versions, and the pin that makes one of them the default."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...core.errors import InputError, quoted
from .staging import replace_file

VERSION = re.compile(r"[1-9][0-9]*")
ISSUED = ".issued"  # Holds an empty file for each version number ever given out.
PIN = "pinned.txt"  # Not hidden, so that it is copied with the versions.


def version_folders(model_folder: Path) -> list[Path]:
    """Returns a model's version folders, oldest first."""
    found = [
        path for path in model_folder.glob("*") if VERSION.fullmatch(path.name) and path.is_dir()
    ]
    return sorted(found, key=lambda path: int(path.name))


def claim_version(model_folder: Path) -> str:
    """Reserves a number that no version has had, even one that was removed or is being written."""
    issued = model_folder / ISSUED
    issued.mkdir(exist_ok=True)
    while True:
        paths = [*issued.iterdir(), *model_folder.iterdir()]
        used = [int(path.name) for path in paths if VERSION.fullmatch(path.name)]
        version = str(max(used, default=0) + 1)
        try:
            (issued / version).touch(exist_ok=False)
        except FileExistsError:
            continue
        return version


def read_pin(model_folder: Path) -> str | None:
    """Returns the pinned version, which need not exist. Raises InputError for a damaged pin."""
    path = model_folder / PIN
    fix = "write it again with `highway pin`"
    try:
        text = path.read_text("utf-8-sig", "replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise InputError(f"{path} is a link to nothing; {fix}") from None
        return None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); {fix}") from None
    if not VERSION.fullmatch(text):
        raise InputError(f"{path} holds {quoted(text)}, which is not a version number; {fix}")
    return text


def write_pin(model_folder: Path, version: str | None) -> None:
    """Pins a version, or removes the pin."""
    if version is None:
        (model_folder / PIN).unlink(missing_ok=True)
    else:
        replace_file(model_folder / PIN, f"{version}\n".encode())


def default_candidates(
    versions: Iterable[str], pinned: str | None, is_staged: Callable[[str], bool]
) -> Iterator[str]:
    """Yields the versions that may be the default. The first of them that loads is.

    With a pin, that is the pinned version alone: no other is known to have been promoted, even one
    below it. With none, it is each version that is not staged, newest first.
    """
    for version in sorted(versions, key=int, reverse=True):
        if version == pinned or (pinned is None and not is_staged(version)):
            yield version
