"""Scanning the served folder."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from ..bundle.format.store import MANIFEST, is_version_folder, name_and_version
from ..bundle.format.versions import PIN, VERSION, version_folders
from ..core.errors import quoted

Fingerprint = tuple[tuple[str | int, ...], ...]


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    versions: dict[str, Path]
    """By number, newest first."""
    warnings: list[str]
    """Of bundles in it that are not named by a version number, and so are not served."""


def find_models(served: Path) -> dict[str, ModelFolder]:
    """Finds each model that has a bundle. `served` is a version, a model, or a folder of models."""
    if is_version_folder(served):
        name, version = name_and_version(served)
        return {_as_text(name): ModelFolder(served, {version: served}, [])}
    numbered = version_folders(served)
    # Folders with numbers for names are models, and no versions, if they hold versions themselves.
    if numbered and not any(map(version_folders, numbered)):
        name, _ = name_and_version(numbered[0])
        return {_as_text(name): _scan(served)}
    found = {}
    for path in sorted(served.glob("[!.]*/")):
        with contextlib.suppress(PermissionError):  # A volume's lost+found, for one.
            model = _scan(path)
            if model.versions or model.warnings:
                found[_as_text(path.name)] = model
    return found


def _scan(model: Path) -> ModelFolder:
    if is_version_folder(model):
        _, version = name_and_version(model)
        return ModelFolder(model, {version: model}, [])
    bundles = sorted(manifest.parent.name for manifest in model.glob(f"[!.]*/{MANIFEST}"))
    warnings = [
        f"the folder {quoted(_as_text(name))} is not served; "
        "name a version with a number, such as 4"
        for name in bundles
        if not VERSION.fullmatch(name)
    ]
    versions = {name_and_version(path)[1]: path for path in reversed(version_folders(model))}
    return ModelFolder(model, versions, warnings)


def identity(folder: Path) -> tuple[int, int] | None:
    """Returns a value that changes when the folder is unmounted, or another takes its place."""
    try:
        status = folder.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def fingerprint(version_folder: Path) -> Fingerprint:
    """Returns a value that changes whenever one of the folder's files does."""
    entries = []
    for path in sorted(version_folder.glob("*")):
        with contextlib.suppress(OSError):  # It is being replaced, which the next poll will show.
            stat = path.stat()
            entry = path.name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            entries.append(entry)
    return tuple(entries)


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
