"""A real Prometheus, and promtool for series that are written out."""

import contextlib
import subprocess

import httpx2
import psutil
import yaml

from tests.support.processes import eventually
from tests.support.tools import program


class Prometheus(httpx2.Client):
    def __init__(self, process):
        def listening():
            assert process.poll() is None, "Prometheus stopped; its log is on standard error"
            sockets = process.net_connections()
            return [one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN]

        [port] = eventually(listening)
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)

    def api(self, path, parameters=None):
        reply = self.get(f"/api/v1/{path}", params=parameters)
        assert reply.is_success, reply.text
        return reply.json()["data"]

    def targets(self):
        """Returns the targets by job."""
        return {target["scrapePool"]: target for target in self.api("targets")["activeTargets"]}


@contextlib.contextmanager
def running_prometheus(config, folder):
    """Prometheus, once it is ready on a free port."""
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [program("prometheus"), "--web.listen-address=127.0.0.1:0"]
    # Older releases, such as 2.34, lack this flag and take 5 seconds to find their targets.
    quick = "--scrape.discovery-reload-interval=100ms"
    if subprocess.run([*command, quick, "--version"], capture_output=True).returncode == 0:
        command.append(quick)
    with psutil.Popen(command, cwd=folder) as process:
        try:
            with Prometheus(process) as prometheus:
                eventually(lambda: prometheus.get("/-/ready").is_success)
                yield prometheus
        finally:
            process.kill()


def promtool_test(series, query, expected, folder, rule_files=()):
    """Runs a query after an hour of samples, one a minute. It fails unless it gives `expected`."""
    samples = [{"labels": labels, "value": value} for labels, value in expected.items()]
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "1h", "exp_samples": samples}],
    }
    path = folder / "test.yml"
    path.write_text(yaml.safe_dump({"rule_files": list(map(str, rule_files)), "tests": [case]}))
    command = [program("promtool"), "test", "rules", path]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
