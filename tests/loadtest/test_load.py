"""`highway load`, against real servers. Only what a stall must cause is asserted of time."""

import asyncio
import json
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
from torch import nn

from highwaynet.export import export
from highwaynet.inputs import InputError
from highwaynet.loadtest.options import LoadOptions
from highwaynet.loadtest.report import run_test
from highwaynet.loadtest.results import RunStats
from tests.support import zoo
from tests.support.processes import HIGHWAY, environment, eventually, highway, serving
from tests.support.samples import as_csv

BRIEFLY = ["--duration", 0.3, "--warmup", 0, "--concurrency", 4]


def load(server, *options):
    result = highway("load", server.url, "--json", *BRIEFLY, *options)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["passed"] else 1)
    return report


@pytest.mark.parametrize("protocol", ["predict", "v2", "v2-binary"])
@pytest.mark.slow
def test_check_passes_the_right_bundle_and_fails_another(protocol, server, net, other_net):
    options = ["--protocol", protocol, "--gates", "full", "--rows", 3, "--check"]
    report = load(server, *options, net.path)
    [run] = report["runs"]
    assert (report["passed"], run["errors"], run["wrong_answers"]) == (True, {}, 0)
    assert run["rows_per_second"] == pytest.approx(3 * run["requests"] / run["seconds"])
    assert 0 < run["latency_ms"]["p50"] <= run["latency_ms"]["p99.9"]
    [run] = load(server, *options, other_net.path)["runs"]
    assert run["wrong_answers"] == run["requests"] > 0


@pytest.mark.slow
def test_a_stall_shows_in_p99_at_a_fixed_rate(net):
    """At 200 a second, half a second's stall delays 100 requests, though only one is sent."""
    with serving(net.path) as server:
        options = "--rate 200 --duration 2 --warmup 0 --concurrency 1 --p99 100 --json"
        command = [*HIGHWAY, "load", server.url, *options.split()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as tool:
            eventually(lambda: len(server.events("request")) > 5)
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(0.5)
            server.process.send_signal(signal.SIGCONT)
            report = json.load(tool.stdout)
    [run] = report["runs"]
    assert (tool.returncode, run["requests"]) == (1, 400)
    assert run["latency_ms"]["p99"] > 400
    assert "over the target" in report["misses"][0]


@pytest.mark.slow
def test_the_key_the_data_and_errors_by_kind(net, tmp_path):
    np.savez(tmp_path / "d.npz", x=[[1.0] * 6, zoo.OVERFLOWING])
    with serving(net.path, api_key="k") as server:
        assert "pass --api-key" in highway("load", server.url).stderr
        options = ["--api-key", "k", "--data", tmp_path / "d.npz", "--rate", 100, "--duration", 0.2]
        report = load(server, *options)
        assert report["runs"][0]["errors"] == {"HTTP 400": 10}
        assert report["misses"] == ["10 of 20 requests failed"]
        assert load(server, *options, "--max-errors", 0.5)["passed"]


@pytest.mark.slow
def test_it_says_when_it_is_itself_the_bottleneck(server):
    [run] = load(server, "--rate", 1e6, "--duration", 0.1, "--timeout", 0.1)["runs"]
    assert "generator" in run["generator_bottleneck"]


@pytest.mark.slow
def test_a_sweep_reports_and_plots(server, tmp_path):
    options = ["--sweep", "--p99", 0.001, "--plot", tmp_path / "p.png"]
    result = highway("load", server.url, *BRIEFLY, *options)
    assert (result.returncode, "FAILED: no rate" in result.stdout) == (1, True)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("knee", [60, 430, 1100])
def test_a_sweep_closes_in_on_the_knee(knee):
    async def measure(rate):
        stats = RunStats()
        stats.answered = round(rate or 1000)
        stats.latency.add(0.001 if rate and rate <= knee else 1)
        return stats.result(rate=rate, connections=1, rows=1, seconds=1, cpu_seconds=0)

    report = asyncio.run(run_test(measure, LoadOptions(sweep=True, p99=10)))
    assert knee - 25 <= report.highest_rate <= knee
    assert not report.misses


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency": 0}, "--concurrency is 0; it must be from 1 to 10000"),
        ({"max_errors": float("nan")}, "--max-errors is nan"),
        ({"sweep": True}, "pass --p99 MS"),
        ({"sweep": True, "p99": 5, "rate": 10}, "no --rate"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        LoadOptions(**options)


def test_a_server_that_is_not_there_is_a_message():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = highway("load", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (result.returncode, result.stderr.startswith("error: cannot reach")) == (2, True)


@pytest.mark.parametrize("shape", [None, "4x4"])
@pytest.mark.slow
def test_a_model_whose_table_had_no_label_can_be_loaded(shape, tmp_path):
    rows = np.arange(64).reshape(4, 16).tolist()
    (tmp_path / "rows.csv").write_text(as_csv(rows, list("abcdefghijklmnop")))
    module = zoo.seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, zoo.WIDTH), zoo.Layer()))
    path = export(module, out=tmp_path / "m", data=tmp_path / "rows.csv", shape=shape).path
    with serving(path) as server:
        assert load(server, "--check", path)["passed"]
