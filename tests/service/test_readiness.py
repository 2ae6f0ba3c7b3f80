"""Which models a server's readiness waits for."""

import shutil

import pytest

from tests.support.embedded import embedded
from tests.support.processes import eventually

READY = "/v2/health/ready"


@pytest.fixture
def models(net, tmp_path):
    """One model is good, and the other is refused."""
    net.copy_to(tmp_path / "models" / "good" / "1")
    (tmp_path / "models" / "secret" / "1").mkdir(parents=True)
    return tmp_path / "models"


def is_ready(server):
    return server.get(READY).status_code == 200


def test_a_model_that_was_refused_at_the_start_holds_readiness_until_it_is_mended(net, models):
    with embedded(models) as server:
        reply = server.get(READY)
        assert (reply.status_code, "1 model" in reply.text) == (503, True)
        assert "secret" not in reply.text
        assert "HIGHWAY_STRICT_READINESS=false model='secret'" in server.log
        assert server.get("/v2/health/live").status_code == 200
        assert server.get("/v2/models/good/ready").status_code == 200
        assert server.get("/v1/models/good").json()["ready"]
        net.copy_to(models / "secret" / "2")
        eventually(lambda: is_ready(server))


def test_a_deleted_model_holds_readiness_no_longer_even_if_it_comes_back(models):
    with embedded(models, unload_seconds=0) as server:
        assert not is_ready(server)
        shutil.rmtree(models / "secret")
        eventually(lambda: is_ready(server))
        (models / "secret" / "1").mkdir(parents=True)
        eventually(lambda: server.get("/v1/models/secret").json().get("refused"))
        assert is_ready(server)


@pytest.mark.parametrize(("away", "unload_seconds"), [("models", 0), ("models/secret", 3600)])
def test_a_model_that_is_away_for_a_while_still_holds_readiness(away, unload_seconds, models):
    with embedded(models, unload_seconds=unload_seconds, default_model="secret") as server:
        (models.parent / away).rename(models.parent / "away")
        eventually(lambda: not server.get("/v1/models/secret").json().get("refused"))
        assert not is_ready(server)


def test_a_loaded_model_with_no_default_holds_readiness(net, models):
    net.copy_to(models / "secret" / "2")
    (models / "secret" / "pinned.txt").write_text("")
    with embedded(models) as server:
        assert not is_ready(server)
    with embedded(models / "secret", strict_readiness=False) as server:
        assert not is_ready(server)


def test_without_strict_readiness_one_model_is_enough(models):
    with embedded(models, strict_readiness=False) as server:
        assert is_ready(server)
