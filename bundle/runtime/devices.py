"""Chooses a device, and explains why CUDA cannot be used when it cannot."""

import contextlib
import ctypes
import io
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from ...core.errors import InputError, OutOfMemory, first_line
from .ort_setup import ort

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
CHIPS = {"x86_64": (75, 80, 86, 89, 90, 120), "aarch64": (87, 89, 90, 100, 103, 110, 120, 121)}
"""The supported chips, by their compute capability: 75 is 7.5, and 120 is 12.0.

onnxruntime-gpu's Linux wheels have code for these, and no PTX from which to compile any other.
"""
CHIPS_KNOWN_UP_TO = (1, 32)  # A later release may have more, so there the probe decides.
CAPABILITY_MAJOR = 75  # In cudaDeviceAttr.
CAPABILITY_MINOR = 76
ERRORS_ONLY = 3
NO_MEMORY = re.compile(
    r"Failed to allocate memory[\w ]*|out of memory|\w+_ALLOC(ATION)?_FAILED|bad.alloc(ation)?"
)
"""As onnxruntime's arena, CUDA, its libraries and C++ say it. onnxruntime has no class for it."""
CUDA_FAILURE = re.compile(r"(CUDA|CUBLAS|CUDNN) (failure|error) [^;\n]*[^;\s]")
INSTALL_CUDA = "install highwaynet's `cuda` extra"


@dataclass(frozen=True)
class Device:
    gpu: int | None
    """The CUDA device's number, or None for the CPU."""
    reason: str = field(default="as asked", compare=False)

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    @property
    def provider(self) -> str:
        return CPU if self.gpu is None else CUDA


def choose_device(request: str, why_unusable: Callable[[int], str | None] | None = None) -> Device:
    """Resolves `auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` may fall back to the CPU.

    `why_unusable(n)` returns why GPU n cannot be used, if so. The default checks onnxruntime.
    """
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", request)
    if not match:
        raise InputError(f'unknown device "{request}"; use auto, cpu, cuda or cuda:N')
    if request == "cpu":
        return Device(None)
    gpu = int(match[1] or 0)
    problem: str | None = "CUDA does not run on macOS"
    if platform.system() != "Darwin":
        problem = (why_unusable or _why_unusable_by_onnxruntime)(gpu)
    if request == "auto":
        return Device(None, problem) if problem else Device(gpu, "a GPU is usable")
    if problem:
        raise InputError(
            f"cannot use {request}: {problem}. To run without a GPU, pass --device cpu"
        )
    return Device(gpu)


@cache
def _why_unusable_by_onnxruntime(gpu: int) -> str | None:
    """Returns why onnxruntime cannot use a GPU, or None if it can.

    onnxruntime lists CUDA as available on any machine, and its errors do not name what is missing.
    """
    if CUDA not in ort.get_available_providers():
        return (
            "this onnxruntime has no CUDA provider; "
            "uninstall onnxruntime and reinstall onnxruntime-gpu"
        )
    major = ort.cuda_version.split(".")[0]
    if sys.platform == "win32":
        driver = "nvcuda.dll"
        libraries = [f"cudart64_{major}.dll", f"cublas64_{major}.dll"]
    else:
        driver = "libcuda.so.1"
        libraries = [f"lib{name}.so.{major}" for name in ("cudart", "cublas", "cublasLt")]
        libraries.append("libcurand.so.10")
    if not _can_load(driver):
        return (
            f"no NVIDIA driver was found ({driver}); install one for CUDA {major}, "
            "or give the container a GPU with --gpus all"
        )
    # It prints its failures, which are named below.
    with contextlib.redirect_stdout(io.StringIO()):
        ort.preload_dlls()
    missing = ", ".join(name for name in libraries if not _can_load(name))
    if missing:
        return f"CUDA's libraries are missing ({missing}); {INSTALL_CUDA}"
    runtime = ctypes.CDLL(libraries[0])
    count = ctypes.c_int()
    status = runtime.cudaGetDeviceCount(ctypes.byref(count))
    if status:
        runtime.cudaGetErrorString.restype = ctypes.c_char_p
        return (
            f'CUDA says "{runtime.cudaGetErrorString(status).decode()}"; '
            f"check that nvidia-smi shows a GPU and CUDA {major} or later"
        )
    if gpu >= count.value:
        return f"CUDA sees {count.value} GPU(s), numbered from 0; check CUDA_VISIBLE_DEVICES"
    # Each new session would warn that it found no plugin provider, though we want the built-in one.
    ort.set_default_logger_severity(ERRORS_ONLY)
    return _unsupported_chip(runtime, gpu)


def _unsupported_chip(runtime: ctypes.CDLL, gpu: int) -> str | None:
    major = ctypes.c_int()
    minor = ctypes.c_int()
    runtime.cudaDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, gpu)
    runtime.cudaDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, gpu)
    chips = CHIPS.get(platform.machine())
    release = tuple(map(int, ort.__version__.split(".")[:2]))
    if chips is None or release > CHIPS_KNOWN_UP_TO or 10 * major.value + minor.value in chips:
        return None
    supported = ", ".join(str(chip / 10) for chip in chips)
    return (
        f"GPU {gpu} has compute capability {major.value}.{minor.value}, and onnxruntime-gpu "
        f"{ort.__version__} has code only for {supported}; use a GPU of one of those"
    )


def explain_failure(error: Exception) -> str:
    """Returns the cause of an onnxruntime error, without the C++ files and signatures before it."""
    # cuDNN is loaded only when a node needs it, so this is where its absence is found.
    if "cuDNN is unavailable" in str(error):
        return f"the model needs cuDNN, which is missing (libcudnn.so.9); {INSTALL_CUDA}"
    cause = re.search("HighwayStack: .*", str(error)) or CUDA_FAILURE.search(str(error))
    return cause[0] if cause else first_line(error)


def out_of_memory(error: Exception, device: Device) -> OutOfMemory | None:
    """Returns our error for a library's, if its cause is a lack of memory."""
    cause = NO_MEMORY.search(str(error))
    if not cause and not isinstance(error, MemoryError):
        return None
    return OutOfMemory(
        f"{device} is out of memory ({cause[0] if cause else first_line(error)}); "
        "lower HIGHWAY_MAX_RUN_BYTES, or load fewer models, versions or workers there"
    )


def _can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
