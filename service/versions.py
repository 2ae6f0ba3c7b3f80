"""Choosing which versions of a model are served, and which is its default."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from ..bundle.format.store import name_and_version
from ..bundle.format.versions import default_order, read_pin
from ..core.errors import CheckError, InputError
from .folder import Fingerprint, ModelFolder, fingerprint, without_location
from .loader import Loader, ModelVersion
from .logs import log_event

NOTHING_ON_DISK = (
    "the model's folder is missing or has no version that loads; serving what was already loaded"
)


@dataclass
class Model:
    """One model's versions, newest first."""

    folder: Path
    loaded: dict[str, ModelVersion] = field(default_factory=dict)
    refused: dict[str, InputError | CheckError] = field(default_factory=dict)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)
    """Of the versions that were tried, so that only a change has one tried again."""
    warnings: list[str] = field(default_factory=list)
    """About its folder."""
    deleted_at: float | None = None
    default: ModelVersion | None = None
    """What a request that names no version gets."""
    pinned: str | None = None
    pin_failed: bool = False
    """Whether it has a pin that cannot be followed."""


class ModelUpdate:
    """Makes a model's next state from its last one and its folder. The last one is not changed."""

    def __init__(self, before: Model, folder: ModelFolder, loader: Loader) -> None:
        self._before = before
        self._after = Model(folder.path, warnings=list(folder.warnings))
        self._paths = folder.versions
        self._loader = loader

    def run(self, keep_versions: int, served: Path) -> Model:
        """Loads the newest `keep_versions` that will load, and the default, however old it is."""
        after = self._after
        for version in self._paths:
            if len(after.loaded) < keep_versions:
                self._load(version)
        pin_failure = self._follow_pin(served)

        if self._before.loaded and not after.loaded:
            after.loaded = self._before.loaded
            after.default = self._before.default
            after.warnings.append(NOTHING_ON_DISK)
        elif pin_failure and self._before.default:
            # Any other choice could promote a staged version.
            after.default = self._keep(self._before.default)
        else:
            after.default = self._first_that_loads(default_order(self._paths, after.pinned))

        if pin_failure and after.default:
            after.pin_failed = True
            version = after.default.version
            after.warnings.append(f"version {version} is the default, since {pin_failure}")
        newest_first = sorted(after.loaded, key=int, reverse=True)
        after.loaded = {version: after.loaded[version] for version in newest_first}
        return after

    def _follow_pin(self, served: Path) -> str | None:
        """Reads the pin and loads its version. Returns why it cannot be followed, if it cannot."""
        try:
            pinned = read_pin(self._after.folder)
        except InputError as error:
            return without_location(error, served)
        self._after.pinned = pinned
        if pinned is None or self._load(pinned):
            return None
        if pinned in self._after.refused:
            return f"the pinned version, {pinned}, was refused"
        return f"the pinned version, {pinned}, is missing"

    def _keep(self, loaded: ModelVersion) -> ModelVersion:
        """Keeps a version in service, even if it is no longer on disk."""
        self._load(loaded.version)
        return self._after.loaded.setdefault(loaded.version, loaded)

    def _first_that_loads(self, versions: list[str]) -> ModelVersion | None:
        for version in versions:
            if self._load(version):
                return self._after.loaded[version]
        return None

    def _load(self, version: str) -> bool:
        """Returns whether the version can be served. It is tried once in an update."""
        if version in self._paths and version not in self._after.fingerprints:
            self._load_if_changed(self._paths[version])
        return version in self._after.loaded

    def _load_if_changed(self, path: Path) -> None:
        before = self._before
        after = self._after
        name, version = name_and_version(path)
        after.fingerprints[version] = fingerprint(path)
        # A loaded version serves on if its files are changed into something that fails.
        if version in before.loaded:
            after.loaded[version] = before.loaded[version]
        if after.fingerprints[version] == before.fingerprints.get(version):
            if version in before.refused:
                after.refused[version] = before.refused[version]
            return
        try:
            after.loaded[version] = self._loader.load(path)
        except (InputError, CheckError) as error:
            # A copy has no frames, which would hold the files.
            after.refused[version] = type(error)(str(error))
            log_event(logging.ERROR, "refused", model=name, version=version, reason=str(error))
