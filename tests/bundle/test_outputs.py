"""Every output in the table has the same values in Python, in a file, and over both protocols."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient

from highwaynet.bundle import load
from highwaynet.bundle.outputs import OUTPUTS, outputs_of
from highwaynet.service import create_app
from tests.conftest import FIXTURES
from tests.support import texts
from tests.support.processes import highway

BUNDLE = FIXTURES / "text-format-2" / "bundle"
OPTIONS = [{"gates": "full"}, {"gates": "positions", "top_k": 2}]
TEXTS = ["my parcel is late", "refund"]


@pytest.fixture(scope="module")
def client():
    with TestClient(create_app(BUNDLE, device="cpu")) as client:
        yield client


@pytest.fixture(scope="module")
def expected():
    """By name, each output's value for each row."""
    model = load(BUNDLE, device="cpu")
    rows = {}
    for options in OPTIONS:
        predictions = model.predict(TEXTS, **options)
        for name in OUTPUTS:
            if getattr(predictions, name) is not None:
                rows[name] = predictions.by_row(name)
    return rows


def leaves(nested):
    if isinstance(nested, dict):
        return leaves(list(nested.values()))
    if isinstance(nested, list | np.ndarray):
        return [leaf for item in nested for leaf in leaves(item)]
    return [nested]


def assert_same(actual, expected):
    assert leaves(actual) == pytest.approx(leaves(expected), abs=1e-6)


def test_python_has_every_output_that_the_model_can_give(expected):
    assert set(OUTPUTS) - set(expected) == {"unusual"}
    predictions = load(BUNDLE, device="cpu").predict(TEXTS, gates="none")
    assert predictions.gate_means is None
    assert predictions.labels == expected["label"]
    assert "probabilities=array(" in repr(predictions)
    assert not hasattr(predictions, "gate")


def test_v1_has_the_same_values_by_row_and_by_column(client, expected):
    seen = set()
    for options in OPTIONS:
        rows = client.post("/predict", json={"instances": TEXTS} | options).json()
        columns = client.post("/predict", json={"inputs": TEXTS} | options).json()
        for name, column in columns["outputs"].items():
            assert column == [prediction[name] for prediction in rows["predictions"]]
            assert_same(column, expected[name])
            seen.add(name)
    documented = client.get("/openapi.json").json()["components"]["schemas"]["Prediction"]
    assert seen == set(documented["properties"]) - {"unusual"}


def test_v2_has_the_same_values_in_the_shapes_that_it_lists(client, expected):
    listed = client.get("/v2/models/bundle").json()["outputs"]
    assert {each["name"] for each in listed} == {n.name for n in outputs_of("v2")} - {"unusual"}
    tensor = {"name": "text", "datatype": "BYTES", "shape": [2], "data": TEXTS}
    body = {"inputs": [tensor], "outputs": [{"name": each["name"]} for each in listed]}
    reply = client.post("/v2/models/bundle/infer", json=body).json()
    for metadata, output in zip(listed, reply["outputs"], strict=True):
        assert output["datatype"] == metadata["datatype"]
        for size, listed_size in zip(output["shape"], metadata["shape"], strict=True):
            assert listed_size in (size, -1)
        values = output["data"]
        if OUTPUTS[output["name"]].has_positions:
            values = [value for value in values if value not in (-1, "")]
        assert_same(values, expected[output["name"]])


def test_a_file_has_the_same_values_in_order(expected, tmp_path):
    data = texts.write_tickets(tmp_path / "t.csv", [(text, "") for text in TEXTS])
    highway("predict", BUNDLE, data, "--gates", "positions", "--out", tmp_path / "o.parquet")
    others = ("gates", "top", "confidence")
    names = [output.name for output in outputs_of("file") if output.name not in others]
    names.append("confidence")
    for index, row in enumerate(pq.read_table(tmp_path / "o.parquet").to_pylist()):
        assert_same(list(row.values()), [expected[name][index] for name in names])
    assert list(row)[-4:-1] == ["gate_positions_0", "gate_positions_1", "tokens"]
