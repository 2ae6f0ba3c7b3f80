"""Two real Ray nodes on this machine: `make test-ray`, which gives them a network of their own."""

import contextlib
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import numpy as np
import psutil
import pytest
import yaml

from tests.conftest import FIXTURES
from tests.support.processes import eventually
from tests.support.tools import ROOT

pytestmark = pytest.mark.ray

HEAD, WORKER, URL = "10.77.0.1", "10.77.0.2", "http://127.0.0.1:8000"
BIN = Path(sys.executable).parent
ENV = os.environ | {
    "RAY_USAGE_STATS_ENABLED": "0",
    # The nodes share a port, so there is one proxy for both.
    "RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING": "0",
    "RAY_SERVE_PROXY_PREFER_LOCAL_AZ_ROUTING": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "PATH": f"{BIN}:{os.environ['PATH']}",
}
EXPECTED = json.loads((FIXTURES / "format-1/expected.json").read_text())
CLIENTS = 8


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*(root := psutil.Process(process.pid)).children(recursive=True), root]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HEAD, port)) == 0


@pytest.fixture
def worker():
    """The second node, once the shipped configuration is running on both, less its GPUs."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "Ray looks for outside addresses: use make test-ray"
    )
    for address in (HEAD, WORKER):
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

        def start(*command):
            stack.callback(kill, process := subprocess.Popen(command, env=ENV))
            return process

        node = ["ray", "start", "--block", "--num-cpus=1", "--object-store-memory=100000000"]
        start(
            *node,
            "--head",
            f"--node-ip-address={HEAD}",
            f"--temp-dir={folder}",
            "--include-dashboard=false",
        )
        eventually(lambda: listening(6379))
        second = start(*node, f"--address={HEAD}:6379", f"--node-ip-address={WORKER}")

        config = yaml.safe_load((ROOT / "deploy/ray.yaml").read_text()) | {
            "proxy_location": "HeadOnly"
        }
        [application] = config["applications"]
        application["args"] |= {"path": str(FIXTURES / "format-1/bundle"), "device": "cpu"}
        del application["deployments"][0]["ray_actor_options"]["num_gpus"]
        (file := Path(folder, "ray.yaml")).write_text(yaml.safe_dump(config))
        start("serve", "run", f"--address={HEAD}:6379", file)
        yield second


def ask(client, row):
    try:
        reply = client.post(
            f"{URL}/predict", json={"instances": [EXPECTED["rows"][row]], "gates": "full"}
        )
    except httpx2.TransportError as error:
        return type(error).__name__
    if reply.status_code == 200:
        np.testing.assert_allclose(
            reply.json()["predictions"][0]["gates"], np.array(EXPECTED["gates"])[:, row], atol=1e-5
        )
    return reply.status_code


def counts_by_replica(client):
    """Each scrape reaches one replica, which knows only of its own requests."""
    texts = (client.get(f"{URL}/metrics").text for _ in range(30))
    pattern = r'highway_requests_total.*"predict".*"200"} (\S+)'
    return set(map(float, re.findall(pattern, "\n".join(texts))))


def test_both_replicas_answer_and_service_outlives_the_worker_node(worker):
    with httpx2.Client(timeout=60, trust_env=False) as client, ThreadPoolExecutor(CLIENTS) as pool:
        eventually(lambda: ask(client, 0) == 200, 180)
        eventually(
            lambda: (
                set(pool.map(ask, [client] * 51, [0, 1] * 26)) == {200}
                and len(counts_by_replica(client)) == 2
            ),
            120,
        )
        assert (
            "must be an array"
            in client.post(f"{URL}/predict", json={"instances": []}).json()["error"]
        )

        outcomes, stop = [], threading.Event()

        def keep_asking(row):
            while not stop.is_set():
                outcomes.append(ask(client, row % 2))

        clients = [pool.submit(keep_asking, number) for number in range(CLIENTS)]
        try:
            eventually(lambda: len(outcomes) > 200)
            kill(worker)
            killed_at = len(outcomes)
            eventually(
                lambda: len(outcomes) > killed_at + 1000 and set(outcomes[-500:]) == {200}, 180
            )
        finally:
            stop.set()
        for one in clients:
            one.result()
        assert len(counts_by_replica(client)) == 1
    print(f"\nOf {len(outcomes)} requests: {dict(Counter(outcomes))}")
    assert len(outcomes) - outcomes.count(200) <= CLIENTS, "more than those in flight were lost"
