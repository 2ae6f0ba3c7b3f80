"""The models being served, kept in step with the folder."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..bundle.format.manifest import OUTPUTS
from ..bundle.format.store import name_and_version, read_bundle
from ..bundle.format.versions import default_order, read_pin
from ..bundle.runtime.devices import Device
from ..bundle.runtime.engine import Engine
from ..bundle.runtime.ort_setup import cpu_quota
from ..core.errors import CheckError, InputError, quoted
from .admission import Slots
from .batcher import Batcher
from .errors import NotFound, Unavailable
from .folder import (
    Fingerprint,
    ModelFolder,
    as_text,
    find_models,
    fingerprint,
    identity,
    is_empty,
    is_servable_name,
    was_deleted,
)
from .logs import log_event
from .metrics import BatchMetrics, Metrics
from .settings import Settings

NOTHING_ON_DISK = (
    "the model's folder is missing or has no version that loads; serving what was already loaded"
)


class ModelVersion:
    """A loaded version. A request keeps a reference to it, so it finishes even if the version is unloaded."""

    def __init__(self, engine: Engine, metrics: Metrics, settings: Settings) -> None:
        self.engine, self.manifest, self.signature = (
            engine,
            engine.bundle.manifest,
            engine.bundle.signature,
        )
        self.name, self.version, self.provider = (
            engine.bundle.name,
            engine.bundle.version,
            engine.device.provider,
        )
        self.output_widths = {name: self.manifest.output_shapes[name][0] for name in OUTPUTS}
        self.has_equal_layers = len({layer.width for layer in self.manifest.layers}) == 1
        self.metrics = BatchMetrics(metrics, self.name, len(self.manifest.layers))
        self.slots, self.batcher = Slots(settings), Batcher(engine, self.metrics, settings)


@dataclass
class Model:
    """One model's versions, newest first."""

    folder: Path
    loaded: dict[str, ModelVersion] = field(default_factory=dict)
    refused: dict[str, InputError | CheckError] = field(default_factory=dict)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """About its folder."""
    deleted_at: float | None = None
    default: ModelVersion | None = None
    """What a request that names no version gets."""
    pinned: str | None = None
    pin_failed: bool = False
    """Whether it has a pin that cannot be followed."""


