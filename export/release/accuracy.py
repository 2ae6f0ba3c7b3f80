"""Measures an export's accuracy, and compares it with the version that is being served."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ...bundle.format.manifest import Accuracy
from ...bundle.format.store import Bundle, read_bundle
from ...bundle.format.versions import version_folders
from ...bundle.runtime.devices import Device
from ...bundle.scoring import Answers, Changes, answer
from ...core.errors import CheckError, InputError
from .interface_changes import interface_changes
from .labelled_rows import LabelledRows, examples_for_served

ROUNDING = 1e-9


@dataclass(frozen=True)
class AccuracyLimits:
    """`--min-accuracy` and `--max-drop`, as shares from 0 to 1."""

    min_accuracy: float | None
    max_drop: float | None

    @classmethod
    def parse(cls, min_accuracy: float | None, max_drop: float | None) -> Self:
        """Both are in percent. An accuracy of at most 1 is a share, since nobody means 0.95% by 0.95."""
        for flag, value in (("--min-accuracy", min_accuracy), ("--max-drop", max_drop)):
            if value is not None and not 0 <= value <= 100:
                raise InputError(f"{flag} is {value:g}; it is in percent, from 0 to 100")
        return cls(
            None if min_accuracy is None else min_accuracy / (100 if min_accuracy > 1 else 1),
            None if max_drop is None else max_drop / 100,
        )

    def __bool__(self) -> bool:
        return self.min_accuracy is not None or self.max_drop is not None


@dataclass
class Assessment:
    accuracy: Accuracy | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The limits that were not met."""

    def add_failed_comparison(self, failure: str, cause: Exception, limits: AccuracyLimits) -> None:
        """The cause stays out of the warning, which goes into the bundle, since it may hold a path or a cell."""
        self.warnings.append(failure)
        self.notes.append(f"No comparison was made: {cause}")
        if limits.max_drop is not None:
            self.problems.append(f"--max-drop cannot be checked: {failure}: {cause}")


def assess(
    bundle: Bundle, rows: LabelledRows | None, limits: AccuracyLimits, model_folder: Path
) -> Assessment:
    result, served = Assessment(), None
    if version_folders(model_folder):
        try:
            served = read_bundle(model_folder)
            result.warnings += interface_changes(served, bundle.manifest)
        except InputError as error:  # A server may still have it loaded.
            result.add_failed_comparison(
                "the version that is being served cannot be read", error, limits
            )
    if rows is None:
        result.notes.append(
            "No accuracy was measured, since no rows have labels; --test DATA gives it some"
        )
        return result
    try:
        answers = answer(bundle, Device(None), [(rows.examples, rows.indices)], rows.examples.name)
    except InputError as error:
        if rows.is_required:
            raise
        result.notes.append(f"No accuracy was measured: {error}")
        return result
    if (
        not rows.is_required and (answers.truth < 0).any()
    ):  # They may be numbered from 1, or be another task's.
        result.notes.append(
            f"No accuracy was measured: {answers.warnings[0]}; --test would count them as wrong"
        )
        return result
    result.accuracy = Accuracy(
        value=answers.accuracy, rows=len(answers.rows), source=Path(rows.examples.name).name
    )
    result.notes += [
        f"Accuracy {result.accuracy}",
        *(f"  {warning}" for warning in answers.warnings),
    ]
    if limits.min_accuracy is not None and answers.accuracy < limits.min_accuracy - ROUNDING:
        result.problems.append(
            f"accuracy is {result.accuracy}, under --min-accuracy {100 * limits.min_accuracy:g}%"
        )
    if served:
        _compare(served, bundle, rows, answers, limits, result)
    return result


def _compare(
    served: Bundle,
    bundle: Bundle,
    rows: LabelledRows,
    answers: Answers,
    limits: AccuracyLimits,
    result: Assessment,
) -> None:
    """Adds to `result` how the served version does on the same rows."""
    try:
        examples = examples_for_served(served, bundle, rows)
        before = answer(served, Device(None), [(examples, rows.indices)], examples.name)
    except (InputError, CheckError) as error:
        failure = (
            f"version {served.version}, which is being served, cannot be compared on the same rows"
        )
        result.add_failed_comparison(failure, error, limits)
        return
    changes = Changes.between(before, answers)
    result.notes.append(
        f"Version {served.version}, which is being served, has {before.accuracy:.2%} on them; "
        f"{changes.changed.sum():,} predictions differ: {changes.fixed.sum():,} fixed, {changes.broken.sum():,} broken"
    )
    result.notes += [
        f"  {warning}" for warning in before.warnings if warning not in answers.warnings
    ]
    drop = (
        f"accuracy drops by {-100 * changes.gain:.2f} points, from {before.accuracy:.2%} in version {served.version} "
        f"to {answers.accuracy:.2%}, on the same {len(answers.rows):,} rows"
    )
    if limits.max_drop is not None and -changes.gain > limits.max_drop + ROUNDING:
        result.problems.append(f"{drop}, which is over --max-drop {100 * limits.max_drop:g}")
    elif changes.gain < 0:
        result.warnings.append(drop)
