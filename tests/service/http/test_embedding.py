"""`create_app`, inside a program of the user's own."""

import asyncio
import json
import logging
import subprocess
import sys
import threading

import httpx2
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient

from highwaynet.bundle.runtime import engine, pace
from highwaynet.service import create_app
from tests.support.clients import ROW, scrape
from tests.support.processes import eventually

BODY = {"instances": [ROW]}
TENSOR_BODY = {"inputs": [{"name": "input", "datatype": "FP32", "shape": [1, 6], "data": ROW}]}
INFERENCE_ROUTES = {  # A URL's route, and a body for it.
    "/predict": ("/predict", BODY),
    "/v1/models/net:predict": ("/v1/models/{name}:predict", BODY),
    "/v1/models/net/versions/1:predict": ("/v1/models/{name}/versions/{version}:predict", BODY),
    "/v2/models/net/infer": ("/v2/models/{name}/infer", TENSOR_BODY),
    "/v2/models/net/versions/1/infer": ("/v2/models/{name}/versions/{version}/infer", TENSOR_BODY),
}
TRACED_PROGRAM = """
import json, sys
from fastapi.testclient import TestClient
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from highwaynet.service import create_app

client = TestClient(create_app(sys.argv[1]))
provider = TracerProvider()
spans = InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
for url, (_, body) in json.load(sys.stdin).items():
    client.post(url, json=body)
STATUS = "http.response.status_code"
print(json.dumps([[span.name, span.attributes[STATUS]] for span in spans.get_finished_spans()]))
"""


def test_the_users_middleware_sees_each_inference_route_and_its_errors(net):
    app, seen = create_app(net.path), []

    @app.middleware("http")
    async def record(request, call_next):
        response = await call_next(request)
        seen.append((request.scope["route"].path, response.status_code))
        response.headers["X-Seen"] = "yes"
        return response

    with TestClient(app) as client:
        for url, (route, body) in INFERENCE_ROUTES.items():
            assert client.post(url, json=body).headers["X-Seen"] == "yes"
            assert client.post(url, json={}).headers["X-Seen"] == "yes"
            assert seen[-2:] == [(route, 200), (route, 400)]


def test_opentelemetry_gets_a_span_for_each_inference_route(net):
    """In a process of its own, since a tracer provider can be set only once."""
    command = [sys.executable, "-P", "-c", TRACED_PROGRAM, net.path]
    output = subprocess.check_output(command, input=json.dumps(INFERENCE_ROUTES), text=True)
    spans = json.loads(output)
    assert spans == [[f"POST {route}", 200] for route, _ in INFERENCE_ROUTES.values()]


def test_a_mounted_app_follows_its_folder_and_logs_each_request(net, tmp_path, caplog):
    caplog.set_level(logging.INFO, "highwaynet")
    (parent := FastAPI()).mount("/ml", create_app(tmp_path, poll_seconds=0.05))
    with TestClient(parent) as client:

        def answering():
            return client.post("/ml/predict", json=BODY).json().get("version")

        for version in "12":
            net.copy_to(tmp_path / "net" / version)
            eventually(lambda: answering() == version)  # noqa: B023
        eventually(lambda: "path='/ml/predict' status=200" in caplog.text)


def test_apps_that_share_a_metrics_folder_add_up_their_counts(net, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    replies = "highway_requests_total", "net", "default", "predict", "200"
    rows = "highway_gate_mean_count", "0", "net"
    with TestClient(create_app(net.path)) as scraped:
        scraped.post("/predict", json=BODY)
        with TestClient(create_app(net.path, poll_seconds=0.05)) as running:
            running.post("/predict", json=BODY)
            eventually(lambda: scrape(scraped)[replies] == 2)
        with TestClient(create_app(net.path, poll_seconds=600)) as stopped:
            stopped.post("/predict", json={"instances": [ROW] * 5})
        assert (scrape(scraped)[replies], scrape(scraped)[rows]) == (3, 7)


def test_another_app_can_include_the_router(net):
    (parent := FastAPI()).include_router(create_app(net.path).router, prefix="/ml")
    with TestClient(parent) as client:
        assert client.get("/ml/v1/models").json() == {"models": ["net"]}


@pytest.mark.parametrize("status", [403, 404])
def test_the_users_own_routes_are_left_as_they_are(status, net):
    app = create_app(net.path)

    @app.post("/items/{item}")
    def refuse(item: int, body: dict[str, int]):
        raise HTTPException(status, {"why": "No"})

    with TestClient(app) as client:
        reply = client.post("/items/1", json={})
        assert (reply.status_code, reply.json()) == (status, {"detail": {"why": "No"}})
        assert "example" not in str(client.get("/openapi.json").json()["paths"]["/items/{item}"])


def test_middleware_that_repeats_the_body_is_not_a_client_that_left(net):
    app = create_app(net.path, max_batch=1)

    async def repeating(scope, receive, send):
        message = await receive()

        async def again():
            return message

        await app(scope, again, send)

    reply = TestClient(repeating).post("/predict", json={"instances": [ROW] * 3000})
    assert len(reply.json()["predictions"]) == 3000


def test_the_app_outlives_an_event_loop_that_closes_during_a_batch(net, monkeypatch):
    monkeypatch.setattr(pace, "MAX_INLINE_SECONDS", 0)
    app, run = create_app(net.path), engine.Engine.run
    started, loop_closed = threading.Event(), threading.Event()

    def run_after_the_loop_has_closed(*arguments):
        started.set()
        loop_closed.wait(30)
        return run(*arguments)

    def post():
        client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test")
        return client.post("/predict", json=BODY)

    async def abandon_a_request():
        request = asyncio.create_task(post())
        assert await asyncio.to_thread(started.wait, 30)
        request.cancel()

    monkeypatch.setattr(engine.Engine, "run", run_after_the_loop_has_closed)
    asyncio.run(abandon_a_request())
    loop_closed.set()
    assert asyncio.run(asyncio.wait_for(post(), 30)).status_code == 200
