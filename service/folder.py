"""Scanning the served folder."""

import contextlib
import os
import time
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ..bundle.format.store import (
    MANIFEST,
    Bundle,
    is_version_folder,
    name_and_version,
    named_folder,
    read_bundle,
    read_manifest,
)
from ..bundle.format.versions import PIN, VERSION, read_pin, version_folders
from ..core.errors import InputError, quoted

Fingerprint = tuple[tuple[str | int, ...], ...]

NO_STORED_VERSION = (
    "the bundle is served as version 1, since it is too old to have stored its own number; "
    "export it again, or mount it in a folder that is named by its number"
)


@dataclass(frozen=True)
class VersionFolder:
    """Its files are looked at only on demand, since most old versions are of no interest."""

    path: Path
    model: str
    version: str
    is_numbered_by_manifest: bool = False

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
    def summary(self) -> "Summary | None":
        """None if the manifest is damaged, which loading it will report."""
        try:
            return _read_summary(self.path, self.fingerprint)
        except InputError:
            return None

    @property
    def is_staged(self) -> bool:
        summary = self.summary
        return summary is not None and summary.is_staged

    def read(self) -> Bundle:
        """Returns the bundle, under the name and the version that it is served as."""
        bundle = read_bundle(self.path)
        stored_version = bundle.manifest.exported_version or self.version
        if self.is_numbered_by_manifest and stored_version != self.version:
            raise InputError(f"{self.path} was replaced while it was being read")
        return replace(bundle, name=self.model, version=self.version)


class Summary(NamedTuple):
    """What a scan needs of a manifest."""

    is_staged: bool
    exported_version: str | None


@lru_cache(maxsize=1024)
def _read_summary(version_folder: Path, fingerprint: Fingerprint) -> Summary:
    """The fingerprint is for the cache's key."""
    manifest = read_manifest(version_folder)
    return Summary(bool(manifest.staged), manifest.exported_version)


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
    """Of bundles in it that have no version number."""
    scanned_at: float = field(default_factory=time.monotonic)


def find_models(served: Path, given_name: str | None) -> dict[str, ModelFolder]:
    """Finds each model that has a bundle. `served` is a version, a model, or a folder of models.

    Only a version or a model can be given a name.
    """
    if given_name and _has_lost_its_number(served):
        return {given_name: _scan_unnumbered_version(served, given_name)}
    name = given_name or _name_of_lone_model(served)
    if name:
        return {name: _scan(served, name, served)}
    found = {}
    for path in sorted(served.glob("[!.]*/")):
        with contextlib.suppress(PermissionError):  # A volume's lost+found, for one.
            name = _as_text(path.name)
            model = _scan(path, name, served)
            if model.versions or model.warnings:
                found[name] = model
    return found


def _name_of_lone_model(served: Path) -> str | None:
    """Returns None unless `served` is a version or a model."""
    numbered = version_folders(served)
    if is_version_folder(served):
        name, _ = name_and_version(served)
    # Folders with numbers for names are models, and no versions, if they hold versions themselves.
    elif numbered and not any(map(version_folders, numbered)):
        name, _ = name_and_version(numbered[0])
    else:
        return None
    return _as_text(name)


def _has_lost_its_number(folder: Path) -> bool:
    return is_version_folder(folder) and not VERSION.fullmatch(named_folder(folder).name)


def _scan_unnumbered_version(path: Path, name: str) -> ModelFolder:
    folder = VersionFolder(path, name, "1", is_numbered_by_manifest=True)
    summary = folder.summary
    warnings: tuple[str, ...] = ()
    if summary and summary.exported_version:
        folder = replace(folder, version=summary.exported_version)
    elif summary:
        warnings = (NO_STORED_VERSION,)
    return ModelFolder(path, {folder.version: folder}, is_version=True, warnings=warnings)


def _scan(model: Path, name: str, served: Path) -> ModelFolder:
    if is_version_folder(model):
        _, version = name_and_version(model)
        return ModelFolder(model, {version: VersionFolder(model, name, version)}, is_version=True)
    bundles = sorted(manifest.parent.name for manifest in model.glob(f"[!.]*/{MANIFEST}"))
    warnings = [
        f"the folder {quoted(_as_text(bundle))} is not served; "
        "name a version with a number, such as 4"
        for bundle in bundles
        if not VERSION.fullmatch(bundle)
    ]
    newest_first = reversed(version_folders(model))
    versions = {path.name: VersionFolder(path, name, path.name) for path in newest_first}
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
