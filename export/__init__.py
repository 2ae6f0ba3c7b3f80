"""Exports a PyTorch module or an ONNX file: finds its gates, verifies them, and writes a bundle.

The names are imported on first use, so that the command line can read `options` without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .existing import verify
    from .pipeline import ExportResult, export
    from .release.building import VerificationError

__all__ = ["ExportResult", "VerificationError", "export", "verify"]

_MODULES = {
    "ExportResult": ".pipeline",
    "VerificationError": ".release.building",
    "export": ".pipeline",
    "verify": ".existing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
