"""Compiles stack.cu with NVRTC, for one chip and one kind of stack, and loads it.

That happens as a model loads, once for each kind in a process.
It takes a second or two, and the GPU's other models wait meanwhile.
"""

import ctypes
import math
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from cuda.bindings import driver, nvrtc

from ....core.errors import first_line

WARP = 32
MIN_THREADS = 256
MAX_TILE_ROWS = 8
SHARED_FLOATS = 48 * 1024 // 4
"""The shared memory that every chip gives a block."""
MESSAGE_BYTES = 512


@dataclass(frozen=True)
class Cubin:
    code: bytes
    row_kernel: bytes
    tile_kernel: bytes
    """The kernels' mangled names."""
    threads: int
    tile_rows: int
    log: str
    """The assembler's report of registers and memory."""


class _Kernels(ctypes.Structure):
    """CudaKernels in operator.c."""

    _fields_ = (
        ("launch", ctypes.c_void_p),
        ("row_kernel", ctypes.c_void_p),
        ("tile_kernel", ctypes.c_void_p),
        ("threads", ctypes.c_int),
        ("tile_rows", ctypes.c_int),
        ("max_row_blocks", ctypes.c_int),
        ("error", ctypes.c_char * MESSAGE_BYTES),
    )


def check_nvrtc() -> None:
    """Raises RuntimeError if NVRTC's library is missing. The binding looks for it at a call."""
    _call(nvrtc.nvrtcVersion)


def compile_kernels(width: int, maps: int, activation: int, chip: int) -> Cubin:
    """Returns machine code for a compute capability, such as 90.

    Unlike PTX, it loads on a driver that is older than NVRTC.
    """
    threads = max(MIN_THREADS, math.ceil(width / WARP) * WARP)
    # Shared memory holds at most a sum of each map for each thread, and the padded state.
    floats_a_row = maps * threads + width + 2 * WARP
    tile_rows = MAX_TILE_ROWS if MAX_TILE_ROWS * floats_a_row <= SHARED_FLOATS else 4
    row_name, tile_name = (
        f"highway_stack<{width}, {maps}, {activation}, {rows}, {threads}>".encode()
        for rows in (1, tile_rows)
    )
    options = [
        f"--gpu-architecture=sm_{chip}".encode(),
        b"--std=c++17",
        b"--ptxas-options=--verbose",
    ]
    source = (files(__package__) / "stack.cu").read_bytes()
    header = (files(__package__) / "stack.h").read_bytes()

    program = _call(nvrtc.nvrtcCreateProgram, source, b"stack.cu", 1, [header], [b"stack.h"])
    try:
        for name in (row_name, tile_name):
            _call(nvrtc.nvrtcAddNameExpression, program, name)
        [failed] = nvrtc.nvrtcCompileProgram(program, len(options), options)
        terminated_log = _read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
        log = terminated_log.rstrip(b"\0").decode()
        if failed:
            raise RuntimeError(
                f"NVRTC cannot compile the kernel for sm_{chip} ({failed.name}): {log}"
            )
        return Cubin(
            code=_read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program),
            row_kernel=_call(nvrtc.nvrtcGetLoweredName, program, row_name),
            tile_kernel=_call(nvrtc.nvrtcGetLoweredName, program, tile_name),
            threads=threads,
            tile_rows=tile_rows,
            log=log,
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _load_kernels(width: int, maps: int, activation: int, gpu: int) -> _Kernels:
    """Compiles the kernels into the current context, for good: captured graphs refer to them."""

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call(driver.cuDeviceGetAttribute, key, gpu))

    chip = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    cubin = compile_kernels(width, maps, activation, chip)
    module = _call(driver.cuModuleLoadData, cubin.code)
    return _Kernels(
        launch=ctypes.cast(ctypes.CDLL("libcuda.so.1").cuLaunchKernel, ctypes.c_void_p),
        row_kernel=int(_call(driver.cuModuleGetFunction, module, cubin.row_kernel)),
        tile_kernel=int(_call(driver.cuModuleGetFunction, module, cubin.tile_kernel)),
        threads=cubin.threads,
        tile_rows=cubin.tile_rows,
        # An estimate, not tuned on a GPU. Each block reads all of the weights, so more would
        # saturate the L2 cache.
        max_row_blocks=attribute("MULTIPROCESSOR_COUNT") // 2,
    )


def _provide_kernels(width: int, maps: int, activation: int, kernels: Any) -> None:
    """Gives the operator the kernels for one node of a new session.

    The CUDA provider has made the session's GPU current by then.
    """
    try:
        kernels[0] = _load_kernels(width, maps, activation, int(_call(driver.cuCtxGetDevice)))
    # No exception can pass through C.
    except Exception as error:
        kernels[0].error = first_line(error).encode()[: MESSAGE_BYTES - 1]


_CudaCompiler = ctypes.CFUNCTYPE(None, *[ctypes.c_int] * 3, ctypes.POINTER(_Kernels))
COMPILER = _CudaCompiler(_provide_kernels)
"""A CudaCompiler of operator.c."""


def _call(function: Any, *arguments: Any) -> Any:
    """Returns a CUDA binding's result, if it has one. Raises RuntimeError for a failed status."""
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def _read(get_size: Any, get_content: Any, program: Any) -> bytes:
    content = bytearray(_call(get_size, program))
    _call(get_content, program, content)
    return bytes(content)
