"""Loads that fail for lack of memory, or for no known reason."""

import shutil
from collections import Counter

import pytest

from highwaynet.core.errors import OutOfMemory
from highwaynet.service import attempts
from highwaynet.service.loader import Loader
from tests.support.clients import ROW
from tests.support.embedded import embedded
from tests.support.processes import eventually
from tests.support.staged import add_staged


class Loads:
    """Counts the loads of each NAME/VERSION, and fails those in `errors`."""

    def __init__(self):
        self.errors = {}
        self.counts = Counter()


@pytest.fixture
def loads(monkeypatch):
    loads = Loads()
    real_load = Loader.load

    def load(loader, folder):
        name = f"{folder.model}/{folder.version}"
        error = loads.errors.get(name)
        loads.counts[name] += 1
        if error:
            raise error(f"try {loads.counts[name]} failed")
        return real_load(loader, folder)

    monkeypatch.setattr(Loader, "load", load)
    monkeypatch.setattr(attempts, "FIRST_RETRY_SECONDS", 0.01)
    return loads


def details(server):
    return server.get("/v1/models/net").json()


@pytest.mark.parametrize("error", [OutOfMemory, MemoryError])
def test_a_version_refused_for_memory_is_tried_again_and_logged_once(error, loads, net, tmp_path):
    for version in "12":
        net.copy_to(tmp_path / "net" / version)
    loads.errors["net/2"] = error
    with embedded(tmp_path) as server:
        eventually(lambda: loads.counts["net/2"] >= 4)
        assert server.predict([ROW]).json()["version"] == "1"
        assert list(details(server)["refused"]) == ["2"]
        loads.errors.clear()
        eventually(lambda: details(server)["version"] == "2")
        assert not details(server)["refused"]
        assert len(server.events("refused")) == 1


def test_the_wait_doubles_up_to_a_limit(loads, tmp_path):
    loads.errors["net/1"] = OutOfMemory
    folder = attempts.VersionFolder(tmp_path / "net" / "1", "net", "1")
    attempt = None
    waits = []
    for _ in range(15):
        attempt, _ = attempts.try_loading(Loader(None, None, None), folder, attempt)
        waits.append(attempt.retry_seconds)
    assert waits[:3] == [0.01, 0.02, 0.04]
    assert waits[-2:] == [attempts.MAX_RETRY_SECONDS] * 2


@pytest.mark.parametrize("unloaded", ["other", "other/2"])
def test_an_unload_ends_the_wait(unloaded, loads, net, tmp_path, monkeypatch):
    for version in ("net/1", "other/1", "other/2"):
        net.copy_to(tmp_path / version)
    loads.errors["net/1"] = OutOfMemory
    monkeypatch.setattr(attempts, "FIRST_RETRY_SECONDS", 3600)
    monkeypatch.setattr(attempts, "MAX_RETRY_SECONDS", 3600)
    with embedded(tmp_path, unload_seconds=0) as server:
        loads.errors.clear()
        monkeypatch.setattr(attempts, "FIRST_RETRY_SECONDS", 0.01)
        net.copy_to(tmp_path / "later" / "1")
        eventually(lambda: server.get("/v2/models/later/ready").status_code == 200)
        assert loads.counts["net/1"] == 1
        shutil.rmtree(tmp_path / unloaded)
        eventually(lambda: details(server)["ready"])


def test_other_versions_make_room_for_the_default(loads, net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    add_staged(net.path, tmp_path / "net")
    loads.errors["net/3"] = OutOfMemory
    with embedded(tmp_path) as server:
        assert details(server)["versions"] == ["2", "1"]
        net.copy_to(tmp_path / "net" / "3")
        eventually(lambda: details(server)["versions"] == ["1"])
        loads.errors.clear()
        eventually(lambda: details(server)["versions"] == ["3", "2"])
        assert details(server)["version"] == "3"


def test_an_unforeseen_error_refuses_one_version_once(loads, net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    loads.errors["net/2"] = KeyError
    with embedded(tmp_path) as server:
        net.copy_to(tmp_path / "net" / "2")
        assert "KeyError" in eventually(lambda: details(server)["refused"])["2"]
        net.copy_to(tmp_path / "other" / "1")
        eventually(lambda: server.get("/v2/models/other/ready").status_code == 200)
        assert loads.counts["net/2"] == 1
