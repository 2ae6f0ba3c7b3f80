"""Splits a data set into training, validation and test rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..bundle.label_matching import are_positions, true_classes
from ..bundle.scoring import labelled_rows
from ..core.batch import Encoded
from ..core.errors import InputError, listed, quoted
from ..core.signature import Signature
from ..core.types import Array
from ..inputs.encodings import Encoding
from ..inputs.readers.dataset import Dataset, Examples
from ..inputs.readers.labels import NO_LABELS, NUMERAL, class_indices, sorted_classes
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
    test_is_numbered: bool = False
    """Whether the test labels were matched to the classes by position."""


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

    encoding = examples.of_one_input.learn(labelled[kept])
    x, encoding_warnings = examples.of_one_input.encode(encoding, labelled[kept])
    train = _split(x, y[kept], pad_id)
    validation_x = _encode_like(train, encoding, examples, labelled[held_out]).rows
    validation = _split(validation_x, y[held_out], pad_id)

    # A table's summary says which of its own rows have a rare category.
    warnings = [*examples.warnings, *([] if encoding.has_cells else encoding_warnings)]
    sizes = f"{len(train):,} rows, {len(validation):,} to validate"
    notes = [
        *encoding.summary(),
        *_as_notes(warnings),
        *_rows_left_out(examples, len(labelled)),
        f"{sizes}, {len(labels)} classes: {listed(labels, 12)}",
    ]
    splits = Splits(labels, encoding, train, validation, None, notes)
    if dataset.test and dataset.test.labels is not None:
        return with_test(splits, dataset.test, pad_id)
    return splits


def with_test(splits: Splits, examples: Examples, pad_id: int) -> Splits:
    """Adds the test rows, whose labels are matched to the classes as `evaluate` matches them."""
    rows = labelled_rows(examples, splits.labels)
    if examples.labels is None or not len(rows):
        raise InputError(f"{examples.name} has no labels: {NO_LABELS}")
    y, label_warnings = true_classes(examples.labels[rows], splits.labels, examples.name)
    x, warnings = _encode_like(splits.train, splits.encoding, examples, rows)
    notes = [
        *_as_notes([*warnings, *label_warnings]),
        *(f"{note}, in the test data" for note in _rows_left_out(examples, len(rows))),
    ]
    notes = [*splits.notes, *(note for note in notes if note not in splits.notes)]
    is_numbered = are_positions(examples.labels[rows], splits.labels)
    return replace(splits, test=_split(x, y, pad_id), notes=notes, test_is_numbered=is_numbered)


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


def _encode_like(train: Split, encoding: Encoding, examples: Examples, rows: Array) -> Encoded:
    """Encodes more rows, which must have the form of the training rows."""
    if not encoding.has_tokens:
        batch = examples.batch(Signature.single(tuple(train.x.shape[1:]), encoding), rows)
        return Encoded(batch.array, batch.warnings)
    x, warnings = examples.of_one_input.encode(encoding, rows)
    if x.dtype != object:
        raise InputError(f"{examples.name} holds no texts; give a table like the training data")
    return Encoded(x, [*examples.warnings, *warnings])


def _split(x: Array, y: Array, pad_id: int) -> Split:
    classes = torch.from_numpy(y).long()
    if x.dtype == object:
        return SequenceSplit.of_rows(x, classes, pad_id)
    return Split(torch.from_numpy(x), classes)


def _as_notes(warnings: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(f"Warning: {warning}" for warning in warnings))


def _rows_left_out(examples: Examples, labelled: int) -> Iterator[str]:
    if len(examples.blank):
        yield f"Left out {len(examples.blank):,} of {examples.name} with no text"
    unlabelled = len(examples) - len(examples.blank) - labelled
    if unlabelled:
        yield f"Left out {unlabelled:,} with no label"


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
