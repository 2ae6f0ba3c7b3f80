"""Measures an export's accuracy, and compares it with the version that is being served."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from ..bundle.format.manifest import Accuracy
from ..bundle.format.store import Bundle, read_bundle
from ..bundle.format.versions import version_folders
from ..bundle.runtime.devices import Device
from ..bundle.scoring import Answers, Changes, answer, labelled_rows, true_classes
from ..core.errors import CheckError, InputError
from ..core.types import Array
from ..inputs.encodings.table import TableEncoding
from ..inputs.encodings.text import TextEncoding
from ..inputs.readers.dataset import ArrayRecords, Examples, Parameters, TextRecords
from ..inputs.readers.labels import NO_LABELS, class_indices
from .data import DataSource
from .interface_changes import interface_changes
from .sources import Source

MAX_DATA_ROWS = 50_000  # Of `--data`, which was given for another purpose. All of `--test` is used.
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


@dataclass(frozen=True)
class LabelledRows:
    examples: Examples
    indices: Array
    is_required: bool
    """Whether the user asked for a measurement, so that failing to make one is an error."""
    is_encoded: bool = False
    """Whether they are a checkpoint's own, which only its own encoding understands."""


@dataclass
class Assessment:
    accuracy: Accuracy | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The limits that were not met."""

    def fail_to_compare(self, failure: str, cause: Exception, limits: AccuracyLimits) -> None:
        """The cause stays out of the warning, which goes into the bundle, since it may hold a path or a cell."""
        self.warnings.append(failure)
        self.notes.append(f"No comparison was made: {cause}")
        if limits.max_drop is not None:
            self.problems.append(f"--max-drop cannot be checked: {failure}: {cause}")


def choose_rows(
    source: Source, test_data: DataSource, classes: tuple[str, ...], limits: AccuracyLimits
) -> LabelledRows | None:
    """Returns the first with labels of `--test`, `--data` and a checkpoint's rows. It runs before the slow work."""
    parameters = Parameters(tuple(source.parameters.values()))
    test = None if test_data.data is None else test_data.read_examples(source.encoding, parameters)
    is_required = test is not None or bool(limits)
    for examples in [test] if test else filter(None, (source.examples, source.validation)):
        is_own = examples is source.validation
        named = _with_new_names(examples, source.labels or classes, classes, is_own)
        if named.labels is not None and len(indices := labelled_rows(named, classes)):
            if is_required:
                true_classes(named.labels[indices], classes, named.name)
            if examples is not test:
                indices = np.sort(np.random.default_rng(0).permutation(indices)[:MAX_DATA_ROWS])
            return LabelledRows(named, indices, is_required, is_encoded=is_own)
    if test:
        raise InputError(f"{test.name} has no labels: {NO_LABELS}")
    if limits:
        raise InputError(f"--min-accuracy and --max-drop need rows with labels, so pass --test DATA; {NO_LABELS}")
    return None


def _with_new_names(examples: Examples, old: tuple[str, ...], new: tuple[str, ...], is_own: bool) -> Examples:
    """Follows `--labels`, for a checkpoint's own rows, and for data that has more of its old names than of the new."""
    if examples.labels is None or old == new:
        return examples
    by_old, by_new = (class_indices(examples.labels, names) for names in (old, new))
    if not is_own and (by_old >= 0).sum() <= (by_new >= 0).sum():
        return examples
    return replace(examples, labels=np.where(by_old < 0, examples.labels, np.array(new, object)[by_old]))


