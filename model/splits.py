"""Splits a data set into training, validation and test rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ..core.errors import InputError, listed, quoted
from ..core.signature import Signature
from ..core.types import Array
from ..inputs.encodings import Encoding
from ..inputs.encodings.cells import MISSING, match_key
from ..inputs.readers.dataset import Dataset, Examples, NamedArrays
from ..inputs.readers.labels import NO_LABELS, NUMERAL, class_indices, sorted_classes
from ..inputs.readers.tables.rules import is_summary_word
from .batches import SequenceSplit, Split

VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 5000
CLASSES_ALWAYS_ALLOWED = 20


@dataclass(frozen=True)
class Splits:
    labels: tuple[str, ...]
    encoding: Encoding
    train: Split
    validation: Split
    test: Split | None
    notes: list[str]
    """How the data was read, for the user to check."""


def split_dataset(dataset: Dataset, seed: int, pad_id: int = 0) -> Splits:
    """Holds out validation rows, and encodes every split. `pad_id` is for texts.

    The encoding is learnt from the training rows alone.
    """
    examples = dataset.train
    labelled, given_labels = _labelled(examples)
    labels = _class_labels(given_labels, examples.name)
    y = class_indices(given_labels, labels)
    held_out = _pick_validation_rows(y, np.random.default_rng(seed))
    if len(held_out) == 0:
        raise InputError(
            f"{examples.name} has only one row of each class, which leaves none to validate with"
        )
    kept = np.setdiff1d(np.arange(len(y)), held_out)

    assert not isinstance(examples.records, NamedArrays), "training reads only x"
    encoding = examples.records.learn(labelled[kept])
    x, encoding_warnings = examples.records.encode(encoding, labelled[kept])
    train = _split(x, y[kept], pad_id)
    validation_x = _encode_like(x, encoding, examples, labelled[held_out])
    validation = _split(validation_x, y[held_out], pad_id)
    test = None
    if dataset.test and dataset.test.labels is not None:
        test_rows, test_labels = _labelled(dataset.test)
        test_x = _encode_like(x, encoding, dataset.test, test_rows)
        test = _split(test_x, class_indices(test_labels, labels), pad_id)

    warnings = [*examples.warnings, *encoding_warnings]
    if dataset.test:
        warnings += dataset.test.warnings
    sizes = f"{len(train):,} rows, {len(validation):,} to validate"
    notes = [
        *encoding.summary(),
        *dict.fromkeys(f"Warning: {warning}" for warning in warnings),
        *_rows_left_out(dataset, len(labelled)),
        *_doubtful_classes(labels, np.bincount(y)),
        f"{sizes}, {len(labels)} classes: {listed(labels, 12)}",
    ]
    return Splits(labels, encoding, train, validation, test, notes)


def _labelled(examples: Examples) -> tuple[Array, Array]:
    """Returns the indices of the examples that have a label and are not blank, and those labels."""
    if examples.labels is not None:
        rows = np.setdiff1d(np.flatnonzero(examples.labels != ""), examples.blank)
        if len(rows):
            return rows, examples.labels[rows]
    raise InputError(f"{examples.name} has no labels: {NO_LABELS}")


def _class_labels(given: Array, where: str) -> tuple[str, ...]:
    """Returns the distinct labels. Raises InputError if they are too few or too many."""
    labels = sorted_classes(given)
    if len(labels) < 2:
        raise InputError(
            f"every row of {where} is labelled {quoted(labels[0])}; a classifier needs two classes"
        )
    are_numbers = all(NUMERAL.fullmatch(label) for label in labels)
    are_measurements = are_numbers and any("." in label for label in labels)
    are_ids = len(labels) > len(given) / 2
    if len(labels) > CLASSES_ALWAYS_ALLOWED and (are_measurements or are_ids):
        raise InputError(
            f"{where} has {len(labels)} classes in {len(given)} rows; "
            "is the label a measurement or an id?"
        )
    return labels


def _encode_like(train_x: Array, encoding: Encoding, examples: Examples, rows: Array) -> Array:
    """Encodes more rows, which must have the form of the training rows."""
    if not encoding.has_tokens:
        return examples.batch(Signature.single(train_x.shape[1:], encoding), rows).array
    assert not isinstance(examples.records, NamedArrays), "training reads only x"
    x = examples.records.encode(encoding, rows).rows
    if x.dtype != object:
        raise InputError(f"{examples.name} holds no texts; give a table like the training data")
    return x


def _split(x: Array, y: Array, pad_id: int) -> Split:
    classes = torch.from_numpy(y).long()
    if x.dtype == object:
        return SequenceSplit.of_rows(x, classes, pad_id)
    return Split(torch.from_numpy(x), classes)


def _rows_left_out(dataset: Dataset, labelled: int) -> Iterator[str]:
    for examples in (dataset.train, dataset.test):
        if examples and len(examples.blank):
            yield f"Left out {len(examples.blank):,} of {examples.name} with no text"
    unlabelled = len(dataset.train) - len(dataset.train.blank) - labelled
    if unlabelled:
        yield f"Left out {unlabelled:,} with no label"


def _doubtful_classes(labels: tuple[str, ...], counts: Array) -> Iterator[str]:
    """Yields a warning for each label that may not be meant as a class, although it could be."""
    for label, count in zip(labels, counts, strict=True):
        taken = f"Warning: {quoted(label)} is taken as a class"
        if match_key(label) in MISSING:
            yield f"{taken}; if it means no label, empty those cells"
        elif count <= len(labels) and any(map(is_summary_word, label.split())):
            yield f"{taken}; if it marks a row of totals, delete that row"


def _pick_validation_rows(y: Array, random: np.random.Generator) -> Array:
    """Returns the same share of every class, shuffled, and never a class's only row."""
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / len(y))
    class_ends = np.bincount(y).cumsum()
    picked = []
    for rows in np.split(np.argsort(y, kind="stable"), class_ends[:-1]):
        count = round(share * len(rows))
        if len(rows) > 1:
            count = max(count, 1)
        picked.append(random.permutation(rows)[:count])
    return random.permutation(np.concatenate(picked))
