"""Loading one version of a model, with its queue and its metrics."""

import logging

from ..bundle.format.store import MODEL_NAME
from ..bundle.runtime.devices import Device
from ..bundle.runtime.engine import Engine
from ..bundle.runtime.loader import load_engine
from ..bundle.runtime.ort_setup import cpu_quota
from ..core.errors import InputError
from .admission import Slots
from .batcher import Batcher
from .folder import VersionFolder
from .logs import log_event
from .metrics import Metrics, VersionMetrics
from .settings import Settings

Target = tuple[str, str, str]
"""The model, version and role that a request reached. Unlike the version, it holds no memory."""
NO_TARGET = ("", "", "")


class ModelVersion:
    """A loaded version. A request refers to it, and so finishes even if the version is unloaded."""

    def __init__(self, engine: Engine, metrics: Metrics, settings: Settings) -> None:
        self.engine = engine
        self.name = engine.bundle.name
        self.version = engine.bundle.version
        self.manifest = engine.bundle.manifest
        self.signature = engine.bundle.signature
        self.provider = engine.device.provider
        self.metrics = VersionMetrics(metrics, self.name, self.manifest)
        self.slots = Slots(settings)
        self.batcher = Batcher(engine, self.metrics, settings)

    @property
    def target(self) -> Target:
        return self.name, self.version, self.metrics.role


class Loader:
    def __init__(self, device: Device, metrics: Metrics, settings: Settings) -> None:
        self._device = device
        self._metrics = metrics
        self._settings = settings
        self._warned_of_installation = False

    def load(self, folder: VersionFolder) -> ModelVersion:
        """Loads, probes and warms a version, or raises InputError or CheckError."""
        name = folder.model
        if not MODEL_NAME.fullmatch(name):
            raise InputError(
                f'"{name}" cannot name a model in a URL; use letters, digits, "_", "-" and "."'
            )
        settings = self._settings
        threads = settings.threads or max(1, cpu_quota() // settings.workers)
        with_threads = settings.model_copy(update={"threads": threads})
        engine = load_engine(folder.read(), self._device, with_threads)
        self._log_loaded(engine)
        return ModelVersion(engine, self._metrics, settings)

    def _log_loaded(self, engine: Engine) -> None:
        bundle = engine.bundle
        accuracy = bundle.manifest.accuracy
        log_event(
            logging.INFO,
            "loaded",
            model=bundle.name,
            version=bundle.version,
            device=str(self._device),
            fused=engine.fused,
            accuracy=accuracy and accuracy.value,
        )
        for warning in engine.warnings:
            if warning != engine.installation_warning:
                log_event(logging.WARNING, warning, model=bundle.name, version=bundle.version)
            elif not self._warned_of_installation:
                log_event(logging.WARNING, warning)
                self._warned_of_installation = True
