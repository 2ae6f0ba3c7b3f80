"""Which version a model's folder stands for."""

import shutil

import pytest

from highwaynet.bundle import load
from highwaynet.inputs import InputError
from tests.support.staged import add_staged


@pytest.fixture
def model(net, tmp_path):
    """Version 2 is staged."""
    net.copy_to(tmp_path / "net" / "1")
    add_staged(net.path, tmp_path / "net")
    return tmp_path / "net"


def test_a_staged_version_is_the_default_only_by_a_pin(net, model):
    assert load(model).version == "1"
    assert load(model / "2").version == "2"
    net.copy_to(model / "3")
    assert load(model).version == "3"
    (model / "pinned.txt").write_text("2")
    assert load(model).version == "2"


def test_a_model_with_only_staged_versions_has_no_default(model):
    shutil.rmtree(model / "1")
    with pytest.raises(InputError, match=r"every version .* is staged"):
        load(model)


def test_a_pin_to_a_missing_version_gives_no_other(model):
    (model / "pinned.txt").write_text("3")
    with pytest.raises(InputError, match="pinned to version 3, which is missing"):
        load(model)


def test_a_damaged_version_is_passed_over_only_if_it_is_known_to_be_staged(model):
    (model / "2" / "model.onnx").write_bytes(b"")
    assert load(model).version == "1"
    (model / "2" / "manifest.json").write_bytes(b"")
    with pytest.raises(InputError, match=r"manifest\.json is damaged"):
        load(model)
