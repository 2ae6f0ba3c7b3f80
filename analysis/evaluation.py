"""Measures how good a model's answers are, and how they differ from another version's."""

import math
from collections.abc import Iterator
from itertools import compress, count, islice

import numpy as np
from pydantic import Field, InstanceOf

from ..bundle.format.manifest import FOR_TAGGERS
from ..bundle.format.store import Bundle
from ..bundle.places import Places
from ..bundle.scoring import Answers, Changes
from ..core.record import Record
from ..core.types import Array

Z = 1.959964  # For 95% intervals.
CALIBRATION_BINS = 15
THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
MAX_CONFUSIONS = 10


class ClassScores(Record):
    label: str
    rows: int
    predicted: int
    precision: float | None = Field(description="None if the class was never predicted.")
    recall: float | None = Field(description="None if no row has it.")
    f1: float | None


class Confusion(Record):
    label: str
    predicted: str
    rows: int


class CalibrationBin(Record):
    """The rows whose confidence is over `low`, and at most `high`."""

    low: float
    high: float
    rows: int
    confidence: float
    accuracy: float


class ThresholdScores(Record):
    """The rows that pass a threshold: those whose confidence is at least `threshold`."""

    threshold: float
    rows: int
    share: float
    accuracy: float | None = Field(description="None if no row passes.")
    accuracy_interval: tuple[float, float] | None


class ChangedRow(Record):
    row: int = Field(description="Counting from 0, as in the output of `highway predict`.")
    position: int | None = FOR_TAGGERS
    label: str
    before: str
    after: str


class ChangedRows:
    """The rows whose prediction changed. Nearly all may have, so each is made only when read."""

    def __init__(self, before: Answers, after: Answers, is_changed: Array) -> None:
        self._before = before
        self._after = after
        self._is_changed = is_changed

    def __len__(self) -> int:
        return int(self._is_changed.sum())

    def __iter__(self) -> Iterator[ChangedRow]:
        before = self._before
        after = self._after
        for at in compress(count(), self._is_changed):
            yield ChangedRow(
                row=after.places.rows[at],
                position=after.places.position(at),
                label=after.labels[after.label_indices[at]],
                before=before.classes[before.predicted[at]],
                after=after.classes[after.predicted[at]],
            )


class Comparison(Record):
    model: str
    version: str
    accuracy: float
    log_loss: float
    difference: float = Field(description="The evaluated version's accuracy minus this one's.")
    difference_interval: tuple[float, float]
    fixed: int
    broken: int
    changed: InstanceOf[ChangedRows] = Field(exclude=True, description="`as_json` writes them.")


class Measures(Record):
    """For a tagger, each figure is of positions, and so is `rows` in each of the lists."""

    rows: int
    positions: int | None = FOR_TAGGERS
    accuracy: float
    accuracy_interval: tuple[float, float]
    log_loss: float
    calibration_error: float = Field(
        description="The expected calibration error: the bins' mean gap, weighted by their rows."
    )
    unusual_rows: int | None
    classes: list[ClassScores]
    confusions: list[Confusion]
    calibration: list[CalibrationBin]
    thresholds: list[ThresholdScores]


class _Subject(Record):
    """As a base of its own, these come first in the JSON."""

    model: str
    version: str
    data: str


class Evaluation(Measures, _Subject):
    against: Comparison | None
    warnings: list[str]


def evaluate(bundle: Bundle, answers: Answers, data: str) -> Evaluation:
    return Evaluation(
        model=bundle.name,
        version=bundle.version,
        data=data,
        **dict(measure(answers)),
        against=None,
        warnings=answers.warnings,
    )


def measure(answers: Answers) -> Measures:
    places = answers.places
    bins = _calibration(answers)
    total_gap = sum(each.rows * abs(each.confidence - each.accuracy) for each in bins)
    return Measures(
        rows=places.row_count,
        positions=places.position_count,
        accuracy=answers.accuracy,
        accuracy_interval=share_interval(answers.is_right, places),
        log_loss=answers.log_loss,
        calibration_error=total_gap / len(places),
        unusual_rows=answers.unusual_rows,
        classes=_class_scores(answers),
        confusions=list(islice(confusions(answers), MAX_CONFUSIONS)),
        calibration=bins,
        thresholds=[_threshold_scores(answers, threshold) for threshold in THRESHOLDS],
    )


def with_comparison(
    result: Evaluation, after: Answers, other: Bundle, before: Answers
) -> Evaluation:
    """Adds a comparison of the answers that were evaluated, `after`, with those of `other`."""
    warnings = warnings_of_both(result.warnings, before.warnings, other.name, other.version)
    comparison = _compare(other, before, after)
    return result.model_copy(update={"against": comparison, "warnings": warnings})


def warnings_of_both(own: list[str], others: list[str], model: str, version: str) -> list[str]:
    """Adds those that only the other version has, which is the one that is named."""
    return own + [f"for {model} version {version}, {each}" for each in others if each not in own]


