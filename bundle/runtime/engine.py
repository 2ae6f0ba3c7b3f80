"""The engine: runs batches through one of a bundle's graphs. `load_engine` makes one."""

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from operator import getitem

import numpy as np

from ...core.arrays import all_finite
from ...core.batch import Batch, ragged
from ...core.errors import InputError
from ...core.grouping import group_rows, row_lengths, stack_rows
from ...core.input_spec import VARIABLE
from ...core.locations import NamedRowLocator
from ...core.sequences import SequenceAxis
from ...core.types import Array, Shape
from ..format.probe import Probe
from ..format.store import Bundle
from ..outputs import GATE_MEANS, GRAPH_OUTPUTS, IS_REAL, LOGITS, SCORES, UNUSUAL
from ..selection import ModelOutputs
from .device_thread import device_thread
from .devices import Device, out_of_memory
from .pace import Pace
from .probe_batches import batches_of_size, without_gates
from .run_limit import RunLimit
from .sessions import Bucket, Graph, Run, Session, batch_sizes
from .settings import EngineSettings
from .unusual_check import FEATURES, SCORE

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
        self._row_cost = 0
        """That of every row, unless they vary in length."""
        if not bundle.signature.variable_axes:
            self.max_batch = self.limit.max_rows(())
            self._row_cost = self.limit.row_bytes(())
        self.graph = graph
        self.thread = device_thread(device)
        self.outputs = ModelOutputs(bundle.manifest, bundle.signature)
        self.fused = bundle.manifest.fused if graph.is_fused else 0
        """How many layers run in the fused operator."""
        probed = bundle.probe.answers
        self.fixed_outputs = [name for name in (*GRAPH_OUTPUTS, SCORE) if name in probed]
        """Those of the probe's outputs that padding leaves as they are."""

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
        self._check = graph.check
        self._shapes = graph.output_shapes(bundle.manifest)
        self._tagged_axis = None
        if bundle.manifest.tagged_axis is not None:
            self._tagged_axis = bundle.manifest.axes[bundle.manifest.tagged_axis]
            self._shapes |= dict.fromkeys([*SCORES, IS_REAL], (VARIABLE,))
        self._is_ragged = bool(bundle.signature.variable_axes or self._tagged_axis)
        self._max_padding = MAX_CPU_PADDING if device.gpu is None else MAX_GPU_PADDING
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
    def rows_a_turn(self) -> int:
        """How many rows of a fixed shape are one turn at the device. It is 0 if rows vary."""
        return self.pace.turn_cost // self._row_cost if self._row_cost else 0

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
        if self._row_cost:
            return range(0, (len(batch) + 1) * self._row_cost, self._row_cost)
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

        They are outputs of the graph, or UNUSUAL if the bundle has statistics. A tagger has
        IS_REAL too, and its scores are those of the real positions. It raises OutOfMemory, or
        onnxruntime's own error.
        """
        names = _graph_names(outputs)
        try:
            if self._is_ragged:
                results = self._allocate(len(batch), names)
                self._run_ragged(batch, results)
            else:
                results = self._sessions[0].run(self._inputs(batch, batch, names), names)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise out_of_memory(error, self.device) or error from None
        return self._judged(results, outputs)

    def run_in_turns(self, batch: Batch, outputs: Sequence[str]) -> dict[str, Array]:
        """Does the same for any number of rows, from any thread but the device's."""
        rows = len(batch)
        if rows <= self.max_batch:
            if self.running_costs(batch)[-1] <= self.pace.max_inline_cost:
                return self.run(batch, outputs)
            return self.thread.call(partial(self.run, batch, outputs))
        results = self._allocate(rows, _graph_names(outputs))
        runs_a_turn = max(self.rows_a_turn // self.max_batch, 1)
        for turn in _parts(batch, results, runs_a_turn * self.max_batch):
            self.thread.call(partial(self._run_into, *turn))
        return self._judged(results, outputs)

    def run_padded(
        self, batch: Batch, lengths: Mapping[SequenceAxis, int], outputs: Sequence[str]
    ) -> dict[str, Array]:
        """Pads the rows to these lengths, and runs them in one call of the session."""
        padded = stack_rows(self._signature, batch, lengths)
        return self.session.run(self._inputs(padded, batch, outputs), outputs)

    def _inputs(self, batch: Batch, unpadded: Batch, outputs: Collection[str]) -> dict[str, Array]:
        """The check reads the `unpadded` rows, since not every model marks its padding."""
        if self._check and SCORE in outputs:
            return {**batch.arrays, FEATURES: self._check.features(unpadded)}
        return batch.arrays

    def _judged(self, results: dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        if self._check and UNUSUAL in outputs:
            results[UNUSUAL] = self._check.is_unusual(results.pop(SCORE))
        return results

    def _allocate(self, rows: int, outputs: Sequence[str]) -> dict[str, Array]:
        results = {}
        for name in outputs:
            if VARIABLE in self._shapes[name]:
                results[name] = np.empty(rows, object)
            else:
                results[name] = np.empty((rows, *self._shapes[name]), np.float32)
        return results

    def _run_into(self, batch: Batch, results: dict[str, Array]) -> None:
        try:
            if self._is_ragged:
                self._run_ragged(batch, results)
            else:
                parts = _parts(batch, results, self.max_batch)
                runs = [Run(self._inputs(rows, rows, own), own) for rows, own in parts]
                self.session.run_into(runs)
        except Exception as error:
            raise out_of_memory(error, self.device) or error from None

    def _run_ragged(self, batch: Batch, results: dict[str, Array]) -> None:
        names = [name for name in results if name != IS_REAL]
        # Padding would give a row more gates by position than it has alone.
        varying = [name for name in names if VARIABLE in self._shapes[name] and name not in SCORES]
        max_padding = 0 if varying else self._max_padding
        round_up = self.session.plans_each_shape and not varying
        max_rows = self._max_captured_rows if self.cuda_graphs else self.limit.max_rows
        groups = group_rows(self._signature, batch, max_padding, max_rows, round_up=round_up)
        for rows, group in groups:
            unpadded = batch[rows]
            outputs = self.session.run(self._inputs(group, unpadded, names), names)
            for name in varying:
                outputs[name] = ragged(list(outputs[name]))
            if self._tagged_axis:
                outputs |= self._at_real_positions(self._tagged_axis, outputs, group, unpadded)
            for name, result in results.items():
                result[rows] = outputs[name]

    def _at_real_positions(
        self, axis: SequenceAxis, outputs: dict[str, Array], group: Batch, unpadded: Batch
    ) -> dict[str, Array]:
        """Returns a tagger's scores without their padding, and where that was in each row."""
        is_real = axis.real(group.arrays, self._signature.specs)
        tags = {}
        for name in outputs.keys() & SCORES:
            tags[name] = ragged(list(map(getitem, outputs[name], is_real)))
        lengths = axis.row_sizes(unpadded.arrays)
        tags[IS_REAL] = ragged([row[:length] for row, length in zip(is_real, lengths, strict=True)])
        return tags

    def _max_captured_rows(self, lengths: Shape) -> int:
        """Keeps a group within a CUDA graph, if any is long enough. Padded, it holds fewer rows."""
        sizes = [bucket.rows for bucket in self.buckets if bucket.holds(1, lengths)]
        return max(sizes, default=self.limit.max_rows(lengths))


def _graph_names(outputs: Sequence[str]) -> list[str]:
    names = list(outputs)
    if UNUSUAL in names:
        names[names.index(UNUSUAL)] = SCORE
    return names


def _parts(
    batch: Batch, results: dict[str, Array], size: int
) -> Iterator[tuple[Batch, dict[str, Array]]]:
    """Yields that many rows at a time, with their views of the results."""
    for start in range(0, len(batch), size):
        rows = slice(start, start + size)
        yield batch[rows], {name: array[rows] for name, array in results.items()}


def overflowing_rows(outputs: dict[str, Array]) -> list[int]:
    """Returns the indices of the rows whose outputs are not finite. `outputs` has the logits."""
    logits = outputs[LOGITS]
    if logits.ndim == 1:  # A tagger's are ragged.
        logits = np.array([[np.abs(row).max()] for row in logits])
    means = outputs.get(GATE_MEANS)
    if all_finite(logits) and (means is None or all_finite(means)):
        return []
    checked = [logits] if means is None else [logits, means]
    is_finite = np.isfinite(np.concatenate(checked, 1)).all(1)
    return [int(row) for row in np.flatnonzero(~is_finite)]


def overflow_error(row: int) -> InputError:
    """Returns the error about a row whose outputs are NaN or infinite."""
    return InputError.at(
        NamedRowLocator("rows", "row {}".format).row(row),
        "overflows float32 inside the model, or divides by zero; "
        "check its scale, and that it is not all padding",
    )
