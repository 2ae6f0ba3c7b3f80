"""Moved to onnx_edits.py."""

from .onnx_edits import OPSET as OPSET
from .onnx_edits import normalise as normalise
from .onnx_edits import with_explicit_squeezes as with_explicit_squeezes
from .onnx_edits import with_input_shapes as with_input_shapes
