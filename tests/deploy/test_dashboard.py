"""The dashboard's queries, run by a real Prometheus on real servers, give what was sent."""

import json
import re
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from highwaynet.bundle.format.store import read_bundle, write_bundle
from highwaynet.export import export
from highwaynet.model import train
from highwaynet.service.row_counts import MAX_COUNTED_CLASSES
from tests.support import zoo
from tests.support.clients import REJECT, scrape, wait_for_turns
from tests.support.processes import Server, eventually, highway_after, serving
from tests.support.prometheus import promtool_test, running_prometheus
from tests.support.tools import ROOT

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
UNKNOWN_MODEL = ("/v1/models/unknown:predict", "/v2/models/unknown/infer")
WITH_A_FAILING_ROW = highway_after(f"""
from highwaynet.bundle.runtime.engine import Engine
from highwaynet.core.errors import OutOfMemory
run = Engine.run
def run_or_fail(self, batch, outputs):
    if batch.array.flat[0] == {REJECT[0]}:
        raise OutOfMemory("no memory is left")
    return run(self, batch, outputs)
Engine.run = run_or_fail
""")


def substitute(text, variables):
    """As in Grafana, an unknown name such as `$1` is left alone."""
    return re.sub(r"\$(\w+)", lambda name: variables.get(name[1], name[0]), text)


@dataclass
class Side:
    """One version on one server, the traffic to send it, and what came of the last sending."""

    server: Server
    model: str
    version: int
    role: str
    rows: np.ndarray
    batches: int
    wrong: int = 0
    failing: int = 0
    statuses: list = field(default_factory=list)
    predictions: list = field(default_factory=list)

    def send(self):
        """Sends each batch by both protocols, and then the requests that are to fail."""
        path = f"models/{self.model}"
        if self.role == "other":
            path += f"/versions/{self.version}"
        predict = f"/v1/{path}:predict"
        replies = []
        self.predictions = []
        for batch in np.array_split(self.rows, self.batches):
            tensor = {"name": "input", "datatype": "FP32", "shape": batch.shape}
            tensor["data"] = batch.tolist()
            replies.append(self.server.post(f"/v2/{path}/infer", json={"inputs": [tensor]}))
            replies.append(self.server.predict(batch, predict))
            assert replies[-1].json()["version"] == str(self.version)
            self.predictions += 2 * replies[-1].json()["predictions"]
        for _ in range(self.wrong):
            replies.append(self.server.predict([[1]], predict))
        for _ in range(self.failing):
            replies.append(self.server.predict(np.full_like(self.rows[:1], REJECT[0]), predict))
        self.statuses = [reply.status_code for reply in replies]
        assert self.statuses == [200] * 2 * self.batches + [400] * self.wrong + [503] * self.failing

    def mean(self, key):
        return np.mean([prediction[key] for prediction in self.predictions], 0)

    def class_shares(self):
        counts = Counter()
        for prediction in self.predictions:
            if prediction["index"] < MAX_COUNTED_CLASSES:
                counts[prediction["label"]] += 1
            else:
                counts["(the rest)"] += 1
        return {label: count / counts.total() for label, count in counts.items()}


def instance_of(server):
    return server.url.removeprefix("http://")


