"""What the prediction log and traces cost, as median ratios to a server that has neither."""

import argparse
import tempfile
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from highwaynet.model import load_checkpoint

from .exports import exports_of
from .harness import Post, compare_rates, free_url, json_body, serving, wrk

SECONDS = 1


class Collector(BaseHTTPRequestHandler):
    """Takes spans, and discards them."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def cases(log: Path, collector_url: str) -> dict[str, dict[str, str]]:
    logged = {"HIGHWAY_PREDICTION_LOG": str(log)}
    traced = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector_url}
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
    return {
        "log of all": logged,
        "log of a tenth": logged | {"HIGHWAY_PREDICTION_LOG_SHARE": "0.1"},
        "traces of all": traced,
        "traces of a hundredth": traced | sampler,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    bundle = exports_of(args.checkpoint).bundle
    body = json_body(instances=[load_checkpoint(args.checkpoint).rows[0].ravel().tolist()])
    plain = Post(f"{free_url()}/predict", body)
    collector = ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    collector_url = f"http://127.0.0.1:{collector.server_port}"

    with tempfile.TemporaryDirectory() as folder, serving(bundle, plain):
        for title, env in cases(Path(folder, "log.jsonl"), collector_url).items():
            post = Post(f"{free_url()}/predict", body)
            with serving(bundle, post, log="monitored", **env):
                for connections in (1, 64):
                    compare_rates(
                        f"{title} against none, {connections} connection(s)",
                        partial(wrk, post, connections, SECONDS),
                        partial(wrk, plain, connections, SECONDS),
                        args.rounds,
                    )


if __name__ == "__main__":
    main()
