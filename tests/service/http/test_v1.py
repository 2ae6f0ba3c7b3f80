"""The predict routes and the metadata."""

import gzip
import json
import zlib

import numpy as np
import pytest
import requests
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks

from highwaynet.export import export
from highwaynet.inputs import InputError
from highwaynet.service import create_app
from tests.conftest import LABELS
from tests.support import zoo
from tests.support.clients import ROW, by_column, refusal

ROUTES = ["/predict", "/v1/models/net:predict", "/v1/models/net/versions/1:predict"]
BODY = json.dumps({"instances": [ROW]}).encode()


@pytest.mark.parametrize(
    ("route", "count", "flat"),
    [(ROUTES[0], 1, True), (ROUTES[1], 3, False), (ROUTES[2], 9000, True)],
)
def test_answers_and_gates_are_pytorchs(route, count, flat, server, net):
    rows = zoo.rows_for((2, 3), count)
    reply = server.predict(rows.reshape(count, -1) if flat else rows, route, gates="full").json()
    predictions, (probabilities, gates) = reply.pop("predictions"), net.expected(rows)
    assert reply == {
        "model": "net",
        "version": "1",
        "provider": "CPUExecutionProvider",
        "warnings": [],
    }
    assert [(p["index"], p["label"]) for p in predictions] == [
        (n, LABELS[n]) for n in probabilities.argmax(1)
    ]
    for field, expected in (
        ("probabilities", probabilities),
        ("gates", gates),
        ("gate_means", gates.mean(2)),
    ):
        np.testing.assert_allclose([p[field] for p in predictions], expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize(("count", "flat"), [(1, True), (3, False), (9000, True)])
def test_tensorflow_servings_bodies_get_the_same_answers(count, flat, server):
    rows = zoo.rows_for((2, 3), count)
    rows = (rows.reshape(count, -1) if flat else rows).tolist()
    reply = server.predict(rows, gates="full").json()
    assert server.predict(rows, gates="full", signature_name="serving_default").json() == reply
    reply["outputs"] = by_column(reply.pop("predictions"))
    columnar = {"signature_name": "predict", "inputs": rows, "gates": "full"}
    assert server.post("/predict", json=columnar).json() == reply


@pytest.mark.parametrize(
    ("path", "fields", "extra"),
    [
        ("/predict", {}, {"gate_means"}),
        ("/predict", {"gates": "none"}, set()),
        ("/predict?gates=full", {}, {"gate_means", "gates"}),
        ("/predict?gates=full", {"gates": "mean"}, {"gate_means"}),
    ],
)
def test_as_much_of_the_gates_as_was_asked_for(path, fields, extra, server):
    [prediction] = server.predict([ROW], path, **fields).json()["predictions"]
    assert set(prediction) == {"label", "index", "confidence", "probabilities"} | extra


def test_a_query_that_the_body_overrides_is_warned_of(server):
    overridden, agreed = (
        server.predict([ROW], "/predict?gates=full", gates=gates) for gates in ("none", "full")
    )
    assert overridden.json()["warnings"] == [
        'ignored "full" in the query, since the body has "gates": "none"'
    ]
    assert agreed.json()["warnings"] == []


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (BODY, {}),
        (BODY, {"Content-Type": "application/x-www-form-urlencoded"}),
        (b"\xef\xbb\xbf" + BODY + b"\r\n", {}),
        (BODY.decode().encode("utf-16"), {}),
        (gzip.compress(BODY), {"Content-Encoding": "gzip"}),
        (zlib.compress(BODY), {"Content-Encoding": "deflate"}),
        ([BODY[:9], BODY[9:]], {}),
    ],
    ids=["no type", "curl's type", "BOM", "UTF-16", "gzip", "deflate", "chunked"],
)
def test_a_body_as_clients_really_send_it(route, content, headers, server):
    assert (
        server.post(route, content=content, headers=headers).json() == server.predict([ROW]).json()
    )


