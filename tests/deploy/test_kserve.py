"""The KServe files are valid, and the runtime serves what KServe's own downloader fetches."""

import json
import re
import shlex
import shutil
import stat

import kubernetes_validate
import numpy as np
import pytest
import yaml

from highwaynet.bundle.format.store import read_bundle, write_bundle
from highwaynet.bundle.format.versions import write_pin
from highwaynet.export import export
from tests.conftest import LABELS
from tests.deploy.kserve.installed import download, s3_server, schema_errors
from tests.deploy.test_manifests import (
    DEPLOY,
    DOCKERFILE,
    KEY,
    output,
    read,
    seconds_to_stop,
    settings_from,
)
from tests.support import zoo
from tests.support.processes import eventually, running
from tests.support.prometheus import running_prometheus
from tests.support.tools import ROOT

MANUAL = (ROOT / "docs/kserve.md").read_text()
RUNTIME = read("kserve/runtime.yaml")
STABLE = read("kserve/inference-service.yaml")
CANARY = read("kserve/canary.yaml")
[CONTAINER] = RUNTIME["spec"]["containers"]
NAME = STABLE["metadata"]["name"]
ROWS = zoo.rows_for((2, 3))[:5]

# What KServe, Knative and Kubernetes fix.
MOUNT = "/mnt/models"
PORT_NAME = "user-port"
REVISION_LABEL = "serving.knative.dev/revision"
GRACE_SECONDS = 30


def storage_uri(service):
    return service["spec"]["predictor"]["model"]["storageUri"]


def model_uri():
    """Returns the URI of the folder that holds the versions."""
    return re.sub(r"\d+/?$", "", storage_uri(STABLE))


def variables(key=None):
    """Returns the container's variables. The one from the optional secret needs a key."""
    found = {each["name"]: each.get("value", key) for each in CONTAINER["env"]}
    return {name: value for name, value in found.items() if value is not None}


def running_pod(service, mount, key=None):
    """Runs the runtime's container, with a folder as its mount, on loopback and on the CPU."""
    replaced = {MOUNT: mount, "{{.Name}}": service["metadata"]["name"]}
    arguments = [replaced.get(argument, argument) for argument in CONTAINER["args"]]
    local = {"HIGHWAY_HOST": "127.0.0.1", "HIGHWAY_PORT": "0", "HIGHWAY_DEVICE": "cpu"}
    return running(*arguments, env=variables(key) | local)


def probe_statuses(server):
    probes = ["startupProbe", "livenessProbe", "readinessProbe"]
    return [server.get(CONTAINER[probe]["httpGet"]["path"]).status_code for probe in probes]


def assert_serves(server, name, version, model):
    """Both protocols answer under that name and version, as the model itself does."""
    expected, _ = model.expected(ROWS)
    reply = server.predict(ROWS, f"/v1/models/{name}:predict").json()
    assert (reply["model"], reply["version"]) == (name, version)
    probabilities = [prediction["probabilities"] for prediction in reply["predictions"]]
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)

    tensor = {"name": "input", "datatype": "FP32", "shape": ROWS.shape, "data": ROWS.tolist()}
    reply = server.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()
    assert (reply["model_name"], reply["model_version"]) == (name, version)
    outputs = {each["name"]: each["data"] for each in reply["outputs"]}
    np.testing.assert_allclose(outputs["probabilities"], expected.ravel(), atol=1e-5)


