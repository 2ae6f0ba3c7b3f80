"""A client cannot tell whether its request arrived alone or at the same moment as others.

mix.py has the requests, and bursts.py makes them arrive in one turn of the server's event loop.
"""

import gzip
import json
import re
import sys
from collections import Counter
from itertools import count
from random import Random

import numpy as np
import pytest

from tests.conftest import FIXTURES
from tests.service.process import mix
from tests.service.process.bursts import Client, Manner, Sender
from tests.support.clients import body_of, request_bytes, scrape
from tests.support.marks import slow_unless
from tests.support.processes import eventually, highway_after, running, serving

GUARDS = {"api_key": mix.KEY, "cors_origins": mix.ORIGIN, "root_path": mix.ROOT_PATH}
ALLOWED_ID = re.compile(r"[\w.:-]+")
CLIENT_LEFT = 499

# Bodies must match byte for byte, but for the last digit of these outputs. They are means, whose
# terms are added in an order that depends on the number of rows in a batch.
ROUNDED = ("gate_means", "gate_positions")
# A text's sums also depend on how far it is padded.
ROUNDED_FOR_TEXTS = (*ROUNDED, "gates", "logits", "probabilities", "probability", "confidence")
FLOAT32_ROUNDING = 8 * np.finfo(np.float32).eps
NUMBER = re.compile(rb"[-+.\de]+")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return mix.write_models(tmp_path_factory.mktemp("mix"))


@pytest.mark.parametrize("is_guarded", [False, True], ids=["open", "guarded"])
@pytest.mark.parametrize("seed", [slow_unless(seed == 0, seed) for seed in range(6)])
def test_each_request_of_a_burst_is_answered_logged_and_counted_as_it_is_alone(
    seed, is_guarded, models
):
    settings = GUARDS if is_guarded else {}
    with (
        serving(models, default_model=mix.DEFAULT_MODEL, **settings) as server,
        Sender(server) as send,
    ):
        alone = {}
        answered = []
        abandoned = []
        for clients in Bursts(Random(f"{seed} {is_guarded}"), is_guarded):
            for request in [r for client in clients if not client.leaves for r in client.requests]:
                if request not in alone:
                    alone[request] = send.alone(request)
                    check_as_meant(request, alone[request])
                    answered.append((request, alone[request]))

            for client, replies in zip(clients, send.burst(clients), strict=True):
                if client.leaves:
                    abandoned += client.requests
                    continue
                for request, reply in zip(client.requests, replies, strict=True):
                    check_same(request, reply, alone[request])
                    answered.append((request, reply))

        send.check_connections()
        check_ids(answered)
        outcomes = check_log(server, answered, abandoned, settings.get("root_path", ""))
        check_metrics(server, outcomes)


class Bursts:
    """Iterates over lists of clients that write at the same moment."""

    def __init__(self, random, is_guarded):
        self.random = random
        self.is_guarded = is_guarded
        self.leavers = count()
        routes = list(mix.endpoints(random))
        self.chosen = [random.choice(endpoints) for endpoints in routes]
        """One route for each form of rows and each protocol."""
        if is_guarded:  # No guard reads a body, so a few will do.
            self.chosen = [self.one_for(mix.V1), self.one_for(mix.V2)]
        self.plain = {}
        for endpoints in routes:
            for endpoint in endpoints:
                self.plain[endpoint] = [self.keyed(endpoint.plain()) for _ in range(4)]

    def __iter__(self):
        # First, each kind has only plain company, so that no other oddity can hide its effect.
        everything = []
        for endpoint in self.chosen:
            for pair in zip(endpoint.of_every_kind(), endpoint.of_every_kind(), strict=True):
                requests = [self.keyed(request) for request in pair]
                yield self.among_plain(endpoint, [Client([request]) for request in requests])
                everything.append(self.random.choice([requests[0], self.varied(requests[0])]))
        for endpoint in (self.one_for(mix.V1), self.one_for(mix.V2)):
            for pair in zip(self.each_way(endpoint), self.each_way(endpoint), strict=True):
                requests = [self.keyed(request) for request in pair]
                yield self.among_plain(endpoint, [Client([request]) for request in requests])
                everything.append(requests[0])
            for client in self.awkward_clients(self.plain[endpoint]):
                yield self.among_plain(endpoint, [client])

        # Then all come at once, on every route.
        for requests in self.plain.values():
            everything += requests
        clients = [Client([request]) for request in everything]
        for _ in range(8):
            clients += self.awkward_clients(everything)
        clients += [Client([self.keyed(request)]) for request in mix.bulky(self.random)]
        clients += self.late_reader_and_company()
        yield self.shuffled(clients)

    def one_for(self, protocol):
        return self.random.choice([each for each in self.chosen if type(each) is protocol])

    def each_way(self, endpoint):
        request = endpoint.plain()
        yield from mix.variations(request, self.random, is_guarded=self.is_guarded)
        yield from mix.refusals(request, is_guarded=self.is_guarded)

    def awkward_clients(self, requests):
        """Yields a client of each manner, with some of these requests."""
        choice = self.random.choice
        staying = [request for request in requests if not request.closes]
        read = [request for request in requests if request.status in (200, 400) and request.model]
        yield Client([*self.random.sample(staying, 3), choice(requests)])
        yield Client([choice(read)], Manner.WRITES_LATE)
        yield Client([choice(staying), choice(read)], Manner.WRITES_LATE)
        can_wait = [request for request in read if request.protocol == "HTTP/1.1"]
        waiting = choice(can_wait).but("waiting for 100", {"Expect": "100-continue"})
        yield Client([waiting], Manner.WRITES_LATE)
        yield Client([self.abandoned(choice(read))], Manner.LEAVES)
        unfinished = self.abandoned(choice(read)).refused("unfinished", CLIENT_LEFT)
        yield Client([unfinished], Manner.LEAVES_MID_BODY)

    def abandoned(self, request):
        """Gives it an id by which to find it in the log."""
        return request.but("abandoned", {"X-Request-ID": f"leaver-{next(self.leavers)}"})

    def late_reader_and_company(self):
        """The reply is more than the sockets can hold, and a small one is pipelined behind it."""
        endpoint = mix.wordy(self.random)
        large = self.keyed(endpoint.request("a reply of 10 MB", endpoint.draw(100)))
        small = [self.keyed(endpoint.plain()) for _ in range(6)]
        yield Client([large, small[0]], Manner.READS_LATE)
        yield from (Client([request]) for request in small)

    def among_plain(self, endpoint, clients):
        plain = self.random.sample(self.plain[endpoint], 3)
        return self.shuffled(clients + [Client([request]) for request in plain])

    def varied(self, request):
        ways = mix.variations(request, self.random, is_guarded=self.is_guarded)
        return self.random.choice(list(ways))

    def keyed(self, request):
        return mix.with_key(request, self.random) if self.is_guarded else request

    def shuffled(self, items):
        return self.random.sample(items, len(items))


