"""Dividing a data set into rows to learn from, rows to choose by, and rows to report on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..inputs.dataset import Dataset
from ..inputs.errors import InputError
from ..inputs.rows import Array, fit_rows

HELD_OUT = 0.1
MOST_VALIDATION_ROWS = 5000


@dataclass(frozen=True)
class Split:
    x: Tensor
    y: Tensor
    """Indices into the labels. A class that training never saw is -1, which no prediction matches."""

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True)
class Splits:
    labels: tuple[str, ...]
    train: Split
    validation: Split
    test: Split | None


def split_dataset(dataset: Dataset, seed: int) -> Splits:
    x, y = dataset.train.x, dataset.train.y
    if y is None:
        raise InputError(f"{dataset.name} has no labels to train on: an .npz needs y, and IDX images a labels file")
    classes, indices = np.unique(y, return_inverse=True)
    labels = tuple(map(str, classes))
    if len(labels) < 2:
        raise InputError(f'every row of {dataset.name} is labelled "{labels[0]}"; a classifier needs two classes')
    held = _hold_out(indices, np.random.default_rng(seed))
    if len(held) == 0:
        raise InputError(f"{dataset.name} has only one row of each class, which leaves none to validate with")
    kept = np.setdiff1d(np.arange(len(x)), held)

    test = None
    if dataset.test and dataset.test.y is not None:
        index_of = {label: index for index, label in enumerate(labels)}
        rows = fit_rows(dataset.test.x, x.shape[1:], f"the test split of {dataset.name}")
        test = _split(rows, np.array([index_of.get(str(label), -1) for label in dataset.test.y]))
    return Splits(labels, _split(x[kept], indices[kept]), _split(x[held], indices[held]), test)


def _split(x: Array, y: Array) -> Split:
    return Split(torch.from_numpy(x), torch.from_numpy(y).long())


def _hold_out(indices: Array, random: np.random.Generator) -> Array:
    """The same share of every class, shuffled, and never a class's only row."""
    share = min(HELD_OUT, MOST_VALIDATION_ROWS / len(indices))
    by_class = np.split(np.argsort(indices, kind="stable"), np.bincount(indices).cumsum()[:-1])
    held = [random.permutation(rows)[: max(round(share * len(rows)), len(rows) > 1)] for rows in by_class]
    return random.permutation(np.concatenate(held))