def contents(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def buckets(tmp_path_factory):
    return tmp_path_factory.mktemp("buckets")


@pytest.fixture(scope="module")
def model_folder(buckets, net, other_net):
    """Version 2 is another network, which is staged and pinned. 3 to 12 are copies of 1."""
    folder = buckets / model_uri().removeprefix("s3://")
    data = zoo.rows_for((2, 3))
    first = export(net.module, out=folder, data=data, labels=LABELS, tag={"run": "first"})
    export(other_net.module, out=folder, data=data, labels=["a", "b", "c"], tag={"run": "second"})
    for _ in range(10):
        write_bundle(folder, read_bundle(first.path))
    write_pin(folder, "2")
    return folder


@pytest.fixture(scope="module")
def endpoint(buckets, model_folder):
    with s3_server(buckets) as url:
        yield url


@pytest.fixture
def mount(tmp_path):
    """An empty folder, as KServe gives each pod."""
    folder = tmp_path / MOUNT.removeprefix("/")
    folder.mkdir(parents=True)
    return folder


def test_the_runtime_fits_the_image_and_knative():
    settings = settings_from(variables(KEY))
    assert CONTAINER["name"] == "kserve-container"
    assert "command" not in CONTAINER  # The image's entry point is `highway`.
    [image] = read("kubernetes/kustomization.yaml")["images"]
    assert CONTAINER["image"] == f"{image['newName']}:{image['newTag']}"
    assert f"USER {CONTAINER['securityContext']['runAsUser']}\n" in DOCKERFILE
    wants_gpu = "nvidia.com/gpu" in CONTAINER["resources"]["limits"]
    assert wants_gpu == (settings.device == "cuda")
    assert seconds_to_stop(settings) < GRACE_SECONDS

    assert settings.host == "0.0.0.0"
    assert "HIGHWAY_PORT" in variables()  # A container's own variable overrides a service link.
    assert CONTAINER["ports"] == [{"containerPort": settings.port}]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert CONTAINER[probe]["httpGet"]["port"] == settings.port
    mounted = [each["name"] for each in CONTAINER["volumeMounts"]]
    assert mounted == [volume["name"] for volume in RUNTIME["spec"]["volumes"]]


def test_the_service_selects_the_runtime_and_an_account_with_the_manuals_secret():
    predictor = STABLE["spec"]["predictor"]
    wanted = predictor["model"]["modelFormat"] | {"autoSelect": True}
    assert wanted in RUNTIME["spec"]["supportedModelFormats"]
    assert "v1" in RUNTIME["spec"]["protocolVersions"]  # What a service that names none asks for.

    account = read("kserve/service-account.yaml")
    kubernetes_validate.validate(account, kubernetes_validate.utils.latest_version(), strict=True)
    assert predictor["serviceAccountName"] == account["metadata"]["name"]
    [secret] = account["secrets"]
    assert f"kubectl create secret generic {secret['name']} " in MANUAL


def test_the_canary_changes_only_the_version_and_its_share_in_a_mode_that_splits_traffic():
    canary = read("kserve/canary.yaml")
    assert canary["metadata"]["annotations"]["serving.kserve.io/deploymentMode"] == "Knative"
    assert 0 < canary["spec"]["predictor"].pop("canaryTrafficPercent") < 100
    assert storage_uri(canary) != storage_uri(STABLE)
    canary["spec"]["predictor"]["model"]["storageUri"] = storage_uri(STABLE)
    assert canary == STABLE


def test_the_manual_applies_every_file_and_no_other():
    applied = set(re.findall(r"-f deploy/kserve/([\w.-]+)", MANUAL))
    assert applied == {path.name for path in (DEPLOY / "kserve").iterdir()}


def test_the_pod_monitors_fit_the_pod_and_differ_only_in_its_secret():
    monitor = read("kserve/pod-monitor.yaml")
    assert monitor["spec"]["selector"] == {"matchLabels": RUNTIME["spec"]["labels"]}
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["port"] == PORT_NAME
    [secret] = [
        each["valueFrom"]["secretKeyRef"] for each in CONTAINER["env"] if "valueFrom" in each
    ]
    assert secret["optional"]
    endpoint["authorization"] = {"credentials": {"name": secret["name"], "key": secret["key"]}}
    assert read("kserve/pod-monitor-with-key.yaml") == monitor


def test_the_three_lines_that_bake_a_model_serve_it(model_folder, other_net, tmp_path):
    """The copy and the command are run here, with a temporary folder as the image's root."""
    manual = (ROOT / "docs/deploying.md").read_text()
    [dockerfile] = re.findall(r"```dockerfile\n(.*?)```", manual, re.S)
    [context] = re.findall(r"^docker build .*-f \S+ (\S+)$", manual, re.M)
    base, copy, command = dockerfile.splitlines()
    assert base == "FROM highwaynet"
    source, target = copy.removeprefix("COPY ").split()
    _, name, version = context.split("/")
    copied = shutil.copytree(model_folder / version / source, tmp_path / target.removeprefix("/"))
    arguments = json.loads(command.removeprefix("CMD "))
    arguments[arguments.index(target)] = copied
    with running(*arguments) as server:
        assert_serves(server, name, version, other_net)


@pytest.mark.slow
@pytest.mark.parametrize("resource", [RUNTIME, STABLE, CANARY], ids=["runtime", "stable", "canary"])
def test_it_passes_kserves_schema(resource):
    assert schema_errors(resource) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "right", "wrong", "message"),
    [
        ("canary", "canaryTrafficPercent:", "canaryTraficPercent:", "'canaryTraficPercent' was"),
        ("canary", "storageUri:", "storageURI:", "'storageURI' was unexpected"),
        ("canary", "Percent: 10", "Percent: 10%", "'10%' is not of type 'integer'"),
        ("canary", "modelFormat:", "# modelFormat:", "'modelFormat' is a required property"),
        ("canary", "annotations:", "annotation:", "'annotation' was unexpected"),
        ("runtime", "autoSelect: true", "autoSelect: 1", "1 is not of type 'boolean'"),
        ("runtime", "[v1, v2]", "v1", "'v1' is not of type 'array'"),
        ("runtime", "name: highwaynet }", "name: 1 }", "1 is not of type 'string'"),
        ("runtime", "readinessProbe:", "readynessProbe:", "'readynessProbe' was unexpected"),
        ("runtime", 'value: "2"', "value: 2", "2 is not of type 'string'"),
    ],
)
def test_a_misspelt_mistyped_or_missing_field_fails_the_schema(file, right, wrong, message):
    text = (DEPLOY / f"kserve/{file}.yaml").read_text()
    [error] = schema_errors(yaml.safe_load(text.replace(right, wrong)))
    assert message in error


