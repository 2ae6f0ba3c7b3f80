"""Loads the operator's shared library, which the install builds if it has a C compiler."""

import ctypes
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ....core.errors import first_line, quoted
from ..devices import Device

DOMAIN, OPERATOR = "highwaynet", "HighwayStack"
SCORER = "Mahalanobis"
"""The library's other operator, for the CPU alone. It takes exactly SCORER_COMPONENTS."""
SCORER_COMPONENTS = 32
WITH_GATES = "with_gates"
"""An input of a fused graph, true by default. If it is false, `gates` may be left unwritten."""


class OperatorUnavailable(Exception):
    """The operator cannot run on a device. The message says why, and what to do."""


def check_operator(device: Device) -> None:
    """Raises OperatorUnavailable unless the operator can run on the device."""
    if device.gpu is None:
        cpu_kernel()
    else:
        _connect_cuda_compiler()


def register_operator(session_options: Any, device: Device) -> None:
    """Lets a session with these options run HighwayStack nodes."""
    check_operator(device)
    session_options.register_custom_ops_library(load_library()._name)


def cpu_kernel() -> str:
    """Returns the name of the kernel that a new CPU session would use."""
    name: bytes | None = load_library().highway_cpu_kernel()
    if name:
        return name.decode()
    wanted = os.environ.get("HIGHWAY_CPU_KERNEL")
    if wanted:
        raise OperatorUnavailable(
            f"HIGHWAY_CPU_KERNEL is {quoted(wanted)}, and this processor runs no such kernel"
        )
    raise OperatorUnavailable(
        "the fused operator needs AVX2 with FMA, or NEON, and this processor has neither"
    )


@cache
def load_library() -> ctypes.CDLL:
    """Loads the library once and for good. onnxruntime alone would unload it with each session."""
    spec = find_spec(f"{__package__}.highway_stack")
    if spec is None:
        raise OperatorUnavailable(
            "the fused operator was not built; install gcc or clang, and reinstall highwaynet "
            "with pip's --no-cache-dir, and -v to see the build"
        )
    try:
        library = ctypes.CDLL(spec.origin)
    except OSError as error:
        # Bundles and clients are given this, and the folder may have a user's name in it.
        file = Path(str(spec.origin))
        cause = first_line(error).replace(str(file), file.name)
        raise OperatorUnavailable(
            f"the fused operator cannot be loaded ({cause}); reinstall it"
        ) from None
    library.highway_cpu_kernel.restype = ctypes.c_char_p
    return library


@cache
def _connect_cuda_compiler() -> None:
    library = load_library()
    try:
        from . import cuda_kernel

        cuda_kernel.check_nvrtc()
    except (ImportError, RuntimeError) as error:
        raise OperatorUnavailable(
            f"the fused operator needs cuda-bindings and NVRTC ({first_line(error)}); install "
            "highwaynet's `cuda` extra"
        ) from None
    library.highway_set_cuda_compiler(cuda_kernel.COMPILER)