def samples_of(server):
    families = text_string_to_metric_families(server.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


class Dashboard:
    """Sends the traffic between two scrapes of each server, and reads panels over that time.

    A window from one scrape to another leaves `rate` nothing to extrapolate.
    """

    def __init__(self, prometheus, folders, sides):
        self.prometheus = prometheus
        self.folders = folders
        self.sides = sides
        # Its series starts at its first count, which `rate` cannot see. A version's start at 0.
        self._ask_for_unknown_model()
        self._before = {server: samples_of(server) for server in folders}
        self._starts = self._next_scrapes()
        self._next_scrapes()  # So that one server's window holds the other's traffic too.
        self._send()
        self._next_scrapes()
        self._ends = self._next_scrapes()
        self._after = {server: samples_of(server) for server in folders}

    def _send(self):
        for side in self.sides:
            side.send()
        self._ask_for_unknown_model()

    def _ask_for_unknown_model(self):
        for server in self.folders:
            for path in UNKNOWN_MODEL:
                assert server.post(path).status_code == 404
            wait_for_turns(server)

    def _next_scrapes(self):
        """Returns the time of a scrape of each server that began after this call."""
        now = time.time()

        def scraped(server):
            query = f'up{{instance="{instance_of(server)}"}}[1m]'
            for series in self.prometheus.api("query", {"query": query})["result"]:
                for seconds, is_up in series["values"]:
                    if seconds > now and is_up == "1":
                        return seconds
            return None

        return {server: eventually(lambda one=server: scraped(one)) for server in self.folders}

    def seconds(self, server):
        # Prometheus 3 leaves out a sample at the very start of a window.
        return self._ends[server] - self._starts[server] + 0.001

    def series(self, target, server, model, by):
        """Returns the labels and the value of each series of a query."""
        window = f"{round(self.seconds(server) * 1000)}ms"
        variables = {"model": model, "by": by, "__rate_interval": window, "__range": window}
        query = substitute(target["expr"], variables)
        end = self._ends[server]
        if target.get("instant"):
            result = self.prometheus.api("query", {"query": query, "time": end})["result"]
            return [(series["metric"], float(series["value"][1])) for series in result]
        parameters = {"query": query, "start": end, "end": end, "step": 1}
        result = self.prometheus.api("query_range", parameters)["result"]
        return [(series["metric"], float(series["values"][0][1])) for series in result]

    def read(self, title, server, model, by="role"):
        """Returns what a panel draws, by legend, or for a table by row and column."""
        panel = PANELS[title]
        drawn = {}
        for target in panel["targets"]:
            legend = substitute(target.get("legendFormat", ""), {"by": by})
            for labels, value in self.series(target, server, model, by):
                name = fill_in(legend, labels)
                if panel["type"] == "table":
                    [matrix] = panel["transformations"]
                    fields = matrix["options"]
                    name = (labels[fields["rowField"]], labels[fields["columnField"]])
                assert name not in drawn
                # A graph leaves a gap for NaN, but a table or a number would show it.
                if panel["type"] != "timeseries" or not np.isnan(value):
                    drawn[name] = value
        return drawn

    def quantile(self, side, histogram, share):
        """Estimates a quantile from what the server's own buckets gained."""
        gained = Counter()
        for sign, samples in ((-1, self._before), (1, self._after)):
            for sample in samples[side.server]:
                owner = (sample.labels.get("model"), sample.labels.get("role"))
                if sample.name == f"{histogram}_bucket" and owner == (side.model, side.role):
                    gained[float(sample.labels["le"])] += sign * sample.value
        bounds = [0, *sorted(gained)]
        counts = [gained[bound] for bound in bounds]
        return np.interp(share * counts[-1], counts, bounds)


def fill_in(legend, labels):
    return re.sub(r"{{(\w+)}}", lambda name: labels.get(name[1], ""), legend).strip()


def wide_bundle(folder):
    """Returns a model with too many classes to count, and no statistics of real rows."""
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer(), classes=2 * MAX_COUNTED_CLASSES))
    exported = export(module, out=folder / "wide", data=zoo.rows_for((zoo.FEATURES,)))
    bundle = read_bundle(exported.path)
    layers = [layer.model_copy(update={"mean_gate": None}) for layer in bundle.manifest.layers]
    manifest = bundle.manifest.model_copy(update={"usual_input": None, "layers": tuple(layers)})
    return replace(bundle, manifest=manifest)


