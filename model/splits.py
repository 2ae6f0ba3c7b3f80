"""Splits a data set into training, validation and test rows."""

from dataclasses import dataclass

import numpy as np
import torch

from ..core.errors import InputError, listed, quoted
from ..core.signature import Signature
from ..core.types import Array
from ..inputs.encodings import Encoding
from ..inputs.encodings.cells import MISSING, match_key
from ..inputs.encodings.image import ImageEncoding
from ..inputs.encodings.table import CategoryColumn, TableEncoding
from ..inputs.encodings.text import TextEncoding
from ..inputs.readers.dataset import Dataset, Examples, NamedArrays, TextRecords
from ..inputs.readers.labels import NO_LABELS, NUMERAL, class_indices, sorted_classes
from ..inputs.readers.tables.footer import is_summary_word
from ..inputs.readers.tables.texts import is_free_text, text_hint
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
    """Holds out validation rows, and encodes every split. The encoding is learnt from the training rows alone.

    `pad_id` is for texts.
    """
    examples = dataset.train
    labelled, y = _labelled(examples)
    labels = sorted_classes(y)
    if len(labels) < 2:
        raise InputError(
            f"every row of {examples.name} is labelled {quoted(labels[0])}; a classifier needs two classes"
        )
    fractions = all(NUMERAL.fullmatch(label) for label in labels) and any(
        "." in label for label in labels
    )
    if len(labels) > max(CLASSES_ALWAYS_ALLOWED, 0 if fractions else len(y) / 2):
        raise InputError(
            f"{examples.name} has {len(labels)} classes in {len(y)} rows; is the label a measurement or an id?"
        )
    indices = class_indices(y, labels)
    validation_rows = _pick_validation_rows(indices, np.random.default_rng(seed))
    if len(validation_rows) == 0:
        raise InputError(
            f"{examples.name} has only one row of each class, which leaves none to validate with"
        )
    train_rows = np.setdiff1d(np.arange(len(y)), validation_rows)
    assert not isinstance(examples.records, NamedArrays), "training reads only x"
    encoding = examples.records.learn(labelled[train_rows])
    x, warnings = examples.records.encode(encoding, labelled[train_rows])
    warnings = [*examples.warnings, *warnings, *(dataset.test.warnings if dataset.test else ())]
    notes = _describe_encoding(encoding) + [
        f"Warning: {warning}" for warning in dict.fromkeys(warnings)
    ]

    def split(x: Array, y: Array) -> Split:
        classes = torch.from_numpy(y).long()
        return (
            SequenceSplit.of_rows(x, classes, pad_id)
            if x.dtype == object
            else Split(torch.from_numpy(x), classes)
        )

    def encode(examples: Examples, rows: Array) -> Array:
        if isinstance(examples.records, TextRecords):
            return examples.records.encode(encoding, rows).rows
        return examples.batch(Signature.single(x.shape[1:], encoding), rows).array

    validation, test = (
        split(encode(examples, labelled[validation_rows]), indices[validation_rows]),
        None,
    )
    if dataset.test and dataset.test.labels is not None:
        rows, test_y = _labelled(dataset.test)
        test = split(encode(dataset.test, rows), class_indices(test_y, labels))
    for each in (examples, dataset.test):
        if each and len(each.blank):
            notes.append(f"Left out {len(each.blank):,} of {each.name} with no text")
    if unlabelled := len(examples) - len(examples.blank) - len(y):
        notes.append(f"Left out {unlabelled:,} with no label")
    for label, count in zip(
        labels, np.bincount(indices), strict=True
    ):  # Either of these may be a real class.
        if match_key(label) in MISSING:
            notes.append(
                f"Warning: {quoted(label)} is taken as a class; if it means no label, empty those cells"
            )
        elif count <= len(labels) and any(map(is_summary_word, label.split())):
            notes.append(
                f"Warning: {quoted(label)} is taken as a class; if it marks a row of totals, delete that row"
            )
    notes.append(
        f"{len(train_rows):,} rows, {len(validation_rows):,} to validate, {len(labels)} classes: {listed(labels, 12)}"
    )
    return Splits(labels, encoding, split(x, indices[train_rows]), validation, test, notes)


def _labelled(examples: Examples) -> tuple[Array, Array]:
    """Returns the indices of the examples that have a label and are not blank, and those labels."""
    if examples.labels is None or not len(
        rows := np.setdiff1d(np.flatnonzero(examples.labels != ""), examples.blank)
    ):
        raise InputError(f"{examples.name} has no labels: {NO_LABELS}")
    return rows, examples.labels[rows]


def _describe_encoding(encoding: Encoding) -> list[str]:
    if isinstance(encoding, ImageEncoding):
        colour = "grey" if encoding.channels == 1 else "colour"
        sides = f"{encoding.width} wide and {encoding.height} high"
        others = (
            f"; left out {listed(table.unused, 10)}"
            if (table := encoding.table) and table.unused
            else ""
        )
        return [f"Images are {sides}, in {colour}, on {encoding.background}{others}"]
    if isinstance(encoding, TextEncoding):
        others = f"; left out {listed(encoding.unused, 10)}" if encoding.unused else ""
        return [f"Reading up to {encoding.max_length} tokens of {quoted(encoding.column)}{others}"]
    if not isinstance(encoding, TableEncoding):
        return []
    descriptions = {column.name: str(column) for column in encoding.columns}
    for column in encoding.columns:
        if isinstance(column, CategoryColumn) and is_free_text(column.categories):
            descriptions[column.name] += f"; {text_hint(column.name)}"
    descriptions |= {name: f"left out: {reason}" for name, reason in encoding.unused.items()}
    width = min(max(map(len, descriptions)), 30)
    return [f"  {name:{width}}  {description}" for name, description in descriptions.items()]


def _pick_validation_rows(indices: Array, random: np.random.Generator) -> Array:
    """Returns the same share of every class, shuffled, and never a class's only row."""
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / len(indices))
    by_class = np.split(np.argsort(indices, kind="stable"), np.bincount(indices).cumsum()[:-1])
    validation_rows = [
        random.permutation(rows)[: max(round(share * len(rows)), len(rows) > 1)]
        for rows in by_class
    ]
    return random.permutation(np.concatenate(validation_rows))
