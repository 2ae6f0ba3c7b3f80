"""Several workers under one supervisor."""

import os
import shutil
import signal

import psutil
import pytest

from tests.support.clients import FRESH, ROW, scrape
from tests.support.processes import eventually, running, serving, workers_of


def replace_a_worker(server, victim):
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: len(workers_of(server) - {victim}) == 2)


def predict_on_every_worker(server):
    """Returns the replies, of which each worker has given at least one."""
    replies, workers = [], workers_of(server)

    def reached_all():
        replies.append(server.post("/predict", json={"instances": [ROW]}, headers=FRESH))
        return workers <= {event["pid"] for event in server.events("request")}

    eventually(reached_all)
    return replies


@pytest.mark.slow
def test_workers_are_replaced_keep_the_default_model_and_leave_with_their_supervisor(net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with serving(tmp_path, workers=2) as server:
        net.copy_to(tmp_path / "another" / "1")
        eventually(lambda: len(server.events("loaded")) == 4)
        for victim in workers_of(server):
            replace_a_worker(server, victim)
        assert {reply.json().get("model") for reply in predict_on_every_worker(server)} == {"net"}
        orphans = [psutil.Process(pid) for pid in workers_of(server)]
        server.process.kill()
        eventually(
            lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in orphans)
        )


@pytest.mark.slow
def test_metrics_need_no_temporary_file_and_outlast_a_worker(net, tmp_path):
    """With no file there, a temporary folder that is full or is emptied cannot matter."""

    def counted():
        return scrape(server).get(("highway_requests_total", "net", "default", "predict", "200"))

    (temporary := tmp_path / "tmp").mkdir()
    with running("serve", net.path, workers=2, env={"TMPDIR": str(temporary)}) as server:
        sent = len(predict_on_every_worker(server))
        eventually(lambda: [counted() for _ in range(10)] == [sent] * 10)
        assert not [path for path in temporary.rglob("*") if path.is_file()]
        shutil.rmtree(temporary)
        replace_a_worker(server, workers_of(server).pop())
        sent += len(predict_on_every_worker(server))
        eventually(lambda: counted() == sent)
