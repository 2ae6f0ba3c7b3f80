"""Exports a PyTorch module or an ONNX file: finds its gates, makes them outputs, verifies them, and writes a bundle."""

from .pipeline import ExportResult, VerificationError, export
from .verification.existing import verify

__all__ = ["ExportResult", "VerificationError", "export", "verify"]
