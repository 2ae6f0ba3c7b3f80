"""Chooses the labelled rows that an export's accuracy is measured on."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...bundle.label_matching import true_classes
from ...bundle.scoring import labelled_rows, no_labels
from ...core.errors import InputError
from ...core.types import Array
from ...inputs.readers.dataset import Examples, Parameters
from ...inputs.readers.labels import NO_LABELS, class_indices
from ...inputs.readers.tags import NO_TAGS
from ..sources.data import DataSource
from ..sources.source import Source

MAX_DATA_ROWS = 50_000
"""Of `--data`, which was given for another purpose. All of `--test` is used."""


@dataclass(frozen=True)
class LabelledRows:
    examples: Examples
    indices: Array
    is_required: bool
    """Whether the user asked for a measurement, so that failing to make one is an error."""
    origin: Literal["test", "data", "validation"]
    """A version may have been trained on any but those of `--test`."""


def choose_rows(
    source: Source,
    test_data: DataSource,
    classes: tuple[str, ...],
    *,
    is_tagger: bool,
    has_limits: bool,
) -> LabelledRows | None:
    """Returns `--test`, or else `--data` if it has labels, or else a checkpoint's own rows."""
    test = None
    candidates = [each for each in (source.examples, source.validation) if each]
    if test_data.data is not None:
        parameters = Parameters(tuple(source.parameters.values()), may_tag=is_tagger)
        test = test_data.read_examples(source.encoding, parameters)
        candidates = [test]
    is_required = test is not None or has_limits

    for examples in candidates:
        is_validation = examples is source.validation
        named = _with_new_names(examples, source.labels or classes, classes, is_validation)
        indices = labelled_rows(named, classes, is_tagger=is_tagger)
        if not len(indices):
            continue
        if is_required and named.labels is not None and not is_tagger:
            true_classes(named.labels[indices], classes, named.name)
        if examples is test:
            return LabelledRows(named, indices, is_required, "test")
        indices = np.sort(np.random.default_rng(0).permutation(indices)[:MAX_DATA_ROWS])
        return LabelledRows(named, indices, is_required, "validation" if is_validation else "data")

    if test is not None:
        raise no_labels(test.name, is_tagger=is_tagger)
    if has_limits:
        needed = NO_TAGS if is_tagger else NO_LABELS
        raise InputError(
            f"--min-accuracy and --max-drop need rows with labels, so pass --test DATA; {needed}"
        )
    return None


def _with_new_names(
    examples: Examples, old: tuple[str, ...], new: tuple[str, ...], is_validation: bool
) -> Examples:
    """Renames the labels as `--labels` renames a checkpoint's classes.

    Its validation rows have the old names. Other data has, if more of its labels are old than new.
    """
    if examples.labels is None or old == new:
        return examples
    by_old = class_indices(examples.labels, old)
    by_new = class_indices(examples.labels, new)
    if not is_validation and (by_old >= 0).sum() <= (by_new >= 0).sum():
        return examples
    renamed = np.where(by_old < 0, examples.labels, np.array(new, object)[by_old])
    return replace(examples, labels=renamed)
