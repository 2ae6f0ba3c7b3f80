"""The deployment files are valid, and name only the routes, ports, variables and metrics that the server has."""

import contextlib
import re
import subprocess
import sys

import httpx2
import kubernetes_validate
import psutil
import pytest
import yaml

from highwaynet.service.settings import Settings
from tests.conftest import FIXTURES
from tests.support.processes import environment, eventually, serving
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
    assert (result.returncode, result.stderr) == (
        0,
        "",
    )  # Both kubectl and Compose warn on standard error.
    return result.stdout


def compose_config(**settings):
    files = [
        "--file",
        DEPLOY / "compose.yaml",
        "--env-file",
        "/dev/null",
    ]  # A developer's .env may hold a key.
    return yaml.safe_load(output("docker-compose", *files, "config", **settings))


@pytest.fixture(scope="module")
def resources():
    """What `kubectl apply -k` would send, by kind."""
    return {
        one["kind"]: one
        for one in yaml.safe_load_all(output("kubectl", "kustomize", DEPLOY / "kubernetes"))
    }


@pytest.fixture(scope="module")
def pod(resources):
    return resources["Deployment"]["spec"]["template"]


@pytest.fixture(scope="module")
def server():
    with serving(FIXTURES / "format-1/bundle") as server:
        yield server


def settings_from(variables):
    """An unknown name is an error here, though the server would pass over it."""
    return Settings(
        **{name.removeprefix("HIGHWAY_").lower(): value for name, value in variables.items()}
    )


@contextlib.contextmanager
def prometheus(config, folder):
    """Runs Prometheus on a free port, and yields a function that returns its targets by job."""
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [program("prometheus"), "--web.listen-address=127.0.0.1:0"]
    # Older releases, such as conda-forge's 2.34, lack this flag and take 5 seconds to find their targets.
    quick = "--scrape.discovery-reload-interval=100ms"
    if subprocess.run([*command, quick, "--version"], capture_output=True).returncode == 0:
        command.append(quick)
    with psutil.Popen(command, cwd=folder) as process, httpx2.Client(trust_env=False) as client:

        def targets():
            assert process.poll() is None, "Prometheus stopped; its log is on standard error"
            ports = [
                one.laddr.port
                for one in process.net_connections()
                if one.status == psutil.CONN_LISTEN
            ]
            if (
                not ports
                or not (
                    reply := client.get(f"http://127.0.0.1:{ports[0]}/api/v1/targets")
                ).is_success
            ):
                return {}
            return {
                target["scrapePool"]: target for target in reply.json()["data"]["activeTargets"]
            }

        try:
            yield targets
        finally:
            process.kill()


def test_kustomize_renders_every_file_and_needs_no_custom_resources(resources, pod):
    assert len(resources) == len(
        {path.name for path in (DEPLOY / "kubernetes").iterdir()} - {"kustomization.yaml"}
    )
    for resource in resources.values():  # A custom resource has no schema here, and so fails.
        kubernetes_validate.validate(
            resource, kubernetes_validate.utils.latest_version(), strict=True
        )
    [image] = read("kubernetes/kustomization.yaml")["images"]
    assert pod["spec"]["containers"][0]["image"] == f"{image['newName']}:{image['newTag']}"


def test_the_pod_fits_the_server(server, resources, pod):
    [container] = pod["spec"]["containers"]
    settings = settings_from(
        IMAGE_VARIABLES | {one["name"]: one.get("value", KEY) for one in container["env"]}
    )
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe, state in (
        ("startupProbe", "live"),
        ("livenessProbe", "live"),
        ("readinessProbe", "ready"),
    ):
        assert ports[container[probe]["httpGet"]["port"]] == settings.port
        assert server.get(container[probe]["httpGet"]["path"]).json() == {state: True}
    assert (
        pod["spec"]["terminationGracePeriodSeconds"]
        > settings.drain_seconds + 1 + settings.shutdown_timeout
    )
    assert (settings.host, settings.device, pod["spec"]["enableServiceLinks"]) == (
        "0.0.0.0",
        "cuda",
        False,
    )
    assert f"USER {pod['spec']['securityContext']['runAsUser']}\n" in DOCKERFILE
    assert {mount["mountPath"] for mount in container["volumeMounts"]} == {"/tmp", "/models"}
    assert 'CMD ["serve", "/models"]' in DOCKERFILE
    annotations = pod["metadata"]["annotations"]
    assert int(annotations["prometheus.io/port"]) == settings.port
    assert "highway_requests_total" in server.get(annotations["prometheus.io/path"]).text

    service, budget = resources["Service"]["spec"], resources["PodDisruptionBudget"]["spec"]
    assert ports[service["ports"][0]["targetPort"]] == settings.port
    assert service["selector"] == budget["selector"]["matchLabels"] == pod["metadata"]["labels"]


