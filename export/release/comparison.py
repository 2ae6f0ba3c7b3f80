"""Compares an export with its limits and with the served version, and stages it if need be."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ...bundle.format.manifest import rows_counted
from ...bundle.format.store import Bundle, read_bundle
from ...bundle.outputs import INDEX
from ...bundle.places import Places
from ...bundle.runtime.devices import Device
from ...bundle.runtime.predictor import Predictor
from ...bundle.scoring import Answers, Changes, answer
from ...core.errors import CheckError, InputError
from ...core.types import Array
from ...inputs.readers.dataset import Examples
from ..options import MAX_ROWS, AccuracyOptions
from ..sources.source import Source
from . import evidence
from .accuracy import measure
from .building import VerificationError
from .evidence import Score
from .interface import input_changes, label_change
from .labelled_rows import LabelledRows
from .served_version import Served, examples_for_served, find_served

ROUNDING = 1e-9


@dataclass
class _Findings:
    notes: list[str]
    """These are only shown. Clients see the warnings and reasons, which hold no path or cell."""
    warnings: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """To stage it."""
    problems: list[str] = field(default_factory=list)
    """The limits that were not met."""
    failure: str | None = None
    """Why it was not compared with the default version on the same rows."""

    def stage(self, reason: str) -> None:
        self.reasons.append(reason)
        self.warnings.append(reason)

    def cannot_compare(self, failure: str, cause: Exception) -> None:
        self.warnings.append(failure)
        self.notes.append(f"No comparison was made on the same rows: {cause}")
        self.failure = f"{failure}: {cause}"


def assess(
    bundle: Bundle,
    source: Source,
    rows: LabelledRows | None,
    limits: AccuracyOptions,
    model_folder: Path,
    *,
    promote: bool,
) -> tuple[Bundle, list[str]]:
    """Returns the bundle with its accuracy and any reasons to stage it, and notes.

    Raises VerificationError past a limit.
    """
    bundle, answers, notes = measure(bundle, rows)
    found = _Findings(notes)
    if answers and answers.accuracy < limits.min_share - ROUNDING:
        least = f"--min-accuracy {100 * limits.min_share:g}%"
        found.problems.append(f"accuracy is {bundle.manifest.accuracy}, under {least}")

    try:
        served = find_served(model_folder)
    except InputError as error:
        # A server may still have it loaded.
        failure = "the version that is being served cannot be read"
        found.cannot_compare(failure, error)
        found.reasons.append(failure)
        served = None
    if served:
        _Comparison(served, bundle, found).run(source, rows, answers, limits.max_drop)
    if found.failure and limits.max_drop is not None:
        found.problems.append(f"--max-drop cannot be checked: {found.failure}")

    bundle = bundle.with_warnings(*found.warnings)
    if found.problems:
        raise VerificationError(bundle.report.with_problems(*found.problems), "missed a limit")
    if promote:
        return bundle, found.notes
    manifest = bundle.manifest.model_copy(update={"staged": tuple(found.reasons)})
    return replace(bundle, manifest=manifest), found.notes


@dataclass(frozen=True)
class _Comparison:
    served: Served
    bundle: Bundle
    found: _Findings

    def run(
        self,
        source: Source,
        rows: LabelledRows | None,
        answers: Answers | None,
        max_drop: float | None,
    ) -> None:
        """Uses the best evidence: labelled rows, or else other real rows, or else the records."""
        self._compare_interfaces()
        if not self.served.is_default:
            self.found.failure = "the version that is being served is missing or damaged"
        unlabelled = source.examples or source.validation
        try:
            if self.served.manifest.is_tagger != self.bundle.manifest.is_tagger:
                raise InputError("only one of the two is a tagger")
            if rows and answers:
                self._compare_accuracy(rows, answers, max_drop)
            elif not unlabelled:
                self.found.notes.append(
                    f"With no real rows, its answers were not compared with version "
                    f"{self.served.version}'s; --test DATA gives it some"
                )
                self._compare_records()
            elif not self.found.reasons:
                self._compare_answers(unlabelled)
        except (InputError, CheckError) as error:
            failure = f"version {self.served} cannot be compared on the same rows"
            self.found.cannot_compare(failure, error)
            self._compare_records()

    @property
    def _recorded(self) -> Score | None:
        """The served version's accuracy, at its export or in training.

        It is the lower, since an export may have been measured on the training rows.
        """
        manifest = self.served.manifest
        known = [Score.of(each) for each in (manifest.accuracy, manifest.training_accuracy) if each]
        return min(known, key=lambda score: score.share, default=None)

    def _compare_interfaces(self) -> None:
        old = self.served.manifest
        new = self.bundle.manifest
        differ = f"differ from those of version {self.served.version}"
        in_labels = label_change(old, new)
        if in_labels:
            self.found.stage(f"the labels {differ}: {in_labels}")
        in_inputs = input_changes(old, new)
        recoding = new.encoding.recoding_from(old.encoding)
        if in_inputs:
            self.found.stage(f"the inputs {differ}: {'; '.join(in_inputs)}")
        elif recoding:
            self.found.warnings.append(f"the encoded inputs {differ}: {recoding}")

    def _compare_accuracy(
        self, rows: LabelledRows, answers: Answers, max_drop: float | None
    ) -> None:
        other = read_bundle(self.served.path)
        examples = examples_for_served(other, self.bundle, rows.examples)
        before = answer(other, Device(None), [(examples, rows.indices)], examples.name)
        changes = Changes.between(before, answers)
        found = self.found
        found.notes.append(
            f"Version {self.served} has {before.accuracy:.2%} on them; "
            f"{changes.changed.sum():,} predictions differ: "
            f"{changes.fixed.sum():,} fixed, {changes.broken.sum():,} broken"
        )
        found.notes += [f"  {each}" for each in before.warnings if each not in answers.warnings]

        drop = (
            f"accuracy drops by {-100 * changes.gain:.2f} points, "
            f"from {before.accuracy:.2%} in version {self.served.version} "
            f"to {answers.accuracy:.2%}, on the same {answers.places.row_count:,} rows"
        )
        if max_drop is not None and -changes.gain > max_drop / 100 + ROUNDING:
            found.problems.append(f"{drop}, which is over --max-drop {max_drop:g}")
        elif max_drop is None and self._is_clear_drop(rows, answers, changes):
            found.stage(drop)
        elif changes.gain < 0:
            found.warnings.append(drop)
        if not found.reasons:
            self._check_rows_are_alike(before, changes)

    def _is_clear_drop(self, rows: LabelledRows, answers: Answers, changes: Changes) -> bool:
        if not evidence.breaks_clearly_more(*map(round, changes.as_independent)):
            return False
        if rows.origin == "test":
            return True
        self.found.notes.append(
            "  It may have been trained on these rows; --test DATA compares the two fairly"
        )
        if rows.origin == "data":
            return -changes.gain > evidence.TRAINING_ROWS_MARGIN
        # Another seed holds out other rows, so only the served version may have seen these.
        # What it recorded on its own has no such advantage.
        if self._recorded:
            return evidence.is_clearly_under(_score(answers), self._recorded)
        return -changes.gain > evidence.OTHER_ROWS_MARGIN

    def _check_rows_are_alike(self, before: Answers, changes: Changes) -> None:
        """Finds rows with mixed-up labels or columns, where the served version looks no better."""
        recorded = self._recorded
        if not recorded:
            return
        score = _score(before)
        has_fallen = evidence.falls_to_guessing(score, recorded, before.truth)
        if self._has_only_positions():
            has_fallen |= evidence.is_clearly_under(score, recorded, evidence.UNNAMED_MARGIN)
        if not has_fallen:
            return
        # Rows may be hard for both, and an export that answers alike is then no worse.
        if changes.changed.mean() > (recorded.share - before.accuracy) / 2:
            self.found.stage(
                f"version {self.served.version} had an accuracy of {recorded.share:.2%} on its own "
                f"rows, and has {before.accuracy:.2%} on this one's {before.places.row_count:,} "
                "rows, so their values or their labels may have been mixed up"
            )

    def _has_only_positions(self) -> bool:
        """Returns whether no name would show that two of a row's values have changed places."""
        encoding = self.bundle.manifest.encoding
        columns = encoding.table_columns
        return columns.are_numbered if columns else encoding.kind == "tensor"

    def _compare_answers(self, examples: Examples) -> None:
        other = read_bundle(self.served.path)
        indices = examples.sample(MAX_ROWS)
        for_other = examples_for_served(other, self.bundle, examples)
        before, other_places = _predict(other, for_other, indices)
        after, places = _predict(self.bundle, examples, indices)
        places.check_same(other_places)
        counted = rows_counted(len(indices), places.position_count)
        differing = f"{(before != after).sum():,} of {counted}"
        self.found.notes.append(f"Version {self.served} gives another label to {differing}")
        if evidence.disagree_too_often(before, after, self._recorded):
            self.found.stage(
                f"its answers differ from those of version {self.served.version} on {differing}, "
                "and no labels show which is right"
            )

    def _compare_records(self) -> None:
        own = self.bundle.manifest.accuracy or self.bundle.manifest.training_accuracy
        recorded = self._recorded
        if not (own and recorded):
            return
        if evidence.is_clearly_under(Score.of(own), recorded, evidence.OTHER_ROWS_MARGIN):
            self.found.stage(
                f"accuracy is {own.value:.2%} on {own.rows:,} rows, and version "
                f"{self.served.version} had {recorded.share:.2%} on {recorded.rows:,} of its own"
            )


def _score(answers: Answers) -> Score:
    rows = answers.places.row_count
    return Score(round(answers.accuracy * rows), rows)


def _predict(bundle: Bundle, examples: Examples, indices: Array) -> tuple[Array, Places]:
    batch = examples.batch(bundle.signature, indices)
    predictions = Predictor(bundle, Device(None)).predict(batch, gates="none")
    return predictions.by_label(INDEX), Places.of(predictions, indices)
