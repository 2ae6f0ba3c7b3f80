"""Any PyTorch module or ONNX file: find its gates, expose them, verify them, and write a bundle."""

from .exporting import ExportResult, VerificationError, export
from .verifying import verify

__all__ = ["ExportResult", "VerificationError", "export", "verify"]
