"""What scripts for TensorFlow Serving send and read."""

import base64
import shutil

import pytest

from highwaynet.bundle import load
from tests.service.http.clients.cases import BUNDLES, ROWS, predictions_for
from tests.support.clients import by_column, refusal
from tests.support.processes import eventually, serving

TEXT = "/v1/models/text:predict"


def b64(text):
    return {"b64": base64.b64encode(text.encode()).decode()}


@pytest.mark.parametrize(
    "wrap",
    [
        b64,
        lambda text: [text],
        lambda text: [b64(text)],
        lambda text: {"body": b64(text)},
        lambda text: {"body": [text]},
    ],
)
def test_a_text_may_be_in_base64_or_in_an_array_of_one(stock, wrap):
    expected = predictions_for(stock, "text", ROWS["text"])
    instances = list(map(wrap, ROWS["text"]))
    assert predictions_for(stock, "text", instances) == expected
    assert stock.post(TEXT, json={"inputs": instances}).json()["outputs"] == by_column(expected)


def test_python_takes_the_same_texts():
    model = load(BUNDLES["text"], device="cpu")
    first, second = ROWS["text"]
    expected = model.predict([first, second]).probabilities
    assert (model.predict([[first], b64(second)]).probabilities == expected).all()


@pytest.mark.parametrize(
    ("instance", "message"),
    [
        ({"b64": "?"}, "instances[0] is not base64"),
        ({"b64": "//4="}, "instances[0] is not UTF-8"),
        ({"body": {"b64": "//4="}}, 'instances[0]: "body" is not UTF-8'),
        ({"b64": ""}, "instances[0] is empty"),
        (["my", "parcel"], 'instances[0][0] is "my", which is not a number'),
    ],
)
def test_a_bad_text_is_explained(stock, instance, message):
    assert message in refusal(stock.predict([instance], TEXT), 400)


def test_the_status_has_the_default_version_first_and_says_why_one_failed(net, tmp_path):
    for version in "123":
        net.copy_to(tmp_path / "net" / version)
    shutil.copy(net.path / "manifest.json", tmp_path / "net" / "3" / "model.onnx")
    with serving(tmp_path) as server:
        eventually(lambda: len(server.get("/v1/models/net").json()["model_version_status"]) == 3)
        details = server.get("/v1/models/net").json()
        one = server.get("/v1/models/net/versions/1").json()["model_version_status"]
    available = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    failure = {"error_code": "UNKNOWN", "error_message": details["refused"]["3"]}
    assert details["model_version_status"] == [
        {"version": "2"} | available,
        {"version": "1"} | available,
        {"version": "3", "state": "END", "status": failure},
    ]
    assert one == [{"version": "1"} | available]


@pytest.mark.parametrize(
    ("method", "path", "named"),
    [
        ("POST", "/v1/models/net:classify", ":classify"),
        ("POST", "/v1/models/net/versions/1:regress", ":regress"),
        ("GET", "/v1/models/net/metadata", "/metadata"),
        ("POST", "/v1/models/net/labels/stable:predict", "version labels"),
        ("POST", "/v1/models/net:explain", ":explain"),
        ("POST", "/v2/models/net/generate", "generate extension"),
    ],
)
def test_an_unsupported_route_is_refused_by_name(stock, method, path, named):
    message = refusal(stock.request(method, path), 404)
    assert named in message
    assert "not supported" in message
