"""The alerts, run by promtool on what a real server counts."""

import re

import numpy as np
import pytest

from tests.support.clients import scrape
from tests.support.embedded import embedded
from tests.support.processes import eventually
from tests.support.prometheus import promtool_test
from tests.support.tools import ROOT

RULES = ROOT / "deploy/prometheus/alerts.yml"
COUNTERS = ("highway_unusual_rows_total", "highway_checked_rows_total")


def firing(series, folder):
    """Returns the alerts that fire after an hour of these series: promtool expects none."""
    result = promtool_test(series, 'ALERTS{alertstate="firing"}', {}, folder, [RULES])
    alerts = set(re.findall(r'alertname="(\w+)"', result.stdout))
    assert result.returncode == bool(alerts), result.stdout
    return alerts


@pytest.mark.slow
def test_the_alert_fires_on_corrupted_input_and_not_on_another_mix_of_classes(digits, tmp_path):
    x, y = digits.x, digits.y
    corrupted = {
        "inverted": 255 - x,
        "grey paper": np.maximum(x, 80),
        "shuffled": np.random.default_rng(0).permutation(x.reshape(-1, 64), axis=1),
        "a quarter inverted": np.concatenate([255 - x[:150], x[150:]]),
    }
    usual = {"clean": x, "too few rows to judge": 255 - x[:3]} | {
        f"only {digit}": x[y == digit] for digit in range(10)
    }

    with embedded(digits.path) as server:

        def counts():
            return np.array([scrape(server)[name, "digits"] for name in COUNTERS], int)

        def increase(rows):
            before = counts()
            assert server.predict(rows).status_code == 200
            eventually(lambda: counts()[1] == before[1] + len(rows))
            return counts() - before

        steps = {name: increase(rows) for name, rows in (usual | corrupted).items()}

    def alerts(name):
        """Half an hour of clean rows, and then those. The few rows come with no clean ones."""
        first = steps[name if "few" in name else "clean"]
        totals = np.cumsum([first] * 30 + [steps[name]] * 31, 0)
        columns = [" ".join(column) for column in totals.T.astype(str)]
        series = [f'{counter}{{model="digits"}}' for counter in COUNTERS]
        return firing(dict(zip(series, columns, strict=True)), tmp_path)

    for name in steps:
        assert alerts(name) == ({"UnusualInput"} if name in corrupted else set()), name


def test_a_canarys_unusual_rows_are_not_lost_among_another_revisions(tmp_path):
    steps = {"stable": (0, 1000), "canary": (50, 100)}
    series = {}
    for revision, counts in steps.items():
        for counter, step in zip(COUNTERS, counts, strict=True):
            series[f'{counter}{{model="m",revision="{revision}"}}'] = f"0+{step}x60"
    assert firing(series, tmp_path) == {"UnusualInput"}


def test_the_alerts_watch_only_metrics_that_the_server_has(net, tmp_path):
    watched = set(re.findall(r"highway_\w+", RULES.read_text()))
    assert watched
    with embedded(net.path, prediction_log=tmp_path / "log") as server:
        assert watched <= {name for name, *_ in scrape(server)}


def test_the_alert_for_a_pin_waits_for_a_copy_to_finish(net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    (tmp_path / "net" / "pinned.txt").write_text("2")
    with embedded(tmp_path / "net") as server:
        failed = scrape(server)["highway_pin_failed", "net"]
    series = 'highway_pin_failed{model="net"}'
    assert firing({series: f"0+0x50 {failed}+0x9"}, tmp_path) == {"PinNotFollowed"}
    assert firing({series: f"0+0x58 {failed}+0x1"}, tmp_path) == set()


def test_the_alert_for_the_prediction_log_fires_while_drops_go_on(tmp_path):
    def alerts(dropped):
        series = {
            'highway_prediction_log_rows_total{outcome="written"}': "0+1000x60",
            'highway_prediction_log_rows_total{outcome="dropped"}': dropped,
        }
        return firing(series, tmp_path)

    assert alerts("0+0x50 1+1x9") == {"PredictionLogDropping"}
    assert alerts("0+0x60") == set()
    assert alerts("0+0x58 1+1x1") == set()
    assert alerts("0+1x30 30+0x29") == set()


@pytest.mark.parametrize("roles", [["default"], ["other"], ["default", "other"]])
def test_overload_is_one_alert_for_a_model_whichever_versions_meet_it(roles, tmp_path):
    series = {
        f'highway_requests_total{{route="infer", model="m", role="{role}", status="503"}}': "0+1x60"
        for role in roles
    }
    query = 'count by (alertname, model) (ALERTS{alertstate="firing"})'
    expected = {'{alertname="Overloaded", model="m"}': 1}
    result = promtool_test(series, query, expected, tmp_path, [RULES])
    assert result.returncode == 0, result.stdout
