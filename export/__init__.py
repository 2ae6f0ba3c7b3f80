"""Any PyTorch module or ONNX file: find its gates, expose them, verify them, and write a bundle."""

from .pipeline import ExportResult, VerificationError, export
from .verification.files import verify

__all__ = ["ExportResult", "VerificationError", "export", "verify"]
