"""`highway pin`, and the servers that follow it."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

from highwaynet.bundle import load
from highwaynet.inputs import InputError
from tests.support import zoo
from tests.support.bundles import with_tf32_weights
from tests.support.clients import FRESH, ROW, body_of, clients, scrape
from tests.support.embedded import embedded
from tests.support.processes import WITHOUT_TRAIN_EXTRA, eventually, highway, serving


@pytest.fixture
def model(net, other_net, tmp_path):
    """Odd versions are `net`, and even ones `other_net`."""
    for version, source in enumerate((net, other_net, net), 1):
        source.copy_to(tmp_path / "net" / str(version))
    return tmp_path / "net"


def pin(*arguments):
    result = highway("pin", *arguments, command=WITHOUT_TRAIN_EXTRA)
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_pin(model, content):
    """As a deployment tool would, with no check."""
    (model / ".pin").write_bytes(content)
    (model / ".pin").rename(model / "pinned.txt")


def versions_logged(server, message):
    return [event["version"] for event in server.events(message)]


def details(server):
    return server.get("/v1/models/net").json()


@pytest.mark.slow
def test_staging_promotion_and_rollback_under_load_lose_no_request(net, other_net, model):
    rows = zoo.rows_for((6,), 16)
    expected, answered = {1: net.expected(rows)[0], 0: other_net.expected(rows)[0]}, Counter()
    latest = {}

    def ask(number, turn, connection):
        # Every other client reconnects, so that both workers get some.
        headers = FRESH if number % 2 else {}
        connection.request("POST", "/predict", body_of(rows[number].tolist()), headers)
        reply = json.load(response := connection.getresponse())
        assert response.status == 200, reply
        right = expected[int(reply["version"]) % 2][number]
        assert np.abs(reply["predictions"][0]["probabilities"] - right).max() < 2e-5
        answered[reply["version"]] += 1
        latest[number] = reply["version"]

    def wait_for_both_workers(version, changes):
        eventually(lambda: versions_logged(server, "default version").count(version) == 2 * changes)
        start = answered[version]
        eventually(lambda: answered[version] > start + 200 and set(latest.values()) == {version})

    pin(model, 3)
    with serving(model.parent, workers=2, keep_versions=1) as server, clients(server, 16, ask):
        wait_for_both_workers("3", 1)
        other_net.copy_to(model / "4")
        eventually(lambda: versions_logged(server, "loaded").count("4") == 2)
        assert server.predict([ROW], "/v1/models/net/versions/4:predict").json()["version"] == "4"
        wait_for_both_workers("3", 1)
        assert set(answered) == {"3"}
        pin(model, 4)
        wait_for_both_workers("4", 1)
        pin(model, 3)
        wait_for_both_workers("3", 2)
        assert len({event["pid"] for event in server.events("request")}) == 2
        assert {event["status"] for event in server.events("request")} == {200}


def test_a_pinned_version_is_the_default_everywhere_and_outlasts_newer_ones(net, model):
    pin(model, 1)
    with embedded(model.parent) as server:
        for version in "45":
            net.copy_to(model / version)
        eventually(lambda: details(server)["versions"] == ["5", "4", "1"])
        tensor = {"name": "input", "datatype": "FP32", "shape": [1, 2, 3], "data": ROW}
        reply = server.post("/v2/models/net/infer", json={"inputs": [tensor]})
        assert reply.json()["model_version"] == "1"
        assert details(server)["version"] == details(server)["pinned"] == load(model).version == "1"

        reply = server.predict([ROW] * 7, "/v1/models/net/versions/5:predict")
        assert reply.json()["version"] == "5"
        metrics = scrape(server)
        assert metrics["highway_model_version", "net"] == 1
        assert metrics["highway_gate_mean_count", "0", "net"] == 1
        assert "* 1" in pin(model)

        pin(model, "--clear")
        eventually(lambda: details(server)["versions"] == ["5", "4"])
        assert (server.predict([ROW]).json()["version"], details(server)["pinned"]) == ("5", None)


def test_a_pin_that_cannot_be_followed_changes_nothing_until_it_can(net, model):
    write_pin(model, b"\xef\xbb\xbf2\r\n")
    with embedded(model.parent, keep_versions=1) as server:
        assert with_tf32_weights(net.path, model).name == "4"
        for content, reason in (
            (b"9", "9, is missing"),
            (b"4", "4, was refused"),
            (b"\xff v2", "not a version number"),
        ):
            write_pin(model, content)
            eventually(lambda: reason in " ".join(details(server)["warnings"]))  # noqa: B023
            assert server.predict([ROW]).json()["version"] == "2"
            assert server.get("/v2/health/ready").status_code == 200
            assert scrape(server)["highway_pin_failed", "net"] == 1
            assert str(model.parent) not in str(details(server))
        write_pin(model, b"9")
        net.copy_to(model / "9")
        eventually(lambda: server.predict([ROW]).json()["version"] == "9")
        assert scrape(server)["highway_pin_failed", "net"] == 0

        shutil.rmtree(model / "9")
        eventually(lambda: "9, is missing" in " ".join(details(server)["warnings"]))
        assert server.predict([ROW]).json()["version"] == "9"


def test_a_server_that_starts_on_a_broken_pin_promotes_no_staged_version(model):
    write_pin(model, b"2")
    (model / "2" / "model.onnx").write_bytes(b"")
    with embedded(model, keep_versions=1) as server:
        assert server.predict([ROW]).json()["version"] == "1"
    shutil.rmtree(model / "2")
    with pytest.raises(InputError, match="pinned to version 2, which is missing"):
        load(model)
    write_pin(model, b"")
    assert "not a version number" in (listing := pin(model)) and "  1  " in listing


@pytest.mark.slow
def test_the_command_refuses_a_version_that_would_not_serve(net, model):
    pin(model, 1)
    (model / "2" / "model.onnx").write_bytes(b"")
    wrong = with_tf32_weights(net.path, model).name
    for arguments, status, message in (
        ((model, 7), 2, "has no version"),
        ((model, 2), 2, "model.onnx"),
        ((model, wrong), 1, "failed its probe"),
        ((model.parent, 1), 2, "has no versions"),
    ):
        result = highway("pin", *arguments)
        assert (result.returncode, message in result.stderr) == (status, True), result.stderr
    assert (model / "pinned.txt").read_text() == "1\n"
