"""The engine: a bundle that is loaded on a device, and has passed its probe there."""

import contextlib
import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from timeit import repeat

import numpy as np

from ...core.arrays import all_finite
from ...core.batch import Batch, ragged
from ...core.errors import CheckError
from ...core.grouping import group_rows, max_positions, row_lengths, stack_rows
from ...core.input_spec import VARIABLE
from ...core.types import Array
from ..format.manifest import OUTPUTS, UNUSUAL
from ..format.probe import Probe
from ..format.store import FUSED, Bundle
from .device_thread import device_thread
from .devices import Device, explain_failure
from .native.library import OperatorUnavailable, check_operator
from .ort_setup import cpu_quota
from .sessions import Bucket, CpuSession, CudaSession, Graph, batch_sizes, cuda_buckets
from .unusual import UnusualRowCheck

DEFAULT_MAX_BATCH = 256
MAX_INLINE_SECONDS = 0.001
NOT_FINITE = "overflows float32 inside the model, or divides by zero; check its scale, and that it is not all padding"
"""Ends the message about a row whose outputs are NaN or infinite."""
UNFUSED = "runs unfused, which is slower"
MAX_UNTIMED_WIDTH = 128
"""On a GPU, one multiprocessor reads all of a fused layer's weights. For wider layers, cuBLAS may be faster."""
TIMED_RUNS, CLEARLY_FASTER = 3, 0.95
MAX_CPU_PADDING, MAX_GPU_PADDING = 128, 4096
"""Positions of padding that cost about as much as one more run does."""

Session = CpuSession | CudaSession


class _RuntimeFailure(CheckError):
    """onnxruntime raised an error, as opposed to giving a wrong answer. Its args are where, and what."""

    def __str__(self) -> str:
        return ": ".join(self.args)


