"""The models being served, kept in step with the folder."""

import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError, listed, quoted
from .attempts import try_loading
from .errors import NotFound, Unavailable
from .folder import ModelFolder, find_models, identity, is_empty, was_deleted, without_location
from .loader import Loader, ModelVersion
from .logs import log_event
from .settings import Settings
from .versions import Model


class Repository:
    """`refresh` is quick and `load_next` is slow, so each may have a thread of its own."""

    def __init__(
        self, path: Path, loader: Loader, settings: Settings, awaited: frozenset[str] | None
    ) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist; serve a bundle")
        if not path.is_dir():
            raise InputError(
                f"{path} is not a folder; serve a bundle, which "
                "`highway export SOURCE --out models/NAME` makes"
            )
        self._path = path
        self._loader = loader
        self._settings = settings
        self.models: dict[str, Model] = {}
        """Those that have been tried. It is replaced whole, so the event loop needs no lock."""
        self.default = settings.default_model
        self.awaited: frozenset[str] = frozenset()
        """The models that were there at the start, and have not yet had a default version."""

        self._lock = threading.Lock()
        """Held to change the models, and never during a load."""
        self._found: dict[str, Model] = {}
        """With those that have yet to be tried."""
        self._deleted_at: dict[str, float] = {}
        self._good_folder = identity(path)
        """Which folder was at `path` when it last had a version that loads."""
        self._logged_warnings: set[tuple[str, str]] = set()

        self.refresh()
        self.awaited = frozenset(self._found)
        if awaited is not None:
            self.awaited &= awaited
        while self.load_next():
            pass
        self._check_start()
        self.refresh()  # A pin may have changed meanwhile.

    def _check_start(self) -> None:
        """Raises if there is nothing to serve, but not for an empty volume yet to be filled."""
        if not self.models:
            if not is_empty(self._path):
                raise self._no_bundle_error()
            log_event(logging.WARNING, f"{self._path} is empty; waiting for a model")
        elif not any(self.versions()):
            raise next(error for model in self.models.values() for error in model.refused.values())
        elif self.default and self.default not in self.models:
            raise InputError(
                f'the default model "{self.default}" is not in {self._path}, '
                f"which has: {', '.join(self.models)}"
            )

    def _no_bundle_error(self) -> InputError:
        folders = find_models(self._path, None)
        inside = [name for name, folder in folders.items() if folder.versions]
        if self._settings.name and inside:
            return InputError(
                f"--name is for one model, and {self._path} is a folder of models: "
                f"{listed(inside, 5)}; serve the folder of one of them"
            )
        return InputError(
            f"{self._path} holds no bundle; `highway export SOURCE --out models/NAME` makes one"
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
        if version is None and model.default_failure:
            raise Unavailable(f'model "{name}" has no default, since {model.default_failure}')
        if version is None and model.next_default and model.next_default not in model.refused:
            raise Unavailable(f'model "{name}" is loading; try again shortly')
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
        """Scans the folder, and chooses each model's default from the versions that are loaded."""
        scanned_folder = identity(self._path)
        folders = find_models(self._path, self._settings.name)
        on_disk = {name: folder for name, folder in folders.items() if folder.versions}
        with self._lock:
            if len(on_disk) == 1 and not self._found and not self.default:
                [self.default] = on_disk
            for name, folder in on_disk.items():
                self._deleted_at.pop(name, None)
                model = self._found.get(name) or Model(folder)
                self._settle(name, replace(model, folder=folder))
            for name in self._found.keys() - on_disk.keys():
                self._unload_if_deleted(name)
            if any(model.loaded_on_disk for model in self._found.values()):
                self._good_folder = scanned_folder
            self._log_new_warnings(folders)

    def load_next(self) -> bool:
        """Tries to load the version that is most needed. Returns False if none is."""
        with self._lock:
            waiting = [
                (_load_order(model), name, model.next_load)
                for name, model in self._found.items()
                if model.next_load
            ]
            if not waiting:
                return False
            _, name, version = min(waiting)
            folder = self._found[name].folder.versions[version]
            last_attempt = self._found[name].attempts.get(version)
        attempt, loaded = try_loading(self._loader, folder, last_attempt)
        with self._lock:
            if name in self._found:
                self._settle(name, self._found[name].with_attempt(version, attempt, loaded))
        return True

    def _settle(self, name: str, changed: Model) -> None:
        before = self._found.get(name) or changed
        after = changed.settled(self._settings.keep_versions)
        self._found[name] = after
        for version in (before.default, *after.loaded.values(), after.default):
            if version:
                version.metrics.take_role("default" if version is after.default else "other")
        if after.attempts or name in self.models:
            self._publish(name, after)
        if after.default:
            self.awaited -= {name}
        if set(before.loaded.values()) - set(after.loaded.values()):
            self._retry_soon()
        _log_changes(name, changed, after)

    def _publish(self, name: str, model: Model) -> None:
        models = self.models | {name: model}
        if name not in self.models:
            models = dict(sorted(models.items()))
        self.models = models

    def _unload_if_deleted(self, name: str) -> None:
        """Unloads a model with no version on disk, once it has stayed deleted long enough."""
        model = self._found[name]
        is_needed = bool(model.loaded) or name in self.awaited
        if is_needed and not self._has_stayed_deleted(name):
            self._settle(name, replace(model, folder=replace(model.folder, versions={})))
            return
        del self._found[name]
        self._deleted_at.pop(name, None)
        self.models = {other: kept for other, kept in self.models.items() if other != name}
        self.awaited -= {name}
        if model.loaded:
            self._retry_soon()
        log_event(logging.INFO, "unloaded", model=name)

    def _has_stayed_deleted(self, name: str) -> bool:
        model = self._found[name]
        # If the served folder is another one, the model may be on a volume that is away.
        is_away = identity(self._path) != self._good_folder
        if is_away or (model.loaded and not was_deleted(model.folder.path)):
            self._deleted_at.pop(name, None)
            return False
        now = time.monotonic()
        return now - self._deleted_at.setdefault(name, now) >= self._settings.unload_seconds

    def _retry_soon(self) -> None:
        """A version was unloaded, which may make room for one that was refused for memory."""
        for model in self._found.values():
            for attempt in model.attempts.values():
                attempt.retry_soon()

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


def _load_order(model: Model) -> int:
    """Pinned versions go first, as a rollback is urgent, and then the other defaults."""
    if not model.next_default:
        return 2
    if not model.folder.pinned:
        return 1
    return 0


def _log_changes(name: str, before: Model, after: Model) -> None:
    earlier_default = before.default and before.default.version
    if after.default and after.default.version != earlier_default:
        version = after.default.version
        pinned = after.folder.pinned
        log_event(logging.INFO, "default version", model=name, version=version, pinned=pinned)
    for version in before.loaded.keys() - after.loaded.keys():
        log_event(logging.INFO, "unloaded", model=name, version=version)
