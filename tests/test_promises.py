"""What a release promises to every later one: its public names, and the files that it wrote.

Entries are added here and never changed. The fixtures are never made again.
"""

import importlib
import inspect
import json

import numpy as np
import pytest
import torch

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.model import load_checkpoint
from tests.conftest import FIXTURES

READING = (
    "label text drop categorical decimal encoding image_size no_header sheet shape "
    "skip_unreadable delimiter header all_rows quoting numeric dates na"
)
INPUTS = "tokenizer variable min_length max_length pad_id mask lengths output"
PUBLIC = {
    "inputs": {"InputError": None},
    "bundle": {
        "CheckError": None,
        "Predictions": None,
        "Predictor": None,
        "Report": None,
        "load": "bundle * device",
    },
    "model": {
        "Checkpoint": None,
        "TrainingResult": None,
        "Highway": "width * gate_bias activation carry",
        "load_checkpoint": "path",
        "train": f"data * out test {READING} arch depth width activation carry gate_bias augment "
        "epochs batch_size learning_rate seed device progress encoder max_length",
    },
    "export": {
        "ExportResult": None,
        "VerificationError": None,
        "export": f"source * out weights data device {READING} {INPUTS} labels expect_layers "
        "examples test min_accuracy max_drop impute promote tag",
        "verify": f"target * source weights data device {READING} {INPUTS}",
    },
    "service": {"create_app": "path * dependencies"},
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_surface(package):
    module = importlib.import_module(f"highwaynet.{package}")
    assert set(module.__all__) == set(PUBLIC[package])
    for name, signature in PUBLIC[package].items():
        if signature:
            positional, _, keywords = signature.partition("*")
            parameters = inspect.signature(getattr(module, name)).parameters.values()
            assert [
                p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD
            ] == positional.split()
            assert {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} == set(keywords.split())


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("format-*")), ids=lambda folder: folder.name
)
def test_stored_files_open_and_give_their_answers(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())
    checkpoint = load_checkpoint(folder / "checkpoint.safetensors")
    assert list(checkpoint.labels) == expected["labels"]
    with torch.no_grad():
        np.testing.assert_allclose(
            checkpoint.network(torch.tensor(expected["rows"])), expected["logits"], atol=1e-5
        )

    for bundle in (
        folder / "bundle",
        export(folder / "checkpoint.safetensors", out=tmp_path / "m").path,
    ):
        assert json.loads((bundle / "manifest.json").read_text()).get("accuracy") == expected.get(
            "accuracy"
        )
        model = load(bundle)
        answer = model.predict(expected["rows"], gates="full")
        assert model.warnings == ()
        assert list(model.labels) == expected["labels"]
        np.testing.assert_allclose(answer.logits, expected["logits"], atol=1e-5)
        np.testing.assert_allclose(answer.gates, expected["gates"], atol=1e-5)
        np.testing.assert_equal(answer.unusual, expected.get("unusual"))
    assert verify(folder / "bundle", source=folder / "checkpoint.safetensors").passed


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("text-format-*")), ids=lambda folder: folder.name
)
def test_stored_text_checkpoints_open_and_give_their_answers(folder):
    expected = json.loads((folder / "expected.json").read_text())
    checkpoint = load_checkpoint(folder / "checkpoint.safetensors")
    rows = checkpoint.encoding.encode_instances(expected["instances"]).rows
    with torch.no_grad():
        logits = torch.cat([checkpoint.network(torch.tensor(ids)[None]) for ids in rows])
    np.testing.assert_allclose(logits.softmax(1), expected["probabilities"], atol=1e-5)


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("*-format-*")), ids=lambda folder: folder.name
)
def test_stored_sequence_bundles_open_and_give_their_answers(folder):
    expected, model = json.loads((folder / "expected.json").read_text()), load(folder / "bundle")
    answer = model.predict(expected["instances"], gates="positions")
    assert model.warnings == ()
    assert answer.tokens == expected.get("tokens")
    np.testing.assert_equal(answer.unusual, expected.get("unusual"))
    for actual, own in zip(answer.probabilities, expected["probabilities"], strict=True):
        np.testing.assert_allclose(actual, own, atol=1e-5)
    for actual, by_layer in zip(answer.gate_positions, expected["gate_positions"], strict=True):
        for gates, expected_gates in zip(actual, by_layer, strict=True):
            np.testing.assert_allclose(gates, expected_gates, atol=1e-5)