def second_row(row):
    return f'{{"instances": [{ROW}, {row}]}}'


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "the body is empty"),
        ("{", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (f"[{ROW}]", "the body is an array"),
        ("{}", '"instances" must be'),
        ('{"instances": []}', "at least one"),
        (
            f'{{"instances": {ROW}}}',
            'instances[0] is 0.5; for each instance, model "net" takes an array',
        ),
        (f'{{"instances": [{ROW}], "gate": "full"}}', 'a field "gate"'),
        (f'{{"instances": [{ROW}], "gates": ["all"]}}', '"gates" is an array'),
        (f'{{"instances": [{ROW}], "gates": "\\ud800"}}', '"gates" is "\\ud800"'),
        (
            f'{{"instances": [{ROW[:5]}, {[*ROW, 1]}]}}',
            'instances[0] has 5 values; model "net" takes 6 (or 2x3)',
        ),
        (second_row([[1, 2], [], 3, 4, 5, 6]), "instances[1][1] has 0 values"),
        (second_row('"[23456"'), 'instances[1] is "[23456"'),
        (f'{{"instances": [{ROW}], "gates": false}}', '"gates" is false'),
        (second_row("[1, 2, 3, 4, 5, false]"), "instances[1][5] is false"),
        (f'{{"instances": [{ROW}], "inputs": [{ROW}]}}', 'both "instances" and "inputs"'),
        (f'{{"instances": [{ROW}], "signature_name": 1}}', '"signature_name" is 1'),
        ('{"inputs": []}', "inputs has no rows"),
        ('{"inputs": 3}', "inputs is 3; for each instance"),
        (f'{{"inputs": [{ROW}, [1, 2, 3, 4, 5, 1e39]]}}', "inputs[1][5] is 1e+39"),
        (
            f'{{"inputs": {{"input": [{ROW}, [1, NaN, 3, 4, 5, 6]]}}}}',
            'inputs["input"][1][1] is NaN',
        ),
        (
            f'{{"inputs": {{"pixels": [{ROW}]}}}}',
            'inputs has an unknown input "pixels"; model "net" takes "input"',
        ),
        (second_row([]), "instances[1] has 0 values"),
        (second_row([[1, 2]] * 3), "instances[1] has 3x2 values"),
        (second_row([[1, 2, 3, 4], [5, 6]]), "instances[1][1] has 2 values"),
        (second_row([[1, 2, 3], 4]), "instances[1][1] is 4"),
        (second_row([1, 2, [3], 4, 5, 6]), "instances[1][2] is an array"),
        (second_row("[1, 2, null, 4, 5, 6]"), "instances[1][2] is null"),
        (second_row("[1, 2, true, 4, 5, 6]"), "instances[1][2] is true"),
        (second_row("[[1, 2, 3], [NaN, 5, 6]]"), "instances[1][1][0] is NaN"),
        (
            second_row("[1, 2, 3, 4, 5, -1e39]"),
            "instances[1][5] is -1e+39, which is not a finite float32",
        ),
        (second_row("[1, 2, 3, 4, 5, 1e999]"), "instances[1][5] is inf"),
        (second_row([1, 2, 3, 4, 5, 10**400]), "instances[1][5] is 1000"),
        (second_row(json.dumps(["7" * 20000] * 6)), "which is not a number"),
        (second_row(zoo.OVERFLOWING), "row 1 overflows"),
        (second_row("[" * 100_000 + "]" * 100_000), "nested too deeply"),
        (second_row("[" * 100 + "]" * 100), "nested too deeply"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_bad_request_gets_one_short_message(body, message, server):
    assert message in refusal(server.post("/predict", content=body), 400)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/models/other:predict", 404),
        ("POST", "/v1/models/net/versions/2:predict", 404),
        ("POST", "/v1/models/%2e%2e:predict", 404),
        ("POST", "/v1/models/..%2Fnet:predict", 404),
        ("GET", "/v2/models/net/versions/%2e%2e", 404),
        ("GET", "/v1/models/%00", 404),
        ("GET", "/nothing", 404),
        ("GET", "/predict", 405),
    ],
)
def test_what_is_not_there_is_an_error_of_the_same_form(method, path, status, server):
    assert refusal(server.request(method, path, content=BODY), status)


def test_a_broken_or_unknown_encoding_is_refused(server):
    for encoding, content, status in (
        ("gzip", BODY, 400),
        ("deflate", zlib.compress(BODY)[:-6], 400),
        ("br", BODY, 415),
    ):
        assert encoding in refusal(
            server.post("/predict", content=content, headers={"Content-Encoding": encoding}), status
        )


