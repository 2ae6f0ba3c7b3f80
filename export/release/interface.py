"""Finds what a new version changes for clients: its labels, and what they must send.

An export is staged if a request that suited the served version would be refused or misread:

- Labels: one is added, removed, renamed or moved, or only one of the two versions is a tagger.
- Kind: it takes another kind of input, such as texts in place of images.
- A table: a column is added, removed, renamed, moved, retyped or plainly in another unit. An empty
  cell is now refused. An encoded row of the same length means other categories.
- An image: it has another size, colour, order of channels or range of pixels. Files are refused.
- A text: it is in another column, less of it or of a word is read, or a long one is now refused.
  The tokenizer's file is another, so that ids would be misread.
- Arrays: they have other names, shapes, types, padding or scale, or fewer lengths or ids.

These stage nothing:

- A model of arrays also takes images, records or texts.
- A table has other medians or ranges, or a name has another case.
- A table has more or fewer categories. An encoded row of the old length is then refused, and the
  export warns of that. Cells are taken as before.
- An image has another background.
- A text model has characters in place of a tokenizer, or the reverse.
- Arrays may have more lengths or ids.

Each encoding's `changes_from` has the rules for its kind.
"""

from collections.abc import Iterator

import numpy as np

from ...bundle.format.manifest import Input, Manifest
from ...core.arrays import fits
from ...core.errors import describe_changes, quoted
from ...core.input_spec import VARIABLE
from ...core.signature import INPUT


def label_change(old: Manifest, new: Manifest) -> str | None:
    if old.is_tagger != new.is_tagger:
        was, now = ("position", "row") if old.is_tagger else ("row", "position")
        return f"there was one for each {was}, and there is now one for each {now}"
    if old.labels == new.labels:
        return None
    reordered = "they are in another order, which changes each index"
    return describe_changes(old.labels, new.labels) or reordered


def input_changes(old: Manifest, new: Manifest) -> list[str]:
    """Returns each way in which a request that suits `old` would be refused or misread."""
    # Every model takes arrays, so any encoding only adds to what a model of arrays took.
    if old.encoding.kind not in (new.encoding.kind, "tensor"):
        return [f"it took {old.encoding.kind_name}, and this takes {new.encoding.kind_name}"]
    in_encoding = list(new.encoding.changes_from(old.encoding))
    # Where the encoding has changed, the arrays only follow it.
    if in_encoding or new.encoding.recoding_from(old.encoding):
        return in_encoding
    return list(_array_changes(old, new))


def _array_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    inputs = {each.name: each for each in new.inputs}
    renaming = describe_changes([each.name for each in old.inputs], list(inputs))
    if renaming:
        yield renaming
        return
    for before in old.inputs:
        after = inputs[before.name]
        if _has_lost_its_name(before, after):
            yield f"the input {quoted(before.parameter)} is now called {quoted(after.parameter)}"
        if not (_takes_shape(before, after) and _takes_type(before, after)):
            name = quoted(before.name)
            yield f"{name} was {_describe(before)}, and is now {_describe(after)}"
            continue
        yield from _length_changes(old, new, before, after)
        yield from _value_changes(before, after)


def _describe(each: Input) -> str:
    return f"{each.dtype} {list(each.shape)}"


def _has_lost_its_name(before: Input, after: Input) -> bool:
    """A request may call a lone input what its source does. Format 1 did not store that."""
    is_stored = "parameter" in before.model_fields_set
    return is_stored and before.parameter not in (after.parameter, INPUT)


def _takes_shape(before: Input, after: Input) -> bool:
    if VARIABLE not in (*before.shape, *after.shape):
        return fits(before.shape, after.shape)
    if len(before.shape) != len(after.shape):
        return False
    pairs = zip(before.shape, after.shape, strict=True)
    return all(size in (earlier, VARIABLE) for earlier, size in pairs)


def _takes_type(before: Input, after: Input) -> bool:
    """A request's integers are converted, so only the range of their type matters."""
    are_integers = all(np.issubdtype(each.dtype, np.integer) for each in (before, after))
    if not are_integers:
        return before.dtype == after.dtype
    return before.is_all_ids or before.role != "values" or np.can_cast(before.dtype, after.dtype)


def _length_changes(old: Manifest, new: Manifest, before: Input, after: Input) -> Iterator[str]:
    for index, size in enumerate(after.shape):
        if size != VARIABLE:
            continue
        took = _lengths(old, before, index)
        takes = _lengths(new, after, index)
        if takes.start > took.start or takes.stop < took.stop:
            yield (
                f"{quoted(before.name)} took lengths of {took[0]} to {took[-1]}, "
                f"and now takes {takes[0]} to {takes[-1]}"
            )


def _lengths(manifest: Manifest, each: Input, index: int) -> range:
    """Returns the sizes that a row may have along one of its axes."""
    for axis in manifest.axes:
        if (each.name, index + 1) in axis.members:
            return range(axis.min_length, axis.max_length + 1)
    return range(each.shape[index], each.shape[index] + 1)


def _value_changes(before: Input, after: Input) -> Iterator[str]:
    name = quoted(before.name)
    if None not in (before.pad_id, after.pad_id) and before.pad_id != after.pad_id:
        yield f"{name} was padded with {before.pad_id}, and is now padded with {after.pad_id}"
    if _refuses_some_ids(before, after):
        yield f"{name} no longer takes all the ids that it took"
    if _is_far_smaller(before, after):
        yield f"{name} takes values on a larger scale"
    if _is_far_smaller(after, before):
        yield f"{name} takes values on a smaller scale"


def _refuses_some_ids(before: Input, after: Input) -> bool:
    took = before.spec().limits
    takes = after.spec().limits
    arrays = [took.low, took.high, took.is_id & took.whole, takes.low, takes.high]
    if VARIABLE not in after.shape:
        # The two shapes may differ, as 4 and 2x2 do.
        arrays = [array.ravel() for array in arrays]
    low, high, is_id, new_low, new_high = arrays
    return bool((is_id & ((new_low > low) | (new_high < high))).any())


def _is_far_smaller(one: Input, other: Input) -> bool:
    """Returns whether all of one's rows are too small for the other. No outlier can cause that."""
    scale = one.spec().scale
    other_scale = other.spec().scale
    if not (scale and other_scale):
        return False
    return bool(other_scale.is_too_small(np.abs([scale.low, scale.high]).max()))