def test_the_autoscaler_has_a_request_to_measure_against(resources, pod):
    autoscaler, deployment = resources["HorizontalPodAutoscaler"]["spec"], resources["Deployment"]
    assert autoscaler["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert "replicas" not in deployment["spec"]  # Or each apply would undo the scaling.
    [metric] = autoscaler["metrics"]
    assert all(
        metric["resource"]["name"] in one["resources"]["requests"]
        for one in pod["spec"]["containers"]
    )


def test_the_pod_monitors_fit_the_pod_and_differ_only_in_its_secret(pod):
    [container] = pod["spec"]["containers"]
    [secret] = [
        one["valueFrom"]["secretKeyRef"]
        for one in container["env"]
        if one["name"] == "HIGHWAY_API_KEY"
    ]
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
    settings = settings_from(IMAGE_VARIABLES | highway["environment"])
    assert highway["environment"]["HIGHWAY_API_KEY"] == given.get(
        "api_key"
    )  # None leaves it unset.
    assert (
        highway["ports"][0]["target"] == settings.port and f"EXPOSE {settings.port}\n" in DOCKERFILE
    )
    assert (
        int(highway["stop_grace_period"].removesuffix("s"))
        > settings.drain_seconds + 1 + settings.shutdown_timeout
    )

    [job] = read("prometheus/prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"highway:{settings.port}"]}]
    files = {
        one["target"]: config["configs"][one["source"]]["content"] for one in scraper["configs"]
    }
    assert files == {job["authorization"]["credentials_file"]: given.get("api_key", "none")}
    assert scraper["environment"]["HIGHWAY_API_KEY"] == given.get(
        "api_key"
    )  # A new key must recreate it.


@pytest.mark.slow
def test_prometheus_scrapes_a_server_that_has_a_key(server, pod, tmp_path):
    """One Prometheus runs every case as a job, since it is slow to start."""
    config = read("prometheus/prometheus.yml")
    [compose], [kubernetes] = (
        config["scrape_configs"],
        read("prometheus/kubernetes.yml")["scrape_configs"],
    )
    del kubernetes["kubernetes_sd_configs"]
    discovered = {  # The labels that discovery would give the pod.
        **{
            f"__meta_kubernetes_pod_label_{name}": value
            for name, value in pod["metadata"]["labels"].items()
        },
        "__meta_kubernetes_pod_container_port_name": pod["spec"]["containers"][0]["ports"][0][
            "name"
        ],
        "__meta_kubernetes_pod_name": "highway-1",
    }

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
    with serving(FIXTURES / "format-1/bundle", api_key=KEY) as keyed:
        config["scrape_configs"] = [
            job("compose", compose, keyed, KEY),
            job("kubernetes", kubernetes, keyed, KEY, discovered),
            job("placeholder", compose, server, "none"),
            job("no-credentials", compose, keyed, None),
            job("wrong-key", compose, keyed, "none"),
            job(
                "other-app",
                kubernetes,
                keyed,
                KEY,
                discovered | {"__meta_kubernetes_pod_label_app": "other"},
            ),
        ]
        expected = dict.fromkeys(["compose", "kubernetes", "placeholder"], "")
        expected |= dict.fromkeys(
            ["no-credentials", "wrong-key"], "server returned HTTP status 401 Unauthorized"
        )
        with prometheus(config, tmp_path) as targets:

            def scraped():
                found = {name: one for name, one in targets().items() if one["health"] != "unknown"}
                return found.keys() >= expected.keys() and found

            found = eventually(scraped)
            assert targets().keys() == expected.keys()
    assert {name: target["lastError"] for name, target in found.items()} == expected
    assert found["kubernetes"]["labels"]["pod"] == "highway-1"


def test_the_alerts_and_ray_fit_the_server(server):
    assert server.predict([[0, 0, 0, 0]]).status_code == 200
    exposed = set(re.findall(r"^highway_\w+", server.get("/metrics").text, re.M))
    assert (
        set()
        < set(re.findall(r"highway_\w+", (DEPLOY / "prometheus/alerts.yml").read_text()))
        <= exposed
    )
    [application] = read("ray.yaml")["applications"]
    assert (
        Settings(
            **{name: value for name, value in application["args"].items() if name != "path"}
        ).device
        == "cuda"
    )


def test_the_images_health_check_follows_the_server(server, tmp_path):
    [module] = re.findall(r'HEALTHCHECK .*"-m", "(\S+)"\]', DOCKERFILE)

    def check(port):
        return subprocess.run(
            [sys.executable, "-m", module],
            env=environment(port=port),
            capture_output=True,
            text=True,
        )

    assert check(server.address[1]).returncode == 0
    with serving(tmp_path) as empty:
        unready = check(empty.address[1])
    assert (unready.returncode, "no model is loaded" in unready.stderr) == (1, True)


def test_the_manual_lists_every_setting():
    listed = re.findall(r"^\| `HIGHWAY_(\w+)`", (ROOT / "docs/operations.md").read_text(), re.M)
    assert sorted(listed) == sorted(name.upper() for name in Settings.model_fields)
