"""The deployment files are valid, and agree with the server and with each other."""

import re
import runpy
import subprocess
import sys
from unittest.mock import Mock

import kubernetes_validate
import pytest
import yaml

from highwaynet.inputs import InputError
from highwaynet.service.settings import Settings
from tests.support.embedded import embedded
from tests.support.processes import environment, eventually, serving
from tests.support.prometheus import running_prometheus
from tests.support.tools import ROOT, program

DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_VARIABLES = dict(re.findall(r"(HIGHWAY_\w+)=(\S+)", DOCKERFILE))
KEY = "s3cret"


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def output(name, *arguments, **settings):
    result = subprocess.run(
        [program(name), *arguments], env=environment(**settings), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    # Both kubectl and Compose warn on standard error.
    assert not result.stderr
    return result.stdout


def compose_config(**settings):
    # A developer's .env may hold a key.
    files = ["--file", DEPLOY / "compose.yaml", "--env-file", "/dev/null"]
    return yaml.safe_load(output("docker-compose", *files, "config", **settings))


@pytest.fixture(scope="module")
def resources():
    """What `kubectl apply -k` would send, by kind."""
    rendered = output("kubectl", "kustomize", DEPLOY / "kubernetes")
    return {resource["kind"]: resource for resource in yaml.safe_load_all(rendered)}


@pytest.fixture(scope="module")
def pod(resources):
    return resources["Deployment"]["spec"]["template"]


def settings_from(variables):
    """Returns the image's settings with these. An unknown name is an error, unlike in a server."""
    variables = IMAGE_VARIABLES | variables
    names = [name.removeprefix("HIGHWAY_").lower() for name in variables]
    return Settings(**dict(zip(names, variables.values(), strict=True)))


def seconds_to_stop(settings):
    return settings.drain_seconds + 1 + settings.shutdown_timeout


def test_kustomize_renders_every_file_and_needs_no_custom_resources(resources, pod):
    files = {path.name for path in (DEPLOY / "kubernetes").iterdir()} - {"kustomization.yaml"}
    assert len(resources) == len(files)
    version = kubernetes_validate.utils.latest_version()
    for resource in resources.values():  # A custom resource has no schema here, and so fails.
        kubernetes_validate.validate(resource, version, strict=True)
    [image] = read("kubernetes/kustomization.yaml")["images"]
    assert pod["spec"]["containers"][0]["image"] == f"{image['newName']}:{image['newTag']}"


def test_the_pod_fits_the_server(server, resources, pod):
    [container] = pod["spec"]["containers"]
    settings = settings_from({one["name"]: one.get("value", KEY) for one in container["env"]})
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe, state in (
        ("startupProbe", "live"),
        ("livenessProbe", "live"),
        ("readinessProbe", "ready"),
    ):
        assert ports[container[probe]["httpGet"]["port"]] == settings.port
        assert server.get(container[probe]["httpGet"]["path"]).json() == {state: True}
    assert pod["spec"]["terminationGracePeriodSeconds"] > seconds_to_stop(settings)
    assert settings.host == "0.0.0.0"
    # A Service named highway would otherwise set HIGHWAY_PORT.
    assert pod["spec"]["enableServiceLinks"] is False
    wants_gpu = "nvidia.com/gpu" in container["resources"]["limits"]
    assert wants_gpu == (settings.device == "cuda")
    assert f"USER {pod['spec']['securityContext']['runAsUser']}\n" in DOCKERFILE
    [served] = re.findall(r'CMD \["serve", "(.*)"\]', DOCKERFILE)
    assert served in {mount["mountPath"] for mount in container["volumeMounts"]}
    annotations = pod["metadata"]["annotations"]
    assert int(annotations["prometheus.io/port"]) == settings.port
    assert "highway_requests_total" in server.get(annotations["prometheus.io/path"]).text

    service, budget = resources["Service"]["spec"], resources["PodDisruptionBudget"]["spec"]
    assert ports[service["ports"][0]["targetPort"]] == settings.port
    assert service["selector"] == budget["selector"]["matchLabels"] == pod["metadata"]["labels"]


def gpu_bytes(settings):
    """What gpu.md says to allow for a model of MiniLM's size, through a release."""
    version = 2 * 92e6 + 6 * settings.max_run_bytes
    return settings.workers * (2**30 + (settings.keep_versions + 2) * version)


def test_each_manifest_fits_a_card_of_16_gb_through_a_release():
    [container] = read("kubernetes/deployment.yaml")["spec"]["template"]["spec"]["containers"]
    in_pod = {each["name"]: each.get("value") for each in container["env"]}
    in_compose = read("compose.yaml")["services"]["highway"]["environment"]
    needs = []
    for variables in (in_pod, in_compose):
        variables.pop("HIGHWAY_ALLOWED_HOSTS", None)  # Compose computes it.
        needs.append(gpu_bytes(settings_from(variables)))
    [ray] = read("ray.yaml")["applications"]
    del ray["args"]["path"]
    share = ray["deployments"][0]["ray_actor_options"]["num_gpus"]
    needs.append(gpu_bytes(Settings.read(**ray["args"])) / share)
    assert max(needs) < 15 * 2**30  # What a T4 has free.


def test_the_autoscaler_has_a_request_to_measure_against(resources, pod):
    autoscaler, deployment = resources["HorizontalPodAutoscaler"]["spec"], resources["Deployment"]
    assert autoscaler["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert "replicas" not in deployment["spec"]  # Or each apply would undo the scaling.
    [metric] = autoscaler["metrics"]
    for container in pod["spec"]["containers"]:
        assert metric["resource"]["name"] in container["resources"]["requests"]


def test_the_pod_monitors_fit_the_pod_and_differ_only_in_its_secret(pod):
    [container] = pod["spec"]["containers"]
    variables = {variable["name"]: variable for variable in container["env"]}
    secret = variables["HIGHWAY_API_KEY"]["valueFrom"]["secretKeyRef"]
    monitor = read("prometheus/pod-monitor.yaml")
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert monitor["spec"]["selector"] == {"matchLabels": pod["metadata"]["labels"]}
    assert endpoint == {
        "port": container["ports"][0]["name"],
        "path": pod["metadata"]["annotations"]["prometheus.io/path"],
    }
    assert secret["optional"]
    endpoint["authorization"] = {"credentials": {"name": secret["name"], "key": secret["key"]}}
    assert read("prometheus/pod-monitor-with-key.yaml") == monitor


@pytest.mark.parametrize("given", [{}, {"api_key": KEY}], ids=["no key", "key"])
def test_compose_fits_the_server_and_gives_prometheus_its_key(given):
    config = compose_config(**given)
    highway, scraper = config["services"]["highway"], config["services"]["prometheus"]
    settings = settings_from(highway["environment"])
    key = given.get("api_key")  # None leaves it unset.
    assert highway["environment"]["HIGHWAY_API_KEY"] == key
    assert highway["ports"][0]["target"] == settings.port
    assert f"EXPOSE {settings.port}\n" in DOCKERFILE
    assert int(highway["stop_grace_period"].removesuffix("s")) > seconds_to_stop(settings)

    [job] = read("prometheus/prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"highway:{settings.port}"]}]
    files = {
        one["target"]: config["configs"][one["source"]]["content"] for one in scraper["configs"]
    }
    assert files == {job["authorization"]["credentials_file"]: key or "none"}
    # A new key must recreate it.
    assert scraper["environment"]["HIGHWAY_API_KEY"] == key


@pytest.mark.parametrize(
    ("given", "others"),
    [
        ({}, set()),
        ({"allowed_hosts": "mine.example"}, {"mine.example"}),
        ({"api_key": KEY}, {"mine.example", "page.example"}),
        ({"api_key": KEY, "allowed_hosts": "mine.example"}, {"mine.example"}),
    ],
)
def test_compose_checks_hosts_as_a_local_server_does_and_lets_prometheus_in(given, others, net):
    settings = settings_from(compose_config(**given)["services"]["highway"]["environment"])
    [job] = read("prometheus/prometheus.yml")["scrape_configs"]
    own = {"localhost:8000", "127.0.0.1:8000", *job["static_configs"][0]["targets"]}
    with embedded(net.path, **settings.model_dump() | {"device": "cpu"}) as client:
        answered = {
            host
            for host in (*own, "mine.example", "page.example")
            if client.get("/metrics", headers={"Host": host, "X-API-Key": KEY}).is_success
        }
    assert answered == own | others


@pytest.mark.slow
def test_prometheus_scrapes_a_server_that_has_a_key(server, net, pod, tmp_path):
    """One Prometheus runs every case as a job, since it is slow to start."""
    config = read("prometheus/prometheus.yml")
    [compose] = config["scrape_configs"]
    [kubernetes] = read("prometheus/kubernetes.yml")["scrape_configs"]
    del kubernetes["kubernetes_sd_configs"]
    # The labels that discovery would give the pod.
    meta = "__meta_kubernetes_pod"
    [port] = pod["spec"]["containers"][0]["ports"]
    discovered = {f"{meta}_container_port_name": port["name"], f"{meta}_name": "highway-1"}
    for name, value in pod["metadata"]["labels"].items():
        discovered[f"{meta}_label_{name}"] = value

    def job(name, shipped, target, key, labels=None):
        static = [{"targets": [target.url.removeprefix("http://")], "labels": labels or {}}]
        changed = shipped | {"job_name": name, "static_configs": static}
        authorization = changed.pop("authorization")
        if key:
            (tmp_path / name).write_text(key)
            changed["authorization"] = authorization | {"credentials_file": name}
        return changed

    config["global"]["scrape_interval"] = "1s"
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    with serving(net.path, api_key=KEY) as keyed:
        config["scrape_configs"] = [
            job("compose", compose, keyed, KEY),
            job("kubernetes", kubernetes, keyed, KEY, discovered),
            job("placeholder", compose, server, "none"),
            job("no-credentials", compose, keyed, None),
            job("wrong-key", compose, keyed, "none"),
            job("other-app", kubernetes, keyed, KEY, discovered | {f"{meta}_label_app": "other"}),
        ]
        expected = dict.fromkeys(["compose", "kubernetes", "placeholder"], "")
        expected |= dict.fromkeys(
            ["no-credentials", "wrong-key"], "server returned HTTP status 401 Unauthorized"
        )
        with running_prometheus(config, tmp_path) as prometheus:

            def scraped():
                targets = prometheus.targets()
                found = {name: one for name, one in targets.items() if one["health"] != "unknown"}
                return found.keys() >= expected.keys() and found

            found = eventually(scraped)
            assert prometheus.targets().keys() == expected.keys()
    assert {name: target["lastError"] for name, target in found.items()} == expected
    assert found["kubernetes"]["labels"]["pod"] == "highway-1"


def test_rays_file_names_a_builder_a_deployment_and_settings_that_exist(monkeypatch):
    """Ray is replaced, so that this needs no cluster. `make test-ray` runs the file for real."""
    monkeypatch.setitem(sys.modules, "ray", ray := Mock())
    [application] = read("ray.yaml")["applications"]
    module, _, name = application["import_path"].partition(":")
    build = runpy.run_module(module)[name]
    build(application["args"])
    [replica] = ray.serve.ingress().call_args.args
    assert [deployment["name"] for deployment in application["deployments"]] == [replica.__name__]
    with pytest.raises(InputError, match="no setting named thread"):
        build(application["args"] | {"thread": 1})
    with pytest.raises(InputError, match="need `path`"):
        build({})


def test_the_images_health_check_follows_the_server(server, tmp_path):
    [module] = re.findall(r'HEALTHCHECK .*"-m", "(\S+)"\]', DOCKERFILE)

    def check(port):
        command = [sys.executable, "-m", module]
        return subprocess.run(command, env=environment(port=port), capture_output=True, text=True)

    assert check(server.address[1]).returncode == 0
    with serving(tmp_path) as empty:
        unready = check(empty.address[1])
    assert (unready.returncode, "no model is loaded" in unready.stderr) == (1, True)