def assess(bundle: Bundle, rows: LabelledRows | None, limits: AccuracyLimits, model_folder: Path) -> Assessment:
    result, served = Assessment(), None
    if version_folders(model_folder):
        try:
            served = read_bundle(model_folder)
            result.warnings += interface_changes(served, bundle.manifest)
        except InputError as error:  # A server may still have it loaded.
            result.fail_to_compare("the version that is being served cannot be read", error, limits)
    if rows is None:
        result.notes.append("No accuracy was measured, since no rows have labels; --test DATA gives it some")
        return result
    try:
        answers = answer(bundle, Device(None), [(rows.examples, rows.indices)], rows.examples.name)
    except InputError as error:
        if rows.is_required:
            raise
        result.notes.append(f"No accuracy was measured: {error}")
        return result
    if not rows.is_required and (answers.truth < 0).any():  # They may be numbered from 1, or be another task's.
        result.notes.append(f"No accuracy was measured: {answers.warnings[0]}; --test would count them as wrong")
        return result
    result.accuracy = Accuracy(value=answers.accuracy, rows=len(answers.rows), source=Path(rows.examples.name).name)
    result.notes += [f"Accuracy {result.accuracy}", *(f"  {warning}" for warning in answers.warnings)]
    if limits.min_accuracy is not None and answers.accuracy < limits.min_accuracy - ROUNDING:
        result.problems.append(f"accuracy is {result.accuracy}, under --min-accuracy {100 * limits.min_accuracy:g}%")
    if served:
        _compare(served, bundle, rows, answers, limits, result)
    return result


def _compare(
    served: Bundle, bundle: Bundle, rows: LabelledRows, answers: Answers, limits: AccuracyLimits, result: Assessment
) -> None:
    """Adds to `result` how the served version does on the same rows."""
    try:
        before = answer(served, Device(None), [(_for_model(served, bundle, rows), rows.indices)], rows.examples.name)
    except (InputError, CheckError) as error:
        failure = f"version {served.version}, which is being served, cannot be compared on the same rows"
        result.fail_to_compare(failure, error, limits)
        return
    changes = Changes.between(before, answers)
    result.notes.append(
        f"Version {served.version}, which is being served, has {before.accuracy:.2%} on them; "
        f"{changes.changed.sum():,} predictions differ: {changes.fixed.sum():,} fixed, {changes.broken.sum():,} broken"
    )
    result.notes += [f"  {warning}" for warning in before.warnings if warning not in answers.warnings]
    drop = (
        f"accuracy drops by {-100 * changes.gain:.2f} points, from {before.accuracy:.2%} in version {served.version} "
        f"to {answers.accuracy:.2%}, on the same {len(answers.rows):,} rows"
    )
    if limits.max_drop is not None and -changes.gain > limits.max_drop + ROUNDING:
        result.problems.append(f"{drop}, which is over --max-drop {100 * limits.max_drop:g}")
    elif changes.gain < 0:
        result.warnings.append(drop)


def _for_model(served: Bundle, bundle: Bundle, rows: LabelledRows) -> Examples:
    """Returns the examples in a form that the served version can encode for itself."""
    examples, own, other = rows.examples, bundle.signature, served.signature
    if bool(own.text) != bool(other.text):
        raise InputError("only one of the two takes texts")
    if rows.is_encoded and isinstance(examples.records, ArrayRecords):
        examples = replace(examples, records=_decoded(examples.records, bundle, served))
    if list(own.specs) != list(other.specs) and not isinstance(examples.records, TextRecords):
        raise InputError("it takes other inputs")
    return examples


def _decoded(records: ArrayRecords, bundle: Bundle, served: Bundle) -> ArrayRecords | TextRecords:
    """Returns a checkpoint's rows for a version that may have other categories, or another tokenizer."""
    own, other, tokens = bundle.signature.encoding, served.signature.encoding, bundle.signature.text
    if isinstance(own, TableEncoding) and isinstance(other, TableEncoding):
        return ArrayRecords(other.encode_instances(dict(enumerate(map(own.decode, records.rows))), lambda _: None).rows)
    if tokens and isinstance(own, TextEncoding) and isinstance(other, TextEncoding):
        if (own.tokenizer_json, list(bundle.signature.specs)) == (other.tokenizer_json, list(served.signature.specs)):
            return records  # A text need not get the very ids that it was decoded from.
        texts = [own.loaded_tokenizer.decode(tokens.real_ids({tokens.ids_name: row[None]})) for row in records.rows]
        return TextRecords(texts, "validation row {}".format, other)
    return records
