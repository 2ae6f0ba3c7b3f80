"""The models being served, kept in step with the folder."""

import logging
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..bundle.format.store import identify, read_bundle
from ..bundle.runtime.devices import Device
from ..bundle.runtime.engine import Engine
from ..bundle.runtime.ort_setup import cpu_quota
from ..core.errors import CheckError, InputError, quoted
from ..core.types import Array
from .batching import Batcher
from .errors import NotFound, Unavailable
from .folder import Stamp, find_models, is_servable_name, stamp
from .logs import event
from .metrics import BatchMeter, Metrics
from .settings import Settings


class Served:
    """A loaded version. A request holds on to it, so it outlives its removal for as long as it is needed."""

    def __init__(self, engine: Engine, metrics: Metrics, settings: Settings) -> None:
        self.engine, self.manifest = engine, engine.bundle.manifest
        self.name, self.version = engine.bundle.name, engine.bundle.version
        self.provider, self.widths = engine.device.provider, self.manifest.output_widths
        self.row_bytes = 4 * math.prod(self.manifest.input.shape)
        self.meter = BatchMeter(metrics, self.name, len(self.manifest.layers))
        self.batcher = Batcher(engine, self.meter, settings.max_queue_rows)
        self._one_width = len({layer.width for layer in self.manifest.layers}) == 1

    def scale_warnings(self, rows: Array) -> list[str]:
        return list(self.engine.bundle.signature.encode(rows).warnings)

    def by_layer(self, gates: Array) -> Array | list[Array]:
        """Split one row of the `gates` output. One matrix is quicker to encode than many vectors."""
        layers = self.manifest.layers
        return gates.reshape(len(layers), -1) if self._one_width else [gates[layer.units] for layer in layers]


@dataclass
class Model:
    """One model's versions, newest first."""

    served: dict[str, Served] = field(default_factory=dict)
    refused: dict[str, InputError | CheckError] = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)

    @property
    def newest(self) -> Served | None:
        return next(iter(self.served.values()), None)


class Repository:
    """`models` is only ever replaced whole, so the event loop reads it with no lock while a thread refreshes it."""

    def __init__(self, path: Path, device: Device, metrics: Metrics, settings: Settings) -> None:
        self._path, self._device, self._metrics, self._settings = path, device, metrics, settings
        self.models: dict[str, Model] = {}
        self.default = settings.default_model
        self._warned_of_installation = False
        if not path.is_dir():
            raise InputError(f"{path} {'is not a folder' if path.exists() else 'does not exist'}; serve a bundle")
        self.refresh()
        self._check_start()

    def _check_start(self) -> None:
        """An empty folder may be a volume that is yet to be filled. Any other with nothing to serve is a mistake."""
        if not self.models:
            if any(not path.name.startswith((".", "lost+found")) for path in self._path.iterdir()):
                raise InputError(f"{self._path} holds no bundle; `highway export SOURCE --out models/NAME` makes one")
            event(logging.WARNING, f"{self._path} is empty; waiting for a model")
        elif not any(self.versions()):
            raise next(error for model in self.models.values() for error in model.refused.values())
        elif (name := self._settings.default_model) and name not in self.models:
            raise InputError(f'the default model "{name}" is not in {self._path}, which has: {", ".join(self.models)}')

    def versions(self) -> Iterator[Served]:
        return (served for model in self.models.values() for served in model.served.values())

    def model(self, name: str) -> Model:
        """A name is only ever looked up among those found, and never joined to a path."""
        if name not in self.models:
            raise NotFound(f"there is no model {quoted(name)}; GET /v1/models lists them")
        return self.models[name]

    def reasons(self, model: Model) -> dict[str, str]:
        """Why each refused version was, for a client, who has no need to know where the folder is."""
        hidden = f"{self._path.parent}{os.sep}" if self._path.parent.name else None
        return {v: str(error).replace(hidden, "") if hidden else str(error) for v, error in model.refused.items()}

    def find(self, name: str | None, version: str | None = None) -> Served:
        if name is None and (name := self.default) is None:
            raise NotFound("there is no default model; post to /v1/models/NAME:predict, or set --default-model")
        model = self.model(name)
        if served := model.newest if version is None else model.served.get(version):
            return served
        if version is None or version in model.refused:
            raise Unavailable(f'model "{name}" failed to load; GET /v1/models/{name} says why')
        raise NotFound(f'model "{name}" has no version {quoted(version)} loaded; it has: {", ".join(model.served)}')

    def refresh(self) -> None:
        """Load what is new, and only then let go of what it replaces. Blocks."""
        found = find_models(self._path)
        if len(found) == 1 and not self.models:
            self.default = self.default or next(iter(found))
        for name, folders in found.items():
            before = self.models.get(name, Model())
            self.models = self.models | {name: (after := self._refreshed(before, folders))}
            for version in before.served.keys() - after.served.keys():
                event(logging.INFO, "unloaded", model=name, version=version)
        for name in self.models.keys() - found.keys():
            event(logging.INFO, "unloaded", model=name)
        self.models = {name: self.models[name] for name in found}

    def _refreshed(self, before: Model, folders: list[Path]) -> Model:
        after = Model()
        for folder in folders:
            if len(after.served) == self._settings.keep_versions:
                break
            name, version = identify(folder)
            after.stamps[version] = stamp(folder)
            if version in before.served:  # It serves on if its files are changed into something that fails.
                after.served[version] = before.served[version]
            if after.stamps[version] == before.stamps.get(version):
                if version in before.refused:
                    after.refused[version] = before.refused[version]
                continue
            try:
                after.served[version] = self._load(name, folder)
            except (InputError, CheckError) as error:
                after.refused[version] = type(error)(*error.args)  # Without its frames, which hold the files.
                event(logging.ERROR, "refused", model=name, version=version, reason=str(error))
        return after

    def _load(self, name: str, folder: Path) -> Served:
        if not is_servable_name(name):
            raise InputError(f'"{name}" cannot name a model in a URL; use letters, digits, "_", "-" and "."')
        settings = self._settings
        threads = settings.threads or max(1, cpu_quota() // settings.workers)
        engine = Engine(read_bundle(folder), self._device, settings.max_batch, threads, fuse=settings.fused == "auto")
        served = Served(engine, self._metrics, settings)
        event(logging.INFO, "loaded", model=name, version=served.version, device=str(self._device), fused=engine.fused)
        for warning in engine.warnings:
            if warning != engine.installation_warning:
                event(logging.WARNING, warning, model=name, version=served.version)
            elif not self._warned_of_installation:
                event(logging.WARNING, warning)
                self._warned_of_installation = True
        return served
