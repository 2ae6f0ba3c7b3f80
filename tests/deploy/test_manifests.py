"""The deployment files are valid, and name only the routes, ports, variables and metrics that the server has."""

import re
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from highwaynet.service.settings import Settings
from tests.conftest import FIXTURES
from tests.processes import environment, serving
from tests.tools import ROOT

DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


POD = read("kubernetes/deployment.yaml")["spec"]["template"]
[CONTAINER] = POD["spec"]["containers"]
COMPOSE = read("compose.yaml")["services"]["highway"]
IMAGE_VARIABLES = dict(re.findall(r"(HIGHWAY_\w+)=(\S+)", DOCKERFILE))


@pytest.fixture(scope="module")
def server():
    with serving(FIXTURES / "format-1/bundle") as server:
        yield server


def settings_from(variables):
    """An unknown name is an error here, though the server would pass over it."""
    return Settings(**{name.removeprefix("HIGHWAY_").lower(): value for name, value in variables.items()})


def test_the_files_pass_their_schemas():
    resources = read("kubernetes/kustomization.yaml")["resources"]
    assert {*resources, "kustomization.yaml"} == {path.name for path in (DEPLOY / "kubernetes").iterdir()}
    for name in resources:
        kubernetes_validate.validate(
            read(f"kubernetes/{name}"), kubernetes_validate.utils.latest_version(), strict=True
        )
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, DEPLOY / "compose.yaml"], check=True)


def test_the_pod_fits_the_server(server):
    settings = settings_from(IMAGE_VARIABLES | {one["name"]: one.get("value", "key") for one in CONTAINER["env"]})
    ports = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
    for probe, state in (("startupProbe", "live"), ("livenessProbe", "live"), ("readinessProbe", "ready")):
        assert ports[CONTAINER[probe]["httpGet"]["port"]] == settings.port
        assert server.get(CONTAINER[probe]["httpGet"]["path"]).json() == {state: True}
    assert POD["spec"]["terminationGracePeriodSeconds"] > settings.drain_seconds + 1 + settings.shutdown_timeout
    assert (settings.host, settings.device, POD["spec"]["enableServiceLinks"]) == ("0.0.0.0", "cuda", False)
    assert f"USER {POD['spec']['securityContext']['runAsUser']}\n" in DOCKERFILE
    assert {mount["mountPath"] for mount in CONTAINER["volumeMounts"]} == {"/tmp", "/models"}
    assert 'CMD ["serve", "/models"]' in DOCKERFILE
    annotations = POD["metadata"]["annotations"]
    assert int(annotations["prometheus.io/port"]) == settings.port
    assert "highway_requests_total" in server.get(annotations["prometheus.io/path"]).text

    service, budget = (read(f"kubernetes/{name}.yaml")["spec"] for name in ("service", "disruption-budget"))
    assert ports[service["ports"][0]["targetPort"]] == settings.port
    assert service["selector"] == budget["selector"]["matchLabels"] == POD["metadata"]["labels"]
    target = read("kubernetes/autoscaler.yaml")["spec"]["scaleTargetRef"]["name"]
    assert target == read("kubernetes/deployment.yaml")["metadata"]["name"]


def test_compose_prometheus_and_ray_fit_the_server(server):
    settings, [job] = (
        settings_from(IMAGE_VARIABLES | COMPOSE["environment"]),
        read("prometheus/prometheus.yml")["scrape_configs"],
    )
    assert COMPOSE["ports"][0].endswith(f":{settings.port}") and f"EXPOSE {settings.port}\n" in DOCKERFILE
    assert int(COMPOSE["stop_grace_period"].removesuffix("s")) > settings.drain_seconds + 1 + settings.shutdown_timeout
    assert job["static_configs"] == [{"targets": [f"highway:{settings.port}"]}]
    assert server.predict([[0, 0, 0, 0]]).status_code == 200
    exposed = set(re.findall(r"^highway_\w+", server.get(job["metrics_path"]).text, re.M))
    assert set() < set(re.findall(r"highway_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())) <= exposed
    [application] = read("ray.yaml")["applications"]
    assert Settings(**{name: value for name, value in application["args"].items() if name != "path"}).device == "cuda"


def test_the_images_health_check_follows_the_server(server, tmp_path):
    [module] = re.findall(r'HEALTHCHECK .*"-m", "(\S+)"\]', DOCKERFILE)

    def check(port):
        return subprocess.run(
            [sys.executable, "-m", module], env=environment(port=port), capture_output=True, text=True
        )

    assert check(server.address[1]).returncode == 0
    with serving(tmp_path) as empty:
        unready = check(empty.address[1])
    assert (unready.returncode, "no model is loaded" in unready.stderr) == (1, True)


def test_the_manual_lists_every_setting():
    listed = re.findall(r"^\| `HIGHWAY_(\w+)`", (ROOT / "docs/operations.md").read_text(), re.M)
    assert sorted(listed) == sorted(name.upper() for name in Settings.model_fields)
