"""Calls from pages on other origins, and a path prefix."""

import re

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from highwaynet.inputs import InputError
from highwaynet.service import create_app
from tests.support.clients import ROW, refusal, scrape
from tests.support.processes import eventually, serving

HTML = {"Accept": "text/html"}
PAGE, KEY = "http://localhost:3000", {"X-API-Key": "key"}
ALLOWED = "access-control-allow-origin"
BODY = {"instances": [ROW]}


@pytest.fixture(scope="module")
def proxied(net):
    origins = f"{PAGE}, HTTPS://Example.com:443/"
    settings = {"cors_origins": origins, "root_path": "/kilns/", "api_key": "key", "max_rows": 1}
    with serving(net.path, **settings) as server:
        yield server


def preflight(client, origin):
    asked = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type",
    }
    return client.options("/v1/models/net:predict", headers={"Origin": origin, **asked})


@pytest.mark.parametrize("origin", [PAGE, "https://example.com"])
def test_a_listed_origins_preflight_needs_no_key(origin, proxied):
    reply = preflight(proxied, origin)
    assert (reply.status_code, reply.headers[ALLOWED]) == (200, origin)
    assert "POST" in reply.headers["access-control-allow-methods"]
    assert reply.headers["access-control-allow-headers"] == "authorization,content-type"


@pytest.mark.parametrize(
    "origin", ["http://localhost:3001", "http://example.com", "https://example.com.org", "null"]
)
def test_no_other_origin_is_allowed(origin, proxied):
    refused = preflight(proxied, origin)
    assert refused.status_code == 400
    assert ALLOWED not in refused.headers
    assert ALLOWED not in proxied.get("/v1/models", headers=KEY | {"Origin": origin}).headers


def test_no_origin_is_allowed_by_default(server):
    assert ALLOWED not in preflight(server, PAGE).headers
    assert ALLOWED not in server.get("/v1/models", headers={"Origin": PAGE}).headers


@pytest.mark.parametrize(
    ("path", "body", "key", "status"),
    [
        ("/predict", BODY, KEY, 200),
        ("/predict", {}, KEY, 400),
        ("/predict", BODY, {}, 401),
        ("/nothing", BODY, KEY, 404),
        ("/predict", {"instances": [ROW] * 2}, KEY, 413),
    ],
)
def test_a_listed_origin_can_read_replies_and_errors(path, body, key, status, proxied):
    reply = proxied.post(path, json=body, headers={"Origin": PAGE, **key})
    assert (reply.status_code, reply.headers[ALLOWED]) == (status, PAGE)
    exposed = reply.headers["access-control-expose-headers"].split(", ")
    assert {"X-Request-ID", "Retry-After"} <= set(exposed)


def test_a_listed_origin_can_read_the_servers_own_failures(tmp_path):
    app = create_app(tmp_path, cors_origins=[PAGE])
    app.get("/broken")(lambda: 1 / 0)
    with TestClient(app, headers={"Origin": PAGE}) as client:
        for path, status in (("/broken", 500), ("/v2/health/ready", 503)):
            reply = client.get(path)
            assert (reply.status_code, reply.headers[ALLOWED]) == (status, PAGE)


@pytest.mark.parametrize("kept", ["", "/kilns"], ids=["stripped", "not stripped"])
def test_links_stay_under_the_prefix_and_the_key_guards_the_same_routes(kept, proxied):
    links = re.findall(r'(?:src|href)="(?!data:)(.*?)"', proxied.get(f"{kept}/docs").text)
    assert {proxied.get(f"{kept}/{link}").status_code for link in links} == {200}
    assert proxied.get(f"{kept}/openapi.json").json()["servers"] == [{"url": "/kilns"}]
    assert '<base href="/kilns/" />' in proxied.get(kept or "/", headers=HTML).text
    assert "/kilns/docs lists" in refusal(proxied.get(f"{kept}/doc", headers=KEY), 404)
    assert proxied.head(f"{kept}/v2/health/ready").status_code == 200
    for path in ("/metrics", "/v1/models"):
        assert proxied.get(kept + path).status_code == 401
        assert proxied.get(kept + path, headers=KEY).status_code == 200


def test_requests_under_a_prefix_are_counted_and_logged(proxied):
    proxied.post("/predict", json=BODY, headers=KEY | {"X-Request-ID": "under"})
    [line] = eventually(
        lambda: [line for line in proxied.events("request") if line["request_id"] == "under"]
    )
    assert (line["path"], line["status"]) == ("/kilns/predict", 200)
    assert scrape(proxied, KEY)["highway_requests_total", "net", "default", "predict", "200"] >= 1


@pytest.mark.parametrize("prefix", ["/v1", "/v1/models", "/v2", "/docs", "/v"])
def test_a_prefix_may_be_the_start_of_a_route(prefix, net):
    with TestClient(create_app(net.path, root_path=prefix, api_key="key")) as client:
        assert client.post("/v1/models/net:predict", json=BODY, headers=KEY).status_code == 200
        for path, status in (("/docs", 200), ("/v2/health/live", 200), ("/v2", 401)):
            assert client.get(path).status_code == status


def test_a_mounted_apps_links_have_the_prefix_and_then_the_mount(net):
    (parent := FastAPI()).mount("/ml", create_app(net.path, root_path="/kilns"))
    with TestClient(parent) as client:
        assert client.get("/ml/openapi.json").json()["servers"] == [{"url": "/kilns/ml"}]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        *(
            ("cors_origins", f"{PAGE},{origin}", f'"{origin}" is not an origin')
            for origin in (
                "localhost:3000",
                "https://a.org/page",
                "https://*.a.org",
                "null",
                "http://a:70000",
            )
        ),
        *(
            ("root_path", path, "it must be a path such as /models")
            for path in ("kilns", "https://a.org/kilns", "//a.org", "/a/../b", "/a?b", "/a'b")
        ),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value, message, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=f"^{name} is .*{re.escape(message)}"):
        create_app(tmp_path, **{name: value})
    monkeypatch.setenv(variable := f"HIGHWAY_{name.upper()}", value)
    with pytest.raises(InputError, match=f"^{variable} is "):
        create_app(tmp_path)