def check_as_meant(request, reply):
    """Checks a reply to a lone request, so that the mix has the kinds that it claims to."""
    body = decompressed(reply)
    assert reply.status == request.status, (request, body[:300])
    assert request.says.encode() in body, (request, body[:300])
    assert (reply.header("connection") == "close") == request.closes, request
    if request.kind == "plain":
        assert not re.search(rb'"warning"|"warnings":\["|"unusual":true', body), (request, body)


def check_same(request, reply, alone):
    assert (reply.interim, reply.status_line) == (alone.interim, alone.status_line), request
    varying = {"date", "x-request-id"}
    if reply.body != alone.body:
        names = ROUNDED_FOR_TEXTS if request.model == "text" else ROUNDED
        rest, numbers = split_numbers(reply, names)
        expected_rest, expected = split_numbers(alone, names)
        assert rest == expected_rest, request
        rounding = {"rtol": FLOAT32_ROUNDING, "atol": FLOAT32_ROUNDING}
        np.testing.assert_allclose(numbers, expected, **rounding, err_msg=repr(request))
        assert numbers != expected, f"the same numbers are written in another way: {request}"
        # Reading the reply has shown that these are right.
        varying |= {"content-length", "inference-header-content-length"}
    assert without_values(reply.headers, varying) == without_values(alone.headers, varying), request


def without_values(headers, names):
    return [(name, None if name in names else value) for name, value in headers]


def decompressed(reply):
    return gzip.decompress(reply.body) if reply.header("content-encoding") else reply.body


def split_numbers(reply, names):
    """Returns a body without the numbers of the named outputs, and those numbers."""
    body = decompressed(reply)
    text_size = int(reply.header("inference-header-content-length") or len(body))
    numbers = []

    def take_numbers(match):
        numbers.extend(map(float, NUMBER.findall(match["array"])))
        return match["key"] + NUMBER.sub(b"#", match["array"])

    name = "|".join(names).encode()
    key = rb'"(?:%b)"(?::|,"datatype":"FP32","shape":[][\d,]+,"data":)' % name
    rest = re.sub(rb"(?P<key>%b)(?P<array>[][,\d.e+-]+)" % key, take_numbers, body[:text_size])

    binary = body[text_size:]
    for output in json.loads(body[:text_size])["outputs"] if binary else []:
        size = output.get("parameters", {}).get("binary_data_size", 0)
        if output["name"] in names:
            numbers += np.frombuffer(binary[:size], "<f4").tolist()
        else:
            rest += binary[:size]
        binary = binary[size:]
    return rest + binary, numbers


def check_ids(answered):
    """A client's own id comes back, if it is allowed. No other id is given twice."""
    generated = []
    for request, reply in answered:
        own_id = request.headers.get("X-Request-ID", "")
        if ALLOWED_ID.fullmatch(own_id):
            assert reply.header("x-request-id") == own_id, request
        else:
            assert ALLOWED_ID.fullmatch(reply.header("x-request-id")), request
            generated.append(reply.header("x-request-id"))
    assert len(set(generated)) == len(generated)