@pytest.fixture(scope="module")
def dashboard(digits, tmp_path_factory):
    """One server has both versions of `pinned`. Each of two has its own version of `split`."""
    folder = tmp_path_factory.mktemp("dashboard")
    trained = train(digits.training, out=folder / "m.safetensors", depth=3, width=8, epochs=3)
    weaker = export(trained.path, out=folder / "weaker").path
    old = folder / "old"
    new = folder / "new"
    digits.copy_to(old / "pinned/1")
    shutil.copytree(weaker, old / "pinned/2")
    (old / "pinned/pinned.txt").write_text("1")
    digits.copy_to(old / "split/1")
    shutil.copytree(weaker, new / "split/2")
    for models in (old, new):
        broken = digits.copy_to(models / "split/3")
        (broken / "model.onnx").write_text("half a copy")
    wide = wide_bundle(folder)
    write_bundle(old / "wide", wide)  # This version gets no traffic.
    write_bundle(old / "wide", wide)

    x = digits.x
    partly_inverted = np.concatenate([x[:90], 255 - x[90:120]])
    settings = {"command": WITH_A_FAILING_ROW}
    with serving(old, **settings) as first, serving(new, **settings) as second:
        for server, models in ((first, old), (second, new)):
            (models / "split/pinned.txt").write_text("9")
            eventually(lambda one=server: scrape(one)["highway_pin_failed", "split"])
        predictions = second.predict(x[:90], "/v1/models/split:predict").json()["predictions"]
        usual = x[:90][[not prediction["unusual"] for prediction in predictions]]
        # Each side has an odd number of requests, so that no median falls between two buckets.
        sides = [
            Side(first, "pinned", 1, "default", x[:200], batches=8, wrong=1),
            Side(first, "pinned", 2, "other", partly_inverted, batches=3, wrong=2, failing=3),
            Side(first, "split", 1, "default", partly_inverted[50:], batches=5, failing=1),
            Side(second, "split", 2, "default", usual, batches=2, wrong=3),
            Side(first, "wide", 2, "default", zoo.rows_for((zoo.FEATURES,)), batches=4, wrong=1),
        ]
        targets = [
            {"targets": [instance_of(first)], "labels": {"revision": "old"}},
            {"targets": [instance_of(second)], "labels": {"revision": "new"}},
        ]
        job = {"job_name": "highway", "scrape_interval": "1s", "static_configs": targets}
        with running_prometheus({"scrape_configs": [job]}, folder) as prometheus:
            yield Dashboard(prometheus, {first: old, second: new}, sides)


def traffic(dashboard, side, name):
    return {name: len(side.statuses) / dashboard.seconds(side.server)}


def client_errors(dashboard, side, name):
    return {name: side.wrong / len(side.statuses)}


def server_errors(dashboard, side, name):
    return {name: side.failing / len(side.statuses)}


def latency(dashboard, side, name):
    return {
        f"{name} p50": dashboard.quantile(side, "highway_request_seconds", 0.5),
        f"{name} p99": dashboard.quantile(side, "highway_request_seconds", 0.99),
    }


def queue_wait(dashboard, side, name):
    return {f"{name} p99": dashboard.quantile(side, "highway_queue_seconds", 0.99)}


def batch_size(dashboard, side, name):
    return {name: len(side.rows) / side.batches}


def class_table(dashboard, side, name):
    return {(label, name): share for label, share in side.class_shares().items()}


def class_lines(dashboard, side, name):
    return {f"{label}: {name}": share for label, share in side.class_shares().items()}


def mean_confidence(dashboard, side, name):
    return {name: side.mean("confidence")}


def low_confidence(dashboard, side, name):
    return {name: np.mean([prediction["confidence"] <= 0.9 for prediction in side.predictions])}


def unusual_rows(dashboard, side, name):
    if "unusual" not in side.predictions[0]:
        return {}
    return {name: side.mean("unusual")}


COMPARED = {
    "Traffic": traffic,
    "4xx replies": client_errors,
    "5xx replies": server_errors,
    "Latency": latency,
    "Queue wait": queue_wait,
    "Batch size": batch_size,
    "Classes over the time range": class_table,
    "Classes": class_lines,
    "Mean confidence": mean_confidence,
    "Low confidence": low_confidence,
    "Unusual rows": unusual_rows,
}
"""What each panel that compares should draw for one side, by legend."""
OTHERS = {
    "Default version",
    "Refused versions",
    "Pins not followed",
    "Gates against the export",
    "Prediction log",
}
"""The panels that have tests of their own."""
COMPARISONS = [("pinned", "role"), ("split", "revision"), ("split", "instance"), ("wide", "role")]


