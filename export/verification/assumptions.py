"""Checks what the user says of a model, and each default, against the model and its data."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...bundle.outputs import PROBABILITIES
from ...core.batch import Batch
from ...core.errors import CheckError, InputError, listed
from ...core.signature import INPUT
from ...core.types import Array
from ...inputs.readers.dataset import Examples
from ...inputs.readers.image_files import ImageFiles
from ...inputs.readers.labels import class_indices
from .gate_padding import padding_problem
from .reference import Reference

MIN_ROWS = 20
MAX_ROWS = 64
CLEARLY_OVER_CHANCE = 0.25
CLEARLY_LOWER_LOSS = 0.5
"""In nats. The other reading's loss must also be under half of ours."""


def check_layer_count(reference: Reference, expected: int | None) -> None:
    found = len(reference.layouts)
    if expected in (None, found):
        return
    message = f"{expected} gated layers were expected, and {found} were found"
    rejected = [each for each in reference.structure.sigmoids if not each.taken]
    if rejected:
        message += ". These sigmoids were rejected:"
        message += "".join(f"\n  {each.name}: {each.reason}" for each in rejected)
    raise CheckError(message)


def class_names(reference: Reference, labels: Sequence[str] | None) -> tuple[str, ...]:
    """Returns the names that are given, or else a checkpoint's, or else the classes' indices."""
    classes = reference.head.classes
    if labels is None:
        return reference.source.labels or tuple(map(str, range(classes)))
    names = tuple(map(str, labels))
    if isinstance(labels, str) or len(names) != classes:
        raise InputError(
            f"the model has {classes} classes, so it needs a list of {classes} labels, "
            f"not {labels!r:.200}"
        )
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f'the label "{name}" is given to two classes')
    return names


def refuse_guesses(
    reference: Reference, test: Examples | None, labels: Sequence[str], *, are_named: bool
) -> None:
    """Raises InputError where the served labels, answers or gates would rest on a guess.

    `test` has the rows that accuracy is measured on. `are_named` says that the user gave `labels`.
    """
    if not (are_named or reference.source.is_checkpoint):
        for examples in (reference.source.examples, test):
            _check_class_order(examples, len(labels))
    _check_other_readings(reference, labels)
    problem = padding_problem(reference)
    if problem:
        raise InputError(problem)


def _check_class_order(examples: Examples | None, classes: int) -> None:
    """Refuses numbered class folders, unless each number can only be its class's index."""
    if examples is None or examples.labels is None or not isinstance(examples.records, ImageFiles):
        return
    folders = _distinct(examples.labels)
    numbered = [name for name in folders if name.isascii() and name.isdigit()]
    sorts_as_numbers = classes <= 10 or all(len(name) == len(numbered[0]) > 1 for name in numbered)
    are_indices = numbered == folders and all(int(name) < classes for name in numbered)
    if numbered and not (sorts_as_numbers and are_indices):
        raise InputError(
            f"the class folders are numbered, and nothing tells which of the model's {classes} "
            "classes each one is; name the classes in the model's order with --labels. "
            f"torchvision's order is {listed(folders, 12)}"
        )


def _check_other_readings(reference: Reference, labels: Sequence[str]) -> None:
    """Refuses a model that is clearly better with its labelled rows scaled or ordered otherwise."""
    read = reference.source.read
    if read is None or read.examples.labels is None:
        return
    sample = reference.source.rows
    if len(sample.arrays) > 1 or sample.array.dtype != np.float32:
        return
    if not any(read.encoding.other_readings(sample.array[:1])):
        return
    truth = _classes(read.examples.labels, labels)[read.indices]
    known = np.flatnonzero(truth >= 0)[: min(MAX_ROWS, 4 * reference.batch_size)]
    if len(known) < MIN_ROWS:
        return
    rows = sample.array[known]
    truth = truth[known]
    own_accuracy, own_loss = _accuracy_and_loss(reference, rows, truth)
    if own_loss < CLEARLY_LOWER_LOSS:
        return
    good_accuracy = np.bincount(truth).max() / len(truth) + CLEARLY_OVER_CHANCE
    good_loss = min(own_loss / 2, own_loss - CLEARLY_LOWER_LOSS)
    for description, other, fix in read.encoding.other_readings(rows):
        accuracy, loss = _accuracy_and_loss(reference, other, truth)
        if accuracy > good_accuracy and loss < good_loss:
            raise InputError(
                f"the model seems to have been trained on {description}. On {len(truth)} labelled "
                f"images it then has accuracy {accuracy:.0%} and loss {loss:.2g}, and as it would "
                f"be served {own_accuracy:.0%} and {own_loss:.2g}; {fix}"
            )


def _distinct(labels: Array) -> list[str]:
    return sorted(set(labels.tolist()) - {""})


def _classes(given: Array, labels: Sequence[str]) -> Array:
    """Returns each row's class, or -1. Names that the model lacks are tried in sorted order."""
    indices = class_indices(given, labels)
    names = _distinct(given)
    if (indices < 0).all() and len(names) == len(labels):
        return class_indices(given, names)
    return indices


def _accuracy_and_loss(reference: Reference, rows: Array, truth: Array) -> tuple[float, float]:
    outputs = reference.batch_outputs(reference.rounded(Batch({INPUT: rows})))
    probabilities = outputs[PROBABILITIES]
    accuracy = (probabilities.argmax(1) == truth).mean()
    of_truth = np.nan_to_num(probabilities[np.arange(len(truth)), truth])
    loss = -np.log(of_truth.clip(1e-30)).mean()
    return float(accuracy), float(loss)
