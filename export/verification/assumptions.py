"""Refuses someone else's model where its labelled data leaves a default in doubt, or speaks against it."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError, listed
from ...core.signature import INPUT
from ...core.types import Array
from ...inputs.encodings.image import ImageEncoding
from ...inputs.readers.dataset import Examples
from ...inputs.readers.image_files import ImageFiles
from ...inputs.readers.labels import class_indices
from .reference import Reference

MIN_ROWS = 20
MAX_ROWS = 64
CLEARLY_OVER_CHANCE = 0.25
CLEARLY_LOWER_LOSS = 0.5
"""In nats. The other reading's loss must also be under half of ours."""


def check_class_order(examples: Examples | None, classes: int) -> None:
    """Refuses numbered class folders, unless each number can only be its class's index."""
    if examples is None or examples.labels is None or not isinstance(examples.records, ImageFiles):
        return
    folders = sorted(set(examples.labels.tolist()) - {""})
    numbered = [name for name in folders if name.isascii() and name.isdigit()]
    sorts_as_numbers = classes <= 10 or all(len(name) == len(numbered[0]) > 1 for name in numbered)
    are_indices = (
        sorts_as_numbers
        and len(numbered) == len(folders)
        and all(int(name) < classes for name in numbered)
    )
    if numbered and not are_indices:
        raise InputError(
            f"the class folders are numbered, and nothing tells which of the model's {classes} classes each one is; "
            f"name the classes in the model's order with --labels. torchvision's order is {listed(folders, 12)}"
        )


def check_pixels(reference: Reference, labels: Sequence[str]) -> None:
    """Refuses a model that is clearly better on its labelled images with the pixels scaled or ordered otherwise."""
    read = reference.source.read
    if read is None or read.examples.labels is None:
        return
    if not isinstance(read.encoding, ImageEncoding) or read.encoding.white != 255:
        return
    truth = _classes(read.examples.labels, labels)[read.indices]
    known = np.flatnonzero(truth >= 0)[: min(MAX_ROWS, 4 * reference.batch_size)]
    pixels = reference.source.rows.array[known]
    if len(known) < MIN_ROWS or pixels.dtype != np.float32:
        return
    truth = truth[known]
    chance = np.bincount(truth).max() / len(truth)
    own_accuracy, own_loss = _accuracy_and_loss(reference, pixels, truth)
    if own_loss < CLEARLY_LOWER_LOSS:
        return
    for description, other, fix in _other_readings(pixels, read.encoding):
        accuracy, loss = _accuracy_and_loss(reference, other, truth)
        if accuracy > chance + CLEARLY_OVER_CHANCE and loss < min(
            own_loss / 2, own_loss - CLEARLY_LOWER_LOSS
        ):
            raise InputError(
                f"the model seems to have been trained on {description}. On {len(truth)} labelled images it then has "
                f"accuracy {accuracy:.0%} and loss {loss:.2g}, and as it would be served {own_accuracy:.0%} and "
                f"{own_loss:.2g}; {fix}"
            )


def _classes(given: Array, labels: Sequence[str]) -> Array:
    """Returns each row's class, or -1. Names that the model does not know are tried in sorted order."""
    indices = class_indices(given, labels)
    names = sorted(set(given.tolist()) - {""})
    return (
        class_indices(given, names)
        if (indices < 0).all() and len(names) == len(labels)
        else indices
    )


def _other_readings(pixels: Array, encoding: ImageEncoding) -> Iterator[tuple[str, Array, str]]:
    """Yields what each is, the rows, and how to get it."""
    scale_inside = (
        "scale them inside the model, as in training, or give --data an .npz file of scaled rows"
    )
    yield "pixels from 0 to 1, not to 255", pixels / 255, scale_inside
    yield "pixels that are centred on 0, not from 0 to 255", pixels / 127.5 - 1, scale_inside
    if encoding.channels == 3 and not encoding.channels_last:
        by_pixel = pixels.reshape(-1, *encoding.shape).transpose(0, 2, 3, 1).reshape(pixels.shape)
        yield (
            "images with their channels last",
            by_pixel,
            f"pass --shape {encoding.height}x{encoding.width}x3",
        )


def _accuracy_and_loss(reference: Reference, pixels: Array, truth: Array) -> tuple[float, float]:
    probabilities = reference.batch_outputs(reference.rounded(Batch({INPUT: pixels})))[
        "probabilities"
    ]
    of_truth = np.nan_to_num(probabilities[np.arange(len(truth)), truth])
    return float((probabilities.argmax(1) == truth).mean()), float(
        -np.log(of_truth.clip(1e-30)).mean()
    )
