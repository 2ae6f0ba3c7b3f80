"""`highway pin`, and the servers that follow it."""

import json
import shutil
import threading
from collections import Counter

import numpy as np
import pytest

from highwaynet.bundle import load
from highwaynet.core.errors import CheckError
from highwaynet.inputs import InputError
from highwaynet.service.loader import Loader
from tests.support import zoo
from tests.support.bundles import with_tf32_weights
from tests.support.clients import FRESH, ROW, body_of, clients, refusal, scrape
from tests.support.embedded import embedded
from tests.support.processes import WITHOUT_TRAIN_EXTRA, eventually, highway, serving
from tests.support.staged import REASON, add_staged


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

        assert "the default is version 5" in pin(model, "--clear")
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


def pin_a_refused_version(model):
    write_pin(model, b"2")
    (model / "2" / "model.onnx").write_bytes(b"")


BROKEN_PINS = {
    "not a version number": lambda model: write_pin(model, b""),
    "cannot be read": lambda model: (model / "pinned.txt").mkdir(),
    "a link to nothing": lambda model: (model / "pinned.txt").symlink_to("gone"),
    "is missing": lambda model: write_pin(model, b"9"),
    "was refused": pin_a_refused_version,
}


@pytest.mark.parametrize("cause", BROKEN_PINS)
def test_a_server_that_starts_on_a_broken_pin_promotes_nothing(cause, net, model):
    BROKEN_PINS[cause](model)
    net.copy_to(model.parent / "other" / "1")
    with pytest.raises(InputError):
        load(model)
    with embedded(model.parent, keep_versions=1, default_model="net") as server:
        reason = refusal(server.predict([ROW]), 503)
        assert cause in reason and str(model.parent) not in reason
        assert cause in details(server)["warnings"][0]
        assert scrape(server)["highway_pin_failed", "net"] == 1
        for served in ("other", "net/versions/3"):
            assert server.predict([ROW], f"/v1/models/{served}:predict").status_code == 200

        (model / "pinned.txt").rename(model / ".broken")
        eventually(lambda: server.predict([ROW]).json().get("version") == "3")


def test_a_pin_to_a_loaded_version_waits_for_no_load(net, model, monkeypatch):
    loading = threading.Event()
    released = threading.Event()
    real_load = Loader.load

    def slow_load(loader, folder):
        loading.set()
        released.wait()
        return real_load(loader, folder)

    with embedded(model.parent) as server:
        monkeypatch.setattr(Loader, "load", slow_load)
        try:
            net.copy_to(model / "4")
            eventually(loading.is_set)
            net.copy_to(model.parent / "another" / "1")
            for version in "23":
                write_pin(model, version.encode())
                eventually(lambda: server.predict([ROW]).json()["version"] == version)  # noqa: B023
            write_pin(model, b"1")
            eventually(lambda: details(server)["pinned"] == "1")
            assert server.predict([ROW]).json()["version"] == "3"
        finally:
            released.set()
        eventually(lambda: server.get("/v2/models/another/ready").status_code == 200)
        # The rollback went before the model that was already waiting.
        loads = [(event["model"], event["version"]) for event in server.events("loaded")]
        assert loads[2:5] == [("net", "4"), ("net", "1"), ("another", "1")]


def test_staged_versions_answer_on_their_own_routes_and_leave_the_default_loaded(net, model):
    with embedded(model.parent, keep_versions=1) as server:
        for _ in "45":
            add_staged(net.path, model)
        eventually(lambda: details(server)["versions"] == ["5", "3"])
        assert server.predict([ROW]).json()["version"] == load(model).version == "3"
        assert server.predict([ROW], "/v1/models/net/versions/5:predict").json()["version"] == "5"
        assert details(server)["staged"] == {"5": [REASON]}

        write_pin(model, b"4")
        eventually(lambda: details(server)["version"] == "4")
        (model / "pinned.txt").unlink()
        eventually(lambda: details(server)["version"] == "3")
        net.copy_to(model / "6")
        eventually(lambda: details(server)["version"] == "6")
        assert versions_logged(server, "default version") == ["3", "4", "3", "6"]


def test_a_server_starts_with_the_version_that_the_commands_take_or_they_refuse(net, model):
    add_staged(net.path, model)
    add_staged(net.path, model)
    with embedded(model, keep_versions=1) as server:
        assert details(server)["version"] == load(model).version == "3"
        assert versions_logged(server, "loaded") == ["3", "5"]
    with_tf32_weights(net.path, model)
    with embedded(model, keep_versions=1) as server:
        assert details(server)["version"] == "3"
    with pytest.raises(CheckError, match="failed its probe"):
        load(model)


def test_only_staged_versions_give_no_default_unless_one_is_served_itself(net, tmp_path):
    staged = add_staged(net.path, tmp_path / "net")
    with embedded(staged.parent) as server:
        assert "is staged" in refusal(server.predict([ROW]), 503)
    with embedded(staged) as server:
        assert server.predict([ROW]).status_code == 200
        assert not details(server)["warnings"]


@pytest.mark.slow
def test_the_command_says_what_is_staged_and_which_version_is_the_default(net, model):
    add_staged(net.path, model)
    with_tf32_weights(net.path, model)
    listing = pin(model)
    assert "* 3" in listing and f"staged: {REASON}" in listing
    write_pin(model, b"")
    listing = pin(model)
    assert "not a version number" in listing and "  1  " in listing and "*" not in listing
    cleared = pin(model, "--clear")
    assert "Version 5 does not load" in cleared and "the default is version 3" in cleared

    pin(model, 4)
    for version in "123":
        shutil.rmtree(model / version)
    result = highway("pin", model, "--clear")
    assert (result.returncode, "would have no default" in result.stderr) == (2, True)
    assert load(model).version == "4"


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
