"""Finds what a new version changes for the clients of the one that is being served."""

from ...bundle.format.manifest import Input, Manifest
from ...bundle.format.store import Bundle
from ...core.errors import listed, quoted
from ...inputs.encodings.image import ImageEncoding
from ...inputs.encodings.table import CategoryColumn, Column, TableEncoding
from ...inputs.encodings.text import TextEncoding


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