def test_the_root_is_a_liveness_check_for_a_program_and_the_explorer_for_a_browser(server):
    for accepted in ("application/json", "*/*", ""):
        assert server.get("/", headers={"Accept": accepted}).json() == {"status": "alive"}
    for accepted in ("text/html", "text/html,application/json;q=0.9,*/*;q=0.8"):
        assert "explorer.js" in server.get("/", headers={"Accept": accepted}).text


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/v2/health/live",
        "/v2/health/ready",
        "/v2/models/net/ready",
        "/v2/models/net/versions/1/ready",
        "/v2/models/other/ready",
        "/v1/models/net",
    ],
)
def test_head_gives_gets_status_and_length(path, server):
    head, get = server.head(path), server.get(path)
    assert (head.status_code, head.content) == (404 if "other" in path else 200, b"")
    assert (get.status_code, len(get.content)) == (
        head.status_code,
        int(head.headers["content-length"]),
    )


def test_metadata(server):
    assert server.get("/v1/models").json() == {"models": ["net"]}
    model = server.get("/v1/models/net").json()
    assert (model["name"], model["ready"], model["labels"]) == ("net", True, LABELS)
    assert model["input"]["shape"] == [2, 3]
    layers = [(layer["name"], layer["width"]) for layer in model["layers"]]
    assert layers == [("1.2", 6), ("1.3", 6), ("1.4", 6)]
    assert model["verification"]["passed"]
    assert 0 < model["verification"]["tolerance_used"] < 1
    assert server.get("/v1/models/net/versions/1").json() == model


def test_every_example_in_the_openapi_document_works(server):
    tried, document = 0, schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    for path, operations in server.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            url = path.format(
                **{p["name"]: p.get("example") for p in operation.get("parameters", ())}
            )
            content = operation.get("requestBody", {}).get("content", {})
            body = content.get("application/json", {}).get("example")
            reply = requests.request(method, server.url + url, json=body, timeout=60)
            assert reply.status_code == 200, url
            document[path][method].validate_response(reply)
            tried += body is not None
    assert tried == 5


@pytest.mark.slow
@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_no_generated_request_gets_a_5xx_or_a_reply_outside_the_schema(mode, server):
    document = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    operations = [result.ok() for result in document.get_all_operations()]
    conformance = [
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    predict_statuses = set()

    @settings(max_examples=60, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(
        st.one_of([operation.as_strategy(generation_mode=mode) for operation in operations]),
        st.integers(0, 4),
    )
    def call(case, use_real_model):
        if use_real_model:  # Mostly ask for the real model, or nothing would get past the 404.
            case.path_parameters = {
                key: {"name": "net", "version": "1"}[key] for key in case.path_parameters or {}
            }
        reply = case.call_and_validate(
            checks=[schemathesis.checks.not_a_server_error, *conformance]
        )
        if case.path.endswith(("predict", "infer")):
            predict_statuses.add(reply.status_code)

    call()
    assert predict_statuses >= (
        {200, 400} if mode is schemathesis.GenerationMode.POSITIVE else {400}
    )


def test_the_app_can_be_embedded_and_splits_gates_of_mixed_widths(tmp_path):
    build, shape = zoo.ZOO["mixed widths"]
    module, rows = zoo.seeded(build), zoo.rows_for(shape)
    export(
        zoo.save_with_old_exporter(module, shape, tmp_path / "m.onnx"),
        out=tmp_path / "m",
        data=rows,
    )
    with TestClient(create_app(tmp_path / "m", max_rows=1)) as client:
        [prediction] = client.post(
            "/predict", json={"instances": rows[:1].tolist(), "gates": "full"}
        ).json()["predictions"]
        assert client.post("/predict", json={"instances": rows[:2].tolist()}).status_code == 413
    for actual, expected in zip(prediction["gates"], zoo.truth(module, rows[:1])[1], strict=True):
        np.testing.assert_allclose(actual, expected[0], atol=2e-5)
    with pytest.raises(InputError, match="no setting named max_row"):
        create_app(tmp_path / "m", max_row=1)
