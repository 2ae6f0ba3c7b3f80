"""The stored format of an exported model, and the onnxruntime engine that runs it."""

from .errors import CheckError
from .predictor import Predictions, Predictor, load
from .report import Report

__all__ = ["CheckError", "Predictions", "Predictor", "Report", "load"]