@pytest.mark.slow
def test_the_manuals_patches_promote_and_roll_back():
    shares = {}
    for command, purpose in re.findall(r"^(kubectl patch .*?) +# (.*)$", MANUAL, re.M):
        _, _, kind, name, *options = shlex.split(command)
        assert (kind, name) == ("isvc", NAME)
        local = ["--local", "--kubeconfig=/dev/null", "-f", DEPLOY / "kserve/canary.yaml"]
        patched = json.loads(output("kubectl", "patch", *local, *options, "--output=json"))
        assert schema_errors(patched) == []
        assert storage_uri(patched) == storage_uri(CANARY)
        shares[purpose] = patched["spec"]["predictor"]["canaryTrafficPercent"]
    assert shares == {"promote": 100, "roll back": 0}


@pytest.mark.slow
def test_the_stable_version_is_downloaded_and_served(endpoint, model_folder, mount, net):
    download(storage_uri(STABLE), mount, endpoint)
    assert contents(mount) == contents(model_folder / "1")
    for path in mount.iterdir():  # The downloader and the server are different users.
        assert path.stat().st_mode & stat.S_IROTH
    with running_pod(STABLE, mount) as server:
        assert probe_statuses(server) == [200, 200, 200]
        assert_serves(server, NAME, "1", net)
        assert server.get(f"/v1/models/{NAME}").json()["tags"] == {"run": "first"}
        assert server.get("/v1/models/models").status_code == 404


@pytest.mark.slow
def test_the_canary_keeps_its_number_though_staged_and_its_probes_need_no_key(
    endpoint, model_folder, mount, other_net
):
    assert read_bundle(model_folder / "2").manifest.staged
    download(storage_uri(CANARY), mount, endpoint)
    with running_pod(CANARY, mount, KEY) as server:
        assert probe_statuses(server) == [200, 200, 200]
        assert server.get(f"/v2/models/{NAME}/ready").status_code == 401
        server.headers["Authorization"] = f"Bearer {KEY}"
        assert_serves(server, NAME, "2", other_net)
        assert server.get(f"/v1/models/{NAME}").json()["tags"] == {"run": "second"}


@pytest.mark.slow
def test_a_whole_model_is_downloaded_with_its_pin(endpoint, mount, other_net):
    download(model_uri(), mount, endpoint)
    with running_pod(STABLE, mount) as server:
        assert probe_statuses(server) == [200, 200, 200]
        assert_serves(server, NAME, "2", other_net)
        newest = server.predict(ROWS, f"/v1/models/{NAME}/versions/12:predict")
        assert newest.json()["version"] == "12"


@pytest.mark.slow
def test_a_uri_with_no_last_slash_fetches_later_versions_too(endpoint, model_folder, mount):
    """The manual warns of this."""
    download(storage_uri(STABLE).removesuffix("/"), mount, endpoint)
    assert contents(mount / "2") == contents(model_folder / "12")


@pytest.mark.slow
def test_a_mount_of_links_is_served(endpoint, model_folder, mount, other_net, tmp_path):
    """The downloader links to a volume's files, and a modelcar makes the mount itself a link."""
    linked = tmp_path / "linked"
    download(model_folder / "2", linked, endpoint)
    assert (linked / "manifest.json").is_symlink()
    mount.rmdir()
    mount.symlink_to(linked)
    with running_pod(CANARY, mount) as server:
        assert_serves(server, NAME, "2", other_net)


@pytest.mark.slow
def test_a_pod_with_no_model_is_live_but_not_ready(mount):
    with running_pod(STABLE, mount) as server:
        assert probe_statuses(server) == [200, 200, 503]


@pytest.mark.slow
def test_prometheus_labels_a_pod_with_its_revision(server, tmp_path):
    """The rules are rewritten as the operator does, and the target has a discovered pod's label."""
    [endpoint] = read("kserve/pod-monitor.yaml")["spec"]["podMetricsEndpoints"]
    revision = f"{NAME}-predictor-00002"
    label = "__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", REVISION_LABEL)
    target = {"targets": [server.url.removeprefix("http://")], "labels": {label: revision}}
    job = {
        "job_name": "kserve",
        "scrape_interval": "1s",
        "metrics_path": endpoint["path"],
        "static_configs": [target],
        "relabel_configs": [
            {"source_labels": rule["sourceLabels"], "target_label": rule["targetLabel"]}
            for rule in endpoint["relabelings"]
        ],
    }
    with running_prometheus({"scrape_configs": [job]}, tmp_path) as prometheus:
        [scraped] = eventually(
            lambda: [each for each in prometheus.targets().values() if each["health"] != "unknown"]
        )
    assert scraped["lastError"] == ""
    assert scraped["labels"]["revision"] == revision
