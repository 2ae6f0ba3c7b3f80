"""The onnxruntime sessions that run one batch of a bundle's graph, on the CPU or on CUDA."""

import contextlib
import math
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.batch import Batch
from ...core.errors import CheckError
from ...core.grouping import MaxRows
from ...core.input_spec import VARIABLE
from ...core.signature import Signature
from ...core.types import Array, Shape
from ..format.manifest import Manifest
from ..format.store import Bundle
from ..outputs import GATES, graph_shapes
from .devices import CUDA, Device
from .native.library import WITH_GATES, register_operator
from .native.subnormals import flush_switch
from .ort_setup import ort, session_options
from .pace import doubling_sizes
from .unusual_check import FEATURES, SCORE, UnusualCheck

MAX_CUDA_SIZES = 8
"""The CUDA provider keeps this many cuDNN plans a convolution. One more would free one in use."""
SMALL_CPU_SIZES = range(1, 8)
"""The fused kernel has its own code for each number of rows up to a whole tile."""
CAPTURED_LENGTHS = (32, 128)
"""What rows of variable length are padded to for a CUDA graph. Longer ones gain little from one."""
ADDED_SHAPE_NODE = re.compile(r"Gather(_token_\d+)?")
"""A node that onnxruntime adds to compute a transposed tensor's shape, so no manifest lists it."""
WITHOUT_GATES = {WITH_GATES: np.array(False)}
OPEN_FILES = Path("/proc/self/fd")


@dataclass(frozen=True)
class Graph:
    """One of a bundle's two graphs, with the check for unusual rows if the bundle has one."""

    name: str
    """For messages."""
    content: bytes
    check: UnusualCheck | None
    is_fused: bool

    def output_shapes(self, manifest: Manifest) -> dict[str, Shape]:
        """Returns the shape of one row, for each output."""
        shapes = graph_shapes(manifest)
        if self.check:
            shapes[SCORE] = self.check.score_shape
        return shapes

    def open(self, options: Any, device: Device, provider_options: dict[str, Any]) -> Any:
        if self.is_fused:
            register_operator(options, device)
        providers = [(device.provider, provider_options)]
        addition = b""
        if self.check:
            with_operator = self.is_fused and device.gpu is None
            addition = self.check.graph_addition(with_operator=with_operator)
        with self._source(addition) as source:
            return ort.InferenceSession(source, options, providers, enable_fallback=0)

    @contextlib.contextmanager
    def _source(self, addition: bytes) -> Iterator[Path | bytes]:
        """Yields a file in memory on Linux. onnxruntime holds the GIL while it parses bytes.

        The bundle's own file may have changed since its hash was checked.
        """
        if not (hasattr(os, "memfd_create") and OPEN_FILES.exists()):
            yield self.content + addition
            return
        with os.fdopen(os.memfd_create("graph"), "wb") as file:
            file.write(self.content)
            file.write(addition)
            file.flush()
            yield OPEN_FILES / str(file.fileno())


class Run(NamedTuple):
    """The inputs of one run, and the arrays that are to hold its outputs. All are contiguous."""

    inputs: dict[str, Array]
    results: dict[str, Array]


