"""Runs a bundle on labelled rows, and compares two bundles' answers, for export and evaluate."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.errors import InputError, counted
from ..core.types import Array
from ..inputs.encodings.cells import MARKERS, match_key
from ..inputs.encodings.spellings import UNKNOWN, Spellings
from ..inputs.readers.dataset import Examples
from ..inputs.readers.labels import NO_LABELS
from ..inputs.readers.merged_warnings import MergedWarnings
from ..inputs.readers.tags import NO_TAGS, are_indices, check_tag_count, true_labels
from .data import fitting_rows
from .format.manifest import Manifest
from .format.store import Bundle
from .label_matching import are_positions, check_label_order, true_classes
from .outputs import IS_REAL, PROBABILITIES, UNUSUAL
from .places import PlaceList, Places
from .predictions import Predictions
from .runtime.devices import Device
from .runtime.predictor import Predictor

MIN_PROBABILITY = np.finfo(np.float64).eps
"""As in scikit-learn's log loss, no probability counts as 0."""


@dataclass(frozen=True)
class Answers:
    """One model's answers to the rows that have a label, or a tagger's to such positions.

    Each array has four bytes an answer.
    """

    classes: tuple[str, ...]
    labels: tuple[str, ...]
    """The classes, and then the data's labels that are none of them."""
    places: Places
    label_indices: Array
    """The index of each one's label in `labels`."""
    predicted: Array
    """The index of each one's answer in `classes`."""
    confidence: Array
    """The probability of each one's answer."""
    log_loss: float
    """The mean over the rows whose label the model knows."""
    unusual_rows: int | None
    warnings: list[str]

    @property
    def truth(self) -> Array:
        """Each label's index in `classes`, or -1 for one that the model does not know."""
        return np.where(self.label_indices < len(self.classes), self.label_indices, UNKNOWN)

    @property
    def predicted_labels(self) -> Array:
        return np.array(self.classes, object)[self.predicted]

    @property
    def is_right(self) -> Array:
        return np.asarray(self.predicted == self.label_indices)

    @property
    def accuracy(self) -> float:
        return float(self.is_right.mean())


@dataclass(frozen=True)
class Changes:
    """How one model's answers differ from another's, as a mask of the rows for each kind."""

    changed: Array
    fixed: Array
    broken: Array
    places: Places

    @classmethod
    def between(cls, before: Answers, after: Answers) -> "Changes":
        before.places.check_same(after.places)
        fixed = after.is_right & ~before.is_right
        broken = before.is_right & ~after.is_right
        index_of = {name: index for index, name in enumerate(after.classes)}
        new_indices = np.array([index_of.get(name, UNKNOWN) for name in before.classes], np.int32)
        renamed = new_indices[before.predicted] != after.predicted
        return cls(fixed | broken | (renamed & ~after.is_right), fixed, broken, after.places)

    @property
    def as_independent(self) -> tuple[float, float, float]:
        """How many independent answers the fixed ones, the broken ones and all are worth."""
        effect = self.places.design_effect(self.fixed.astype(np.int8) - self.broken)
        return self.fixed.sum() / effect, self.broken.sum() / effect, len(self.places) / effect

    @property
    def gain(self) -> float:
        """In accuracy. It is negative for a drop."""
        return (int(self.fixed.sum()) - int(self.broken.sum())) / len(self.changed)


def labelled_rows(examples: Examples, classes: Sequence[str], *, is_tagger: bool = False) -> Array:
    """Returns the indices of the examples that have a label, and that a model can take.

    In a CSV file, a marker such as NA is no label, unless it names one of the classes.
    """
    if is_tagger:
        return np.arange(0 if examples.tags is None else len(examples))
    if examples.labels is None:
        return np.empty(0, int)
    labels = examples.labels.tolist()
    keys = {label: match_key(label) for label in set(labels)}
    markers = {""}
    if examples.has_markers and not MARKERS.isdisjoint(keys.values()):
        markers |= MARKERS - set(map(match_key, classes))
    is_label = {label: key not in markers for label, key in keys.items()}
    return np.setdiff1d(np.flatnonzero([is_label[label] for label in labels]), examples.blank)


def answer(
    bundle: Bundle,
    device: Device,
    chunks: Iterable[tuple[Examples, Array]],
    name: str,
    all_labels: Iterable[str] = (),
) -> Answers:
    """Runs the chosen rows, which all have labels, of each chunk of the data set called `name`.

    If they are a sample, `all_labels` has the data's, which tell how the sample's are to be read.
    """
    manifest = bundle.manifest
    scores = _Scores(manifest, name, all_labels)

    def add(examples: Examples, indices: Array, predictions: Predictions) -> None:
        if manifest.tagged_axis is not None and examples.tags is not None:
            check_tag_count(examples, bundle.signature, manifest.axes[manifest.tagged_axis])
            values, locator = examples.tags
            is_real = predictions.arrays[IS_REAL]
            labels = true_labels(values[indices], is_real, manifest.labels, locator.take(indices))
            scores.were_indices = are_indices(values, manifest.labels)
        elif manifest.tagged_axis is None and examples.labels is not None:
            labels = examples.labels[indices]
        else:
            raise no_labels(name, is_tagger=manifest.is_tagger)
        scores.add(examples.start + indices, labels, predictions)

    return scores.answers(predict_chosen(bundle, device, chunks, add))


