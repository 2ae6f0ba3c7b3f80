"""`create_app`, inside a program of the user's own."""

import logging

import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient

from highwaynet.service import create_app
from tests.processes import eventually
from tests.service.conftest import ROW

BODY = {"instances": [ROW]}


def test_a_mounted_app_follows_its_folder_and_logs_each_request(net, tmp_path, caplog):
    caplog.set_level(logging.INFO, "highwaynet")
    (parent := FastAPI()).mount("/ml", create_app(tmp_path, poll_seconds=0.05))
    with TestClient(parent) as client:
        for version in "12":
            net.copy_to(tmp_path / "net" / version)
            eventually(lambda: client.post("/ml/predict", json=BODY).json().get("version") == version)  # noqa: B023
        eventually(lambda: "path='/ml/predict' status=200" in caplog.text)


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

    reply = TestClient(repeating).post("/predict", json={"instances": [ROW] * 10_000})
    assert len(reply.json()["predictions"]) == 10_000
