"""Unusual rows: the features that a row is judged by, and their statistics.

Training or an export fits the statistics, which hold nothing that only a row or two have. The
export stores them as unusual.onnx, from which runtime/unusual_check.py reads them.

unusual.onnx is standard ONNX. Its output `unusual` is a boolean for each row. Its input `features`
depends on the manifest's `usual_input.features`:

- `values`: float32 [rows, values], from `row_features`. A sequence is its mean over the real
  positions.
- `ids`: int64 [rows, positions, 2], the `id_codes` of `row_features`.

highwaynet itself reads only the file's float32 initializers, so their order is part of the format:

- `values`: a `Gaussian`'s mean, weights and components, and its lowest and highest usual score.
- `ids`: the `excess` of each bucket of ids and then of each bucket of pairs, as one vector, and 0.

The file and highwaynet can disagree only on a score within float32's rounding of a threshold.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.arrays import FLOAT32_MAX
from ..core.batch import Batch, ragged
from ..core.disclosure import MIN_SHARING_ROWS, rounded, without_rare_extremes
from ..core.input_spec import InputSpec
from ..core.sequences import SequenceAxis, real_positions
from ..core.signature import Signature
from ..core.types import Array

FEATURES = "features"
"""The input of unusual.onnx: a batch's `row_features`, or the `id_codes` of those that are ids."""
MAX_VALUES = 4096
"""Of one input. Past that, runs of neighbouring values are averaged."""
MAX_IDS = 512
"""Only a row's first are read."""
PAIR_MULTIPLIER = 1_000_003

MIN_ROWS = 100
MAX_ROWS = 10_000
"""Half are fitted, and the other half set the thresholds."""
HIGH_SHARE = 0.006
LOW_SHARE = 0.001
"""Of those other rows, the shares that score too high and too low."""
MARGIN_ROWS = 30
"""A threshold from n rows moves away from their median by MARGIN_ROWS / n: few show no tail."""
OUTLIER_SHARE = 0.02
MIN_OUTLIER_RANK = 3
OUTLIER_RATIO = 2
"""The top threshold is at most twice that for this share or rank, so wild rows cannot lift it."""

MAX_COMPONENTS = 32
ROWS_PER_COMPONENT = 10
"""With fewer, the components would come close to being the rows themselves."""
MIN_VARIANCE = 0.01
MAX_SPREADS = 10
"""In a feature's range."""

MIN_BUCKETS = 1001
MAX_BUCKETS = 65_521
BUCKETS_PER_PAIR = 16
UNSEEN_COUNT = 0.1


def row_features(signature: Signature, batch: Batch) -> Array:
    """Returns each row's ids as a ragged array, or else [rows, values]. Padding is left out."""
    ids = id_input(signature)
    if ids:
        axes = _axes_of(signature, ids)
        if any(set(axis.markers) - {ids.name} for axis in axes):
            return id_features(_real_values(signature, ids, batch), ids.pad_id)
        return id_features(batch.arrays[ids.name], ids.pad_id)
    parts = []
    for spec in signature.inputs:
        if spec.role != "values":
            continue
        rows = batch.arrays[spec.name]
        if _axes_of(signature, spec):
            sequences = _real_values(signature, spec, batch)
            rows = np.stack([real.sum(0) / max(len(real), 1) for real in sequences])
        parts.append(value_features(rows))
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def id_features(rows: Array, pad_id: int | None) -> Array:
    if pad_id is None:
        return ragged([np.ravel(row)[:MAX_IDS] for row in rows])
    return ragged([row[row != pad_id][:MAX_IDS] for row in rows])


def value_features(rows: Array) -> Array:
    values = rows.reshape(len(rows), -1).astype(np.float32, copy=False)
    run = math.ceil(values.shape[1] / MAX_VALUES)
    if run > 1:
        return np.add.reduceat(values / run, np.arange(0, values.shape[1], run), 1)
    return values


def id_codes(features: Array) -> Array:
    """Returns [rows, positions, 2], with a code for each id and for each pair of neighbours.

    Padding has code 0. A row's start and its end each count as a neighbour.
    """
    ids = np.full((len(features), 2 + max(map(len, features))), -1)
    for padded, row in zip(ids, features, strict=True):
        padded[1 : 1 + len(row)] = row
    ids += 1
    codes = ids[:, 1:, None].repeat(2, 2)
    codes[..., 1] += ids[:, :-1] * PAIR_MULTIPLIER
    return codes


def id_input(signature: Signature) -> InputSpec | None:
    """Returns the input that a row is judged by if the model reads ids, preferring a sequence."""
    if signature.encoding.has_tokens:
        return signature.inputs[0]
    best = None
    for spec in signature.inputs:
        if spec.role == "values" and any(ids.whole and ids.columns is None for ids in spec.ids):
            if math.prod(spec.shape) != 1:
                return spec
            best = best or spec
    return best


def _axes_of(signature: Signature, spec: InputSpec) -> list[SequenceAxis]:
    return [axis for axis in signature.axes if axis.axis_of(spec.name)]


def _real_values(signature: Signature, spec: InputSpec, batch: Batch) -> Array:
    """Returns, for each row, an input's values at its real positions, as [positions, ...]."""
    axes = _axes_of(signature, spec)
    markers = {name for axis in axes for name in axis.markers}
    places = [(axis.axis_of(spec.name) or 0) - 1 for axis in axes]
    rows = []
    for index in range(len(batch)):
        row = {name: array[index][None] for name, array in batch.arrays.items()}
        values = np.moveaxis(row[spec.name][0], places, range(len(places)))
        real = np.ones(values.shape[: len(places)], bool)
        for name in markers:
            real &= real_positions(signature.specs[name], row, axes)[0]
        rows.append(values[real])
    return ragged(rows)


