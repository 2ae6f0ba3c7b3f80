"""The check for unusual rows, as nodes that are added to a model's graph when it loads.

The statistics are the weights of unusual.onnx, in every format. The nodes compute each row's
`SCORE` from its `FEATURES`, on the model's device and in the model's run. They are not the file's
own: those are slower on the CPU, need cuDNN for ids, and give no number for the probe to compare.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...core.arrays import FLOAT32_MAX
from ...core.batch import Batch
from ...core.sequences import SequenceAxis
from ...core.signature import Signature
from ...core.types import Array, Shape
from ..format.onnx_messages import Node, graph_addition, read_float_weights
from ..format.store import Bundle
from ..unusual import MAX_IDS, gaussian_scores, id_codes, id_input, row_features
from .native.library import DOMAIN, SCORER, SCORER_COMPONENTS

PREFIX = "highwaynet/unusual/"
"""Keeps the check's names apart from the model's."""
FEATURES = PREFIX + "features"
"""An optional input. By default it has no rows, so a run that is not checked scores none."""
SCORE = PREFIX + "score"
SCORE_TOLERANCE = 1e-4
"""In the probe, as a share of the magnitudes that a score adds up. Its terms mostly cancel."""
UNUSUAL_BY_RANK = np.array([True, False, True])
"""For a score that is too low, usual or too high. Comparing takes twice as long for a few rows."""


class ValueCheck:
    """Scores rows as `Gaussian` describes."""

    score_shape: Shape = (1,)

    def __init__(self, signature: Signature, weights: list[Array]) -> None:
        self._signature = signature
        self._mean, self._weights, self._components, lowest, highest = weights
        self._usual_scores = np.array([lowest, np.nextafter(highest, lowest)])
        """A usual score is above the first, and at most the second."""
        self._plain_input = None
        """The commonest model's only input, whose values are its features as they are."""
        if signature.flat_values == len(self._mean) and not signature.axes:
            self._plain_input = signature.inputs[0].name

    def graph_addition(self, *, with_operator: bool) -> bytes:
        """`with_operator` says that the session has the native library's operators on the CPU."""
        weights = {
            "features": self.blank_features(0, {}),
            "mean": self._mean,
            "weights": self._weights,
            "components": self._components,
        }
        if with_operator:
            missing = SCORER_COMPONENTS - self._components.shape[1]
            weights["components"] = np.pad(self._components, [(0, 0), (0, missing)])
            nodes = [Node("score", SCORER, list(weights), DOMAIN)]
        else:
            weights["last_axis"] = np.array([1], np.int64)
            nodes = [
                Node("centred", "Sub", ["features", "mean"]),
                Node("z", "Mul", ["centred", "weights"]),
                Node("projected", "MatMul", ["z", "components"]),
                Node("explained", "ReduceSumSquare", ["projected", "last_axis"]),
                # On the CPU, these two take a third of the time of one ReduceSumSquare.
                Node("squares", "Mul", ["z", "z"]),
                Node("total", "ReduceSum", ["squares", "last_axis"]),
                Node("score", "Sub", ["total", "explained"]),
            ]
        return graph_addition(nodes, weights, "features", PREFIX)

    def features(self, batch: Batch) -> Array:
        if self._plain_input:
            rows = batch.arrays[self._plain_input]
            return rows.reshape(len(rows), -1)
        return row_features(self._signature, batch)

    def blank_features(self, rows: int, lengths: Mapping[SequenceAxis, int]) -> Array:
        """Returns zeros that can hold the features of that many rows, of up to these lengths."""
        return np.zeros((rows, len(self._mean)), np.float32)

    def exact_scores(self, features: Array) -> tuple[Array, Array]:
        """Returns the scores in float64, and the sum of the magnitudes of each one's terms."""
        z = (features.astype(np.float64) - self._mean) * self._weights
        return gaussian_scores(z, self._components)[:, None], np.square(z).sum(1)

    def is_unusual(self, scores: Array) -> Array:
        # A score that overflows is NaN, which sorts last and so is unusual.
        return UNUSUAL_BY_RANK.take(self._usual_scores.searchsorted(scores.ravel()))


class IdCheck:
    """Scores rows as `IdFrequencies` describes: once by their ids, and once by their pairs."""

    score_shape: Shape = (2, 1)

    def __init__(self, signature: Signature, weights: list[Array]) -> None:
        self._signature = signature
        # The excess of each bucket of ids, and then that of each bucket of pairs.
        self._excess, self._highest = weights
        self._buckets = len(self._excess) // 2
        self._starts = np.array([[0], [self._buckets]], np.int64)

    def graph_addition(self, *, with_operator: bool) -> bytes:
        nodes = [
            Node("bucket", "Mod", ["features", "buckets"]),
            Node("index", "Add", ["bucket", "starts"]),
            Node("by_position", "Gather", ["excess", "index"]),
            Node("score", "ReduceSum", ["by_position", "last_axis"]),
        ]
        weights = {
            "features": np.zeros((0, 2, 1), np.int64),
            "buckets": np.array(self._buckets, np.int64),
            "starts": self._starts,
            "excess": self._excess,
            "last_axis": np.array([2], np.int64),
        }
        return graph_addition(nodes, weights, "features", PREFIX)

    def features(self, batch: Batch) -> Array:
        """Returns [rows, 2, positions]. On CUDA, a sum along any axis but the last needs cuDNN."""
        codes = id_codes(row_features(self._signature, batch))
        return np.ascontiguousarray(codes.mT)

    def blank_features(self, rows: int, lengths: Mapping[SequenceAxis, int]) -> Array:
        spec = id_input(self._signature)
        assert spec
        ids = math.prod(self._signature.row_shape(spec, lengths))
        return np.zeros((rows, 2, min(ids, MAX_IDS) + 1), np.int64)

    def exact_scores(self, features: Array) -> tuple[Array, Array]:
        terms = self._excess[features % self._buckets + self._starts].astype(np.float64)
        return terms.sum(2, keepdims=True), np.abs(terms).sum(2)

    def is_unusual(self, scores: Array) -> Array:
        return np.asarray((scores > self._highest).any((1, 2)))


UnusualCheck = ValueCheck | IdCheck


def read_check(bundle: Bundle) -> UnusualCheck | None:
    """Returns None if the bundle has no statistics."""
    if not (bundle.unusual_model and bundle.manifest.usual_input):
        return None
    weights = read_float_weights(bundle.unusual_model)
    if bundle.manifest.usual_input.features == "ids":
        return IdCheck(bundle.signature, weights)
    return ValueCheck(bundle.signature, weights)


def with_scores_in_probe(bundle: Bundle, check: UnusualCheck) -> Bundle:
    """Adds the scores of the probe's rows to its answers, as NumPy computes them in float64.

    If one may overflow float32, the device has no number to give, and the scores are left out.
    """
    probe = bundle.probe
    scores, magnitudes = check.exact_scores(check.features(probe.batch))
    if magnitudes.max() > FLOAT32_MAX / 2:
        return bundle
    tolerance = SCORE_TOLERANCE * (1 + float(magnitudes.max()))
    answers = {**probe.answers, SCORE: scores}
    tolerances = {**probe.tolerances, SCORE: tolerance}
    return replace(bundle, probe=replace(probe, answers=answers, tolerances=tolerances))
