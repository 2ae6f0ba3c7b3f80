"""Chooses the labelled rows that an export's accuracy is measured on."""

from dataclasses import dataclass, replace

import numpy as np

from ...bundle.format.store import Bundle
from ...bundle.scoring import labelled_rows, true_classes
from ...core.errors import InputError
from ...core.types import Array
from ...inputs.encodings.table import TableEncoding
from ...inputs.encodings.text import TextEncoding
from ...inputs.readers.dataset import ArrayRecords, Examples, Parameters, TextRecords
from ...inputs.readers.labels import NO_LABELS, class_indices
from ..sources.data import DataSource
from ..sources.source import Source

MAX_DATA_ROWS = 50_000  # Of `--data`, which was given for another purpose. All of `--test` is used.


@dataclass(frozen=True)
class LabelledRows:
    examples: Examples
    indices: Array
    is_required: bool
    """Whether the user asked for a measurement, so that failing to make one is an error."""
    is_encoded: bool = False
    """Whether they are a checkpoint's own, which only its own encoding understands."""


def choose_rows(
    source: Source, test_data: DataSource, classes: tuple[str, ...], has_limits: bool
) -> LabelledRows | None:
    """Returns `--test`, or else `--data` if it has labels, or else a checkpoint's validation rows."""
    parameters = Parameters(tuple(source.parameters.values()))
    test = None if test_data.data is None else test_data.read_examples(source.encoding, parameters)
    is_required = test is not None or has_limits
    for examples in [test] if test else filter(None, (source.examples, source.validation)):
        is_validation = examples is source.validation
        named = _with_new_names(examples, source.labels or classes, classes, is_validation)
        if named.labels is not None and len(indices := labelled_rows(named, classes)):
            if is_required:
                true_classes(named.labels[indices], classes, named.name)
            if examples is not test:
                indices = np.sort(np.random.default_rng(0).permutation(indices)[:MAX_DATA_ROWS])
            return LabelledRows(named, indices, is_required, is_encoded=is_validation)
    if test:
        raise InputError(f"{test.name} has no labels: {NO_LABELS}")
    if has_limits:
        raise InputError(
            f"--min-accuracy and --max-drop need rows with labels, so pass --test DATA; {NO_LABELS}"
        )
    return None


def _with_new_names(
    examples: Examples, old: tuple[str, ...], new: tuple[str, ...], is_validation: bool
) -> Examples:
    """Renames the labels as `--labels` renames a checkpoint's classes.

    Its validation rows always have the old names. Other data is taken to, if more of its labels are old than new.
    """
    if examples.labels is None or old == new:
        return examples
    by_old, by_new = (class_indices(examples.labels, names) for names in (old, new))
    if not is_validation and (by_old >= 0).sum() <= (by_new >= 0).sum():
        return examples
    return replace(
        examples, labels=np.where(by_old < 0, examples.labels, np.array(new, object)[by_old])
    )


def examples_for_served(served: Bundle, bundle: Bundle, rows: LabelledRows) -> Examples:
    """Returns the examples in a form that the served version can encode for itself."""
    examples, own, other = rows.examples, bundle.signature, served.signature
    if bool(own.text) != bool(other.text):
        raise InputError("only one of the two takes texts")
    if rows.is_encoded and isinstance(examples.records, ArrayRecords):
        examples = replace(examples, records=_decoded(examples.records, bundle, served))
    if list(own.specs) != list(other.specs) and not isinstance(examples.records, TextRecords):
        raise InputError("it takes other inputs")
    return examples


def _decoded(records: ArrayRecords, bundle: Bundle, served: Bundle) -> ArrayRecords | TextRecords:
    """Returns a checkpoint's rows for a version that may have other categories, or another tokenizer."""
    own, other, tokens = bundle.signature.encoding, served.signature.encoding, bundle.signature.text
    if isinstance(own, TableEncoding) and isinstance(other, TableEncoding):
        return ArrayRecords(
            other.encode_instances(
                dict(enumerate(map(own.decode, records.rows))), lambda _: None
            ).rows
        )
    if tokens and isinstance(own, TextEncoding) and isinstance(other, TextEncoding):
        if (own.tokenizer_json, list(bundle.signature.specs)) == (
            other.tokenizer_json,
            list(served.signature.specs),
        ):
            return records  # A text need not get the very ids that it was decoded from.
        texts = [
            own.loaded_tokenizer.decode(tokens.real_ids({tokens.ids_name: row[None]}))
            for row in records.rows
        ]
        return TextRecords(texts, "validation row {}".format, other)
    return records
