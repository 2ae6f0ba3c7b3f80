"""Relates a new version to the one that is being served: its labels, its inputs and its rows."""

from dataclasses import replace

from ...bundle.format.manifest import Input, Manifest
from ...bundle.format.store import Bundle
from ...core.batch import Batch
from ...core.errors import InputError, describe_changes, quoted
from ...core.locations import INSTANCES, NamedRowLocator
from ...core.signature import INPUT, Signature
from ...inputs.encodings.text import as_text
from ...inputs.readers.dataset import ArrayRecords, Examples, TextRecords
from .labelled_rows import LabelledRows


def interface_changes(served: Bundle, new: Manifest) -> list[str]:
    """Returns a warning if the labels differ, and one if the inputs do."""
    old = served.manifest
    changes = {}
    if old.labels != new.labels:
        reordered = "they are in another order, which changes each index"
        changes["labels"] = describe_changes(old.labels, new.labels) or reordered

    in_encoding = new.inputs[0].encoding.changes_from(old.inputs[0].encoding)
    took = ", ".join(map(_describe, old.inputs))
    takes = ", ".join(map(_describe, new.inputs))
    if in_encoding or took != takes:
        changes["inputs"] = in_encoding or f"it took {took}, and this takes {takes}"
    return [
        f"the {what} differ from those of version {served.version}: {how}"
        for what, how in changes.items()
    ]


def _describe(each: Input) -> str:
    array = f"{quoted(each.name)} as {each.dtype} {list(each.shape)}"
    kind = each.encoding.describe()
    return f"{array} ({kind})" if kind else array


def examples_for_served(served: Bundle, bundle: Bundle, rows: LabelledRows) -> Examples:
    """Returns the examples in a form that the served version can encode for itself."""
    own = bundle.signature
    other = served.signature
    if own.encoding.has_tokens != other.encoding.has_tokens:
        raise InputError("only one of the two takes texts")
    records = rows.examples.records
    if rows.is_encoded and isinstance(records, ArrayRecords):
        records = _for_other_encoding(records, own, other)
    if list(own.specs) != list(other.specs) and not isinstance(records, TextRecords):
        raise InputError("it takes other inputs")
    return replace(rows.examples, records=records)


def _for_other_encoding(
    records: ArrayRecords, own: Signature, other: Signature
) -> ArrayRecords | TextRecords:
    """Returns a checkpoint's rows for a version with other categories, or another tokenizer."""
    text = as_text(other.encoding)
    if text and text.attachment == own.encoding.attachment and list(own.specs) == list(other.specs):
        # A text need not get the very ids that it was decoded from.
        return records
    instances = own.encoding.decode_rows(Batch({INPUT: records.rows}), own)
    if not instances or not other.encoding.accepts(instances[0], other, INSTANCES.row(0)):
        return records
    if text:
        locator = NamedRowLocator("validation rows", "validation row {}".format)
        return TextRecords(instances, locator, text)
    return ArrayRecords(other.encoding.encode_instances(instances, INSTANCES).rows)
