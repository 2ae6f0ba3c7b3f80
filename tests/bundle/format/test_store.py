"""Bundles on disk."""

import json
import os
import shutil

import numpy as np
import pytest

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.support import zoo

FILES = ["manifest.json", "model.onnx", "probe.npz", "verification.json"]
DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "one byte changed": lambda path: path.write_bytes(path.read_bytes().replace(b"a", b"b", 1)),
}


@pytest.fixture
def bundle(net, tmp_path):
    return net.copy_to(tmp_path / "net" / "1")


def edit_manifest(bundle, **changes):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def export_again(bundle, out):
    return export(bundle / "model.onnx", out=out, data=zoo.rows_for((2, 3)), promote=True).path


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named(name, damage, bundle):
    DAMAGE[damage](bundle / name)
    with pytest.raises(InputError, match=name):
        load(bundle)


def test_an_edited_or_newer_manifest_is_refused(bundle):
    edit_manifest(bundle, labels=["a", "b", "c"])
    with pytest.raises(InputError, match=r"manifest\.json has been edited"):
        load(bundle)
    edit_manifest(bundle, format_version=99)
    with pytest.raises(InputError, match=r"format version 99.*upgrade"):
        load(bundle)


def test_windows_line_endings_in_a_checkout_change_nothing(bundle):
    for path in bundle.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load(bundle).labels[0] == "=cat"


def test_versions_count_up_and_a_removed_number_is_not_used_again(net, bundle):
    net.copy_to(bundle.parent / "9")
    tenth = export_again(bundle, bundle.parent)
    assert tenth.name == "10"
    assert load(bundle.parent).version == "10"
    shutil.rmtree(tenth)
    assert export_again(bundle, bundle.parent).name == "11"


def test_a_bundle_copied_under_a_name_is_version_one_of_it(net, tmp_path):
    model = load(net.copy_to(tmp_path / "copy"))
    assert (model.name, model.version) == ("copy", "1")


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("net/1", "versions never change"),
        ("net/2", "numbered for you"),
        (".", "is a folder of models"),
        ("m.onnx", "would be a folder"),
        ("a b", "cannot name a model"),
        ("file/m", "is a file"),
    ],
)
def test_a_bad_destination_is_refused(out, message, bundle, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        export_again(bundle, tmp_path / out)


def test_an_interrupt_while_writing_leaves_no_trace(bundle, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export_again(bundle, bundle.parent)
    assert list(bundle.parent.iterdir()) == [bundle]
    assert np.isfinite(load(bundle).predict(np.ones((1, 6))).logits).all()
