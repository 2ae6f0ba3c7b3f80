"""Matches the data's labels to a model's classes, by name or by number."""

from collections.abc import Sequence

import numpy as np

from ..core.errors import InputError, counted, listed, quoted
from ..core.types import Array
from ..inputs.readers.labels import class_indices

MAX_LISTED_CLASSES = 20
MIN_REORDERED_ROWS = 10
"""Another order of the labels must get so many more rows right."""


def true_classes(
    labels: Array, classes: Sequence[str], where: str, counts: Array | int = 1, noun: str = "row"
) -> tuple[Array, list[str]]:
    """Returns each label's index in `classes`, or -1 if it is empty or unknown, and warnings.

    `counts` is how many of `noun` each label stands for.
    """
    truth = class_indices(labels, classes)
    is_labelled = labels != ""
    warnings = []
    if are_positions(labels[is_labelled], classes):
        truth = class_indices(labels, list(map(str, range(len(classes)))))
        warnings.append(
            "the labels are numbers, so they were matched to the classes by position: "
            + _numbered(classes)
        )
    is_unknown = is_labelled & (truth < 0)
    if is_unknown.any():
        first = quoted(str(labels[is_unknown.argmax()]))
        if (truth < 0).all():
            raise InputError(
                f"no label in {where} is one of the model's: it has {first}, and the model "
                f"{listed(classes, 5)}; spell them alike, or use `export --labels`"
            )
        if _count_from_one(labels[is_labelled], classes):
            raise InputError(
                f"{where} has the label {first} and no 0, so its labels seem to count from 1, "
                "and the model's classes count from 0; `export --labels` names a model's classes"
            )
        rows = counted((is_unknown * counts).sum(), noun)
        warnings.append(f"{rows} had a label that the model does not know, such as {first}")
    return truth, warnings


def check_label_order(truth: Array, predicted: Array, classes: Sequence[str], where: str) -> None:
    """Refuses labels that `are_positions`, if the answers show that they have another order."""
    commonest = []
    gain = 0
    changed = 0
    for own in np.unique(truth):
        counts = np.bincount(predicted[truth == own], minlength=len(classes))
        commonest.append(counts.argmax())
        if commonest[-1] != own:
            gain += counts.max() - counts[own]
            changed += counts.sum()
    is_an_order = len(set(commonest)) == len(commonest)
    if is_an_order and gain >= max(MIN_REORDERED_ROWS, changed / 2):
        raise InputError(
            f"the labels of {where} are numbers, and the model's answers show that they do not "
            f"count its classes in order ({_numbered(classes)}); write the classes' names"
        )


def _numbered(classes: Sequence[str]) -> str:
    pairs = [f"{index} is {quoted(name)}" for index, name in enumerate(classes)]
    if len(pairs) > MAX_LISTED_CLASSES:
        pairs[MAX_LISTED_CLASSES - 1 : -1] = ["and so on through the labels in manifest.json"]
    return ", ".join(pairs)


def _count_from_one(labels: Array, classes: Sequence[str]) -> bool:
    """Returns whether each label is one more than a class, and the classes are their indices."""
    from_zero = list(map(str, range(len(classes))))
    from_one = set(map(str, range(1, len(classes) + 1)))
    return list(classes) == from_zero and set(labels.tolist()) <= from_one


def are_positions(labels: Array, classes: Sequence[str]) -> bool:
    """Returns whether labels number the classes from 0.

    If some name classes, all must occur. Without a 0, they may as well be counted from 1.
    """
    found = set(labels.tolist())
    positions = set(map(str, range(len(classes))))
    is_class = class_indices(labels, classes) >= 0
    if is_class.any():
        return found == positions and not is_class.all()
    return "0" in found and found <= positions
