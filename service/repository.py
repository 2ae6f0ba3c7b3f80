"""The models being served, kept in step with the folder."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError, quoted
from .errors import NotFound, Unavailable
from .folder import ModelFolder, find_models, identity, is_empty, was_deleted, without_location
from .loader import Loader, ModelVersion
from .logs import log_event
from .settings import Settings
from .versions import NOTHING_ON_DISK, Model, ModelUpdate


class Repository:
    def __init__(self, path: Path, loader: Loader, settings: Settings) -> None:
        self._path = path
        self._loader = loader
        self._settings = settings
        self.models: dict[str, Model] = {}
        """It is replaced whole, so the event loop needs no lock while a thread refreshes it."""
        self.default = settings.default_model
        self._good_folder = identity(path)
        """Which folder was at `path` when it last had a version that loads."""
        self._logged_warnings: set[tuple[str, str]] = set()
        if not path.exists():
            raise InputError(f"{path} does not exist; serve a bundle")
        if not path.is_dir():
            raise InputError(f"{path} is not a folder; serve a bundle")
        self.refresh()
        self._check_start()

    def _check_start(self) -> None:
        """Raises if there is nothing to serve, but not for an empty volume yet to be filled."""
        if not self.models:
            if not is_empty(self._path):
                raise InputError(
                    f"{self._path} holds no bundle; "
                    "`highway export SOURCE --out models/NAME` makes one"
                )
            log_event(logging.WARNING, f"{self._path} is empty; waiting for a model")
        elif not any(self.versions()):
            raise next(error for model in self.models.values() for error in model.refused.values())
        elif self.default and self.default not in self.models:
            raise InputError(
                f'the default model "{self.default}" is not in {self._path}, '
                f"which has: {', '.join(self.models)}"
            )

    def versions(self) -> Iterator[ModelVersion]:
        for model in self.models.values():
            yield from model.loaded.values()

    def model(self, name: str) -> Model:
        """Looks a name up among the models that were found. It is never joined to a path."""
        model = self.models.get(name)
        if model is None:
            raise NotFound(f"there is no model {quoted(name)}; GET /v1/models lists them")
        return model

    def find(self, name: str | None, version: str | None = None) -> ModelVersion:
        """Returns a loaded version. None stands for the default model, or the default version."""
        if name is None:
            name = self.default
        if name is None:
            raise NotFound(
                "there is no default model; post to /v1/models/NAME:predict, or set --default-model"
            )
        model = self.model(name)
        if version is None and model.default:
            return model.default
        if version in model.loaded:
            return model.loaded[version]
        if version is None or version in model.refused:
            raise Unavailable(f'model "{name}" failed to load; GET /v1/models/{name} says why')
        loaded = ", ".join(model.loaded)
        raise NotFound(f'model "{name}" has no version {quoted(version)} loaded; it has: {loaded}')

    def refusal_reasons(self, model: Model) -> dict[str, str]:
        """Returns why each version was refused, in words for a client."""
        return {
            version: without_location(error, self._path) for version, error in model.refused.items()
        }

    def refresh(self) -> None:
        """Loads what is new, and only then unloads what it replaces. Blocks."""
        scanned_folder = identity(self._path)
        folders = find_models(self._path)
        found = {name: folder for name, folder in folders.items() if folder.versions}
        if len(found) == 1 and not self.models and not self.default:
            [self.default] = found
        for name in sorted(found.keys() | self.models.keys()):
            if name in found:
                self._update(name, found[name])
            else:
                self._unload_if_deleted(name)
        for model in self.models.values():
            if model.loaded and NOTHING_ON_DISK not in model.warnings:
                self._good_folder = scanned_folder
        self._log_new_warnings(folders)

    def _update(self, name: str, folder: ModelFolder) -> None:
        before = self.models.get(name) or Model(folder.path)
        update = ModelUpdate(before, folder, self._loader)
        after = update.run(self._settings.keep_versions, self._path)
        models = self.models | {name: after}
        if name not in self.models:
            models = dict(sorted(models.items()))
        self.models = models
        for version in (*before.loaded.values(), *after.loaded.values()):
            version.metrics.is_default = version is after.default
        _log_changes(name, before, after)

    def _unload_if_deleted(self, name: str) -> None:
        """Unloads a model with no version on disk, once it has stayed deleted long enough."""
        model = self.models[name]
        deleted_at = None
        is_due = False
        # If the served folder is another one, the model may be on a volume that is away.
        if identity(self._path) == self._good_folder and was_deleted(model.folder):
            deleted_at = model.deleted_at or time.monotonic()
            is_due = time.monotonic() - deleted_at >= self._settings.unload_seconds
        if is_due or not model.loaded:
            self.models = {other: kept for other, kept in self.models.items() if other != name}
            log_event(logging.INFO, "unloaded", model=name)
        else:
            kept = replace(model, warnings=[NOTHING_ON_DISK], deleted_at=deleted_at)
            self.models = self.models | {name: kept}

    def _log_new_warnings(self, folders: dict[str, ModelFolder]) -> None:
        """Logs each warning when it first applies."""
        warnings: set[tuple[str, str]] = set()
        for name, model in self.models.items():
            warnings.update((name, warning) for warning in model.warnings)
        for name, folder in folders.items():
            warnings.update((name, warning) for warning in folder.warnings)
        for name, warning in sorted(warnings - self._logged_warnings):
            log_event(logging.WARNING, warning, model=name)
        self._logged_warnings = warnings


def _log_changes(name: str, before: Model, after: Model) -> None:
    earlier_default = before.default and before.default.version
    if after.default and after.default.version != earlier_default:
        version = after.default.version
        log_event(logging.INFO, "default version", model=name, version=version, pinned=after.pinned)
    for version in before.loaded.keys() - after.loaded.keys():
        log_event(logging.INFO, "unloaded", model=name, version=version)
