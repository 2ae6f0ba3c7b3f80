"""`create_app(dependencies=...)`, and an app that is put inside another."""

import hashlib
import hmac
import re
from typing import Annotated

import pytest
from fastapi import (
    APIRouter,
    BackgroundTasks,
    Body,
    Depends,
    FastAPI,
    HTTPException,
    Request,
    Response,
)
from fastapi.security import APIKeyHeader
from fastapi.testclient import TestClient

from highwaynet.core.errors import InputError
from highwaynet.service import create_app
from tests.service.http.test_embedding import BODY, INFERENCE_ROUTES
from tests.support.clients import ROW, body_of, queue, refusal, scrape, send_raw, status_of
from tests.support.own_app import OWN_PROGRAM
from tests.support.processes import eventually, running

USER = {"X-User": "ada"}


def check_user(user: Annotated[str, Depends(APIKeyHeader(name="X-User"))]):
    if user != "ada":
        raise HTTPException(403, "unknown user")


def guarded(net, *checks, **settings):
    checks = checks or [check_user]
    return create_app(net.path, dependencies=list(map(Depends, checks)), **settings)


def statuses(app, headers=None):
    """Returns the status of a request to each method of each route."""
    found = {}
    with TestClient(app) as client:
        for route in app.routes:
            url = route.path.format(name="net", version="1")
            for method in route.methods:
                body = INFERENCE_ROUTES.get(url, (None, None))[1]
                found[method, url] = client.request(method, url, json=body, headers=headers)
    return {key: reply.status_code for key, reply in found.items()}


def test_they_guard_exactly_the_routes_that_the_key_does(net):
    with_key = statuses(create_app(net.path, api_key="secret"))
    assert statuses(guarded(net)) == with_key
    for url in (*INFERENCE_ROUTES, "/v2/repository/index"):
        assert with_key["POST", url] == 401
    assert (with_key["HEAD", "/metrics"], with_key["GET", "/v2/health/ready"]) == (401, 200)
    assert set(statuses(guarded(net), USER).values()) == {200}


def test_a_caller_who_passes_gets_the_same_reply_as_with_no_guard(net):
    with TestClient(create_app(net.path)) as plain, TestClient(guarded(net)) as client:
        for url, (_, body) in INFERENCE_ROUTES.items():
            for sent in (body, {"instances": [[1]]}):
                reply = client.post(url, json=sent, headers=USER)
                expected = plain.post(url, json=sent)
                assert (reply.status_code, reply.content) == (
                    expected.status_code,
                    expected.content,
                )
                assert reply.headers.keys() == expected.headers.keys()
        assert "takes only POST" in refusal(client.get("/predict", headers=USER), 405)


def test_a_caller_who_fails_learns_nothing_and_runs_nothing(net):
    with TestClient(guarded(net)) as client:
        for url in ("/predict", "/v1/models/missing:predict"):
            reply = client.post(url, json=BODY, headers={"X-User": "eve"})
            assert (reply.status_code, reply.json()) == (403, {"detail": "unknown user"})
        reply = client.post("/predict", json=BODY)
        assert (reply.status_code, reply.json()) == (401, {"detail": "Not authenticated"})
        document = client.get("/openapi.json")
        metrics = scrape(client, USER)
    assert not re.search(r"\bnet\b", document.text)
    assert document.json()["paths"]["/predict"]["post"]["security"] == [{"APIKeyHeader": []}]
    assert metrics["highway_batch_rows_count", "net", "default"] == 0
    assert metrics["highway_requests_total", "", "", "predict", "403"] == 2


def test_the_key_is_still_needed(net):
    with TestClient(guarded(net, api_key="secret")) as client:
        key = {"X-API-Key": "secret"}
        for headers, status in ((USER, 401), (key, 401), (USER | key, 200)):
            assert client.post("/predict", json=BODY, headers=headers).status_code == status


