"""Runs a bundle on labelled rows, and compares two bundles' answers. `export` and `evaluate` both use it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.errors import InputError, listed, quoted
from ..core.types import Array
from ..inputs.encodings.cells import MISSING, match_key
from ..inputs.readers.dataset import Examples
from ..inputs.readers.labels import NO_LABELS, class_indices
from ..inputs.readers.merged_warnings import MergedWarnings
from .format.store import Bundle
from .runtime.devices import Device
from .runtime.predictor import Predictor

MAX_BATCH_ROWS, MAX_BATCH_BYTES = 1024, 2**25
MAX_LISTED_CLASSES = 20


@dataclass(frozen=True)
class Answers:
    """One model's answers to the rows that have a label."""

    classes: tuple[str, ...]
    rows: Array
    """Each one's index in the data."""
    labels: Array
    """As the data spells them."""
    truth: Array
    """Each label's index in `classes`, or -1 for one that the model does not know."""
    probabilities: Array
    unusual: Array | None
    warnings: list[str]

    @cached_property
    def predicted(self) -> Array:
        return np.asarray(self.probabilities.argmax(1))

    @property
    def predicted_labels(self) -> Array:
        return np.array(self.classes, object)[self.predicted]

    @property
    def is_right(self) -> Array:
        return np.asarray(self.predicted == self.truth)

    @property
    def accuracy(self) -> float:
        return float(self.is_right.mean())


@dataclass(frozen=True)
class Changes:
    """How one model's answers differ from another's, as a mask over the rows for each kind of change."""

    changed: Array
    fixed: Array
    broken: Array

    @classmethod
    def between(cls, before: Answers, after: Answers) -> "Changes":
        if not np.array_equal(before.rows, after.rows):
            raise InputError(
                "the two versions read other columns, so they cannot be given the same rows"
            )
        fixed, broken = after.is_right & ~before.is_right, before.is_right & ~after.is_right
        renamed = before.predicted_labels != after.predicted_labels
        return cls(fixed | broken | (renamed & ~after.is_right), fixed, broken)

    @property
    def gain(self) -> float:
        """In accuracy. It is negative for a drop."""
        return (int(self.fixed.sum()) - int(self.broken.sum())) / len(self.changed)


def labelled_rows(examples: Examples, classes: Sequence[str]) -> Array:
    """Returns the indices of the examples that have a label, and that a model can take.

    A marker such as NA is no label, unless it names one of the classes.
    """
    if examples.labels is None:
        return np.empty(0, int)
    markers, labels = MISSING - set(map(match_key, classes)), examples.labels.tolist()
    is_label = {label: match_key(label) not in markers for label in set(labels)}
    return np.setdiff1d(np.flatnonzero([is_label[label] for label in labels]), examples.blank)


def answer(
    bundle: Bundle, device: Device, chunks: Iterable[tuple[Examples, Array]], name: str
) -> Answers:
    """Runs the chosen rows of each chunk of the data set called `name`. Every chosen row has a label."""
    model, warnings = Predictor(bundle, device), MergedWarnings(bundle.signature)
    batch_rows = min(MAX_BATCH_BYTES // bundle.signature.min_row_bytes + 1, MAX_BATCH_ROWS)
    rows, labels, probabilities, unusual = [], [], [], []
    for examples, chosen in chunks:
        for indices in (
            chosen[first : first + batch_rows] for first in range(0, len(chosen), batch_rows)
        ):
            assert examples.labels is not None
            warnings.add(batch := examples.batch(bundle.signature, indices))
            rows.append(examples.start + indices)
            try:
                result = model.predict(batch, gates="none")
            except InputError as error:
                raise InputError(
                    f"{name}, counting the labelled rows from row {rows[-1][0]}: {error}"
                ) from None
            labels.append(examples.labels[indices].astype(object))
            probabilities.append(result.probabilities)
            unusual += [] if result.unusual is None else [result.unusual]
    if not rows:
        raise InputError(f"{name} has no labels: {NO_LABELS}")
    truth, on_labels = true_classes(texts := np.concatenate(labels), model.labels, name)
    flags = np.concatenate(unusual) if unusual else None
    messages = on_labels + warnings.messages()
    return Answers(
        model.labels,
        np.concatenate(rows),
        texts,
        truth,
        np.concatenate(probabilities),
        flags,
        messages,
    )


def true_classes(labels: Array, classes: Sequence[str], where: str) -> tuple[Array, list[str]]:
    """Returns each label's index in `classes`, or -1 for one that is empty or unknown, and warnings about those."""
    truth, labelled, warnings = class_indices(labels, classes), labels != "", []
    if (truth[labelled] < 0).any() and _are_positions(
        labels[labelled], len(classes), bool((truth >= 0).any())
    ):
        truth = class_indices(labels, list(map(str, range(len(classes)))))
        warnings.append(
            f"the labels are numbers, so they were matched to the classes by position: {_numbered(classes)}"
        )
    if (unknown := labelled & (truth < 0)).any():
        first = quoted(str(labels[unknown.argmax()]))
        if (truth < 0).all():
            raise InputError(
                f"no label in {where} is one of the model's: it has {first}, and the model {listed(classes, 5)}; "
                "`export --labels` names a model's classes"
            )
        warnings.append(
            f"{unknown.sum()} rows have a label that the model does not know, such as {first}"
        )
    return truth, warnings


def _numbered(classes: Sequence[str]) -> str:
    pairs = [f"{index} is {quoted(name)}" for index, name in enumerate(classes)]
    if len(pairs) > MAX_LISTED_CLASSES:
        pairs[MAX_LISTED_CLASSES - 1 : -1] = ["and so on through the labels in manifest.json"]
    return ", ".join(pairs)


def _are_positions(labels: Array, class_count: int, some_are_names: bool) -> bool:
    """Returns whether labels number the classes from 0. If some are also classes' names, every number must occur."""
    found, positions = set(labels.tolist()), set(map(str, range(class_count)))
    return found == positions if some_are_names else found <= positions
