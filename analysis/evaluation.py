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
    rows, bins = len(answers.rows), _calibration(answers)
    wrong = zip(
        _true_labels(answers)[~answers.is_right],
        answers.predicted_labels[~answers.is_right],
        strict=True,
    )
    return Evaluation(
        model=bundle.name,
        version=bundle.version,
        data=data,
        rows=rows,
        accuracy=answers.accuracy,
        accuracy_interval=_wilson_interval(answers.accuracy, rows),
        log_loss=_log_loss(answers),
        calibration_error=sum(each.rows * abs(each.confidence - each.accuracy) for each in bins)
        / rows,
        unusual_rows=None if answers.unusual is None else int(answers.unusual.sum()),
        classes=_class_scores(answers),
        confusions=[
            Confusion(label=label, predicted=predicted, rows=count)
            for (label, predicted), count in Counter(wrong).most_common(MAX_CONFUSIONS)
        ],
        calibration=bins,
        against=None,
        warnings=answers.warnings,
    )


def with_comparison(
    result: Evaluation, after: Answers, other: Bundle, before: Answers
) -> Evaluation:
    """`after` are the answers that were evaluated, and `before` are those of `other`."""
    own_warnings = [
        f"for {other.name} version {other.version}, {w}"
        for w in before.warnings
        if w not in after.warnings
    ]
    update = {
        "against": _compare(other, before, after),
        "warnings": [*result.warnings, *own_warnings],
    }
    return result.model_copy(update=update)


def _compare(other: Bundle, before: Answers, after: Answers) -> Comparison:
    changes = Changes.between(before, after)
    fixed, broken = int(changes.fixed.sum()), int(changes.broken.sum())
    columns = (after.rows, _true_labels(after), before.predicted_labels, after.predicted_labels)
    return Comparison(
        model=other.name,
        version=other.version,
        accuracy=before.accuracy,
        log_loss=_log_loss(before),
        difference=changes.gain,
        difference_interval=_paired_interval(fixed, broken, len(after.rows)),
        fixed=fixed,
        broken=broken,
        changed=[
            ChangedRow(row=row, label=label, before=old, after=new)
            for row, label, old, new in zip(
                *(column[changes.changed].tolist() for column in columns), strict=True
            )
        ],
    )


def _true_labels(answers: Answers) -> Array:
    """Returns them as the model spells them, where it knows them."""
    return np.where(
        answers.truth < 0, answers.labels, np.array(answers.classes, object)[answers.truth]
    )


def _log_loss(answers: Answers) -> float:
    """It leaves out rows whose label the model does not know. As in scikit-learn, no probability counts as 0."""
    known = np.flatnonzero(answers.truth >= 0)
    of_truth = answers.probabilities[known, answers.truth[known]].astype(np.float64)
    return float(-np.log(np.maximum(of_truth, np.finfo(np.float64).eps)).mean())


def _class_scores(answers: Answers) -> list[ClassScores]:
    by_kind = (
        answers.truth[answers.truth >= 0],
        answers.predicted,
        answers.predicted[answers.is_right],
    )
    counts = (np.bincount(indices, minlength=len(answers.classes)).tolist() for indices in by_kind)
    return [
        ClassScores(
            label=label,
            rows=rows,
            predicted=predicted,
            precision=right / predicted if predicted else None,
            recall=right / rows if rows else None,
            f1=2 * right / (rows + predicted) if rows + predicted else None,
        )
        for label, rows, predicted, right in zip(answers.classes, *counts, strict=True)
    ]


def _calibration(answers: Answers) -> list[CalibrationBin]:
    confidence, edges = (
        answers.probabilities.max(1).astype(np.float64),
        np.linspace(0, 1, CALIBRATION_BINS + 1),
    )
    bin_of = np.searchsorted(edges[1:-1], confidence)
    return [
        CalibrationBin(
            low=index / CALIBRATION_BINS,
            high=(index + 1) / CALIBRATION_BINS,
            rows=int(chosen.sum()),
            confidence=confidence[chosen].mean(),
            accuracy=answers.is_right[chosen].mean(),
        )
        for index in range(CALIBRATION_BINS)
        if (chosen := bin_of == index).any()
    ]


def _wilson_interval(share: float, rows: int) -> tuple[float, float]:
    centre, margin = (
        share + Z**2 / (2 * rows),
        Z * math.sqrt(share * (1 - share) / rows + (Z / (2 * rows)) ** 2),
    )
    return max((centre - margin) / (1 + Z**2 / rows), 0), min(
        (centre + margin) / (1 + Z**2 / rows), 1
    )


def _paired_interval(fixed: int, broken: int, rows: int) -> tuple[float, float]:
    """Returns Agresti and Min's interval for the difference of two accuracies on the same rows."""
    total, gain = rows + 2, fixed - broken
    margin = Z * math.sqrt(fixed + broken + 1 - gain**2 / total)
    return max((gain - margin) / total, -1), min((gain + margin) / total, 1)
