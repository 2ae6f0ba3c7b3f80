"""The engine: runs batches through one of a bundle's graphs. `load_engine` makes one."""

import weakref
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from ...core.arrays import all_finite
from ...core.batch import Batch, ragged
from ...core.errors import InputError
from ...core.grouping import group_rows, row_lengths
from ...core.input_spec import VARIABLE
from ...core.locations import NamedRowLocator
from ...core.types import Array, Shape
from ..format.probe import Probe
from ..format.store import Bundle
from ..outputs import GATE_MEANS, LOGITS, UNUSUAL, ModelOutputs, graph_shapes
from ..unusual import find_unusual
from .device_thread import device_thread
from .devices import CPU, Device, out_of_memory
from .ort_setup import ort, session_options
from .pace import Pace
from .probe_batches import batches_of_size, without_gates
from .run_limit import RunLimit
from .sessions import Bucket, Graph, Session, batch_sizes
from .settings import EngineSettings

MAX_CPU_PADDING = 128
MAX_GPU_PADDING = 4096
"""Positions of padding that cost about as much as one more run does."""


class Engine:
    """One graph of a bundle, on a device. On CUDA, only the device's thread may use its session."""

    def __init__(
        self, bundle: Bundle, device: Device, graph: Graph, settings: EngineSettings
    ) -> None:
        self.bundle = bundle
        self.device = device
        self.limit = RunLimit(bundle, settings)
        self.max_batch = settings.max_batch
        """The most rows that `run` takes. Rows that vary in length may need several runs."""
        if not bundle.signature.variable_axes:
            self.max_batch = self.limit.max_rows(())
        self.graph = graph
        self.thread = device_thread(device)
        self.outputs = ModelOutputs(bundle.manifest, bundle.signature)
        self.fused = bundle.manifest.fused if graph.is_fused else 0
        """How many layers run in the fused operator."""

        # The loader fills these in.
        self.buckets: list[Bucket] = []
        """The shapes that have CUDA graphs."""
        self.warnings: list[str] = []
        self.installation_warning: str | None = None
        """The warning about the installation, if any, which all fused models share."""
        self.fused_failure: str | None = None
        """Why the fused graph was tried and refused."""
        self.probe_errors: dict[int, dict[str, float]] = {}
        """Each output's maximum error, by batch size."""
        self.pace = Pace(max_inline_cost=0, turn_cost=0)

        self._signature = bundle.signature
        self._shapes = graph_shapes(bundle.manifest)
        self._max_padding = MAX_CPU_PADDING if device.gpu is None else MAX_GPU_PADDING
        self._unusual_session = None
        if bundle.unusual_model:
            # It runs on the calling thread. NumPy's product would keep threads of its own spinning.
            options = session_options(threads=1, shapes_vary=bool(self._signature.variable_axes))
            self._unusual_session = ort.InferenceSession(bundle.unusual_model, options, [CPU])
        # The session is held in a list so that the device's thread can be the one to free it.
        self._sessions: list[Session] = []
        weakref.finalize(self, self.thread.post, self._sessions.clear).atexit = False

    @property
    def session(self) -> Session:
        return self._sessions[0]

    @property
    def cuda_graphs(self) -> bool:
        return bool(self.buckets)

    @property
    def where(self) -> str:
        """The graph and the device, for a message."""
        return f"{self.graph.name} on {self.device}"

    def open(self, create_session: Callable[[], Session]) -> None:
        self._sessions.append(create_session())

    def close(self) -> None:
        self._sessions.clear()

    def running_costs(self, batch: Batch) -> Sequence[int]:
        """Returns the cost of no rows, of the first, of the first two, and so on. See `Pace`."""
        if not self._signature.variable_axes:
            cost = self.limit.row_bytes(())
            return range(0, (len(batch) + 1) * cost, cost)
        costs = map(self.limit.row_bytes, row_lengths(self._signature, batch))
        return list(accumulate(costs, initial=0))

    def replay_probe(self, batch_size: int) -> None:
        """Raises CheckError unless the probe's rows get their stored answers, in such batches."""
        sizes = batch_sizes(self.device, self.max_batch)
        batches = batches_of_size(self.bundle, batch_size, sizes, self.limit.max_rows)
        # The fused kernel does other work when it has no gates to write. On CUDA, rows are padded
        # to a captured or planned shape when no positions are wanted.
        pads_to_shapes = self.device.gpu is not None and self._signature.variable_axes
        if self.graph.is_fused or pads_to_shapes:
            batches += [without_gates(batch) for batch in batches]
        for batch in batches:
            self.replay_batch(batch)

    def replay_batch(self, probe: Probe) -> None:
        """Raises CheckError unless these rows of the probe get their stored answers."""
        errors = probe.replay(self.run, self.where)
        worst = self.probe_errors.setdefault(len(probe.batch), {})
        for name, error in errors.items():
            worst[name] = max(worst.get(name, 0.0), error)

    def run(self, batch: Batch, outputs: Sequence[str]) -> dict[str, Array]:
        """Returns the named outputs for up to `max_batch` rows. One whose shape varies is ragged.

        They are outputs of the graph, or UNUSUAL if the bundle has statistics. It raises
        OutOfMemory, or onnxruntime's own error.
        """
        names = [name for name in outputs if name != UNUSUAL]
        try:
            if self._signature.variable_axes:
                results = self._run_ragged(batch, names)
            else:
                results = self.run_rectangular(batch, names)
            if self._unusual_session and UNUSUAL in outputs:
                results[UNUSUAL] = find_unusual(self._unusual_session, self._signature, batch)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise out_of_memory(error, self.device) or error from None
        return results

    def run_rectangular(self, batch: Batch, outputs: Sequence[str]) -> dict[str, Array]:
        """Runs rows that all have one shape, in one call of the session."""
        return dict(zip(outputs, self._sessions[0].run(batch, outputs), strict=True))

    def _run_ragged(self, batch: Batch, outputs: Sequence[str]) -> dict[str, Array]:
        varying = [name for name in outputs if VARIABLE in self._shapes[name]]
        results = {}
        for name in outputs:
            if name in varying:
                results[name] = np.empty(len(batch), object)
            else:
                results[name] = np.empty((len(batch), *self._shapes[name]), np.float32)
        # Padding would give a row more positions than it has alone.
        max_padding = 0 if varying else self._max_padding
        round_up = self.session.plans_each_shape and not varying
        max_rows = self._max_captured_rows if self.cuda_graphs else self.limit.max_rows
        groups = group_rows(self._signature, batch, max_padding, max_rows, round_up=round_up)
        for rows, group in groups:
            for name, output in self.run_rectangular(group, outputs).items():
                if name in varying:
                    output = ragged(list(output))
                results[name][rows] = output
        return results

    def _max_captured_rows(self, lengths: Shape) -> int:
        """Keeps a group within a CUDA graph, if any is long enough. Padded, it holds fewer rows."""
        sizes = [bucket.rows for bucket in self.buckets if bucket.holds(1, lengths)]
        return max(sizes, default=self.limit.max_rows(lengths))


def overflowing_rows(outputs: dict[str, Array]) -> list[int]:
    """Returns the indices of the rows whose outputs are not finite. `outputs` has the logits."""
    checked = [outputs[name] for name in (LOGITS, GATE_MEANS) if name in outputs]
    if all(map(all_finite, checked)):
        return []
    is_finite = np.isfinite(np.concatenate(checked, 1)).all(1)
    return [int(row) for row in np.flatnonzero(~is_finite)]


def overflow_error(row: int) -> InputError:
    """Returns the error about a row whose outputs are NaN or infinite."""
    return InputError.at(
        NamedRowLocator("rows", "row {}".format).row(row),
        "overflows float32 inside the model, or divides by zero; "
        "check its scale, and that it is not all padding",
    )