def check_log(server, answered, abandoned, root_path):
    """Checks that each request has one line. Returns each request with the status that it had."""

    def line_for(request, request_id, status):
        path = root_path + request.path.removeprefix(root_path)
        return request_id, request.method, path, status

    eventually(lambda: len(server.events("request")) >= len(answered) + len(abandoned), 20)
    lines = Counter(
        (event["request_id"], event["method"], event["path"], event["status"])
        for event in server.events("request")
    )
    expected = Counter()
    outcomes = []
    for request, reply in answered:
        expected[line_for(request, reply.header("x-request-id"), reply.status)] += 1
        outcomes.append((request, reply.status))
    for request in abandoned:
        own_id = request.headers["X-Request-ID"]
        was_noticed = line_for(request, own_id, CLIENT_LEFT) in lines
        status = CLIENT_LEFT if was_noticed else request.status
        expected[line_for(request, own_id, status)] += 1
        outcomes.append((request, status))
    assert (lines - expected, expected - lines) == ({}, {})
    assert not server.events("a request failed")
    return outcomes


def check_metrics(server, outcomes):
    """Each request is counted once, and no row runs twice."""
    samples = scrape(server, {"X-API-Key": mix.KEY})
    counted = Counter()
    for (name, *labels), value in samples.items():
        if name == "highway_requests_total" and "live" not in labels:
            model, _, route, status = labels
            counted[model, route, status] += value
    assert counted == Counter((r.model, r.route, str(status)) for r, status in outcomes)

    rows = Counter()
    optional_rows = Counter()
    for request, status in outcomes:
        if status == CLIENT_LEFT:  # It may have been noticed before its rows ran, or after.
            optional_rows[request.model] += request.rows
        elif request.rows:
            rows[request.model] += request.rows
    for model, least in rows.items():
        by_role = [("highway_batch_rows_sum", model, role) for role in ("default", "other")]
        total = sum(samples.get(series, 0) for series in by_role)
        assert least <= total <= least + optional_rows[model]
    # The requests did arrive together, or there would be a batch for each.
    ran = [request for request, status in outcomes if request.rows and request.model == "table"]
    assert samples["highway_batch_rows_count", "table", "default"] < len(ran)


# Programs that watch requests see each of them.

FLAT = FIXTURES / "format-2" / "bundle"
GOOD = request_bytes(body_of([1, 2, -1, 0]))
BAD = request_bytes(body_of([1, 2]))
APP_WITH_MIDDLEWARE = """
import itertools, json, socket, sys, uvicorn
from highwaynet.service import create_app

app = create_app(sys.argv[1])
numbers = itertools.count()

@app.middleware("http")
async def number(request, call_next):
    response = await call_next(request)
    if request.url.path == "/predict":
        response.headers["X-Seen"] = f"{next(numbers)} {response.status_code}"
    return response

listener = socket.create_server(("127.0.0.1", 0))
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
print(json.dumps({"message": "serving", "url": url}), flush=True)
uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none")).run([listener])
"""
TRACING = """
import json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

def as_line(span):
    status = span.attributes.get("http.response.status_code")
    line = {"message": span.name, "trace": span.context.trace_id, "status": status}
    return json.dumps(line) + "\\n"

provider = TracerProvider()
exporter = export.ConsoleSpanExporter(formatter=as_line)
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
"""


@pytest.mark.slow
def test_a_users_middleware_sees_each_request_of_a_burst():
    requests = [GOOD, GOOD, GOOD, BAD] * 5
    command = [sys.executable, "-P", "-c", APP_WITH_MIDDLEWARE]
    with running(FLAT, command=command) as server, Sender(server) as send:
        replies = send.burst([Client([request]) for request in requests])
    seen = [reply.header("x-seen").split() for [reply] in replies]
    assert sorted(int(number) for number, _ in seen) == list(range(len(requests)))
    assert [status for _, status in seen] == ["200", "200", "200", "400"] * 5


def test_each_request_of_a_burst_has_its_own_span():
    """A span is in its caller's trace, or else starts one."""
    body = body_of([1, 2, -1, 0])
    callers = range(1, 6)
    requests = [GOOD, GOOD, BAD] * 5
    for trace in callers:
        head = f"Content-Length: {len(body)}\r\ntraceparent: 00-{trace:032x}-{trace:016x}-01"
        requests.append(request_bytes(body, head))
    with running("serve", FLAT, command=highway_after(TRACING)) as server, Sender(server) as send:
        send.burst([Client([request]) for request in requests])
        send.check_connections()  # By when the spans have ended.
        spans = server.events("POST /predict")
    assert Counter(span["status"] for span in spans) == {200: 15, 400: 5}
    traces = {span["trace"] for span in spans}
    assert len(traces) == len(requests)
    assert traces.issuperset(callers)