def as_json(result: Evaluation) -> Iterator[str]:
    """Yields an evaluation's JSON in pieces, with one for each row that changed."""
    text = result.model_dump_json(indent=2)
    if not result.against:
        yield text
        return
    # No string can hold this, since its quotes would be escaped.
    head, last_field, tail = text.partition(f'"broken": {result.against.broken}')
    yield f'{head}{last_field},\n    "changed": ['
    separator = "\n"
    for row in result.against.changed:
        yield (separator + row.model_dump_json(indent=2)).replace("\n", "\n      ")
        separator = ",\n"
    if result.against.changed:
        yield "\n    "
    yield f"]{tail}"


def _compare(other: Bundle, before: Answers, after: Answers) -> Comparison:
    changes = Changes.between(before, after)
    fixed = int(changes.fixed.sum())
    broken = int(changes.broken.sum())
    return Comparison(
        model=other.name,
        version=other.version,
        accuracy=before.accuracy,
        log_loss=before.log_loss,
        difference=changes.gain,
        difference_interval=_paired_interval(*changes.as_independent),
        fixed=fixed,
        broken=broken,
        changed=ChangedRows(before, after, changes.changed),
    )


def _class_scores(answers: Answers) -> list[ClassScores]:
    size = len(answers.classes)
    true_counts = np.bincount(answers.label_indices, minlength=size).tolist()
    predicted_counts = np.bincount(answers.predicted, minlength=size).tolist()
    right_counts = np.bincount(answers.predicted[answers.is_right], minlength=size).tolist()
    scores = []
    for index, label in enumerate(answers.classes):
        rows = true_counts[index]
        predicted = predicted_counts[index]
        right = right_counts[index]
        scores.append(
            ClassScores(
                label=label,
                rows=rows,
                predicted=predicted,
                precision=_ratio(right, predicted),
                recall=_ratio(right, rows),
                f1=_ratio(2 * right, rows + predicted),
            )
        )
    return scores


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def confusions(answers: Answers) -> Iterator[Confusion]:
    """Yields them all, from the commonest."""
    for label, predicted, rows in confused_pairs(answers):
        yield Confusion(
            label=answers.labels[label], predicted=answers.classes[predicted], rows=rows
        )


def confused_pairs(answers: Answers) -> Iterator[tuple[int, int, int]]:
    """Yields the same, with an index in place of each name."""
    wrong = ~answers.is_right
    shape = (len(answers.labels), len(answers.classes))
    return commonest_pairs(answers.label_indices[wrong], answers.predicted[wrong], shape)


def commonest_pairs(
    first: Array, second: Array, shape: tuple[int, int]
) -> Iterator[tuple[int, int, int]]:
    """Yields pairs of indices with their counts. Of two as common, the earlier comes first."""
    pairs = np.ravel_multi_index((first, second), shape)
    distinct, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
    for at in np.lexsort((firsts, -counts)):
        one, other = np.unravel_index(distinct[at], shape)
        yield int(one), int(other), int(counts[at])


def _calibration(answers: Answers) -> list[CalibrationBin]:
    confidence = answers.confidence
    is_right = answers.is_right
    bin_of = np.zeros(len(confidence), np.uint8)
    for edge in np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]:
        bin_of += confidence > edge
    bins = []
    for index in np.unique(bin_of).tolist():
        chosen = bin_of == index
        bins.append(
            CalibrationBin(
                low=index / CALIBRATION_BINS,
                high=(index + 1) / CALIBRATION_BINS,
                rows=int(chosen.sum()),
                confidence=confidence[chosen].mean(dtype=np.float64),
                accuracy=is_right[chosen].mean(),
            )
        )
    return bins


def _threshold_scores(answers: Answers, threshold: float) -> ThresholdScores:
    passes = answers.confidence >= threshold
    rows = int(passes.sum())
    is_right = answers.is_right[passes]
    return ThresholdScores(
        threshold=threshold,
        rows=rows,
        share=rows / len(passes),
        accuracy=_ratio(int(is_right.sum()), rows),
        accuracy_interval=share_interval(is_right, answers.places[passes]) if rows else None,
    )


def share_interval(holds: Array, places: Places) -> tuple[float, float]:
    """Returns the interval of the share of some answers for which something holds."""
    return wilson_interval(float(holds.mean()), len(holds) / places.design_effect(holds))


def wilson_interval(share: float, rows: float) -> tuple[float, float]:
    centre = share + Z**2 / (2 * rows)
    margin = Z * math.sqrt(share * (1 - share) / rows + (Z / (2 * rows)) ** 2)
    scale = 1 + Z**2 / rows
    return max((centre - margin) / scale, 0), min((centre + margin) / scale, 1)


def _paired_interval(fixed: float, broken: float, rows: float) -> tuple[float, float]:
    """Returns Agresti and Min's interval for the difference of two accuracies on the same rows."""
    total = rows + 2
    gain = fixed - broken
    margin = Z * math.sqrt(fixed + broken + 1 - gain**2 / total)
    return max((gain - margin) / total, -1), min((gain + margin) / total, 1)