def name_of(dashboard, side, by):
    revision = dashboard.folders[side.server].name
    return {"role": side.role, "revision": revision, "instance": instance_of(side.server)}[by]


def sides_of(dashboard, model):
    return [side for side in dashboard.sides if side.model == model]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "by"), COMPARISONS)
@pytest.mark.parametrize("title", COMPARED)
def test_a_panel_shows_each_side_as_it_answered(dashboard, title, model, by):
    sides = sides_of(dashboard, model)
    expected = [COMPARED[title](dashboard, side, name_of(dashboard, side, by)) for side in sides]
    legends = set().union(*expected)
    # The window's extra millisecond counts for more within one bucket.
    tolerance = 0.02 if title in ("Latency", "Queue wait") else 0.001
    for side, values in zip(sides, expected, strict=True):
        drawn = dashboard.read(title, side.server, model, by)
        assert {key: drawn.get(key) for key in values} == pytest.approx(values, rel=tolerance)
        others = {key for key in drawn.keys() - legends if "no version" not in key}
        if title.startswith(("Classes", "Traffic")):  # These draw an idle class or role as 0.
            others = {key for key in others if drawn[key]}
        assert not others


@pytest.mark.slow
def test_the_traffic_tells_the_sides_apart(dashboard):
    """Otherwise a query that mixed them up would pass."""
    for title in COMPARED.keys() - {"Latency", "Queue wait"}:
        for model in ("pinned", "split"):
            one, other = (COMPARED[title](dashboard, s, "") for s in sides_of(dashboard, model))
            assert one != pytest.approx(other, rel=0.01), (title, model)
    [wide] = sides_of(dashboard, "wide")
    assert 0 < wide.class_shares()["(the rest)"] < 1
    assert 0 < low_confidence(dashboard, dashboard.sides[0], "")[""] < 1


@pytest.mark.slow
def test_requests_that_reached_no_version_have_their_own_line(dashboard):
    for server, folder in dashboard.folders.items():
        drawn = dashboard.read("Traffic", server, "split", "revision")
        assert drawn.keys() == {"old", "new", "old 404, no version", "new 404, no version"}
        requests = drawn[f"{folder.name} 404, no version"] * dashboard.seconds(server)
        assert requests == pytest.approx(len(UNKNOWN_MODEL), rel=0.001)


@pytest.mark.slow
def test_the_replicas_show_their_versions_and_faults(dashboard):
    first, second = dashboard.folders
    versions = {instance_of(first): 1, instance_of(second): 2}
    assert dashboard.read("Default version", first, "split") == versions
    assert dashboard.read("Default version", first, "pinned") == {instance_of(first): 1}
    assert dashboard.read("Refused versions", first, "pinned") == {"": 0}
    assert dashboard.read("Refused versions", first, "split") == {"": 1}
    assert dashboard.read("Pins not followed", first, "pinned") == {"": 0}
    assert dashboard.read("Pins not followed", first, "split") == {"": 2}


def gate_shifts(dashboard, side, name):
    bundle = read_bundle(dashboard.folders[side.server] / side.model / str(side.version))
    shifts = side.mean("gate_means") - [layer.mean_gate for layer in bundle.manifest.layers]
    return {f"layer {index} {name}".strip(): shift for index, shift in enumerate(shifts)}


@pytest.mark.slow
def test_each_default_versions_gates_are_set_against_its_own_export(dashboard):
    title = "Gates against the export"
    default, _ = sides_of(dashboard, "pinned")
    expected = gate_shifts(dashboard, default, "")
    assert dashboard.read(title, default.server, "pinned") == pytest.approx(expected, abs=1e-5)
    old, new = sides_of(dashboard, "split")
    expected = gate_shifts(dashboard, old, "old") | gate_shifts(dashboard, new, "new")
    drawn = dashboard.read(title, old.server, "split", "revision")
    assert drawn == pytest.approx(expected, abs=1e-5)
    assert dashboard.read(title, old.server, "wide") == {}


