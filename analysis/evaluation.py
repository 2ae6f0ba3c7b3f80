"""Measures how good a model's answers are, and how they differ from another version's."""

import math
from collections import Counter

import numpy as np
from pydantic import Field

from ..bundle.format.store import Bundle
from ..bundle.scoring import Answers, Changes
from ..core.record import Record
from ..core.types import Array

Z = 1.959964  # For 95% intervals.
CALIBRATION_BINS = 10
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
    """The rows whose top probability is over `low`, and at most `high`."""

    low: float
    high: float
    rows: int
    confidence: float
    accuracy: float


class ChangedRow(Record):
    row: int = Field(description="Counting from 0, as in the output of `highway predict`.")
    label: str
    before: str
    after: str


class Comparison(Record):
    model: str
    version: str
    accuracy: float
    log_loss: float
    difference: float = Field(description="The evaluated version's accuracy minus this one's.")
    difference_interval: tuple[float, float]
    fixed: int
    broken: int
    changed: list[ChangedRow]


class Evaluation(Record):
    model: str
    version: str
    data: str
    rows: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    log_loss: float
    calibration_error: float = Field(
        description="The mean gap between confidence and accuracy, over the bins' rows."
    )
    unusual_rows: int | None
    classes: list[ClassScores]
    confusions: list[Confusion]
    calibration: list[CalibrationBin]
    against: Comparison | None
    warnings: list[str]


def evaluate(bundle: Bundle, answers: Answers, data: str) -> Evaluation:
    rows = len(answers.rows)
    bins = _calibration(answers)
    total_gap = sum(each.rows * abs(each.confidence - each.accuracy) for each in bins)
    return Evaluation(
        model=bundle.name,
        version=bundle.version,
        data=data,
        rows=rows,
        accuracy=answers.accuracy,
        accuracy_interval=_wilson_interval(answers.accuracy, rows),
        log_loss=_log_loss(answers),
        calibration_error=total_gap / rows,
        unusual_rows=None if answers.unusual is None else int(answers.unusual.sum()),
        classes=_class_scores(answers),
        confusions=_confusions(answers),
        calibration=bins,
        against=None,
        warnings=answers.warnings,
    )


def with_comparison(
    result: Evaluation, after: Answers, other: Bundle, before: Answers
) -> Evaluation:
    """Adds a comparison of the answers that were evaluated, `after`, with those of `other`."""
    warnings = result.warnings + [
        f"for {other.name} version {other.version}, {warning}"
        for warning in before.warnings
        if warning not in after.warnings
    ]
    comparison = _compare(other, before, after)
    return result.model_copy(update={"against": comparison, "warnings": warnings})


def _compare(other: Bundle, before: Answers, after: Answers) -> Comparison:
    changes = Changes.between(before, after)
    fixed = int(changes.fixed.sum())
    broken = int(changes.broken.sum())
    labels = _true_labels(after)
    old = before.predicted_labels
    new = after.predicted_labels
    changed = [
        ChangedRow(row=after.rows[at], label=labels[at], before=old[at], after=new[at])
        for at in np.flatnonzero(changes.changed)
    ]
    return Comparison(
        model=other.name,
        version=other.version,
        accuracy=before.accuracy,
        log_loss=_log_loss(before),
        difference=changes.gain,
        difference_interval=_paired_interval(fixed, broken, len(after.rows)),
        fixed=fixed,
        broken=broken,
        changed=changed,
    )


def _true_labels(answers: Answers) -> Array:
    """Returns the rows' labels, spelt as the model does where it knows them."""
    as_classes = np.array(answers.classes, object)[answers.truth]
    return np.where(answers.truth < 0, answers.labels, as_classes)


def _log_loss(answers: Answers) -> float:
    """Returns the mean over the rows whose label the model knows."""
    known = np.flatnonzero(answers.truth >= 0)
    of_truth = answers.probabilities[known, answers.truth[known]].astype(np.float64)
    # As in scikit-learn, no probability counts as 0.
    return float(-np.log(np.maximum(of_truth, np.finfo(np.float64).eps)).mean())


def _class_scores(answers: Answers) -> list[ClassScores]:
    true_counts = Counter(answers.truth.tolist())
    predicted_counts = Counter(answers.predicted.tolist())
    right_counts = Counter(answers.predicted[answers.is_right].tolist())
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


def _confusions(answers: Answers) -> list[Confusion]:
    wrong = ~answers.is_right
    pairs = zip(_true_labels(answers)[wrong], answers.predicted_labels[wrong], strict=True)
    return [
        Confusion(label=label, predicted=predicted, rows=count)
        for (label, predicted), count in Counter(pairs).most_common(MAX_CONFUSIONS)
    ]


def _calibration(answers: Answers) -> list[CalibrationBin]:
    confidence = answers.probabilities.max(1).astype(np.float64)
    edges = np.linspace(0, 1, CALIBRATION_BINS + 1)
    bin_of = np.searchsorted(edges[1:-1], confidence)
    bins = []
    for index in np.unique(bin_of).tolist():
        chosen = bin_of == index
        bins.append(
            CalibrationBin(
                low=index / CALIBRATION_BINS,
                high=(index + 1) / CALIBRATION_BINS,
                rows=int(chosen.sum()),
                confidence=confidence[chosen].mean(),
                accuracy=answers.is_right[chosen].mean(),
            )
        )
    return bins


def _wilson_interval(share: float, rows: int) -> tuple[float, float]:
    centre = share + Z**2 / (2 * rows)
    margin = Z * math.sqrt(share * (1 - share) / rows + (Z / (2 * rows)) ** 2)
    scale = 1 + Z**2 / rows
    return max((centre - margin) / scale, 0), min((centre + margin) / scale, 1)


def _paired_interval(fixed: int, broken: int, rows: int) -> tuple[float, float]:
    """Returns Agresti and Min's interval for the difference of two accuracies on the same rows."""
    total = rows + 2
    gain = fixed - broken
    margin = Z * math.sqrt(fixed + broken + 1 - gain**2 / total)
    return max((gain - margin) / total, -1), min((gain + margin) / total, 1)
