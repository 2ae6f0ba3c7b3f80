"""Following the served folder."""

import json
import os
import shutil
from collections import Counter

import numpy as np
import pytest

from tests.support import zoo
from tests.support.bundles import with_tf32_weights
from tests.support.clients import ROW, clients, refusal
from tests.support.embedded import embedded
from tests.support.processes import eventually, serving


def refused(server):
    return server.get("/v1/models/net").json()["refused"]


def versions(server, name="net"):
    return server.get(f"/v1/models/{name}").json().get("versions")


@pytest.mark.slow
def test_64_clients_get_their_own_answers_while_versions_come_and_go(net, other_net, tmp_path):
    rows = zoo.rows_for((6,), 64 * 20)
    expected, answered = {1: net.expected(rows)[1], 0: other_net.expected(rows)[1]}, Counter()
    bad_rows = [ROW[:5], [None] * 6, zoo.OVERFLOWING]
    net.copy_to(tmp_path / "net" / "1")

    def ask(number, turn, connection):
        index, is_bad = number * 20 + turn % 20, (number + turn) % 10 == 0
        row = bad_rows[number % 3] if is_bad else rows[index].tolist()
        connection.request("POST", "/predict", json.dumps({"instances": [row], "gates": "full"}))
        reply = json.load(response := connection.getresponse())
        assert response.status == (400 if is_bad else 200), reply
        if not is_bad:
            gates = expected[int(reply["version"]) % 2][index]
            assert np.abs(reply["predictions"][0]["gates"] - gates).max() < 2e-5
            answered[reply["version"]] += 1

    def wait_for_traffic(version):
        start = answered[version]
        eventually(lambda: answered[version] > start + 100)

    with serving(tmp_path) as server, clients(server, 64, ask):
        for version in (2, 3, 4):
            (net if version % 2 else other_net).copy_to(tmp_path / "net" / str(version))
            wait_for_traffic(str(version))
        assert versions(server) == ["4", "3"]
        for version in (4, 3, 2):
            shutil.rmtree(tmp_path / "net" / str(version))
            wait_for_traffic(str(version - 1))