def test_they_guard_the_routes_that_are_added_later(net):
    app = guarded(net)
    router = APIRouter()
    app.get("/own")(lambda: "mine")
    router.get("/included")(lambda: "mine")
    app.include_router(router)
    with TestClient(app) as client:
        for url in ("/own", "/included"):
            assert client.get(url).status_code == 401
            assert client.get(url, headers=USER).json() == "mine"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_one_may_read_the_body_within_its_limit(is_streamed, net):
    def sign(body):
        return {"X-Signature": hmac.new(b"secret", body, hashlib.sha256).hexdigest()}

    async def check_signature(request: Request):
        if is_streamed:
            body = b"".join([chunk async for chunk in request.stream()])
        else:
            body = await request.body()
        if request.headers["X-Signature"] != sign(body)["X-Signature"]:
            raise HTTPException(401)

    small = body_of(ROW, ROW)
    large = body_of(*[ROW] * 100)
    with TestClient(guarded(net, check_signature, max_body_bytes=1000)) as client:
        reply = client.post("/predict", content=small, headers=sign(small))
        assert len(reply.json()["predictions"]) == 2
        assert client.post("/predict", content=small, headers=sign(large)).status_code == 401
        reply = client.post("/predict", content=iter([large]), headers=sign(small))
        assert "over the limit of 1000 bytes" in refusal(reply, 413)


def test_a_body_that_one_reads_counts_once_and_keeps_its_status_as_a_parameter(net):
    def check_rows(body: Annotated[dict, Body()]):
        assert body["instances"]

    body = {"instances": [ROW] * 100}
    with TestClient(guarded(net, check_rows, max_buffered_bytes=1000)) as client:
        assert client.post("/predict", json=body).is_success
    with TestClient(guarded(net, check_rows, max_body_bytes=1000)) as client:
        assert "over the limit" in refusal(client.post("/predict", json=body), 413)


@pytest.mark.slow
def test_a_body_that_one_reads_may_not_stall_and_its_client_may_leave(net):
    left = "highway_requests_total", "", "", "predict", "499"
    with running(net.path, "signed", command=OWN_PROGRAM, body_timeout=2) as server:
        queue(server, b"{", "Content-Length: 100").close()
        eventually(lambda: scrape(server).get(left))
        assert status_of(send_raw(server, b"{", "Content-Length: 100")) == 408


def test_a_mount_or_a_plain_route_that_they_cannot_guard_is_refused(net):
    for add in ("mount", "add_route"):
        with pytest.raises(InputError, match="/open would be open to all"):
            getattr(guarded(net), add)("/open", FastAPI())
        getattr(create_app(net.path), add)("/open", FastAPI())


def test_one_may_yield_set_headers_add_tasks_and_be_overridden(net):
    steps = []

    def meter(response: Response, tasks: BackgroundTasks):
        response.headers["X-Quota"] = "41"
        tasks.add_task(steps.append, "task")
        steps.append("open")
        yield
        steps.append("close")

    app = guarded(net, check_user, meter)
    app.dependency_overrides[check_user] = lambda: None
    with TestClient(app) as client:
        reply = client.post("/predict", json=BODY)
    assert (reply.status_code, reply.headers["X-Quota"]) == (200, "41")
    assert int(reply.headers["Content-Length"]) == len(reply.content)
    assert steps == ["open", "task", "close"]


@pytest.mark.parametrize("dependencies", [[check_user], Depends(check_user), "check_user"])
def test_anything_but_a_list_of_them_is_refused(dependencies, net):
    with pytest.raises(InputError, match=r"dependencies must be a list, such as \[fastapi.Depends"):
        create_app(net.path, dependencies=dependencies)


@pytest.mark.parametrize("dependencies", [[], [Depends(check_user)]])
def test_including_the_router_fails_at_start_up_with_the_way_that_works(dependencies, net):
    parent = FastAPI()
    router = create_app(net.path, api_key="secret").router
    parent.include_router(router, prefix="/ml", dependencies=dependencies)
    advice = re.escape('parent.mount("/ml", create_app(path, dependencies=[...]))')
    with pytest.raises(InputError, match=advice), TestClient(parent):
        pass
    # With no lifespan, as when the parent is itself mounted, it must not answer without the key.
    with pytest.raises(InputError, match=advice):
        TestClient(parent).get("/ml/v1/models", headers=USER)
    with pytest.raises(InputError, match=advice):
        TestClient(parent).post("/ml/predict", json=BODY, headers=USER)


def test_that_way_works_and_a_parent_may_run_the_mounted_apps_lifespan(net):
    app = guarded(net)
    parent = FastAPI(lifespan=app.router.lifespan_context)
    parent.mount("/ml", app)
    with TestClient(parent) as client:
        assert client.post("/ml/predict", json=BODY).status_code == 401
        assert client.post("/ml/predict", json=BODY, headers=USER).status_code == 200
        assert client.get("/ml/v2/health/ready").status_code == 200
