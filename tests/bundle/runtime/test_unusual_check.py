"""The check for unusual rows runs in the model's session, and answers as unusual.onnx does."""

import numpy as np
import pytest
from torch import nn

from highwaynet.bundle import load
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime.ort_setup import ort
from highwaynet.bundle.unusual import id_codes, row_features
from highwaynet.export import export
from tests.conftest import FIXTURES
from tests.support import zoo

VALUES = FIXTURES / "format-2-statistics/bundle"
IDS = FIXTURES / "ids-format-2-statistics/bundle"


@pytest.fixture(params=["auto", "off"], ids=["fused", "portable"])
def graph(request, monkeypatch):
    monkeypatch.setenv("HIGHWAY_FUSED", request.param)


def assert_flags_as_the_stored_graph(path, rows):
    signature = read_bundle(path).signature
    batch = signature.encode_python(rows)
    features = row_features(signature, batch)
    if features.dtype == object:
        features = id_codes(features)
    stock = ort.InferenceSession(path / "unusual.onnx", providers=["CPUExecutionProvider"])
    [expected] = stock.run(None, {"features": features})
    assert 0.05 < expected.mean() < 0.95, "the rows must lie on both sides of a threshold"
    model = load(path)
    assert model.warnings == ()
    for count in (1, 5, 200, len(batch)):
        flags = model.predict(batch[:count]).unusual
        np.testing.assert_array_equal(flags, expected[:count], strict=True)


def spread_about(rows, count=600):
    """Returns rows from their mean, which is too plain, to far beyond them."""
    random = np.random.default_rng(0)
    mean = rows.mean(0)
    chosen = rows[random.integers(len(rows), size=count)]
    factors = np.geomspace(1e-3, 30, count).reshape(-1, *[1] * mean.ndim)
    return random.permutation(mean + factors * (chosen - mean))


@pytest.mark.parametrize("path", [VALUES, IDS], ids=["values", "ids"])
def test_a_model_opens_one_session(path, graph, monkeypatch):
    opened = []
    session = ort.InferenceSession

    def noting(*arguments, **options):
        opened.append(arguments)
        return session(*arguments, **options)

    monkeypatch.setattr(ort, "InferenceSession", noting)
    assert load(path).predict(read_bundle(path).probe.batch).unusual is not None
    assert len(opened) == 1


def test_values_of_format_2(graph):
    assert_flags_as_the_stored_graph(VALUES, spread_about(read_bundle(VALUES).probe.batch.array))


def test_ids_of_format_2(graph):
    """Its usual rows count from 2 to 6, over and over."""
    random = np.random.default_rng(0)
    rows = [2 + (n + np.arange(3 + n % 7)) % 5 for n in range(600)]
    for row in rows[::2]:
        row[random.integers(len(row))] = random.integers(2, 30)
    assert_flags_as_the_stored_graph(IDS, rows)


def test_images(digits, graph):
    assert_flags_as_the_stored_graph(digits.path, spread_about(digits.x))


def test_a_model_answers_alike_where_no_file_can_be_in_memory(monkeypatch):
    monkeypatch.delattr("os.memfd_create")
    assert_flags_as_the_stored_graph(VALUES, spread_about(read_bundle(VALUES).probe.batch.array))


class NamedAsTheCheck(nn.Module):
    """Its second input is so wide that neighbouring values are averaged."""

    def __init__(self):
        super().__init__()
        self.body = zoo.dense(zoo.Layer())

    def forward(self, features, score):
        return self.body(features + score.mean(1, keepdim=True))


@pytest.mark.slow
def test_several_inputs_with_the_names_of_the_checks_own(graph, tmp_path):
    data = {"features": zoo.rows_for((zoo.FEATURES,), 200), "score": zoo.rows_for((5000,), 200)}
    path = export(zoo.seeded(NamedAsTheCheck), out=tmp_path / "m", data=data).path
    factors = np.geomspace(0.8, 1.25, 300)[:, None]
    rows = {name: zoo.rows_for(own.shape[1:], 300, seed=1) * factors for name, own in data.items()}
    assert_flags_as_the_stored_graph(path, rows)


@pytest.mark.slow
def test_a_model_loads_although_the_scores_of_its_probe_overflow(tmp_path):
    """Its data has a sentinel in a few rows, so its probe's rows are far from the usual ones."""
    rows = zoo.rows_for((zoo.FEATURES,), 256)
    for column in range(zoo.FEATURES):
        rows[3 * column : 3 * column + 3, column] = 1e21
    path = export(zoo.seeded(lambda: zoo.dense(zoo.Layer())), out=tmp_path / "m", data=rows).path
    assert load(path).predict(rows[[0, -1]]).unusual.tolist() == [True, False]
