"""The access log, and the API key."""

import json

from tests.support.clients import ROW, refusal
from tests.support.processes import eventually, serving


def test_logs_are_json_with_the_request_id_and_no_payload(net):
    with serving(net.path) as server:
        body = {"instances": [[314159, 2, 3, 4, 5, 6]]}
        mine = server.post("/predict", json=body, headers={"X-Request-ID": "mine-1"})
        assert mine.headers["x-request-id"] == "mine-1"
        body = {"instances": [["secret"] * 6]}
        made = server.post("/predict", json=body, headers={"X-Request-ID": 'a "b'})
        server.get("/x%0A%7B%22forged%22%7D?key=secret")
        eventually(lambda: len(server.events("request")) == 3)
        first, second, third = server.events("request")
        assert (first["request_id"], first["status"], first["path"]) == ("mine-1", 200, "/predict")
        assert (second["request_id"], second["status"]) == (made.headers["x-request-id"], 400)
        assert made.headers["x-request-id"] != 'a "b'
        assert third["path"] == '/x\n{"forged"}'
        assert all(json.loads(line)["time"] for line in server.log.splitlines())
        assert "secret" not in server.log
        assert "314159," not in server.log
        assert server.address[0] == "127.0.0.1"


def test_the_key_guards_all_but_health_and_the_static_pages(net):
    with serving(net.path, api_key="sésame\n") as server:
        document = server.get("/openapi.json")
        assert '"example"' not in document.text
        assert '"net"' not in document.text
        wrong_key = server.get("/openapi.json?model=net", headers={"X-API-Key": "wrong"})
        assert wrong_key.text == document.text
        with_key = server.get("/openapi.json", headers={"X-API-Key": "sésame".encode()})
        assert '"example"' in with_key.text
        assert with_key.headers["cache-control"] == "no-store"
        assert server.get("/openapi.json").text == document.text
        assert server.get("/docs").status_code == 200
        for path, operations in document.json()["paths"].items():
            for method in operations:
                reply = server.request(method, path.format(name="net", version=1))
                assert reply.status_code == (200 if path.startswith("/v2/health") else 401), path
        body = {"instances": [ROW]}
        for wrong in ("Bearer sesame", "Bearer", "Basic sésame", "sésame"):
            reply = server.post("/predict", json=body, headers={"Authorization": wrong.encode()})
            assert "API key" in refusal(reply, 401)
        for name, value in (("Authorization", "bearer sésame"), ("X-API-Key", "sésame")):
            assert server.post("/predict", json=body, headers={name: value.encode()}).is_success
        assert "same" not in server.log
