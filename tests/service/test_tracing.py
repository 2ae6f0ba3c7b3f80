"""Traces, as the real exporter sends them to a collector on loopback."""

import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from fastapi.testclient import TestClient
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from highwaynet.core.errors import InputError
from highwaynet.service import create_app
from tests.support.clients import FRESH, ROW
from tests.support.embedded import embedded
from tests.support.own_app import OWN_PROGRAM
from tests.support.processes import eventually, highway, highway_after, running, serving

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


def attributes(item):
    return {each.key: each.value.ListFields()[0][1] for each in item.attributes}


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.paths = set()
        self.services = set()
        self.spans = []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.paths.add(self.path)
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.services.add(attributes(batch.resource)["service.name"])
            for scope in batch.scope_spans:
                self.server.spans.extend(scope.spans)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_the_endpoint_alone_sends_every_predictions_span_by_the_stop(workers, net, collector):
    parent = {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
    tensor = {"name": "input", "datatype": "FP32", "shape": [2, 6], "data": ROW * 2}
    with serving(net.path, workers=workers, max_batch=2, env={ENDPOINT: collector.url}) as server:
        first = server.post("/predict", json={"instances": [ROW] * 5}, headers=parent)
        server.post("/v2/models/net/infer", json={"inputs": [tensor]}, headers=FRESH)
        server.predict([["private"] * 6])
        for path in ("/metrics", "/v2/health/ready"):
            server.get(path)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        lines = {line["trace_id"]: line for line in server.events("request")}

    assert (collector.paths, collector.services) == ({"/v1/traces"}, {"highwaynet"})
    spans = sorted(collector.spans, key=lambda span: span.start_time_unix_nano)
    assert [attributes(span).get("highway.rows") for span in spans] == [5, 2, None]
    assert spans[0].trace_id.hex() == TRACE_ID
    assert lines[TRACE_ID]["request_id"] == first.headers["X-Request-ID"]
    assert "private" not in str(spans)
    for span in spans:
        own = attributes(span)
        assert (own["highway.model"], own["highway.version"]) == ("net", "1")
        assert own["highway.request_id"] == lines[span.trace_id.hex()]["request_id"]
    for span in spans[:2]:
        times = [attributes(span)[f"highway.{name}_seconds"] for name in ("queue", "run")]
        assert min(times) > 0
        assert sum(times) < (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9


@pytest.mark.parametrize("how", ["alone", "mounted"])
@pytest.mark.slow
def test_each_prediction_of_an_own_route_has_a_span(how, net, collector):
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/own",
        "OTEL_SERVICE_NAME": "triage",
    }
    with running(net.path, how, command=OWN_PROGRAM, env=env) as server:
        for _ in range(2):  # A mounted app starts tracing in its first call.
            assert server.post("/twice", json=ROW).is_success
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(60)
    assert (collector.paths, collector.services) == ({"/own"}, {"triage"})
    request = [span for span in collector.spans if span.name == "POST /twice"][-1]
    own = [span for span in collector.spans if span.trace_id == request.trace_id]
    rows = [attributes(span)["highway.rows"] for span in own if span.name == "highway.predict"]
    assert rows == [1, 2]


@pytest.mark.slow
def test_fastapis_own_set_up_doubles_no_span_and_a_root_path_adds_none(net, collector):
    env = {ENDPOINT: collector.url, "FASTAPI_OTEL_AUTO_CONFIGURE": "true"}
    env |= {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
    with serving(net.path, root_path="/ml", env=env) as server:
        assert server.predict([ROW]).is_success
        assert server.get("/ml/metrics").is_success
    assert [attributes(span)["highway.rows"] for span in collector.spans] == [1]


@pytest.mark.slow
def test_a_collector_that_is_down_fails_no_request_and_is_named_in_the_log(net):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        env = {
            ENDPOINT: f"http://127.0.0.1:{unheard.getsockname()[1]}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1",
        }
        with serving(net.path, env=env) as server:
            assert server.predict([ROW]).is_success
            eventually(lambda: "Failed to export" in server.log)
            assert server.predict([ROW]).is_success


@pytest.mark.slow
def test_the_command_says_that_the_extra_is_missing(net, collector):
    command = highway_after("import sys; sys.modules['opentelemetry.sdk'] = None")
    result = highway("serve", net.path, "--port", 0, command=command, env={ENDPOINT: collector.url})
    assert result.returncode == 2
    assert "traces need the otel extra" in result.stderr
    assert '-m pip install "highwaynet[otel]"' in result.stderr


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({ENDPOINT: "localhost:4318"}, "must be a URL, such as http://collector:4318"),
        ({ENDPOINT: "http://127.0.0.1:port"}, "must be a URL"),
        ({ENDPOINT: "http://127.0.0.1:4317"}, "has gRPC's port"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, 'is "grpc", and must be http/protobuf'),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "it must be otlp or none"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "an OTEL_ variable is not valid"),
    ],
)
def test_a_setting_that_would_send_nothing_stops_the_start(
    variables, message, net, collector, monkeypatch
):
    for name, value in ({ENDPOINT: collector.url} | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=message), TestClient(create_app(net.path)):
        pass


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "none"), ("OTEL_SDK_DISABLED", "true")]
)
def test_the_standard_switches_turn_it_off(name, value, net, monkeypatch):
    monkeypatch.setenv(ENDPOINT, "not a URL")
    monkeypatch.setenv(name, value)
    with embedded(net.path) as server:
        assert server.predict([ROW]).is_success
        [line] = server.events("request")
    assert "trace_id" not in line