class Repository:
    """`models` is only ever replaced whole, so the event loop reads it with no lock while a thread refreshes it."""

    def __init__(self, path: Path, device: Device, metrics: Metrics, settings: Settings) -> None:
        self._path, self._device, self._metrics, self._settings = path, device, metrics, settings
        self.models: dict[str, Model] = {}
        self.default = settings.default_model
        self._warned_of_installation = False
        self._good_folder = identity(path)
        """Which folder was at `path` when it last had a version that loads."""
        self._folder_warnings: set[tuple[str, str]] = set()
        if not path.is_dir():
            raise InputError(
                f"{path} {'is not a folder' if path.exists() else 'does not exist'}; serve a bundle"
            )
        self.refresh()
        self._check_start()

    def _check_start(self) -> None:
        """Raises if the folder has files but nothing to serve. An empty one may be a volume yet to be filled."""
        if not self.models:
            if not is_empty(self._path):
                raise InputError(
                    f"{self._path} holds no bundle; `highway export SOURCE --out models/NAME` makes one"
                )
            log_event(logging.WARNING, f"{self._path} is empty; waiting for a model")
        elif not any(self.versions()):
            raise next(error for model in self.models.values() for error in model.refused.values())
        elif (name := self._settings.default_model) and name not in self.models:
            raise InputError(
                f'the default model "{name}" is not in {self._path}, which has: {", ".join(self.models)}'
            )

    def versions(self) -> Iterator[ModelVersion]:
        return (version for model in self.models.values() for version in model.loaded.values())

    def model(self, name: str) -> Model:
        """Looks a name up among the models that were found. It is never joined to a path."""
        if (model := self.models.get(name)) is None:
            raise NotFound(f"there is no model {quoted(name)}; GET /v1/models lists them")
        return model

    def refusal_reasons(self, model: Model) -> dict[str, str]:
        """Returns why each version was refused, without the folder's location, which a client need not know."""
        return {version: self._without_location(error) for version, error in model.refused.items()}

    def _without_location(self, error: Exception) -> str:
        hidden = f"{self._path.parent}{os.sep}" if self._path.parent.name else ""
        return as_text(str(error).replace(hidden, ""))

    def find(self, name: str | None, version: str | None = None) -> ModelVersion:
        """Returns a loaded version. None stands for the default model, or the default version."""
        if name is None and (name := self.default) is None:
            raise NotFound(
                "there is no default model; post to /v1/models/NAME:predict, or set --default-model"
            )
        model = self.model(name)
        if found := model.default if version is None else model.loaded.get(version):
            return found
        if version is None or version in model.refused:
            raise Unavailable(f'model "{name}" failed to load; GET /v1/models/{name} says why')
        raise NotFound(
            f'model "{name}" has no version {quoted(version)} loaded; it has: {", ".join(model.loaded)}'
        )

    def refresh(self) -> None:
        """Loads what is new, and only then unloads what it replaces. Blocks."""
        served, folders = identity(self._path), find_models(self._path)
        found = {name: folder for name, folder in folders.items() if folder.versions}
        if len(found) == 1 and not self.models:
            self.default = self.default or next(iter(found))
        for name in sorted(found.keys() | self.models.keys()):
            before = self.models.get(name) or Model(found[name].path)
            after = (
                self._load_changes(before, found[name])
                if name in found
                else self._keep_if_not_deleted(before)
            )
            self._replace(name, before, after)
        if any(
            model.loaded and NOTHING_ON_DISK not in model.warnings for model in self.models.values()
        ):
            self._good_folder = served
        self._log_folder_warnings(folders)

    def _load_changes(self, before: Model, folder: ModelFolder) -> Model:
        """Loads the newest `keep_versions` that will load, and the default, however old it is."""
        after = Model(folder.path, warnings=_misnamed_warnings(folder))
        paths = {name_and_version(path)[1]: path for path in folder.versions}

        def load(version: str) -> ModelVersion | None:
            if version in paths and version not in after.fingerprints:
                self._load_if_changed(paths[version], before, after)
            return after.loaded.get(version)

        for version in paths:
            if len(after.loaded) < self._settings.keep_versions:
                load(version)
        pin_failure = self._follow_pin(after, load)
        if before.loaded and not after.loaded:
            after.loaded, after.default = before.loaded, before.default
            after.warnings.append(NOTHING_ON_DISK)
        elif pin_failure and before.default:  # Any other choice could promote a staged version.
            after.default = load(version := before.default.version) or after.loaded.setdefault(
                version, before.default
            )
        else:
            after.default = next(filter(None, map(load, default_order(paths, after.pinned))), None)
        if pin_failure and after.default:
            after.pin_failed = True
            after.warnings.append(
                f"version {after.default.version} is the default, since {pin_failure}"
            )
        after.loaded = dict(sorted(after.loaded.items(), key=lambda item: -int(item[0])))
        return after

    def _follow_pin(self, model: Model, load: Callable[[str], ModelVersion | None]) -> str | None:
        """Reads the model's pin and loads that version. Returns why the pin cannot be followed, if it cannot."""
        try:
            model.pinned = read_pin(model.folder)
        except InputError as error:
            return self._without_location(error)
        if model.pinned is None or load(model.pinned):
            return None
        return f"the pinned version, {model.pinned}, {'was refused' if model.pinned in model.refused else 'is missing'}"

    def _load_if_changed(self, path: Path, before: Model, after: Model) -> None:
        name, version = name_and_version(path)
        after.fingerprints[version] = fingerprint(path)
        if (
            version in before.loaded
        ):  # It serves on if its files are changed into something that fails.
            after.loaded[version] = before.loaded[version]
        if after.fingerprints[version] == before.fingerprints.get(version):
            if version in before.refused:
                after.refused[version] = before.refused[version]
            return
        try:
            after.loaded[version] = self._load(name, path)
        except (InputError, CheckError) as error:
            after.refused[version] = type(error)(
                *error.args
            )  # Without its frames, which hold the files.
            log_event(logging.ERROR, "refused", model=name, version=version, reason=str(error))

    def _keep_if_not_deleted(self, model: Model) -> Model | None:
        """Keeps a model with no version on disk, unless its folder has stayed deleted for `unload_seconds`."""
        deleted = identity(self._path) == self._good_folder and was_deleted(model.folder)
        deleted_at = (model.deleted_at or time.monotonic()) if deleted else None
        if not model.loaded or (
            deleted_at and time.monotonic() - deleted_at >= self._settings.unload_seconds
        ):
            return None
        return replace(model, warnings=[NOTHING_ON_DISK], deleted_at=deleted_at)

    def _replace(self, name: str, before: Model, after: Model | None) -> None:
        if after is None:
            self.models = {other: model for other, model in self.models.items() if other != name}
            log_event(logging.INFO, "unloaded", model=name)
            return
        models = self.models | {name: after}
        self.models = models if name in self.models else dict(sorted(models.items()))
        for version in (*before.loaded.values(), *after.loaded.values()):
            version.metrics.is_default = version is after.default
        if after.default and not (
            before.default and before.default.version == after.default.version
        ):
            log_event(
                logging.INFO,
                "default version",
                model=name,
                version=after.default.version,
                pinned=after.pinned,
            )
        for number in before.loaded.keys() - after.loaded.keys():
            log_event(logging.INFO, "unloaded", model=name, version=number)

    def _log_folder_warnings(self, folders: dict[str, ModelFolder]) -> None:
        """Logs each warning when it first applies."""
        warnings = {
            (name, warning) for name, model in self.models.items() for warning in model.warnings
        }
        warnings |= {
            (name, warning)
            for name, folder in folders.items()
            for warning in _misnamed_warnings(folder)
        }
        for name, warning in sorted(warnings - self._folder_warnings):
            log_event(logging.WARNING, warning, model=name)
        self._folder_warnings = warnings

    def _load(self, name: str, folder: Path) -> ModelVersion:
        if not is_servable_name(name):
            raise InputError(
                f'"{name}" cannot name a model in a URL; use letters, digits, "_", "-" and "."'
            )
        settings = self._settings
        threads = settings.threads or max(1, cpu_quota() // settings.workers)
        engine = Engine(
            read_bundle(folder),
            self._device,
            settings.max_batch,
            threads,
            fuse=settings.fused == "auto",
        )
        where = {"model": name, "version": engine.bundle.version}
        accuracy = measured.value if (measured := engine.bundle.manifest.accuracy) else None
        log_event(
            logging.INFO,
            "loaded",
            **where,
            device=str(self._device),
            fused=engine.fused,
            accuracy=accuracy,
        )
        for warning in engine.warnings:
            if warning != engine.installation_warning:
                log_event(logging.WARNING, warning, **where)
            elif not self._warned_of_installation:
                log_event(logging.WARNING, warning)
                self._warned_of_installation = True
        return ModelVersion(engine, self._metrics, settings)


def _misnamed_warnings(folder: ModelFolder) -> list[str]:
    return [
        f"the folder {quoted(as_text(path.name))} is not served; name a version with a number, such as 4"
        for path in folder.misnamed
    ]
