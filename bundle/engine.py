"""The engine: a bundle on a device, proved there by its probe before it answers anyone."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from timeit import timeit

import numpy as np

from ..inputs.errors import first_line
from ..inputs.rows import Array
from .devices import Device
from .errors import CheckError
from .manifest import OUTPUTS
from .runtime import cpu_quota
from .sessions import CpuSession, CudaSession, padded_sizes
from .store import Bundle
from .threads import device_thread

DEFAULT_MAX_BATCH = 256
QUICK_SECONDS = 0.001

Session = CpuSession | CudaSession


class _RuntimeFailure(CheckError):
    """onnxruntime raised an error, as opposed to giving a wrong answer. Its args are where, and what."""

    def __str__(self) -> str:
        return ": ".join(self.args)


class Engine:
    """Construction loads and probes the model, or raises CheckError.

    It goes through the device's thread in short steps, and batches of other models run in between.
    """

    def __init__(
        self, bundle: Bundle, device: Device, max_batch: int = DEFAULT_MAX_BATCH, threads: int | None = None
    ) -> None:
        self.bundle, self.device, self.max_batch = bundle, device, max_batch
        self.thread = device_thread(device)
        self.cuda_graphs = False
        self.warnings: list[str] = []
        self.probe_errors: dict[int, dict[str, float]] = {}
        """Each output's greatest error, by batch size."""
        self.quick_rows = 0
        """The CPU runs a batch of this many so quickly that it is not worth a hand-off to the device's thread."""

        # The session is held in a list so that the device's thread can be the one to let go of it.
        self._session: list[Session] = []
        weakref.finalize(self, self.thread.post, self._session.clear).atexit = False
        if device.gpu is None:
            self._load(partial(CpuSession, bundle, threads or cpu_quota()))
            self._step(self._find_quick_rows)
            return
        try:
            self._load(partial(CudaSession, bundle, max_batch, device.gpu, capture=True))
            self.cuda_graphs = True
        except _RuntimeFailure as failure:
            self._load(partial(CudaSession, bundle, max_batch, device.gpu, capture=False))
            self.warnings.append(f"runs on CUDA uncaptured, which is slower: {failure.args[1]}")

    def _load(self, create: Callable[[], Session]) -> None:
        self._step(self._session.clear)
        self._step(lambda: self._session.append(create()))
        for size in padded_sizes(self.max_batch):
            self._step(partial(self.replay_probe, size))

    def _find_quick_rows(self) -> None:
        for size in padded_sizes(self.max_batch):
            rows = np.resize(self.bundle.probe.rows, (size, *self.bundle.manifest.input.shape))
            if not any(timeit(partial(self.run, rows, OUTPUTS), number=1) < QUICK_SECONDS for _ in range(3)):
                return
            self.quick_rows = size

    def _step(self, step: Callable[[], None]) -> None:
        def attempt() -> CheckError | None:
            """A new error is returned, since a raised one's frames would carry the session to another thread."""
            try:
                step()
            except CheckError as error:
                return CheckError(str(error))
            except Exception as error:  # onnxruntime's errors share no narrower base.
                return _RuntimeFailure(f"{self.bundle.path} cannot run on {self.device}", first_line(error))
            return None

        if failure := self.thread.call(attempt):
            raise failure

    def replay_probe(self, batch_size: int) -> None:
        run, where = partial(self.run, outputs=OUTPUTS), f"{self.bundle.path} on {self.device}"
        self.probe_errors[batch_size] = self.bundle.probe.replay(run, batch_size, where)

    def run(self, rows: Array, outputs: Sequence[str]) -> dict[str, Array]:
        """The named outputs for up to `max_batch` rows in the model's input shape.

        On CUDA, only the device's thread may call it.
        """
        return dict(zip(outputs, self._session[0].run(rows, outputs), strict=True))


def overflowing_rows(outputs: dict[str, Array]) -> list[int]:
    """The rows that were finite going in and are not coming out. `outputs` includes the logits."""
    telling = [outputs[name] for name in ("logits", "gate_means") if name in outputs]
    finite = np.isfinite(np.concatenate(telling, 1))
    return [] if finite.all() else [int(row) for row in np.flatnonzero(~finite.all(1))]
