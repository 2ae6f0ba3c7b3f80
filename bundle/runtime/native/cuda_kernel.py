"""Compiles stack.cu with NVRTC, for one chip and one kind of stack, and loads it."""

import ctypes
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from cuda.bindings import driver, nvrtc

from ....core.errors import first_line

MIN_THREADS, WARP = 256, 32
MAX_TILE_ROWS = 8
SHARED_FLOATS = 48 * 1024 // 4  # What every chip gives a block.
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
    """Raises RuntimeError if NVRTC's library is missing. The binding looks for it only at the first call."""
    _call(nvrtc.nvrtcVersion)


def compile_kernels(width: int, maps: int, activation: int, chip: int) -> Cubin:
    """Returns machine code for a compute capability, such as 90. Unlike PTX, it loads on a driver older than NVRTC."""
    threads = max(MIN_THREADS, -(-width // WARP) * WARP)
    # For each row, shared memory holds at most a sum of each map for each thread, and the padded state.
    tile_rows = (
        MAX_TILE_ROWS if MAX_TILE_ROWS * (maps * threads + width + 2 * WARP) <= SHARED_FLOATS else 4
    )
    names = [
        f"highway_stack<{width}, {maps}, {activation}, {rows}, {threads}>".encode()
        for rows in (1, tile_rows)
    ]
    options = [
        f"--gpu-architecture=sm_{chip}".encode(),
        b"--std=c++17",
        b"--ptxas-options=--verbose",
    ]
    source, header = (
        files(__package__).joinpath(name).read_bytes() for name in ("stack.cu", "stack.h")
    )

    program = _call(nvrtc.nvrtcCreateProgram, source, b"stack.cu", 1, [header], [b"stack.h"])
    try:
        for name in names:
            _call(nvrtc.nvrtcAddNameExpression, program, name)
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = (
            _read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            .rstrip(b"\0")
            .decode()
        )
        if failed:
            raise RuntimeError(
                f"NVRTC cannot compile the kernel for sm_{chip} ({failed.name}): {log}"
            )
        code = _read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
        row_kernel, tile_kernel = (
            _call(nvrtc.nvrtcGetLoweredName, program, name) for name in names
        )
        return Cubin(code, row_kernel, tile_kernel, threads, tile_rows, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _load_kernels(width: int, maps: int, activation: int, gpu: int) -> _Kernels:
    """Compiles the kernels and loads them into the current context, for good: captured graphs refer to them."""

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
        # An estimate, not tuned on a GPU: each block reads all of the weights, so more would saturate the L2 cache.
        max_row_blocks=attribute("MULTIPROCESSOR_COUNT") // 2,
    )


def _provide_kernels(width: int, maps: int, activation: int, kernels: Any) -> None:
    """Gives the operator its kernels. It calls this for each node of a new session, so they fit the real weights.

    The CUDA provider has made the session's GPU current by then.
    """
    try:
        kernels[0] = _load_kernels(width, maps, activation, int(_call(driver.cuCtxGetDevice)))
    except Exception as error:  # No exception can pass through C.
        kernels[0].error = first_line(error).encode()[: MESSAGE_BYTES - 1]


COMPILER = ctypes.CFUNCTYPE(
    None, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(_Kernels)
)(_provide_kernels)
"""A CudaCompiler of operator.c."""


def _call(function: Any, *arguments: Any) -> Any:
    """Calls a CUDA binding, raises RuntimeError for a failed status, and returns the result if there is one."""
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def _read(get_size: Any, get_content: Any, program: Any) -> bytes:
    content = bytearray(_call(get_size, program))
    _call(get_content, program, content)
    return bytes(content)
