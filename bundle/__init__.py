"""The stored format of an exported model, and the onnxruntime engine that runs it."""

from ..core.errors import CheckError
from .format.report import Report
from .predictions import Predictions
from .runtime.predictor import Predictor, load

__all__ = ["CheckError", "Predictions", "Predictor", "Report", "load"]