class Engine:
    """Construction loads and probes the model, or raises CheckError.

    Loading goes through the device's thread in short steps, and batches of other models run in between. The fused
    graph is used if it loads and passes the probe. Otherwise the portable one is, with a warning.
    """

    def __init__(
        self,
        bundle: Bundle,
        device: Device,
        max_batch: int = DEFAULT_MAX_BATCH,
        threads: int | None = None,
        *,
        fuse: bool = True,
    ) -> None:
        if bundle.manifest.text:
            bundle.manifest.text.check_probe()
        self.bundle, self.device, self.max_batch = bundle, device, max_batch
        self.thread = device_thread(device)
        self.fused_failure: str | None = None
        """Why the fused graph was tried and refused."""
        self.warnings: list[str] = []
        self.installation_warning: str | None = None
        """The warning about the installation, if any, which all fused models share."""
        self.probe_errors: dict[int, dict[str, float]] = {}
        """Each output's maximum error, by batch size."""
        self.max_inline_rows = 0
        """The largest batch that the CPU runs so quickly that a hand-off to the device's thread is not worth it.

        It does not apply to a batch for which `has_long_rows` is true.
        """

        self._threads, self._sizes = threads or cpu_quota(), batch_sizes(device, max_batch)
        self._signature, self._output_shapes = bundle.signature, bundle.manifest.output_shapes
        needs_buckets = device.gpu is not None and not (
            bundle.manifest.recurrent and self._signature.variable_axes
        )
        self._buckets = cuda_buckets(self._signature, self._sizes) if needs_buckets else []
        self._max_padding = MAX_CPU_PADDING if device.gpu is None else MAX_GPU_PADDING
        self._timed_rows = _longest_rows(bundle)
        self._timed_positions = max_positions(self._signature, self._timed_rows)
        self._check_unusual = (
            UnusualRowCheck(bundle.unusual_model, self._signature) if bundle.unusual_model else None
        )
        self._capture_failure: str | None = None
        self._graph = portable = Graph(str(bundle.path), bundle.model, is_fused=False)
        # The session is held in a list so that the device's thread can be the one to free it.
        self._session: list[Session] = []
        weakref.finalize(self, self.thread.post, self._session.clear).atexit = False
        if not (fuse and bundle.manifest.fused and self._try_fused(portable)):
            self._load(portable)
        if self._capture_failure:
            self.warnings.append(
                f"runs on CUDA uncaptured, which is slower: {self._capture_failure}"
            )

    @property
    def fused(self) -> int:
        """How many layers run in the fused operator."""
        return self.bundle.manifest.fused if self._graph.is_fused else 0

    @property
    def cuda_graphs(self) -> bool:
        return bool(self._buckets) and not (self._capture_failure or self.bundle.manifest.recurrent)

    def has_long_rows(self, batch: Batch) -> bool:
        """Whether any row is longer than those that `max_inline_rows` was timed with."""
        return max_positions(self._signature, batch) > self._timed_positions

    def _try_fused(self, portable: Graph) -> bool:
        """Loads the fused graph, or records a warning if it cannot be used. Returns whether a graph was loaded."""
        try:
            check_operator(self.device)
            self._load(Graph(FUSED, self.bundle.read_fused(), is_fused=True))
            if (
                self.device.gpu is not None
                and max(n.width for n in self.bundle.manifest.layers) > MAX_UNTIMED_WIDTH
            ):
                self._keep_faster(portable)
        except OperatorUnavailable as reason:
            self.installation_warning = f"{UNFUSED}: {reason}"
            self.warnings.append(self.installation_warning)
            return False
        except CheckError as failure:
            self.fused_failure = str(failure)
            self.warnings.append(f"{UNFUSED}: {failure}")
            return False
        return True

    def _keep_faster(self, portable: Graph) -> None:
        """Changes to the portable graph if it is clearly the faster at the smallest or the largest batch."""
        fused, fused_seconds = self._graph, self._time_extreme_sizes()
        with contextlib.suppress(CheckError):
            self._load(portable)
            if (self._time_extreme_sizes() < CLEARLY_FASTER * fused_seconds).any():
                self.warnings.append(
                    "runs unfused, which was timed as faster for layers this wide on this GPU"
                )
                return
        self._load(fused)

    def _time_extreme_sizes(self) -> Array:
        seconds: list[float] = []
        self._step(
            lambda: seconds.extend(
                self._best_seconds(size, OUTPUTS[:1]) for size in (1, self.max_batch)
            )
        )
        return np.array(seconds)

    def _best_seconds(self, size: int, outputs: Sequence[str]) -> float:
        return min(
            repeat(
                partial(self.run, self._timed_rows.repeated(size), outputs),
                number=1,
                repeat=TIMED_RUNS,
            )
        )

    def _load(self, graph: Graph) -> None:
        self._graph, self._capture_failure = graph, None
        if self.device.gpu is None:
            self._start(partial(CpuSession, graph, self._threads))
            self._step(self._find_max_inline_rows)
            return
        create = partial(
            CudaSession,
            graph,
            self.bundle.manifest,
            self._signature,
            self._buckets,
            self.device.gpu,
        )
        try:
            # cuDNN reads an RNN's lengths from host memory, which a replay would find freed.
            self._start(partial(create, capture=not self.bundle.manifest.recurrent))
        except _RuntimeFailure as failure:
            self._start(partial(create, capture=False))
            self._capture_failure = failure.args[1]

    def _start(self, create: Callable[[], Session]) -> None:
        """Opens a session and probes it.

        On CUDA the first run in a bucket captures its graph. A larger run can replace scratch memory that a smaller
        graph reads, so the largest goes first, and nothing is probed until the last has been captured.
        """
        self._step(self._session.clear)
        self._step(lambda: self._session.append(create()))
        for bucket in reversed(self._buckets):
            self._step(
                partial(
                    self._run_in_bucket, bucket, self._probe_for(bucket).batch.repeated(bucket.rows)
                )
            )
        for size in self._sizes:
            self._step(partial(self.replay_probe, size))
        for bucket in self._buckets if self._signature.variable_axes else ():
            run = partial(self._run_in_bucket, bucket)
            self._step(partial(self._probe_for(bucket).replay, run, bucket.rows, self._where))

    def _probe_for(self, bucket: Bucket) -> Probe:
        """Returns the probe's rows that are short enough for a bucket."""
        probe, lengths = self.bundle.probe, row_lengths(self._signature, self.bundle.probe.batch)
        return (
            probe.rows(np.flatnonzero([bucket.holds(1, own) for own in lengths]))
            if lengths
            else probe
        )

    def _run_in_bucket(self, bucket: Bucket, batch: Batch) -> dict[str, Array]:
        lengths = dict(zip(self._signature.variable_axes, bucket.lengths, strict=True))
        return self._run_group(stack_rows(self._signature, batch, lengths), OUTPUTS)

    def _find_max_inline_rows(self) -> None:
        for size in self._sizes:
            if self._best_seconds(size, OUTPUTS) >= MAX_INLINE_SECONDS:
                return
            self.max_inline_rows = size

    def _step(self, step: Callable[[], object]) -> None:
        """Runs one step of loading on the device's thread, and raises any failure as a CheckError."""

        def attempt() -> CheckError | None:
            """Returns a new error, since a raised one's frames would carry the session to another thread."""
            try:
                step()
            except CheckError as error:
                return CheckError(str(error))
            except Exception as error:  # onnxruntime's errors share no narrower base.
                return _RuntimeFailure(
                    f"{self._graph.name} cannot run on {self.device}", explain_failure(error)
                )
            return None

        if failure := self.thread.call(attempt):
            raise failure

    @property
    def _where(self) -> str:
        return f"{self._graph.name} on {self.device}"

    def replay_probe(self, batch_size: int) -> None:
        def replay(outputs: Sequence[str]) -> dict[str, float]:
            return self.bundle.probe.replay(
                partial(self.run, outputs=outputs), batch_size, self._where
            )

        self.probe_errors[batch_size] = replay(list(self._output_shapes))
        # The fused kernel does other work with no gates to write, and rows are padded when no positions are wanted.
        if self._graph.is_fused or self._signature.variable_axes:
            replay([name for name in OUTPUTS if name != "gates"])

    def run(self, batch: Batch, outputs: Sequence[str]) -> dict[str, Array]:
        """Returns the named outputs for up to `max_batch` rows. One whose shape varies is ragged.

        UNUSUAL may be among them, if the bundle has statistics. On CUDA, only the device's thread may call it.
        """
        results = self._run_graph(batch, [name for name in outputs if name != UNUSUAL])
        if UNUSUAL in outputs and self._check_unusual:
            results[UNUSUAL] = self._check_unusual(batch)
        return results

    def _run_graph(self, batch: Batch, outputs: Sequence[str]) -> dict[str, Array]:
        if not self._signature.variable_axes:
            return self._run_group(batch, outputs)
        varying = [name for name in outputs if VARIABLE in self._output_shapes[name]]
        results = {name: np.empty(len(batch), object) for name in varying}
        results |= {
            n: np.empty((len(batch), *self._output_shapes[n]), np.float32)
            for n in outputs
            if n not in varying
        }
        # Padding would give a row more positions than it has alone.
        for rows, group in group_rows(self._signature, batch, 0 if varying else self._max_padding):
            for name, output in self._run_group(group, outputs).items():
                results[name][rows] = ragged(list(output)) if name in varying else output
        return results

    def _run_group(self, batch: Batch, outputs: Sequence[str]) -> dict[str, Array]:
        return dict(zip(outputs, self._session[0].run(batch, outputs), strict=True))


def _longest_rows(bundle: Bundle) -> Batch:
    rows, lengths = bundle.probe.batch, row_lengths(bundle.signature, bundle.probe.batch)
    return (
        rows[np.flatnonzero([own == max(lengths, key=math.prod) for own in lengths])]
        if lengths
        else rows
    )


def overflowing_rows(outputs: dict[str, Array]) -> list[int]:
    """Returns the indices of the rows whose outputs are not finite. `outputs` includes the logits."""
    checked = [outputs[name] for name in ("logits", "gate_means") if name in outputs]
    if all(map(all_finite, checked)):
        return []
    return [int(row) for row in np.flatnonzero(~np.isfinite(np.concatenate(checked, 1)).all(1))]
