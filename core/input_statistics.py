"""Statistics of a model's usual rows, which tell the rows that are unlike them. None holds a row."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from .row_features import id_codes
from .types import Array

MIN_ROWS, MAX_ROWS = 100, 10_000
"""Half are fitted, and the other half set the thresholds."""
HIGH_SHARE, LOW_SHARE = 0.006, 0.001
"""Of those other rows, the share that scores too high, and too low."""
MARGIN_ROWS = 30
"""A threshold from n rows is moved away from their median by MARGIN_ROWS / n, since few rows show no tail."""
OUTLIER_SHARE, MIN_OUTLIER_RANK, OUTLIER_RATIO = 0.02, 3, 2
"""The top threshold is at most twice that for this share or rank, so that a few wild rows cannot lift it."""

MAX_COMPONENTS = 32
ROWS_PER_COMPONENT = 10  # With fewer, the components would come close to being the rows themselves.
MIN_VARIANCE = 0.01

MIN_BUCKETS, MAX_BUCKETS, BUCKETS_PER_PAIR = 1001, 65_521, 16
UNSEEN_COUNT = 0.1


@dataclass(frozen=True)
class Gaussian:
    """Scores a row's values by their squared Mahalanobis distance under probabilistic PCA.

    With z = (row - mean) * weights, that is |z|^2 - |z @ components|^2: the weights give every direction the variance
    of the residual, and the components take back the excess where the rows vary more.
    """

    mean: Array
    weights: Array
    components: Array
    """[values, components]"""
    usual_scores: Array
    """The lowest and the highest. A row can also be too plain, as a blank image is."""
    row_counts: Array
    """How many were fitted, and how many held out."""

    @classmethod
    def fit(cls, fitted: Array, held_out: Array) -> Self:
        from sklearn.utils.extmath import randomized_svd  # In the train extra, and slow to import.

        z = fitted.astype(np.float64)
        mean, scale = z.mean(0), _scale(z)
        z -= mean
        z /= scale
        count = min(MAX_COMPONENTS, len(z) // ROWS_PER_COMPONENT, z.shape[1])
        _, singular_values, directions = randomized_svd(z, count, random_state=0)
        variances = singular_values**2 / len(z)
        residual = max(
            (np.vdot(z, z) / len(z) - variances.sum()) / max(z.shape[1] - count, 1), MIN_VARIANCE
        )
        weights = 1 / (scale * math.sqrt(residual))
        components = directions.T * np.sqrt(1 - residual / np.maximum(variances, residual))

        z = (held_out - mean) * weights
        scores = np.square(z).sum(1) - np.square(z @ components).sum(1)
        ceiling = OUTLIER_RATIO * _threshold(
            scores, max(OUTLIER_SHARE, MIN_OUTLIER_RANK / len(scores))
        )
        usual_scores = [
            -_threshold(-scores, LOW_SHARE),
            min(_threshold(scores, HIGH_SHARE), ceiling),
        ]
        single, row_counts = (
            partial(np.asarray, dtype=np.float32),
            np.array([len(fitted), len(held_out)]),
        )
        return cls(
            single(mean), single(weights), single(components), single(usual_scores), row_counts
        )


@dataclass(frozen=True)
class IdFrequencies:
    """Scores a row by the mean surprisal of its ids, and again by that of its pairs of neighbouring ids.

    Each is counted in the bucket that its code gives, modulo the number of buckets. Bucket 0 is for padding.
    """

    excess: Array
    """[buckets, 2]: the surprisal of an id and of a pair, less its threshold. An unusual row's add up to over 0."""
    row_counts: Array

    @classmethod
    def fit(cls, fitted: Array, held_out: Array) -> Self:
        codes, other_codes = id_codes(fitted), id_codes(held_out)
        buckets = min(
            max(BUCKETS_PER_PAIR * len(np.unique(codes[..., 1])) + 1, MIN_BUCKETS), MAX_BUCKETS
        )
        excess = np.zeros((buckets, 2), np.float32)
        for kind in range(2):
            counts = (
                np.bincount(codes[..., kind].ravel() % buckets, minlength=buckets)[1:]
                + UNSEEN_COUNT
            )
            surprisal, chosen = np.log(counts.sum() / counts), other_codes[..., kind] % buckets
            scores = np.append(0, surprisal)[chosen].sum(1) / np.maximum(
                np.count_nonzero(chosen, 1), 1
            )
            excess[1:, kind] = surprisal - _threshold(scores, HIGH_SHARE / 2)
        return cls(excess, np.array([len(fitted), len(held_out)]))


InputStatistics = Gaussian | IdFrequencies


def fit_statistics(features: Array) -> InputStatistics | None:
    """Takes `row_features` in random order. Returns None if there are too few."""
    if len(features) < MIN_ROWS:
        return None
    fitted, held_out = np.array_split(features[:MAX_ROWS], 2)
    return (IdFrequencies if features.dtype == object else Gaussian).fit(fitted, held_out)


def statistics_from(arrays: dict[str, Array]) -> InputStatistics:
    """Takes their fields by name, as `vars` gives them."""
    return IdFrequencies(**arrays) if "excess" in arrays else Gaussian(**arrays)


def _scale(rows: Array) -> Array:
    """Returns each feature's spread. One that is rarely set, such as an edge pixel, gets a tenth of its range."""
    spread, resolution = np.maximum(rows.std(0), np.ptp(rows, 0) / 10), np.finfo(np.float32).eps
    varies = spread > resolution * np.maximum(np.abs(rows[0]), resolution)
    return np.where(varies, spread, np.median(spread[varies]) if varies.any() else 1)


def _threshold(scores: Array, share: float) -> float:
    """Returns a score that about that share of new rows will exceed. Neither a tie nor float32's rounding does."""
    tail, median = np.sort(scores)[-max(int(share * (len(scores) + 1)), 1)], np.median(scores)
    return float(tail + (tail - median) * MARGIN_ROWS / len(scores) + 1e-3 * (1 + abs(tail)))
