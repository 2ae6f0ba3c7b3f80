"""Compares two versions' answers to rows that have no labels, such as a prediction log's."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, count, islice

import numpy as np
from pydantic import Field, InstanceOf

from ..bundle.format.manifest import FOR_TAGGERS
from ..bundle.format.store import Bundle
from ..bundle.outputs import CONFIDENCE, INDEX, UNUSUAL
from ..bundle.places import PlaceList, Places
from ..bundle.predictions import Predictions
from ..bundle.runtime.devices import Device
from ..bundle.scoring import predict_chosen
from ..core.errors import InputError
from ..core.record import Record
from ..core.types import Array
from ..inputs.readers.dataset import Examples
from .evaluation import MAX_CONFUSIONS, commonest_pairs, share_interval, warnings_of_both


class VersionSummary(Record):
    model: str
    version: str
    mean_confidence: float
    unusual_rows: int | None


@dataclass(frozen=True)
class Choices:
    """One version's answers. Each array has four bytes an answer."""

    summary: VersionSummary
    classes: tuple[str, ...]
    places: Places
    predicted: Array
    """The index of each one's answer in `classes`."""
    warnings: list[str]


class ClassRows(Record):
    """How many rows each version gives a class."""

    label: str
    before: int
    after: int


class Change(Record):
    before: str
    after: str
    rows: int


class ChangedAnswer(Record):
    row: int = Field(description="Counting from 0, as in the output of `highway predict`.")
    position: int | None = FOR_TAGGERS
    before: str
    after: str


@dataclass(frozen=True)
class ChangedAnswers:
    """Nearly all the rows may have changed, so each is made only when it is read."""

    classes: tuple[str, ...]
    places: Places
    before: Array
    after: Array

    def __len__(self) -> int:
        return int(np.count_nonzero(self.before != self.after))

    def __iter__(self) -> Iterator[ChangedAnswer]:
        for at in compress(count(), self.before != self.after):
            yield ChangedAnswer(
                row=self.places.rows[at],
                position=self.places.position(at),
                before=self.classes[self.before[at]],
                after=self.classes[self.after[at]],
            )


class Agreement(VersionSummary):
    """`before` is the version in `against`, and `after` the one that was evaluated."""

    data: str
    rows: int
    positions: int | None = FOR_TAGGERS
    against: VersionSummary
    agreement_interval: tuple[float, float]
    classes: list[ClassRows]
    changes: list[Change] = Field(description="The commonest.")
    warnings: list[str]
    agreement: float = Field(description="The share of the rows that get the same label from both.")
    changed: InstanceOf[ChangedAnswers] = Field(exclude=True, description="They are written apart.")


def choose(
    bundle: Bundle, device: Device, chunks: Iterable[tuple[Examples, Array]], name: str
) -> Choices:
    """Runs the chosen rows of each chunk of the data set called `name`."""
    places = PlaceList()
    predicted = array("i")
    totals = {CONFIDENCE: 0.0, UNUSUAL: 0.0}

    def add(examples: Examples, indices: Array, predictions: Predictions) -> None:
        places.add(Places.of(predictions, examples.start + indices))
        predicted.extend(predictions.by_label(INDEX).tolist())
        for output in totals.keys() & predictions.arrays.keys():
            totals[output] += predictions.by_label(output).sum(dtype=np.float64)

    warnings = predict_chosen(bundle, device, chunks, add)
    if not places:
        raise InputError(f"{name} has no row with a text")
    summary = VersionSummary(
        model=bundle.name,
        version=bundle.version,
        mean_confidence=totals[CONFIDENCE] / len(places),
        unusual_rows=int(totals[UNUSUAL]) if bundle.manifest.usual_input else None,
    )
    classes = bundle.manifest.labels
    return Choices(summary, classes, places.joined(), np.asarray(predicted), warnings)


def compare(before: Choices, after: Choices, data: str) -> Agreement:
    """Classes are matched by name, since their order may have changed."""
    before.places.check_same(after.places)
    classes = tuple(dict.fromkeys([*after.classes, *before.classes]))
    index_of = {label: index for index, label in enumerate(classes)}
    old = np.array([index_of[label] for label in before.classes], np.int32)[before.predicted]
    new = after.predicted
    is_changed = old != new
    agreement = 1 - float(is_changed.mean())

    old_counts = np.bincount(old, minlength=len(classes)).tolist()
    new_counts = np.bincount(new, minlength=len(classes)).tolist()
    pairs = commonest_pairs(old[is_changed], new[is_changed], (len(classes), len(classes)))
    commonest = islice(pairs, MAX_CONFUSIONS)
    other = before.summary
    return Agreement(
        **after.summary.model_dump(),
        data=data,
        rows=after.places.row_count,
        positions=after.places.position_count,
        against=other,
        agreement=agreement,
        agreement_interval=share_interval(~is_changed, after.places),
        classes=[
            ClassRows(label=label, before=old_counts[index], after=new_counts[index])
            for index, label in enumerate(classes)
        ],
        changes=[
            Change(before=classes[a], after=classes[b], rows=rows) for a, b, rows in commonest
        ],
        warnings=warnings_of_both(after.warnings, before.warnings, other.model, other.version),
        changed=ChangedAnswers(classes, after.places, old, new),
    )


def as_json(result: Agreement) -> Iterator[str]:
    """Yields the JSON in pieces, with one for each row that changed."""
    yield result.model_dump_json(indent=2).removesuffix("\n}")
    yield ',\n  "changed": ['
    separator = "\n    "
    for row in result.changed:
        yield separator + row.model_dump_json()
        separator = ",\n    "
    yield "\n  ]\n}"