@pytest.mark.slow
def test_the_model_variable_lists_the_served_models(dashboard):
    query = VARIABLES["model"]["query"]
    metric, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
    listed = dashboard.prometheus.api(f"label/{label}/values", {"match[]": metric})
    assert set(listed) == {side.model for side in dashboard.sides}


def check_with_promtool(title, series, expected, folder):
    [target] = PANELS[title]["targets"]
    query = substitute(target["expr"], {"model": "m", "by": "role", "__rate_interval": "4m"})
    result = promtool_test(series, f"round({query}, 1 / 1024)", expected, folder)
    assert result.returncode == 0, result.stdout


def test_replicas_gates_are_weighted_by_their_rows_unless_they_have_no_export(tmp_path):
    series = {
        'highway_gate_mean_count{model="m", layer="0", instance="busy"}': "0+180x60",
        'highway_gate_mean_sum{model="m", layer="0", instance="busy"}': "0+90x60",
        'highway_gate_mean_at_export{model="m", layer="0", instance="busy"}': "0.25+0x60",
        'highway_gate_mean_count{model="m", layer="0", instance="quiet"}': "0+60x60",
        'highway_gate_mean_sum{model="m", layer="0", instance="quiet"}': "0+30x60",
        'highway_gate_mean_at_export{model="m", layer="0", instance="quiet"}': "0.75+0x60",
        'highway_gate_mean_count{model="m", layer="0", instance="no rows"}': "0+600x60",
        'highway_gate_mean_sum{model="m", layer="0", instance="no rows"}': "0+600x60",
    }
    shift = (180 * (0.5 - 0.25) + 60 * (0.5 - 0.75)) / (180 + 60)
    check_with_promtool("Gates against the export", series, {'{layer="0"}': shift}, tmp_path)


def test_rows_of_a_version_that_cannot_tell_do_not_thin_the_unusual_share(tmp_path):
    series = {
        'highway_predictions_total{model="m", role="other", unusual="true"}': "0+60x60",
        'highway_predictions_total{model="m", role="other", unusual="false"}': "0+180x60",
        'highway_predictions_total{model="m", role="other"}': "0+600x60",
    }
    check_with_promtool("Unusual rows", series, {'{role="other"}': 60 / (60 + 180)}, tmp_path)


def test_the_prediction_logs_drops_are_added_over_replicas(tmp_path):
    series = {
        'highway_prediction_log_rows_total{outcome="written", instance="a"}': "0+600x60",
        'highway_prediction_log_rows_total{outcome="dropped", instance="a"}': "0+60x60",
        'highway_prediction_log_rows_total{outcome="dropped", instance="b"}': "0+120x60",
    }
    expected = {'{outcome="written"}': 10, '{outcome="dropped"}': 3}
    check_with_promtool("Prediction log", series, expected, tmp_path)


def test_every_panel_and_comparison_is_tested():
    titles = [panel["title"] for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    assert sorted(titles) == sorted([*COMPARED, *OTHERS])
    assert VARIABLES.keys() == {"datasource", "model", "by"}
    choices = VARIABLES["by"]["query"].split(",")
    assert choices == [option["value"] for option in VARIABLES["by"]["options"]]
    assert set(choices) == {by for _, by in COMPARISONS}


def test_it_imports_with_no_edit():
    """Every query goes to the data source that is chosen, and no panel hides another."""
    for user in (*PANELS.values(), VARIABLES["model"]):
        assert user["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
    ids = [panel["id"] for panel in DASHBOARD["panels"]]
    assert len(set(ids)) == len(ids)
    cells = Counter()
    for panel in DASHBOARD["panels"]:
        place = panel["gridPos"]
        assert place["x"] + place["w"] <= 24
        for x, y in np.ndindex(place["w"], place["h"]):
            cells[place["x"] + x, place["y"] + y] += 1
    assert max(cells.values()) == 1
