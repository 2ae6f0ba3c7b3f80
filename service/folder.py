"""Scanning the served folder."""

import contextlib
import os
import time
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

from ..bundle.format.store import MANIFEST, is_version_folder, name_and_version, read_manifest
from ..bundle.format.versions import PIN, VERSION, read_pin, version_folders
from ..core.errors import InputError, quoted

Fingerprint = tuple[tuple[str | int, ...], ...]


@dataclass(frozen=True)
class VersionFolder:
    """Its files are looked at only on demand, since most old versions are of no interest."""

    path: Path

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """A value that differs from the last scan's if one of the files has changed."""
        entries = []
        for path in sorted(self.path.glob("*")):
            # It is being replaced, which the next poll will show.
            with contextlib.suppress(OSError):
                stat = path.stat()
                entry = path.name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                entries.append(entry)
        return tuple(entries)

    @property
    def is_staged(self) -> bool:
        try:
            return _read_is_staged(self.path, self.fingerprint)
        except InputError:  # Loading it will report this.
            return False


@lru_cache(maxsize=1024)
def _read_is_staged(version_folder: Path, fingerprint: Fingerprint) -> bool:
    """The fingerprint is for the cache's key."""
    return bool(read_manifest(version_folder).staged)


@dataclass(frozen=True)
class ModelFolder:
    """What one scan found."""

    path: Path
    versions: dict[str, VersionFolder]
    """By number, newest first."""
    is_version: bool = False
    """Whether it is one version's own folder, which is served even if it is staged."""
    pinned: str | None = None
    pin_damage: str | None = None
    """Why its pin cannot be read, if that is so."""
    warnings: tuple[str, ...] = ()
    """Of bundles in it that are not named by a version number, and so are not served."""
    scanned_at: float = field(default_factory=time.monotonic)


def find_models(served: Path) -> dict[str, ModelFolder]:
    """Finds each model that has a bundle. `served` is a version, a model, or a folder of models."""
    if is_version_folder(served):
        name, _ = name_and_version(served)
        return {_as_text(name): _scan(served, served)}
    numbered = version_folders(served)
    # Folders with numbers for names are models, and no versions, if they hold versions themselves.
    if numbered and not any(map(version_folders, numbered)):
        name, _ = name_and_version(numbered[0])
        return {_as_text(name): _scan(served, served)}
    found = {}
    for path in sorted(served.glob("[!.]*/")):
        with contextlib.suppress(PermissionError):  # A volume's lost+found, for one.
            model = _scan(path, served)
            if model.versions or model.warnings:
                found[_as_text(path.name)] = model
    return found


def _scan(model: Path, served: Path) -> ModelFolder:
    if is_version_folder(model):
        _, version = name_and_version(model)
        return ModelFolder(model, {version: VersionFolder(model)}, is_version=True)
    bundles = sorted(manifest.parent.name for manifest in model.glob(f"[!.]*/{MANIFEST}"))
    warnings = [
        f"the folder {quoted(_as_text(name))} is not served; "
        "name a version with a number, such as 4"
        for name in bundles
        if not VERSION.fullmatch(name)
    ]
    versions = {path.name: VersionFolder(path) for path in reversed(version_folders(model))}
    folder = ModelFolder(model, versions, warnings=tuple(warnings))
    # The pin is read last, so that no version is seen without a pin that was written before it.
    try:
        return replace(folder, pinned=read_pin(model))
    except InputError as error:
        return replace(folder, pin_damage=without_location(error, served))


def identity(folder: Path) -> tuple[int, int] | None:
    """Returns a value that changes when the folder is unmounted, or another takes its place."""
    try:
        status = folder.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def was_deleted(model: Path) -> bool:
    """Returns whether a model's folder is gone or empty, and not unreadable or a broken link."""
    try:
        return is_empty(model)
    except FileNotFoundError:
        return not model.is_symlink()
    except OSError:
        return False


def is_empty(folder: Path) -> bool:
    return all(path.name.startswith((".", "lost+found", PIN)) for path in folder.iterdir())


def without_location(error: Exception, served: Path) -> str:
    """Returns an error's message without the served folder's place, which no client need know."""
    message = str(error)
    if served.parent.name:
        message = message.replace(f"{served.parent}{os.sep}", "")
    return _as_text(message)


def _as_text(name: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, which JSON cannot hold."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
