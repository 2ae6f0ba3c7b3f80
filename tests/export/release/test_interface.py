"""Which changes to a stored manifest matter to clients, for each encoding."""

import pytest

from highwaynet.bundle.format.manifest import Manifest
from highwaynet.bundle.format.store import read_bundle
from highwaynet.export.release.interface import input_changes
from tests.conftest import FIXTURES

TABLE = "format-1-table"
IMAGE = "format-1-conv"
ARRAY = "format-2"
IDS = "ids-format-2-statistics"
MASKED = "sequences-format-2"
TEXT = "text-format-2"
SUBWORDS = "text-format-2-pretrained"
COLUMNS = "inputs.0.encoding.columns"
PIXELS = {"pixels": ["a", "b"], "unused": []}


def manifest(fixture, edits=()):
    """Each edit is a value, or a function of the old one, at a dotted path."""
    stored = read_bundle(FIXTURES / fixture / "bundle").manifest
    if not edits:
        return stored
    fields = stored.model_dump(mode="json")
    for path, value in edits.items():
        *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
        owner = fields
        for key in parents:
            owner = owner[key]
        owner[last] = value(owner[last]) if callable(value) else value
    return Manifest.model_validate(fields)


def as_category(column):
    return {"kind": "category", "name": column["name"], "categories": ["4"], "marks_missing": False}


@pytest.mark.parametrize(
    ("fixture", "edits", "change"),
    [
        (TABLE, {COLUMNS: lambda columns: columns[::-1]}, "another order"),
        (TABLE, {COLUMNS: lambda columns: columns[1:]}, 'removed "weight"'),
        (TABLE, {f"{COLUMNS}.0.name": "mass"}, 'added "mass"; removed "weight"'),
        (TABLE, {f"{COLUMNS}.0": as_category}, 'categories replace numbers in "weight"'),
        (TABLE, {f"{COLUMNS}.2.imputed": False}, 'an empty cell is now refused in "price"'),
        (TABLE, {f"{COLUMNS}.0.median": 5260, f"{COLUMNS}.0.range": [1100, 8980]}, "another scale"),
        (TABLE, {f"{COLUMNS}.1.categories": lambda names: names[::-1]}, "send encoded rows"),
        (TABLE, {"inputs.0.dtype": "int64"}, "is now int64"),
        (TABLE, {"inputs.0.encoding": {"kind": "tensor"}}, "took a table's rows"),
        (IMAGE, {"inputs.0.encoding.width": 24}, "was 8x12, and is now 8x24"),
        (IMAGE, {"inputs.0.encoding.channels": 3}, "is now 3x8x12"),
        (IMAGE, {"inputs.0.encoding.white": 1}, "now run from 0 to 1"),
        (IMAGE, {"inputs.0.encoding.files": "refused"}, "files are now refused"),
        (IMAGE, {"inputs.0.encoding": {"kind": "tensor"}}, "took images"),
        (ARRAY, {"inputs.0.shape": [5]}, "is now float32 [5]"),
        (ARRAY, {"inputs.0.parameter": "rows"}, '"x" is now called "rows"'),
        (ARRAY, {"inputs.0.usual_range": [0, 255], "inputs.0.least_peak": 200}, "larger scale"),
        (ARRAY, {"inputs.0.usual_range": [0, 0.01], "inputs.0.least_peak": 0}, "smaller scale"),
        (IDS, {"axes.0.max_length": 64}, "now takes 1 to 64"),
        (IDS, {"axes.0.min_length": 3}, "now takes 3 to 512"),
        (IDS, {"inputs.0.shape": [9]}, "is now int64 [9]"),
        (IDS, {"inputs.0.pad_id": 0}, "now padded with 0"),
        (IDS, {"inputs.0.ids.0.high": 20}, "no longer takes all the ids"),
        (MASKED, {"inputs.1.name": "mask"}, 'added "mask"; removed "attention_mask"'),
        (MASKED, {"inputs.1.pad_id": 1}, '"attention_mask" was padded with 0'),
        (TEXT, {"inputs.0.encoding.column": "text"}, 'is now in "text"'),
        (TEXT, {"inputs.0.encoding.max_length": 12}, "this reads 12"),
        (TEXT, {"inputs.0.encoding.cuts": False}, "now refused"),
    ],
)
def test_a_change_that_clients_would_meet(fixture, edits, change):
    [found] = input_changes(manifest(fixture), manifest(fixture, edits))
    assert change in found


@pytest.mark.parametrize(
    ("fixture", "edits"),
    [
        (TABLE, {f"{COLUMNS}.1.categories": lambda names: ["new", *names], "inputs.0.shape": [7]}),
        (TABLE, {f"{COLUMNS}.0.marks_missing": True, "inputs.0.shape": [7]}),
        (TABLE, {f"{COLUMNS}.0.median": 7, f"{COLUMNS}.0.range": [0.01, 9000]}),
        (TABLE, {f"{COLUMNS}.0.name": "Weight", "inputs.0.encoding.label": "class"}),
        (TABLE, {"inputs.0.encoding.unused": {}}),
        (IMAGE, {"inputs.0.encoding.files": "exact", "inputs.0.encoding.background": "white"}),
        (IMAGE, {"inputs.0.encoding.white": 256, "inputs.0.encoding.table": PIXELS}),
        (IMAGE, {"inputs.0.shape": [1, 8, 12], "inputs.0.parameter": "unknown_in_format_1"}),
        (ARRAY, {"inputs.0.shape": [4]}),
        (ARRAY, {"inputs.0.usual_range": [-900, 900]}),
        (ARRAY, {"inputs.0.usual_range": None, "inputs.0.least_peak": 0}),
        (IDS, {"inputs.0.ids.0.high": 99, "inputs.0.dtype": "int32", "axes.0.max_length": 600}),
        (MASKED, {"inputs": lambda inputs: inputs[::-1]}),
        (TEXT, {"inputs.0.encoding.max_length": 48, "axes.0.max_length": 48}),
        (TEXT, {"inputs.0.encoding.column": "Body"}),
    ],
)
def test_a_change_that_any_training_may_make(fixture, edits):
    assert input_changes(manifest(fixture), manifest(fixture, edits)) == []


def test_another_vocabulary_would_misread_ids():
    old = manifest(SUBWORDS)
    files = {name: content + " " for name, content in old.encoding.attachments.items()}
    encoding = old.encoding.with_attachments(files)
    [change] = encoding.changes_from(old.encoding)
    assert "tokenizer is another" in change


def test_another_tokenizer_takes_the_same_texts():
    old = manifest(TEXT)
    new = manifest(SUBWORDS)
    assert input_changes(old, new) == []
    assert "tokenizer is another" in new.encoding.recoding_from(old.encoding)
    assert input_changes(old, manifest(TABLE)) == ["it took texts, and this takes a table's rows"]


def test_an_encoding_only_adds_to_a_model_of_arrays():
    plain = manifest(IMAGE, {"inputs.0.encoding": {"kind": "tensor"}})
    assert input_changes(plain, manifest(IMAGE)) == []


def test_a_table_of_pixels_keeps_its_order():
    old = manifest(IMAGE, {"inputs.0.encoding.table": PIXELS})
    new = manifest(IMAGE, {"inputs.0.encoding.table": PIXELS | {"pixels": ["b", "a"]}})
    [found] = input_changes(old, new)
    assert "another order" in found


def test_a_fixed_length_may_become_variable():
    fixed = {"inputs.0.shape": [9], "axes.0.min_length": 9, "axes.0.max_length": 9}
    assert input_changes(manifest(IDS, fixed), manifest(IDS)) == []
