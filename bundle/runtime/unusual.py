"""Runs unusual.onnx, which tells the rows that are unlike a model's data."""

from ...core.batch import Batch
from ...core.row_features import id_codes, row_features
from ...core.signature import Signature
from ...core.types import Array
from ..format.manifest import UNUSUAL
from .devices import Device
from .ort_setup import ort, session_options

FEATURES = "features"
"""The graph's input: a batch's `row_features`, or the `id_codes` of those that are ids."""


class UnusualRowCheck:
    """It runs on the calling thread, on the CPU. NumPy's matrix product would keep threads of its own spinning."""

    def __init__(self, graph: bytes, signature: Signature) -> None:
        self._session = ort.InferenceSession(
            graph, session_options(threads=1), [Device(None).provider]
        )
        self._signature = signature

    def __call__(self, batch: Batch) -> Array:
        """Returns a boolean for each row."""
        features = row_features(self._signature, batch)
        feeds = {FEATURES: id_codes(features) if features.dtype == object else features}
        unusual: Array = self._session.run([UNUSUAL], feeds)[0]
        return unusual
