"""Checks what the user says of a model, and each default, against the model and its data."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...bundle.outputs import PROBABILITIES
from ...bundle.scoring import labelled_rows
from ...core.batch import Batch
from ...core.errors import CheckError, InputError, listed
from ...core.signature import INPUT
from ...core.types import Array
from ...inputs.readers.dataset import Examples
from ...inputs.readers.image_files import ImageFiles
from ...inputs.readers.labels import NUMERAL, class_indices, sorted_classes
from ..signature.tagging import LACKS_A_POOL, axis_of_classes
from ..trace.score_shapes import SPANS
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
    is_tagger = reference.inputs.tagging is not None
    _check_labels_suit_scores(reference)
    if not (are_named or reference.source.is_checkpoint):
        _check_scores_are_classes(reference)
        for examples in () if is_tagger else (reference.source.examples, test):
            _check_class_order(reference, examples, labels)
    if not is_tagger:
        _check_other_readings(reference, labels)
    problem = padding_problem(reference)
    if problem:
        raise InputError(problem)


def _check_scores_are_classes(reference: Reference) -> None:
    """Refuses scores that may point to positions. Naming the classes says that they do not."""
    inputs = reference.inputs
    head = reference.head
    if inputs.tagging and (head.ending, head.scores) == ("logits", 2):
        raise InputError(
            "the model has two logits for each position, which may be a tagger's two classes, or "
            f"the start and the end of a span. {SPANS}. If it is a tagger, name its classes with "
            "--labels"
        )
    examples = reference.source.examples
    if inputs.tagging or (examples is not None and examples.labels is not None):
        return
    axis = axis_of_classes(reference.source, inputs)
    if axis:
        raise InputError(
            f"the model has scores for the positions of {inputs.describe_axis(axis)}. If those are "
            f"its {head.classes} classes, name them with --labels. If it tags each with one of two "
            "classes, name those two, and have it return [rows, positions, 1]. If it points to a "
            f"position, it gives a span. {SPANS}"
        )


def _check_labels_suit_scores(reference: Reference) -> None:
    """Refuses a tagger whose data has a label for each row, and the other way round."""
    examples = reference.source.examples
    inputs = reference.inputs
    if examples is None:
        return
    tags = examples.tags.values if examples.tags else None
    if inputs.tagging and examples.labels is not None and (tags is None or tags[0].size == 1):
        raise InputError(
            f"the model gives scores for each position, and {examples.name} has one label a row. "
            f"{LACKS_A_POOL}. If it is a tagger, give it a label for each position, or none"
        )
    if inputs.tagging or tags is None or examples.labels is not None or tags.dtype.kind == "f":
        return
    lengths = [axis.size(reference.source.rows.arrays) for axis in inputs.axes]
    if tags.shape[1] in lengths and tags.shape[1] != reference.head.scores:
        raise InputError(
            f"the model gives scores for each row, and {examples.name} has a label for each "
            "position. If another of its outputs has the tags, pass --output; or else give y one "
            "label a row"
        )


def _check_class_order(
    reference: Reference, examples: Examples | None, classes: Sequence[str]
) -> None:
    """Refuses numbered labels, unless each number can only be its class's index."""
    if examples is None or examples.labels is None:
        return
    names = sorted_classes(examples.labels[labelled_rows(examples, classes)])
    if not any(map(NUMERAL.fullmatch, names)):
        return
    are_folders = isinstance(examples.records, ImageFiles)
    indices = list(map(_as_index, names))
    are_indices = all(index in range(len(classes)) for index in indices)
    # Loaders sort folders as text, which puts 10 before 2.
    if are_folders and len(classes) > 10:
        are_indices &= all(len(name) == len(names[0]) > 1 for name in names)
    if are_indices and (0 in indices or _counts_from_zero(reference)):
        return
    message = (
        f"the labels of {examples.name} are numbered {listed(names, 12)}, and nothing tells which "
        f"of the model's {len(classes)} classes each one is; name the classes in the model's order "
        "with --labels"
    )
    if are_folders:
        message += f". torchvision's order is {listed(sorted(names), 12)}"
    raise InputError(message)


def _as_index(label: str) -> int:
    """Returns the whole number that a label is, or -1."""
    return int(label) if label.isascii() and label.isdigit() else -1


def _counts_from_zero(reference: Reference) -> bool:
    """Returns whether the real rows show that labels count from 0, and not from 1.

    They do if one is 0, or if the model is right on more of them that way.
    """
    read = reference.source.read
    if read is None or read.examples.labels is None:
        return False
    indices = np.array(list(map(_as_index, read.examples.labels.tolist())))
    if 0 in indices:
        return True
    # Rows that are all padding have been dropped.
    if len(reference.rows) != len(read.indices):
        return False
    truth = indices[read.indices]
    answers = reference.outputs(reference.rows).exact[PROBABILITIES].argmax(1)
    return bool((answers == truth).sum() > (answers == truth - 1).sum())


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


def probabilities_of(reference: Reference, rows: Batch) -> Array:
    """Returns a vector for each row, or for each real position of a tagger's rows."""
    probabilities = reference.batch_outputs(reference.rounded(rows))[PROBABILITIES]
    return np.asarray(probabilities[reference.inputs.has_answer(rows)])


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
    probabilities = probabilities_of(reference, Batch({INPUT: rows}))
    accuracy = (probabilities.argmax(1) == truth).mean()
    of_truth = np.nan_to_num(probabilities[np.arange(len(truth)), truth])
    loss = -np.log(of_truth.clip(1e-30)).mean()
    return float(accuracy), float(loss)
