"""The onnxruntime sessions that run one batch of a bundle's graph, on the CPU or on CUDA."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.batch import Batch
from ...core.errors import CheckError
from ...core.types import Array, Shape
from ..format.manifest import Manifest
from .devices import CUDA, Device
from .native.library import WITH_GATES, register_operator
from .ort_setup import ort, session_options

MAX_CUDA_SIZES = 8
"""The CUDA provider keeps this many cuDNN plans for a convolution. One more would free a plan that a graph replays."""
SMALL_CPU_SIZES = range(1, 8)
"""The fused kernel has its own code for each number of rows up to a whole tile."""
_FALSE = np.array(False)


@dataclass(frozen=True)
class Graph:
    """One of a bundle's two graphs."""

    name: str
    """For messages."""
    content: bytes
    is_fused: bool

    def open(self, options: Any, device: Device, provider_options: dict[str, int]) -> Any:
        if self.is_fused:
            register_operator(options, device)
        return ort.InferenceSession(self.content, options, [(device.provider, provider_options)], enable_fallback=0)


class CpuSession:
    def __init__(self, graph: Graph, threads: int) -> None:
        options = session_options(threads)
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        self._session, self._is_fused = graph.open(options, Device(None), {}), graph.is_fused

    def run(self, batch: Batch, outputs: Sequence[str]) -> list[Array]:
        inputs = batch.arrays | {WITH_GATES: _FALSE} if self._is_fused and "gates" not in outputs else batch.arrays
        results: list[Array] = self._session.run(outputs, inputs)
        return results


@dataclass(frozen=True)
class _Buffers:
    """The fixed memory of one padded batch size. A CUDA graph replays these addresses and no others."""

    staged: dict[str, Array]
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    binding: Any
    run_options: Any


class CudaSession:
    """Pads each batch to one of a few sizes, so that a run is one CUDA graph replay."""

    def __init__(self, graph: Graph, manifest: Manifest, sizes: list[int], gpu: int, *, capture: bool) -> None:
        self._manifest, self._sizes, self._gpu = manifest, sizes, gpu
        self._buffers: dict[int, _Buffers] = {}
        options = session_options(threads=1)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        # TF32 is on by default, and costs three digits.
        cuda = {"device_id": gpu, "use_tf32": 0, "enable_cuda_graph": int(capture)}
        self._session = graph.open(options, Device(gpu), cuda)
        self._check_placement(graph)

    def _check_placement(self, graph: Graph) -> None:
        if self._session.get_providers()[0] != CUDA:
            raise CheckError(f"{graph.name}: onnxruntime could not start its CUDA provider")
        allowed = set(self._manifest.integer_nodes)
        on_cpu = [
            f"{node.op_type} ({node.name})"
            for subgraph in self._session.get_provider_graph_assignment_info()
            if subgraph.ep_name != CUDA
            for node in subgraph.get_nodes()
            if node.name not in allowed
        ]
        if on_cpu:
            raise CheckError(
                f"{graph.name}: the CUDA provider would leave {len(on_cpu)} floating-point node(s) on the "
                f"CPU, starting with {on_cpu[0]}; replace that operator, or pass --device cpu"
            )

    def run(self, batch: Batch, outputs: Sequence[str]) -> list[Array]:
        size = self._sizes[bisect_left(self._sizes, rows := len(batch))]
        buffers = self._buffers.get(size) or self._buffers.setdefault(size, self._allocate(size, batch))
        for name, staged in buffers.staged.items():
            staged[:rows] = batch.arrays[name]
            buffers.inputs[name].update_inplace(staged)
        self._session.run_with_iobinding(buffers.binding, buffers.run_options)
        return [buffers.outputs[name].numpy()[:rows] for name in outputs]

    def _allocate(self, size: int, like: Batch) -> _Buffers:
        def on_gpu(shape: Shape, dtype: Any = np.float32) -> Any:
            return ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype, "cuda", self._gpu)

        staged = {name: np.zeros((size, *array.shape[1:]), array.dtype) for name, array in like.arrays.items()}
        inputs = {name: on_gpu(array.shape, array.dtype.type) for name, array in staged.items()}
        outputs = {name: on_gpu((size, width)) for name, width in self._manifest.output_widths.items()}
        buffers = _Buffers(staged, inputs, outputs, self._session.io_binding(), ort.RunOptions())
        for name, value in inputs.items():
            buffers.binding.bind_ortvalue_input(name, value)
        for name, value in outputs.items():
            buffers.binding.bind_ortvalue_output(name, value)
        buffers.run_options.add_run_config_entry("gpu_graph_id", str(size))
        return buffers


def batch_sizes(device: Device, max_batch: int) -> list[int]:
    """Returns the sizes to probe, in increasing order. On CUDA, batches are also padded to them.

    They are the powers of two below the limit, and the limit. CUDA leaves out small ones, where padding costs least.
    """
    sizes = [*(2**n for n in range((max_batch - 1).bit_length())), max_batch]
    if device.gpu is None:
        return sorted({*sizes, *SMALL_CPU_SIZES[:max_batch]})
    for step in range(len(sizes) - MAX_CUDA_SIZES):
        del sizes[1 + step % (MAX_CUDA_SIZES - 1)]
    return sizes
