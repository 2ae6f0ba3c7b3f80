"""Measures an export's accuracy, and compares it with the version that is being served."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ...bundle.format.manifest import Accuracy
from ...bundle.format.store import Bundle, read_bundle
from ...bundle.format.versions import version_folders
from ...bundle.runtime.devices import Device
from ...bundle.scoring import Answers, Changes, answer
from ...core.errors import CheckError, InputError
from ..options import AccuracyOptions
from .building import VerificationError
from .labelled_rows import LabelledRows
from .served_version import examples_for_served, interface_changes

ROUNDING = 1e-9


def assess(
    bundle: Bundle, rows: LabelledRows | None, limits: AccuracyOptions, model_folder: Path
) -> tuple[Bundle, list[str]]:
    """Returns the bundle with its accuracy, and notes. Raises VerificationError past a limit."""
    found = _Assessment(bundle, limits)
    served = found.read_served(model_folder)
    answers = found.measure(rows)
    if served and rows and answers is not None:
        found.compare(served, rows, answers)

    bundle = bundle.with_warnings(*found.warnings)
    if found.problems:
        raise VerificationError(bundle.report.with_problems(*found.problems), "missed a limit")
    manifest = bundle.manifest.model_copy(update={"accuracy": found.accuracy})
    return replace(bundle, manifest=manifest), found.notes


@dataclass
class _Assessment:
    """Collects what is found. Warnings are stored in the bundle, and notes are only shown."""

    bundle: Bundle
    limits: AccuracyOptions
    accuracy: Accuracy | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The limits that were not met."""

    def read_served(self, model_folder: Path) -> Bundle | None:
        if not version_folders(model_folder):
            return None
        try:
            served = read_bundle(model_folder)
        except InputError as error:
            # A server may still have it loaded.
            self._cannot_compare("the version that is being served cannot be read", error)
            return None
        self.warnings += interface_changes(served, self.bundle.manifest)
        return served

    def measure(self, rows: LabelledRows | None) -> Answers | None:
        if rows is None:
            self.notes.append(
                "No accuracy was measured, since no rows have labels; --test DATA gives it some"
            )
            return None
        name = rows.examples.name
        try:
            answers = answer(self.bundle, Device(None), [(rows.examples, rows.indices)], name)
        except InputError as error:
            if rows.is_required:
                raise
            self.notes.append(f"No accuracy was measured: {error}")
            return None
        # Unknown labels may be numbered from 1, or be another task's.
        if not rows.is_required and (answers.truth < 0).any():
            self.notes.append(
                f"No accuracy was measured: {answers.warnings[0]}; --test would count them as wrong"
            )
            return None

        count = len(answers.rows)
        self.accuracy = Accuracy(value=answers.accuracy, rows=count, source=Path(name).name)
        self.notes.append(f"Accuracy {self.accuracy}")
        self.notes += [f"  {warning}" for warning in answers.warnings]
        least = self.limits.min_share
        if answers.accuracy < least - ROUNDING:
            self.problems.append(
                f"accuracy is {self.accuracy}, under --min-accuracy {100 * least:g}%"
            )
        return answers

    def compare(self, served: Bundle, rows: LabelledRows, answers: Answers) -> None:
        """Adds how the served version does on the same rows."""
        version = f"{served.version}, which is being served,"
        try:
            examples = examples_for_served(served, self.bundle, rows)
            before = answer(served, Device(None), [(examples, rows.indices)], examples.name)
        except (InputError, CheckError) as error:
            self._cannot_compare(f"version {version} cannot be compared on the same rows", error)
            return

        changes = Changes.between(before, answers)
        self.notes.append(
            f"Version {version} has {before.accuracy:.2%} on them; "
            f"{changes.changed.sum():,} predictions differ: "
            f"{changes.fixed.sum():,} fixed, {changes.broken.sum():,} broken"
        )
        self.notes += [f"  {each}" for each in before.warnings if each not in answers.warnings]
        drop = (
            f"accuracy drops by {-100 * changes.gain:.2f} points, "
            f"from {before.accuracy:.2%} in version {served.version} to {answers.accuracy:.2%}, "
            f"on the same {len(answers.rows):,} rows"
        )
        max_drop = self.limits.max_drop
        if max_drop is not None and -changes.gain > max_drop / 100 + ROUNDING:
            self.problems.append(f"{drop}, which is over --max-drop {max_drop:g}")
        elif changes.gain < 0:
            self.warnings.append(drop)

    def _cannot_compare(self, failure: str, cause: Exception) -> None:
        """The cause stays out of the warning, since it may hold a path or a cell."""
        self.warnings.append(failure)
        self.notes.append(f"No comparison was made: {cause}")
        if self.limits.max_drop is not None:
            self.problems.append(f"--max-drop cannot be checked: {failure}: {cause}")