def gaussian_scores(z: Array, components: Array) -> Array:
    scores: Array = np.square(z).sum(1) - np.square(z @ components).sum(1)
    return scores


@dataclass(frozen=True)
class Gaussian:
    """Scores a row's values by their squared Mahalanobis distance under probabilistic PCA.

    With z = (row - mean) * weights, that is |z|^2 - |z @ components|^2. The weights give every
    direction the variance of the residual, and the components take back the excess where the rows
    vary more.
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

        z = without_rare_extremes(fitted).astype(np.float64)
        spread = _spread(z)
        mean = rounded(z.mean(0), spread)
        usual_spread = np.median(spread[spread > 0]) if spread.any() else 1
        scale = np.where(spread > 0, spread, usual_spread)
        z -= mean
        z /= scale
        count = min(MAX_COMPONENTS, len(z) // ROWS_PER_COMPONENT, z.shape[1])
        _, singular_values, directions = randomized_svd(z, count, random_state=0)
        variances = singular_values**2 / len(z)
        unexplained = np.vdot(z, z) / len(z) - variances.sum()
        residual = max(unexplained / max(z.shape[1] - count, 1), MIN_VARIANCE)
        weights = 1 / (scale * math.sqrt(residual))
        components = directions.T * np.sqrt(1 - residual / np.maximum(variances, residual))

        # A feature that is rarely set has no spread of its own, and must not lift the thresholds.
        reach = np.where(spread > 0, np.inf, MAX_SPREADS)
        z = np.clip((held_out - mean) * weights, -reach, reach)
        scores = gaussian_scores(z, components)
        outlier_share = max(OUTLIER_SHARE, MIN_OUTLIER_RANK / len(scores))
        ceiling = OUTLIER_RATIO * _threshold(scores, outlier_share)
        lowest = -_threshold(-scores, LOW_SHARE)
        highest = min(_threshold(scores, HIGH_SHARE), ceiling)
        return cls(
            mean=np.asarray(mean, np.float32),
            weights=np.asarray(weights, np.float32),
            components=np.asarray(components, np.float32),
            usual_scores=np.clip([lowest, highest], -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32),
            row_counts=np.array([len(fitted), len(held_out)]),
        )


@dataclass(frozen=True)
class IdFrequencies:
    """Scores a row by the mean surprisal of its ids, and again by that of its pairs of neighbours.

    Each is counted in the bucket that its code gives, modulo the number of buckets. Bucket 0 is for
    padding. An id or a pair that only a row or two have counts as unseen.
    """

    excess: Array
    """[buckets, 2]: the surprisal of an id and of a pair, less its threshold.

    An unusual row's add up to over 0.
    """
    row_counts: Array

    @classmethod
    def fit(cls, fitted: Array, held_out: Array) -> Self:
        all_codes = id_codes(fitted)
        codes = [_without_rare_codes(all_codes[..., kind]) for kind in range(2)]
        held_out_codes = id_codes(held_out)
        pairs = len(np.unique(all_codes[..., 1]))
        buckets = min(max(BUCKETS_PER_PAIR * pairs + 1, MIN_BUCKETS), MAX_BUCKETS)
        excess = np.zeros((buckets, 2), np.float32)
        for kind in range(2):
            seen = np.bincount(codes[kind].ravel() % buckets, minlength=buckets)
            counts = seen[1:] + UNSEEN_COUNT
            surprisal = np.log(counts.sum() / counts)
            chosen = held_out_codes[..., kind] % buckets
            lengths = np.maximum(np.count_nonzero(chosen, 1), 1)
            scores = np.append(0, surprisal)[chosen].sum(1) / lengths
            excess[1:, kind] = surprisal - _threshold(scores, HIGH_SHARE / 2)
        return cls(excess, np.array([len(fitted), len(held_out)]))


InputStatistics = Gaussian | IdFrequencies


def fit_statistics(features: Array) -> InputStatistics | None:
    """Fits `row_features` that are in random order. Returns None if there are too few."""
    if len(features) < MIN_ROWS:
        return None
    fitted, held_out = np.array_split(features[:MAX_ROWS], 2)
    if features.dtype == object:
        return IdFrequencies.fit(fitted, held_out)
    return Gaussian.fit(fitted, held_out)


def statistics_from(arrays: dict[str, Array]) -> InputStatistics:
    """Returns the statistics that have these fields, as `vars` gives them."""
    return IdFrequencies(**arrays) if "excess" in arrays else Gaussian(**arrays)


def _spread(rows: Array) -> Array:
    """Returns each feature's spread to two digits, or 0 if it is constant.

    One that is rarely set, such as an edge pixel, gets a tenth of its range.
    """
    spread = np.maximum(rows.std(0), np.ptp(rows, 0) / MAX_SPREADS)
    resolution = np.finfo(np.float32).eps
    varies = spread > resolution * np.maximum(np.abs(rows[0]), resolution)
    return np.where(varies, rounded(spread, spread), 0)


def _without_rare_codes(codes: Array) -> Array:
    """Returns [rows, positions] with padding in place of each code that few rows have."""
    in_rows = np.concatenate([np.unique(row) for row in codes])
    distinct, rows = np.unique_counts(in_rows)
    return np.where(np.isin(codes, distinct[rows >= MIN_SHARING_ROWS]), codes, 0)


def _threshold(scores: Array, share: float) -> float:
    """Returns a score that about that share of new rows will exceed.

    Neither a tie nor float32's rounding exceeds it.
    """
    rank = max(int(share * (len(scores) + 1)), 1)
    tail = np.sort(scores)[-rank]
    margin = (tail - np.median(scores)) * MARGIN_ROWS / len(scores)
    return float(tail + margin + 1e-3 * (1 + abs(tail)))
