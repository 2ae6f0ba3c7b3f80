"""`confidence`, `top_k`, and the query."""

import json

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from highwaynet.bundle import load
from highwaynet.inputs import InputError
from highwaynet.service import create_app
from tests.conftest import LABELS
from tests.support import zoo
from tests.support.clients import ROW, by_column, refusal


@pytest.mark.parametrize(("count", "top_k"), [(1, 1), (5, 2), (5, 99), (9000, 3)])
def test_the_top_classes_and_the_confidence_are_pytorchs(server, net, count, top_k):
    rows = zoo.rows_for((2, 3), count).reshape(count, -1)
    probabilities, _ = net.expected(rows)
    best_first = np.sort(probabilities)[:, ::-1][:, :top_k]
    served = by_column(server.predict(rows, top_k=top_k, gates="none").json()["predictions"])
    assert list(served) == ["label", "index", "confidence", "top"]
    local = load(net.path, device="cpu").predict(rows, top_k=np.int64(top_k))
    for top, confidence in ((served["top"], served["confidence"]), (local.top, local.confidence)):
        indices = np.array([[each["index"] for each in row] for row in top])
        given = [[each["probability"] for each in row] for row in top]
        np.testing.assert_allclose(given, best_first, atol=2e-5)
        np.testing.assert_allclose(np.take_along_axis(probabilities, indices, 1), given, atol=2e-5)
        assert all(each["label"] == LABELS[each["index"]] for row in top for each in row)
        assert indices[:, 0].tolist() == served["index"]
        assert [row[0] for row in given] == list(confidence)
    assert json.loads(json.dumps(local.top)) == local.top


def test_top_k_is_the_same_in_the_query_and_by_column(server):
    expected = server.predict([ROW], top_k=2).json()
    assert server.predict([ROW], "/predict?top_k=2").json() == expected
    assert server.predict([ROW], "/predict?top_k=2&gates=", top_k=None).json() == expected
    columnar = server.post("/predict", json={"inputs": [ROW], "top_k": 2}).json()
    assert columnar["outputs"] == by_column(expected["predictions"])


def test_top_k_in_a_form_and_beside_an_image(digits, tmp_path):
    Image.fromarray(digits.x[0].astype(np.uint8)).save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    with TestClient(create_app(digits.path, device="cpu")) as client:
        body = {"instances": digits.x[:1].tolist(), "top_k": 3}
        expected = client.post("/predict", json=body).json()
        assert client.post("/predict?top_k=3", content=content).json() == expected
        assert client.post("/predict", files={"a": content, "top_k": b"3"}).json() == expected
    assert len(expected["predictions"][0]["top"]) == 3


@pytest.mark.parametrize("top_k", [0, -1, 1.5, True, "two", [2]])
def test_a_bad_top_k_is_refused_everywhere(server, net, top_k):
    message = "use a whole number, of at least 1"
    assert message in refusal(server.predict([ROW], top_k=top_k), 400)
    assert message in refusal(server.predict([ROW], f"/predict?top_k={top_k}"), 400)
    with pytest.raises(InputError, match=message):
        load(net.path, device="cpu").predict([ROW], top_k=top_k)


@pytest.mark.parametrize(
    ("query", "warning"),
    [
        ("topk=1&top_k=2&key=secret", 'ignored "topk", "key" in the query, which takes only'),
        ("top_k=2&verbose", 'ignored "verbose" in the query'),
        ("top_k=1&top_k=2", 'the query repeats "top_k"; used "2"'),
    ],
)
def test_nothing_in_the_query_is_ignored_in_silence(server, query, warning):
    reply = server.predict([ROW], f"/predict?{query}")
    [given] = reply.json()["warnings"]
    assert given.startswith(warning)
    assert "secret" not in reply.text
    assert len(reply.json()["predictions"][0]["top"]) == 2


def test_the_body_overrides_the_query(server):
    reply = server.predict([ROW], "/predict?top_k=1", top_k=2).json()
    assert reply["warnings"] == ['ignored 1 in the query, since the body has "top_k": 2']
    assert len(reply["predictions"][0]["top"]) == 2


def test_a_null_option_is_one_that_is_not_given(server):
    reply = server.post("/predict", json={"instances": [ROW], "gates": None, "top_k": None})
    assert reply.json() == server.post("/predict", json={"instances": [ROW]}).json()
    assert "gate_means" in reply.json()["predictions"][0]
