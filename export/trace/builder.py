"""Moved to onnx_edits.py."""

from .onnx_edits import Builder as Builder