def test_a_broken_version_is_reported_and_tried_again_when_it_changes(net, other_net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with embedded(tmp_path, keep_versions=1) as server:
        wrong = with_tf32_weights(net.path, tmp_path / "net")
        (half := tmp_path / "net" / "3").mkdir()
        shutil.copy(other_net.path / "manifest.json", half)
        eventually(lambda: "model.onnx" in refused(server).get("3", ""))
        assert "failed its probe" in refused(server)[wrong.name]
        assert str(tmp_path) not in str(refused(server))
        states = [entry["state"] for entry in server.post("/v2/repository/index").json()]
        assert states == ["READY", "UNAVAILABLE", "UNAVAILABLE"]
        assert 'highway_refused_versions{model="net"} 2.0' in server.get("/metrics").text
        assert server.predict([ROW]).json()["version"] == "1"
        assert server.get("/v2/models/net/versions/3/ready").status_code == 503

        shutil.copytree(other_net.path, half, dirs_exist_ok=True)
        eventually(lambda: versions(server) == ["3"])
        assert [event["version"] for event in server.events("refused")].count(wrong.name) == 1


def test_models_come_and_go_and_each_has_its_own_readiness(net, tmp_path):
    with embedded(tmp_path, unload_seconds=0) as server:
        assert server.get("/v2/health/live").status_code == 200
        assert server.get("/v2/health/ready").status_code == 503
        (tmp_path / "broken" / "1").mkdir(parents=True)
        net.copy_to(tmp_path / "2024" / "7")
        eventually(lambda: versions(server, "2024") and versions(server, "broken") == [])
        assert server.get("/v2/health/ready").status_code == 200
        assert server.get("/v2/models/2024/ready").json()["ready"]
        assert not server.get("/v2/models/broken/ready").json()["ready"]
        assert "failed to load" in refusal(server.predict([ROW], "/v1/models/broken:predict"), 503)
        assert "no default model" in refusal(server.predict([ROW]), 404)
        shutil.rmtree(tmp_path / "2024")
        eventually(lambda: server.get("/v1/models").json() == {"models": ["broken"]})
        assert server.get("/v2/health/ready").status_code == 503


def test_the_default_model_can_be_named(net, tmp_path):
    for name in "ab":
        net.copy_to(tmp_path / name / "1")
    with embedded(tmp_path, default_model="b") as server:
        assert server.predict([ROW]).json()["model"] == "b"


def warnings_of(server):
    return " ".join(server.get("/v1/models/net").json()["warnings"])


def test_a_link_to_a_broken_release_leaves_the_good_one_embedded(net, tmp_path):
    def link_to(release):
        (tmp_path / "new").symlink_to(tmp_path / release)
        return (tmp_path / "new").rename(tmp_path / "current")

    net.copy_to(tmp_path / "good" / "net" / "1")
    (net.copy_to(tmp_path / "broken" / "net" / "2") / "model.onnx").write_bytes(b"")
    net.copy_to(tmp_path / "fixed" / "net" / "3")
    with embedded(link_to("good"), unload_seconds=0) as server:
        link_to("broken")
        eventually(lambda: "2" in refused(server))
        assert "serving what was already loaded" in warnings_of(server)
        assert server.predict([ROW]).json()["version"] == "1"
        assert server.get("/v2/health/ready").status_code == 200
        link_to("fixed")
        eventually(lambda: versions(server) == ["3"])
        assert "already loaded" not in warnings_of(server)


@pytest.mark.parametrize(("away", "unload_seconds"), [("models", 0), ("models/net", 60)])
def test_a_folder_that_is_away_for_a_while_unloads_nothing(away, unload_seconds, net, tmp_path):
    for version in "12":
        net.copy_to(tmp_path / "models" / "net" / version)
    with embedded(tmp_path / "models", unload_seconds=unload_seconds) as server:
        (tmp_path / away).rename(tmp_path / "away")
        eventually(lambda: "already loaded" in warnings_of(server))
        assert server.predict([ROW]).json()["version"] == "2"
        (tmp_path / "away").rename(tmp_path / away)
        eventually(lambda: "already loaded" not in warnings_of(server))
        assert not server.events("unloaded")
        shutil.rmtree(tmp_path / "models" / "net" / "2")
        eventually(lambda: server.predict([ROW]).json()["version"] == "1")


def test_an_empty_folder_in_the_served_ones_place_unloads_nothing_until_filled(net, tmp_path):
    """That is what an unmounted volume leaves."""
    net.copy_to((served := tmp_path / "models") / "net" / "1")
    with embedded(served, unload_seconds=0) as server:
        served.rename(tmp_path / "away")
        (served / "other" / "1").mkdir(parents=True)
        (served / "other" / "1" / "manifest.json").write_text("{")
        eventually(lambda: server.events("refused"))
        assert "already loaded" in warnings_of(server)
        assert server.predict([ROW]).status_code == 200
        net.copy_to(served / "other" / "2")
        eventually(lambda: server.get("/v1/models").json() == {"models": ["other"]})


def test_folders_that_cannot_be_served_are_named(net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with embedded(tmp_path) as server:
        net.copy_to(tmp_path / "net" / "v4")
        net.copy_to(tmp_path / os.fsdecode(b"caf\xe9") / "1")
        eventually(lambda: server.get("/v1/models").json() == {"models": ["caf\\xe9", "net"]})
        index = {entry["name"]: entry for entry in server.post("/v2/repository/index").json()}
        assert "cannot name a model" in index["caf\\xe9"]["reason"]
        assert server.get("/metrics").status_code == 200
        eventually(lambda: '"v4" is not served' in warnings_of(server) and "v4" in server.log)
        assert server.predict([ROW]).json()["version"] == "1"
