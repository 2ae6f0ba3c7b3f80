"""Exporting a checkpoint that came without its private rows."""

import json
import shutil

import numpy as np
import pytest

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from highwaynet.model import train
from tests.support import samples, texts
from tests.support.clients import scrape
from tests.support.embedded import embedded
from tests.support.processes import highway, serving


@pytest.fixture(scope="module")
def alone(digits, tmp_path_factory):
    return shutil.copy(digits.checkpoint, tmp_path_factory.mktemp("alone"))


@pytest.fixture(scope="module")
def exported(alone, tmp_path_factory):
    return export(alone, out=tmp_path_factory.mktemp("models") / "digits")


def test_it_gives_the_same_answers(digits, exported):
    expected = load(digits.path).predict(digits.x)
    answer = load(exported.path).predict(digits.x)
    np.testing.assert_allclose(answer.probabilities, expected.probabilities, atol=1e-5)
    np.testing.assert_equal(answer.unusual, expected.unusual)
    assert not answer.warnings


def test_the_export_says_what_was_not_measured(exported):
    [warning] = exported.report.warnings
    assert "only made-up ones: m.private-rows is not beside the checkpoint; --data" in warning
    assert "not measured: each layer's usual mean gate" in exported.notes[0]
    assert "No accuracy was measured" in exported.notes[1]
    assert exported.accuracy is None

    stored = (exported.path / "verification.json").read_text()
    assert '"real"' not in stored
    assert json.loads(stored)["layers"][0]["real_gate_range"] is None


def test_the_server_gives_no_figure_from_made_up_rows(digits, exported):
    with embedded(exported.path) as server:
        details = server.get("/v1/models/digits").json()
        assert server.get("/openapi.json").status_code == 200
        server.predict(digits.x[:1])
        metrics = scrape(server)
    assert details["verification"]["row_kind"] == "made-up"
    assert "accuracy" not in details
    assert "mean_gate" not in details["layers"][0]
    assert not {"usual_range", "framing"} & details["input"].keys()
    assert not any("highway_gate_mean_at_export" in key for key in metrics)


@pytest.mark.slow
def test_data_supplies_the_rows(digits, alone, tmp_path):
    result = export(alone, out=tmp_path / "a", data=digits.test, examples=2)
    expected = export(digits.checkpoint, out=tmp_path / "b", data=digits.test, examples=2)
    assert result.report.row_kind == "real"
    assert result.notes == expected.notes
    manifests = [(each.path / "manifest.json").read_text() for each in (result, expected)]
    assert manifests[0] == manifests[1]


@pytest.mark.slow
def test_accuracy_is_measured_on_a_test_set(digits, alone, tmp_path):
    result = export(alone, out=tmp_path / "m", test=digits.test, min_accuracy=50)
    assert result.accuracy == digits.exported.accuracy


def test_verify_says_which_rows_it_had(digits, alone):
    report = verify(digits.path, source=alone)
    assert report.passed
    assert report.row_kind == "made-up"
    assert "m.private-rows is not beside" in report.warnings[0]
    assert verify(digits.path, source=alone, data=digits.test).row_kind == "real"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"examples": 1}, "--examples needs real rows.*pass --data"),
        ({"min_accuracy": 50}, "need rows with labels"),
        ({"max_drop": 1}, "need rows with labels"),
    ],
)
def test_what_needs_real_rows_is_refused(options, message, alone, tmp_path):
    with pytest.raises(InputError, match=message):
        export(alone, out=tmp_path / "m", **options)


@pytest.mark.slow
def test_the_commands_work_on_it(alone, tmp_path):
    result = highway("export", alone, "--out", tmp_path / "m")
    assert "256 made-up rows" in result.stdout
    assert "were not measured" in result.stdout
    np.savez(tmp_path / "d.npz", x=np.random.default_rng(0).random((20, 3)), y=[0, 1] * 10)
    trained = train(tmp_path / "d.npz", out=tmp_path / "d.safetensors", depth=2, epochs=1)
    trained.private_rows.unlink()
    few = export(trained.path, out=tmp_path / "few")
    assert "No row will be called unusual" in few.notes[-1]
    with serving(few.path.parent) as server:
        url = "http://{}:{}".format(*server.address)
        assert highway("load", url, "--duration", 0.3).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["table", "conv", "characters", "pretrained"])
def test_each_kind_of_network_exports_as_it_does_with_its_rows(kind, tmp_path):
    data = tmp_path / "t.csv"
    if kind == "table":
        data.write_text(samples.as_csv(samples.table()))
        options = {"label": "kind"}
        instances = [dict(zip(samples.HEADER, row, strict=True)) for row in samples.table(9)]
    elif kind == "conv":
        data = samples.write_pictures(tmp_path / "pictures")
        options = {"arch": "conv"}
        instances = sorted(data.glob("*/00.png"))
    else:
        texts.write_tickets(data, texts.tickets(120))
        options = {"text": "body", "label": "team"}
        instances = ["late", "my parcel is late " * 30, *texts.AWKWARD[:2]]
    if kind == "pretrained":
        options["encoder"] = texts.save_tiny_encoder(tmp_path / "encoder")
    trained = train(data, out=tmp_path / "m.safetensors", depth=2, width=8, epochs=1, **options)
    expected = load(export(trained.path, out=tmp_path / "a").path).predict(instances)
    trained.private_rows.unlink()
    bundle = export(trained.path, out=tmp_path / "b").path
    answer = load(bundle).predict(instances)
    np.testing.assert_allclose(answer.probabilities, expected.probabilities, atol=1e-5)
    assert answer.warnings == expected.warnings
    assert verify(bundle, source=trained.path).passed
    assert verify(bundle, source=trained.path, data=data).row_kind == "real"