def no_labels(name: str, *, is_tagger: bool) -> InputError:
    if is_tagger:
        return InputError(f"{name} has no labels by position: {NO_TAGS}")
    return InputError(f"{name} has no labels: {NO_LABELS}")


def predict_chosen(
    bundle: Bundle,
    device: Device,
    chunks: Iterable[tuple[Examples, Array]],
    add: Callable[[Examples, Array, Predictions], None],
) -> list[str]:
    """Gives `add` a chunk, some of its chosen indices, and their predictions. Returns warnings."""
    model = Predictor(bundle, device)
    warnings = MergedWarnings(bundle.signature)
    batch_rows = fitting_rows(bundle.manifest)
    for examples, chosen in chunks:
        for first in range(0, len(chosen), batch_rows):
            indices = chosen[first : first + batch_rows]
            batch = examples.batch(bundle.signature, indices)
            warnings.add(batch)
            try:
                predictions = model.predict(batch, gates="none")
            except InputError as error:
                raise examples.located(error, indices) from None
            add(examples, indices, predictions)
            del predictions  # Or two batches' would be in memory at once.
    return warnings.messages()


class LogLoss:
    """A running log loss, over the rows whose class is known."""

    def __init__(self) -> None:
        self._total = 0.0
        self._rows = 0

    def add(self, probabilities: Array, truth: Array) -> None:
        known = np.flatnonzero(truth >= 0)
        of_truth = probabilities[known, truth[known]].astype(np.float64)
        self._total -= float(np.log(np.maximum(of_truth, MIN_PROBABILITY)).sum())
        self._rows += len(known)

    @property
    def mean(self) -> float:
        return self._total / self._rows


class _Scores:
    """Reduces each batch of predictions to what `Answers` holds, and keeps no other probability.

    Only all the labels together tell whether they name the classes or number them. So the loss is
    summed in both readings, and a row's label is kept as its number among the distinct labels.
    """

    def __init__(self, manifest: Manifest, name: str, all_labels: Iterable[str]) -> None:
        classes = manifest.labels
        self.were_indices = False
        """Whether the labels were numbers that have been given their classes' names."""
        self._name = name
        self._is_tagger = manifest.is_tagger
        self._classes = classes
        self._spellings = Spellings(classes)
        self._positions = {str(index): index for index in range(len(classes))}
        self._loss_by_name = LogLoss()
        self._loss_by_position = LogLoss()
        self._unusual_rows = 0 if manifest.usual_input else None
        self._unlabelled = 0
        distinct = dict.fromkeys(all_labels)
        self._label_numbers = {label: number for number, label in enumerate(distinct)}
        self._places = PlaceList()
        # These grow in place. Joining a list of parts would take twice the memory.
        self._labels = array("i")
        self._predicted = array("i")
        self._confidence = array("f")

    def add(self, rows: Array, labels: Array, predictions: Predictions) -> None:
        """`labels` has one for each answer. A tagger's position may have an empty one."""
        is_labelled = labels != ""
        self._unlabelled += int((~is_labelled).sum())
        texts = labels.tolist()
        numbers = self._label_numbers
        probabilities = predictions.by_label(PROBABILITIES)
        places = Places.of(predictions, rows)[is_labelled]
        self._places.add(places)
        self._labels.extend(numbers.setdefault(text, len(numbers)) for text in texts if text)
        self._predicted.extend(probabilities.argmax(1)[is_labelled].tolist())
        self._confidence.extend(probabilities.max(1)[is_labelled].tolist())

        named = {text: self._spellings.find(text) for text in set(texts)} | {"": UNKNOWN}
        by_name = np.array([named[text] for text in texts])
        by_position = np.array([self._positions.get(text, UNKNOWN) for text in texts])
        self._loss_by_name.add(probabilities, by_name)
        self._loss_by_position.add(probabilities, by_position)
        if self._unusual_rows is not None:
            self._unusual_rows += int(predictions.arrays[UNUSUAL][np.isin(rows, places.rows)].sum())

    def answers(self, row_warnings: list[str]) -> Answers:
        name = self._name
        if not self._places:
            raise no_labels(name, is_tagger=self._is_tagger)
        classes = self._classes
        distinct = np.array(list(self._label_numbers), object)
        numbers = np.asarray(self._labels)
        noun = "position" if self._is_tagger else "row"
        counts = np.bincount(numbers, minlength=len(distinct))
        indices, label_warnings = true_classes(distinct, classes, name, counts, noun)
        if self._unlabelled:
            label_warnings.append(
                f"left out {counted(self._unlabelled, 'real position')}, "
                "whose label is empty or negative"
            )
        unknown = distinct[indices < 0].tolist()
        indices[indices < 0] = len(classes) + np.arange(len(unknown))
        label_indices = indices.astype(np.int32)[numbers]
        predicted = np.asarray(self._predicted)
        loss = self._loss_by_name
        if are_positions(distinct, classes):
            loss = self._loss_by_position
        if are_positions(distinct, classes) or self.were_indices:
            check_label_order(label_indices, predicted, classes, name)
        return Answers(
            classes=classes,
            labels=(*classes, *unknown),
            places=self._places.joined(),
            label_indices=label_indices,
            predicted=predicted,
            confidence=np.asarray(self._confidence),
            log_loss=loss.mean,
            unusual_rows=self._unusual_rows,
            warnings=label_warnings + row_warnings,
        )