class CpuSession:
    plans_each_shape = False

    def __init__(self, graph: Graph, signature: Signature, threads: int) -> None:
        self._switch = flush_switch()
        options = session_options(threads, shapes_vary=bool(signature.variable_axes))
        # This is for the session's other threads. It also reaches the first thread that ever opens
        # one, which is switched back.
        options.add_session_config_entry("session.set_denormal_as_zero", self._switch.setting)
        self._session = self._switch.call(graph.open, options, Device(None), {})
        # The Python wrapper checks the inputs' names once more, which costs a lone row a tenth.
        self._run = getattr(self._session, "_sess", self._session).run
        self._is_fused = graph.is_fused

    def run(self, inputs: dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        results = self._switch.call(self._run, outputs, self._feed(inputs, outputs), None)
        return dict(zip(outputs, results, strict=True))

    def run_into(self, runs: Sequence[Run]) -> None:
        """Has onnxruntime write each run's results in place. Copying gates takes a tenth longer."""
        # After a run has emptied the caches, binding the next would take much longer.
        bindings = [self._bind(run) for run in runs]
        for binding in bindings:
            self._switch.call(self._session.run_with_iobinding, binding)

    def _bind(self, run: Run) -> Any:
        binding = self._session.io_binding()
        for name, array in self._feed(run.inputs, run.results).items():
            # `bind_cpu_input` does not find an optional input.
            binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
        for name, array in run.results.items():
            binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        return binding

    def _feed(self, inputs: dict[str, Array], outputs: Collection[str]) -> dict[str, Array]:
        if self._is_fused and GATES not in outputs:
            return inputs | WITHOUT_GATES
        return inputs


class Bucket(NamedTuple):
    """A shape that batches are padded to on CUDA."""

    rows: int
    lengths: Shape = ()
    """Along each variable axis."""

    def holds(self, rows: int, lengths: Shape) -> bool:
        pairs = zip(lengths, self.lengths, strict=True)
        return rows <= self.rows and all(own <= limit for own, limit in pairs)


@dataclass(frozen=True)
class _Buffers:
    """The fixed memory of one bucket. A CUDA graph replays these addresses and no others."""

    staged: dict[str, Array]
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    binding: Any
    run_options: Any


class CudaSession:
    """Pads each batch to the smallest bucket that holds it, so that a run is one CUDA graph replay.

    A batch that no bucket holds runs uncaptured, in a session of its own: a new shape can free a
    cuDNN plan or scratch memory that a captured graph still reads. With no buckets, all do.
    """

    def __init__(self, graph: Graph, bundle: Bundle, gpu: int, buckets: list[Bucket]) -> None:
        self._signature = bundle.signature
        self._buckets = buckets
        self._gpu = gpu
        self._buffers: dict[Bucket, _Buffers] = {}
        self._fill_values = {spec.name: spec.fill_value for spec in bundle.signature.inputs}
        self._fill_values[FEATURES] = np.array(0)
        self._check = graph.check
        shapes = graph.output_shapes(bundle.manifest)
        self._fixed_shapes = {name: own for name, own in shapes.items() if VARIABLE not in own}
        self._session = self._open(graph, capture=bool(buckets))
        self._uncaptured = self._session
        if buckets and bundle.signature.variable_axes:
            self._uncaptured = self._open(graph, capture=False)
        self._check_placement(graph, set(bundle.manifest.integer_nodes))
        operators = [node.op_type for part in self.placement() for node in part.get_nodes()]
        self.plans_each_shape = any("Conv" in operator for operator in operators)
        """Whether a new shape is slow the first time, since cuDNN plans a convolution for it."""

    def _open(self, graph: Graph, *, capture: bool) -> Any:
        options = session_options(threads=1, shapes_vary=bool(self._signature.variable_axes))
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        # On a position embedding, this fusion copies a length to the GPU and back, which no CUDA
        # graph may hold.
        disabled = "GatherToSliceFusion"
        options.add_session_config_entry("optimization.disable_specified_optimizers", disabled)
        cuda: dict[str, Any] = {"device_id": self._gpu, "enable_cuda_graph": int(capture)}
        # TF32 is on by default, and costs three digits.
        cuda["use_tf32"] = 0
        if not capture:
            # The default search is the slower one, and it is made again for each new shape.
            cuda["cudnn_conv_algo_search"] = "HEURISTIC"
        return graph.open(options, Device(self._gpu), cuda)

    def placement(self) -> Any:
        """Returns onnxruntime's subgraphs, each with its nodes and the provider that runs them."""
        return self._session.get_provider_graph_assignment_info()

    def _check_placement(self, graph: Graph, integer_nodes: set[str]) -> None:
        if self._session.get_providers()[0] != CUDA:
            raise CheckError(f"{graph.name}: onnxruntime could not start its CUDA provider")
        on_cpu = []
        for subgraph in self.placement():
            if subgraph.ep_name != CUDA:
                on_cpu += subgraph.get_nodes()
        misplaced = [
            f"{node.op_type} ({node.name})"
            for node in on_cpu
            if node.name not in integer_nodes and not ADDED_SHAPE_NODE.fullmatch(node.name)
        ]
        if misplaced:
            raise CheckError(
                f"{graph.name}: the CUDA provider would leave {len(misplaced)} floating-point "
                f"node(s) on the CPU, starting with {misplaced[0]}; replace that operator, or pass "
                "--device cpu"
            )

    def run(self, inputs: dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        batch = Batch(inputs)
        rows = len(batch)
        lengths = tuple([axis.size(batch.arrays) for axis in self._signature.variable_axes])
        bucket = next((bucket for bucket in self._buckets if bucket.holds(rows, lengths)), None)
        if bucket is None or not self._fixed_shapes.keys() >= set(outputs):
            return self._run_uncaptured(batch, outputs)
        if bucket not in self._buffers:
            self._buffers[bucket] = self._allocate(bucket)
        buffers = self._buffers[bucket]
        for name, array in batch.arrays.items():
            staged = buffers.staged[name]
            if staged.shape[1:] != array.shape[1:]:
                staged[:rows] = self._fill_values[name]
            staged[tuple(map(slice, array.shape))] = array
            buffers.inputs[name].update_inplace(staged)
        self._session.run_with_iobinding(buffers.binding, buffers.run_options)
        return {name: buffers.outputs[name].numpy()[:rows] for name in outputs}

    def run_into(self, runs: Sequence[Run]) -> None:
        for inputs, results in runs:
            for name, output in self.run(inputs, list(results)).items():
                results[name][:] = output

    def _run_uncaptured(self, batch: Batch, outputs: Sequence[str]) -> dict[str, Array]:
        rows = len(batch)
        if self.plans_each_shape:
            batch = batch.repeated(1 << (rows - 1).bit_length())
        results = self._uncaptured.run(outputs, batch.arrays)
        return {name: result[:rows] for name, result in zip(outputs, results, strict=True)}

    def _allocate(self, bucket: Bucket) -> _Buffers:
        def on_gpu(shape: Shape, dtype: Any = np.float32) -> Any:
            return ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype, "cuda", self._gpu)

        buffers = _Buffers({}, {}, {}, self._session.io_binding(), ort.RunOptions())
        lengths = dict(zip(self._signature.variable_axes, bucket.lengths, strict=True))
        for name, spec in self._signature.specs.items():
            shape = (bucket.rows, *self._signature.row_shape(spec, lengths))
            buffers.staged[name] = np.full(shape, spec.fill_value)
        if self._check:
            buffers.staged[FEATURES] = self._check.blank_features(bucket.rows, lengths)
        for name, staged in buffers.staged.items():
            buffers.inputs[name] = on_gpu(staged.shape, staged.dtype.type)
            # A run that is not checked copies no features, and still reads these.
            buffers.inputs[name].update_inplace(staged)
            buffers.binding.bind_ortvalue_input(name, buffers.inputs[name])
        for name, shape in self._fixed_shapes.items():
            buffers.outputs[name] = on_gpu((bucket.rows, *shape))
            buffers.binding.bind_ortvalue_output(name, buffers.outputs[name])
        graph_id = 1 + self._buckets.index(bucket)
        buffers.run_options.add_run_config_entry("gpu_graph_id", str(graph_id))
        return buffers


Session = CpuSession | CudaSession


def cuda_buckets(signature: Signature, sizes: list[int], max_rows: MaxRows) -> list[Bucket]:
    """Returns at most MAX_CUDA_SIZES shapes, smallest first, or none if padding changes answers."""
    axes = signature.variable_axes
    if not axes:
        return list(map(Bucket, sizes))
    if any(axis.batching != "padded" for axis in axes):
        return []
    # Only the first axis gets several lengths. Any other, such as a word's characters, gets one.
    other_lengths = [max(axis.usual_length, CAPTURED_LENGTHS[0]) for axis in axes[1:]]
    buckets = set()
    for first_length in CAPTURED_LENGTHS:
        wanted = zip([first_length, *other_lengths], axes, strict=True)
        lengths = tuple(min(max(n, axis.min_length), axis.max_length) for n, axis in wanted)
        fitting = [size for size in sizes if size <= max_rows(lengths)]
        count = min(len(fitting), MAX_CUDA_SIZES // len(CAPTURED_LENGTHS))
        for index in np.linspace(0, len(fitting) - 1, count):
            buckets.add(Bucket(fitting[round(index)], lengths))
    return sorted(buckets, key=lambda bucket: (bucket.rows * math.prod(bucket.lengths), bucket))


def batch_sizes(device: Device, max_batch: int) -> list[int]:
    """Returns the sizes to probe, in increasing order. On CUDA, batches are also padded to them.

    They are the powers of two below the limit, and the limit. CUDA leaves out small ones, where
    padding costs least.
    """
    sizes = doubling_sizes(max_batch)
    if device.gpu is None:
        return sorted({*sizes, *SMALL_CPU_SIZES[:max_batch]})
    for step in range(len(sizes) - MAX_CUDA_SIZES):
        del sizes[1 + step % (MAX_CUDA_SIZES - 1)]
    return sizes
