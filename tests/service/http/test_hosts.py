"""The check of the Host header. A foreign name is only ever sent in that header."""

import runpy
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import httpx2
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.testclient import TestClient

from highwaynet.inputs import InputError
from highwaynet.service import create_app
from tests.support.clients import ROW, refusal, status_of
from tests.support.processes import serving

PAGE = {"Host": "page.example"}
KEY = {"X-API-Key": "key"}


def status_at(address, app, headers):
    """Returns the status of a request whose scope says that it came to the address."""

    async def at_address(scope, receive, send):
        await app(scope | {"server": address}, receive, send)

    return TestClient(at_address).get("/v1/models", headers=headers).status_code


@pytest.mark.parametrize(
    "host",
    ["localhost", "LocalHost.:80", "127.0.0.1:1", "192.0.2.7", "[::1]:8000", "[2001:DB8::1]"],
)
def test_a_local_server_answers_to_localhost_and_addresses(host, server):
    assert server.get("/v1/models/net", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "name",
    ["page.example", "localhost.page.example", "127.0.0.1.page.example", "notlocalhost", "1.2.3"],
)
def test_a_local_server_refuses_other_names_and_says_what_to_set(name, server):
    message = refusal(server.get("/v1/models/net", headers={"Host": f"{name}:8000"}), 400)
    assert f'"{name}"' in message
    assert "HIGHWAY_ALLOWED_HOSTS" in message


@pytest.mark.parametrize(
    "host", [b"localhost:80@page.example", b"[page.example]", b"[abc]", b"caf\xe9", b"a" * 9000]
)
def test_a_malformed_host_is_refused(host, server):
    assert "Host header" in refusal(server.get("/v1/models", headers={"Host": host}), 400)


def test_no_route_is_left_out_and_no_other_header_counts(server):
    headers = PAGE | {"X-Forwarded-Host": "localhost", "X-Request-ID": "rebound"}
    for path in ("/", "/docs", "/openapi.json", "/metrics", "/v2/health/ready", "/nothing"):
        assert "Host header" in refusal(server.get(path, headers=headers), 400)
    reply = server.post("/predict", json={"instances": [ROW]}, headers=headers)
    assert (reply.status_code, reply.headers["x-request-id"]) == (400, "rebound")


def test_a_request_with_no_host_is_answered(server):
    connection = socket.create_connection(server.address, timeout=30)
    connection.sendall(b"GET /v2/health/ready HTTP/1.0\r\n\r\n")
    assert status_of(connection) == 200


@pytest.mark.parametrize(
    ("address", "settings", "status"),
    [
        (("127.0.0.1", 80), {}, 400),
        (("127.0.1.1", 80), {}, 400),
        (("::1", 80), {}, 400),
        (("::ffff:127.0.0.1", 80), {}, 400),
        (("192.0.2.7", 80), {}, 200),
        (("/run/highway.sock", None), {}, 200),
        (("testserver", 80), {}, 200),
        (None, {}, 200),
        (("127.0.0.1", 80), {"api_key": "key"}, 200),
        (("127.0.0.1", 80), {"host": "0.0.0.0"}, 200),
        (("::1", 80), {"host": "::"}, 200),
        (("127.0.1.1", 80), {"host": "mine.example"}, 400),
        (("127.0.1.1", 80), {"host": "Page.example"}, 200),
        (("127.0.0.1", 80), {"allowed_hosts": ""}, 400),
        (("127.0.0.1", 80), {"allowed_hosts": "*"}, 200),
        (("127.0.0.1", 80), {"allowed_hosts": "mine.example", "api_key": "key"}, 400),
        (("192.0.2.7", 80), {"allowed_hosts": "mine.example", "host": "0.0.0.0"}, 400),
    ],
)
def test_the_check_applies_on_loopback_with_no_key_or_wherever_hosts_are_listed(
    address, settings, status, tmp_path
):
    assert status_at(address, create_app(tmp_path, **settings), PAGE | KEY) == status


def test_listed_names_are_added_to_localhost_and_addresses(tmp_path, monkeypatch):
    monkeypatch.setenv("HIGHWAY_ALLOWED_HOSTS", "Mine.Example., *.team.example,[::1],my_proxy,")
    allowed = {"mine.example:8443", "a.b.team.example", "my_proxy", "localhost", "10.1.2.3:8000"}
    others = {"www.mine.example", "team.example", "myteam.example", "a.team.example.org"}
    with TestClient(create_app(tmp_path)) as client:
        for host in allowed | others:
            reply = client.get("/v2/health/live", headers={"Host": host})
            assert reply.status_code == (200 if host in allowed else 400), host


@pytest.mark.parametrize(
    "host", ["https://a.example", "a.example:8000", ".a.example", "a*.example", "a b"]
)
def test_a_host_that_could_never_match_is_refused_at_the_start(host, tmp_path):
    with pytest.raises(InputError, match=r"^allowed_hosts is .* is not a host's name"):
        create_app(tmp_path, allowed_hosts=["mine.example", host])


def test_a_mounted_app_under_uvicorn_checks_its_own_routes_only(tmp_path):
    parent = FastAPI()
    parent.get("/mine")(lambda: "mine")
    parent.mount("/ml", create_app(tmp_path))
    runner = uvicorn.Server(uvicorn.Config(parent, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        pool.submit(runner.run, [listener])
        try:
            with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
                assert client.get("/ml/v1/models").status_code == 200
                assert client.get("/ml/v1/models", headers=PAGE).status_code == 400
                assert client.get("/mine", headers=PAGE).status_code == 200
        finally:
            runner.should_exit = True


@pytest.mark.parametrize(("haproxy", "status"), [("0", 400), ("1", 200)])
def test_a_ray_replica_is_not_local_for_being_beside_haproxy(
    haproxy, status, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "ray", Mock())
    monkeypatch.setattr("highwaynet.service.process.log_writer.log_to_stderr", Mock())
    monkeypatch.setenv("RAY_SERVE_ENABLE_HA_PROXY", haproxy)
    replica = runpy.run_module("highwaynet.service.ray")["Highway"](str(tmp_path), {})
    assert status_at(("127.0.0.1", 30000), replica.__serve_build_asgi_app__(), PAGE) == status


@pytest.mark.slow
def test_a_server_on_a_name_for_loopback_is_local(net):
    with serving(net.path, host="localhost") as server:
        assert server.get("/v1/models").status_code == 200
        assert server.get("/v1/models", headers=PAGE).status_code == 400
