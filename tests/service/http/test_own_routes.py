"""`app.predict`, in the routes that a user adds."""

import asyncio
import json
import shutil
from decimal import Decimal

import anyio.from_thread
import numpy as np
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from PIL import Image

from highwaynet.bundle.runtime.predictor import load
from highwaynet.service import create_app
from highwaynet.service.batcher import Batcher
from tests.conftest import FIXTURES
from tests.support import samples, zoo
from tests.support.clients import ROW, scrape
from tests.support.embedded import embedded
from tests.support.manual import python_example
from tests.support.staged import add_staged


def add_route(host, app):
    @host.post("/triage")
    async def triage(rows: list[list[float]], version: str | None = None):
        result = await app.predict(rows, version=version)
        return {"labels": result.labels, "version": result.version}


def call(server, *arguments, **keywords):
    return server.portal.call(lambda: server.app.predict(*arguments, **keywords))


def test_concurrent_calls_share_a_batch_and_each_gets_its_own_answer(net):
    rows = zoo.rows_for((2, 3), 20)
    probabilities, gates = net.expected(rows)
    with embedded(net.path) as server:

        async def together():
            calls = [server.app.predict([row.tolist()], gates="full") for row in rows]
            return await asyncio.gather(*calls)

        results = server.portal.call(together)
        metrics = scrape(server)
    for index, result in enumerate(results):
        np.testing.assert_allclose(result.probabilities[0], probabilities[index], atol=1e-5)
        np.testing.assert_allclose(np.concatenate(result.gates), gates[index], atol=1e-5)
    assert metrics["highway_batch_rows_sum", "net", "default"] == 20
    assert metrics["highway_batch_rows_count", "net", "default"] < 20


def test_a_route_is_counted_and_logged_with_its_version_and_its_request_id(net, tmp_path):
    model = tmp_path / "models" / "net"
    net.copy_to(model / "1")
    add_staged(net.path, model)
    log = tmp_path / "log.jsonl"
    with embedded(model, prediction_log=log) as server:
        add_route(server.app, server.app)
        assert server.post("/triage", json=[ROW]).json()["version"] == "1"
        reply = server.post("/triage?version=2", json=[ROW], headers={"X-Request-ID": "case-7"})
        assert reply.json() == {"labels": load(net.path).predict([ROW]).labels, "version": "2"}
        assert [line["version"] for line in server.events("request")] == ["1", "2"]
        assert scrape(server)["highway_requests_total", "net", "other", "triage", "200"] == 1
        call(server, [ROW], request_id="job 9")
    lines = list(map(json.loads, log.read_text().splitlines()))
    assert [(line["request_id"], line["version"]) for line in lines[1:]] == [
        ("case-7", "2"),
        ("job 9", "1"),
    ]


@pytest.mark.parametrize("is_mounted", [False, True])
def test_errors_are_the_statuses_of_a_predict_route(is_mounted, net):
    app = create_app(net.path, max_rows=2)
    host = app
    if is_mounted:
        host = FastAPI()
        host.mount("/ml", app)
    add_route(host, app)
    with TestClient(host) as client:
        assert client.post("/triage", json=[ROW]).status_code == 200
        for url, rows, status, message in [
            ("/triage", [ROW, [1]], 400, "instances[1] has 1 values"),
            ("/triage", [], 400, "give a list of at least one"),
            ("/triage", [zoo.OVERFLOWING], 400, "overflow"),
            ("/triage", [ROW] * 3, 413, "the limit is 2"),
            ("/triage?version=9", [ROW], 404, 'no version "9"'),
        ]:
            reply = client.post(url, json=rows)
            assert reply.status_code == status
            assert message in reply.json()["detail"]


@pytest.mark.parametrize("run", [anyio.from_thread.run, lambda work: asyncio.run(work())])
def test_a_plain_function_may_call_it_from_its_thread(run, net, monkeypatch):
    app = create_app(net.path)
    loops = []
    add = Batcher.add

    def note_loop(*arguments):
        loops.append(asyncio.get_running_loop())
        return add(*arguments)

    monkeypatch.setattr(Batcher, "add", note_loop)
    app.get("/own")(lambda: run(lambda: app.predict([ROW])).labels)
    with TestClient(app) as client:
        assert client.get("/own").json() == load(net.path).predict([ROW]).labels
        client.post("/predict", json={"instances": [ROW]})
    assert loops[0] is loops[1]


def test_it_takes_each_kind_of_instance(digits, kinds, tmp_path):
    record = {"weight": 7.5, "<b>colour</b>": "blue", "price": 2000.5}
    with_decimals = {
        name: Decimal(str(cell)) if type(cell) is float else cell for name, cell in record.items()
    }
    image = samples.saved(Image.fromarray(digits.x[0].astype(np.uint8)))
    for path, instances in [
        (digits.path, digits.x[:3]),
        (digits.path, digits.x[:3].astype(np.uint8)),
        (digits.path, [image, digits.x[1]]),
        (kinds, [record, with_decimals]),
        (FIXTURES / "text-format-2" / "bundle", np.array(["a short text", "another"])),
    ]:
        with embedded(path, prediction_log=tmp_path / "log.jsonl") as server:
            result = call(server, instances, top_k=2)
        expected = load(path).predict(instances, top_k=2)
        assert result.labels == expected.labels
        np.testing.assert_allclose(result.gate_means, expected.gate_means, atol=1e-5)
        assert [len(top) for top in result.top] == [2] * len(instances)
    assert len((tmp_path / "log.jsonl").read_text().splitlines()) == 12


def test_a_callers_text_is_never_read_as_a_path(digits, tmp_path):
    file = tmp_path / "seven.png"
    file.write_bytes(samples.saved(Image.fromarray(digits.x[0].astype(np.uint8))))
    with embedded(digits.path) as server, pytest.raises(HTTPException, match="400: instances"):
        call(server, [str(file)])


@pytest.mark.parametrize(
    ("instances", "options", "message"),
    [
        ("one text", {}, "give a list of at least one"),
        ({"x": 1}, {}, "give a list of at least one"),
        ([ROW], {"gates": "all"}, 'gates is "all"'),
        ([ROW], {"top_k": 0}, "top_k"),
        ([ROW], {"model": "other"}, 'there is no model "other"'),
    ],
)
def test_bad_arguments_are_named(instances, options, message, net):
    with embedded(net.path) as server, pytest.raises(HTTPException, match=message):
        call(server, instances, **options)


def test_the_manuals_app_guards_and_predicts(tmp_path, monkeypatch):
    bundle = shutil.copytree(FIXTURES / "text-format-2" / "bundle", tmp_path / "models/tickets/3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", "secret")
    names = {}
    exec(python_example("python.md", "create_app("), names)
    text = "my parcel is late"
    expected = load(bundle).predict(text)
    team = expected.labels[0] if expected.confidence[0] >= 0.9 else None
    with TestClient(names["app"]) as client:
        for url, body in (("/triage", {"text": text}), ("/predict", {"instances": [text]})):
            assert client.post(url, json=body).status_code == 401
            assert client.post(url, json=body, headers={"X-Token": "secret"}).is_success
        reply = client.post("/triage", json={"text": text}, headers={"X-Token": "secret"})
    assert reply.json() == {"team": team, "version": "3"}
