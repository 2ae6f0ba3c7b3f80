"""Finds what a new version changes for the clients of the one that is being served."""

from dataclasses import replace

from ...bundle.format.manifest import Input, Manifest
from ...bundle.format.store import Bundle
from ...core.errors import InputError, listed, quoted
from ...inputs.encodings.image import ImageEncoding
from ...inputs.encodings.table import CategoryColumn, Column, TableEncoding
from ...inputs.encodings.text import TextEncoding
from ...inputs.readers.dataset import ArrayRecords, Examples, TextRecords
from .labelled_rows import LabelledRows


def interface_changes(served: Bundle, new: Manifest) -> list[str]:
    """Returns a warning if the labels differ, and one if the inputs do."""
    changes = {
        "labels": _difference(
            served.manifest.labels, new.labels, "are in another order, which changes each index"
        ),
        "inputs": _input_difference(served.manifest, new),
    }
    return [
        f"the {what} differ from those of version {served.version}: {how}"
        for what, how in changes.items()
        if how
    ]


def _difference(before: tuple[str, ...], after: tuple[str, ...], if_reordered: str) -> str | None:
    added, removed = (
        [name for name in after if name not in before],
        [name for name in before if name not in after],
    )
    parts = [
        f"{verb} {listed(names, 5)}"
        for verb, names in (("added", added), ("removed", removed))
        if names
    ]
    return "; ".join(parts) or (None if before == after else f"they {if_reordered}")


def _input_difference(before: Manifest, after: Manifest) -> str | None:
    old, new = before.inputs[0].encoding, after.inputs[0].encoding
    if isinstance(old, TableEncoding) and isinstance(new, TableEncoding):
        for_arrays = "which matters to clients that send arrays and not records"
        old_names, new_names = (
            tuple(column.name for column in table.columns) for table in (old, new)
        )
        if difference := _difference(old_names, new_names, f"are in another order, {for_arrays}"):
            return difference
        if changed := [
            a.name
            for a, b in zip(old.columns, new.columns, strict=True)
            if _layout(a) != _layout(b)
        ]:
            return f"{listed(changed, 5)} {'is' if len(changed) == 1 else 'are'} encoded in another way, {for_arrays}"
    if (
        isinstance(old, TextEncoding)
        and isinstance(new, TextEncoding)
        and old.tokenizer_json != new.tokenizer_json
    ):
        return "the tokenizer is another, which matters to clients that send ids and not texts"
    took, takes = (", ".join(map(_describe, manifest.inputs)) for manifest in (before, after))
    return None if took == takes else f"it took {took}, and this takes {takes}"


def _layout(column: Column) -> tuple[object, ...]:
    return (
        column.kind,
        column.marks_missing,
        column.categories if isinstance(column, CategoryColumn) else (),
    )


def _describe(each: Input) -> str:
    array = f"{quoted(each.name)} as {each.dtype} {list(each.shape)}"
    if isinstance(each.encoding, ImageEncoding):
        return (
            f"{array} (an image from 0 to {each.encoding.white:g}, on {each.encoding.background})"
        )
    if isinstance(each.encoding, TextEncoding):
        return f"{array} (a text in {quoted(each.encoding.column)})"
    return f"{array} (a table's row)" if isinstance(each.encoding, TableEncoding) else array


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
