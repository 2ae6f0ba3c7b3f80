"""Several models, and seeded requests of every kind for them, each with what it should come to."""

import base64
import gzip
import json
import shutil
import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from highwaynet.bundle.format.store import read_bundle, write_bundle
from tests.conftest import FIXTURES
from tests.support import samples, texts
from tests.support.clients import by_column

BUNDLES = {
    "flat/1": "format-2",
    "flat/2": "format-2-statistics",
    "table/1": "format-1-table",
    "text/1": "text-format-2-pretrained",
    "image/1": "format-1-conv",
}
OF_FORMAT_1 = ("table", "image")
DEFAULT_MODEL = "flat"
OUTPUTS = ("logits", "probabilities", "gate_means", "gates", "label", "confidence")
MAX_ROWS = 16_384
KEY = "the-key"
ORIGIN = "https://page.example"
ROOT_PATH = "/ml"


def write_models(folder):
    """Adds the model `wordy`, whose labels are so long that 1 KB of rows has a reply of 10 MB."""
    for version, fixture in BUNDLES.items():
        shutil.copytree(FIXTURES / fixture / "bundle", folder / version)
    bundle = read_bundle(folder / "flat/1")
    labels = tuple(label * 100_000 for label in bundle.manifest.labels)
    manifest = bundle.manifest.model_copy(update={"labels": labels})
    write_bundle(folder / "wordy", replace(bundle, manifest=manifest))
    return folder


@dataclass(frozen=True, eq=False)
class Request:
    kind: str
    path: str
    body: bytes = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict)
    query: str = ""
    method: str = "POST"
    protocol: str = "HTTP/1.1"

    status: int = 200
    says: str = ""
    """Something that its reply has."""
    route: str = "predict"
    model: str = ""
    """With `route`, its labels in the metrics."""
    rows: int = 0
    """How many rows the model runs for it."""

    def __bytes__(self):
        headers = {"Host": "localhost"} | self.headers
        body = self.body
        if "Transfer-Encoding" in headers:
            chunks = [body[:7], body[7:], b""]
            body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
        else:
            headers["Content-Length"] = len(body)
        lines = [f"{self.method} {self.path}{self.query} {self.protocol}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        return "\r\n".join([*lines, "", ""]).encode() + body

    def but(self, kind, headers=None, **changes):
        headers = self.headers | (headers or {})
        return replace(self, kind=f"{self.kind}, {kind}", headers=headers, **changes)

    def refused(self, kind, status, **changes):
        return self.but(kind, **{"status": status, "says": '{"error":', "rows": 0} | changes)

    @property
    def closes(self):
        """Whether the server must close the connection after the reply."""
        if "Expect" in self.headers and self.status != 200:
            return True
        return self.protocol == "HTTP/1.0" or self.headers.get("Connection") == "close"


# Rows


class OddRow(NamedTuple):
    kind: str
    row: object
    says: str
    status: int = 200
    runs: bool = True


@dataclass(frozen=True)
class Rows:
    """One form of a model version's rows."""

    model: str
    version: int
    draw: Callable
    """Returns an ordinary row, given a `Random`."""
    odd: list[OddRow]
    outputs: tuple[str, ...] = OUTPUTS
    shape: tuple[int, ...] | None = None
    """Of a row in a V2 tensor, or None if V2 does not take this form."""
    is_default_version: bool = True


def _numbers(random):
    """Returns four numbers that are nearly equal, which flat/2 finds usual."""
    level = random.choice([-1, 1]) * random.uniform(1.7, 2)
    return [round(random.gauss(level, 0.03), 3) for _ in range(4)]


def _cells(random):
    weight, colour, price, *_ = samples.table(2, random.randrange(10**6))[1]
    return {"weight": float(weight), "<b>colour</b>": colour, "price": float(price)}


def _encoded_cells(random):
    return [random.randint(2, 8), *random.sample([1, 0, 0], 3), random.randint(1100, 4700), 0]


def _text(random):
    [(text, _)] = texts.tickets(1, random.random())
    return text[:20]


def _picture(random):
    return samples.picture(random.choice(["flat", "tall"]), random.randrange(10**6))


def _pixels(random):
    return np.asarray(_picture(random)).ravel().tolist()


def _png(random):
    return {"b64": base64.b64encode(samples.saved(_picture(random))).decode()}


SCALE = "on the scale of that data"
ODD_NUMBERS = [
    OddRow("a scale too large", [900, -800, 700, 600], SCALE),
    OddRow("an overflow", [3e38] * 4, "overflows float32", 400),
    OddRow("NaN", [1, float("nan"), 1, 1], "error", 400, runs=False),
]
CELLS = {"weight": 2, "<b>colour</b>": "red", "price": 2000}
ODD_CELLS = [
    OddRow("an unknown category", CELLS | {"<b>colour</b>": "mauve"}, "mauve"),
    OddRow("another unknown category", CELLS | {"<b>colour</b>": "teal"}, "teal"),
    OddRow("an unknown column", CELLS | {"height": 3}, "height"),
    OddRow("an empty cell", CELLS | {"price": None}, '"warnings":[]'),
    OddRow("a row as an array", [2, "red", 2000], '"warnings":[]'),
    OddRow("a word for a number", CELLS | {"weight": "heavy"}, "heavy", 400, runs=False),
    OddRow("a missing column", {"weight": 2}, "price", 400, runs=False),
]
ODD_ENCODED = [OddRow("no encoded row", [1, 7.5, 2, 2000, 0, 1], "7.5", 400, runs=False)]
ODD_TEXTS = [OddRow("a text that is cut", "my parcel is late " * 10, "was cut")]
ODD_FILES = [OddRow("no image", {"b64": "bm8gaW1hZ2U="}, "error", 400, runs=False)]
OLD_FLAT = Rows("flat", 1, _numbers, ODD_NUMBERS, shape=(2, 2), is_default_version=False)
FLAT = Rows("flat", 2, _numbers, ODD_NUMBERS, (*OUTPUTS, "unusual"), shape=(4,))
TEXT = Rows("text", 1, _text, ODD_TEXTS, (*OUTPUTS, "gate_positions", "tokens"), shape=())
ROWS = [
    OLD_FLAT,
    FLAT,
    TEXT,
    Rows("table", 1, _cells, ODD_CELLS),
    Rows("table", 1, _encoded_cells, ODD_ENCODED, shape=(6,)),
    Rows("image", 1, _pixels, [], shape=(8, 12)),
    Rows("image", 1, _png, ODD_FILES),
]


# Bodies


def as_json(fields):
    return json.dumps(fields, separators=(",", ":")).encode()


class Endpoint:
    """Makes requests for one path, with one form of rows."""

    def __init__(self, rows, path, random):
        self.rows = rows
        self.path = path
        self.random = random

    def draw(self, count=None):
        count = count or self.random.choice([1, 1, 2, 5])
        return [self.rows.draw(self.random) for _ in range(count)]

    def plain(self):
        return self.request("plain", self.draw())

    def of_every_kind(self):
        yield self.request("one row", self.draw(1))
        yield self.request("many rows", self.draw(20))
        for odd in self.rows.odd:
            rows = self.draw()
            rows.insert(self.random.randint(0, len(rows)), odd.row)
            request = self.request(odd.kind, rows)
            yield replace(request, status=odd.status, says=odd.says, rows=odd.runs * len(rows))
        if self.rows.draw in (_numbers, _pixels):
            # Among other rows it would not stand out, so a check of joined requests would miss it.
            faint = [value / 10_000 for value in self.draw(1)[0]]
            yield replace(self.request("a scale too small", [faint]), says=SCALE)
        yield self.plain().refused("bad JSON", 400, body=self.plain().body[:-1])
        yield self.plain().refused("no rows", 400, body=b'{"inputs":[]}')
        yield from self.of_its_protocol()


class V1(Endpoint):
    def request(self, kind, rows, **fields):
        body = as_json({"instances": rows} | fields)
        return Request(kind, self.path, body, model=self.rows.model, rows=len(rows))

    def of_its_protocol(self):
        for gates in ("none", "mean", "full", "positions"):
            in_body = self.request(f"{gates} in the body", self.draw(), gates=gates)
            in_query = self.plain().but(f"{gates} in the query", query=f"?gates={gates}")
            for request in (in_body, in_query):
                if gates == "positions" and self.rows.model in OF_FORMAT_1:
                    yield request.refused("which its format lacks", 400)
                else:
                    yield request
        both = self.request("gates in both", self.draw(), gates="none")
        yield replace(both, query="?gates=full", says="in the query")
        yield self.request("gates", self.draw(), gates="all").refused("unknown", 400)
        for top_k in (1, 2):
            in_body = self.request(f"top {top_k} in the body", self.draw(), top_k=top_k)
            yield replace(in_body, says='"top":[{')
        yield self.plain().but("top 1 in the query", query="?top_k=1", says='"top":[{')
        yield self.plain().but("an unknown parameter", query="?topk=1", says="topk")

        rows = self.draw()
        columns = by_column(rows) if self.rows.draw is _cells else rows
        body = as_json({"inputs": columns})
        yield replace(self.request("columns", rows), body=body, says='"outputs":{')

        yield self.request("a row", [*self.draw(), [[1], 2]]).refused("of a wrong shape", 400)
        if self.rows.draw is _numbers:
            # Two such requests have as many numbers as two whole rows.
            short = [0.5] * self.random.choice([3, 5])
            yield self.request("a row", [short]).refused("of a wrong length", 400)
        if "unusual" in self.rows.outputs:
            unusual = self.request("an unusual row", [*self.draw(), [2, -2, 2, -2]])
            yield replace(unusual, says='"unusual":true')
        if self.rows.draw is _png:
            file = samples.saved(_picture(self.random))
            yield replace(self.request("a file as the body", self.draw(1)), body=file)


class V2(Endpoint):
    def request(self, kind, rows, *, binary=False, shape=None, **fields):
        is_text = self.rows.model == "text"
        tensor = {
            "name": "input",
            "datatype": "BYTES" if is_text else "FP32",
            "shape": shape or [len(rows), *self.rows.shape],
        }
        content = b""
        if binary:
            content = _pack_texts(rows) if is_text else np.array(rows, "<f4").tobytes()
            tensor["parameters"] = {"binary_data_size": len(content)}
        else:
            tensor["data"] = np.ravel(rows).tolist()
        head = as_json({"inputs": [tensor]} | fields)
        headers = {"Inference-Header-Content-Length": str(len(head))} if binary else {}
        model = self.rows.model
        body = head + content
        return Request(kind, self.path, body, headers, route="infer", model=model, rows=len(rows))

    def some_outputs(self):
        """In any order, and each in JSON or in binary."""
        count = self.random.randint(1, len(self.rows.outputs))
        return [
            {"name": name, "parameters": {"binary_data": self.random.random() < 0.5}}
            for name in self.random.sample(self.rows.outputs, count)
        ]

    def of_its_protocol(self):
        all_binary = {"binary_data_output": True}
        yield self.request("binary both ways", self.draw(), binary=True, parameters=all_binary)
        for binary in (False, True):
            own_id = f"call {self.random.randrange(10**6)}"
            fields = {"id": own_id, "outputs": self.some_outputs()}
            request = self.request("an id and outputs", self.draw(), binary=binary, **fields)
            yield replace(request, says=own_id)
        yield self.plain().but("a gzip reply", {"Accept-Encoding": "gzip"})
        if "unusual" in self.rows.outputs:
            rows = [[2, -2, 2, -2], *self.draw()]
            unusual = self.request("an unusual row", rows, outputs=[{"name": "unusual"}])
            yield replace(unusual, says='"data":[true')

        unknown = [{"name": "wishes"}]
        yield self.request("an output", self.draw(), outputs=unknown).refused("unknown", 400)
        yield self.request("a tensor", self.draw(), shape=[7, 3]).refused("of a wrong shape", 400)
        whole = self.request("binary", self.draw(), binary=True)
        yield whole.refused("cut short", 400, body=whole.body[:-1])


def _pack_texts(rows):
    return b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, rows))


def endpoints(random):
    """Yields a list for each form of rows and each protocol, of the routes that lead to it."""
    for rows in ROWS:
        names = [f"{rows.model}/versions/{rows.version}"]
        if rows.is_default_version:
            names.append(rows.model)
        yield [V1(rows, f"/v1/models/{name}:predict", random) for name in names]
        if rows.shape is not None:
            yield [V2(rows, f"/v2/models/{name}/infer", random) for name in names]
        if rows is FLAT:
            yield [V1(rows, "/predict", random)]


def bulky(random):
    """Yields requests of many rows in few bytes. Together, the first three are over the limit."""
    flat = V1(FLAT, "/predict", random)
    for gates in ("none", "mean", "full"):
        rows = [[random.choice([1, 2])] * 4 for _ in range(MAX_ROWS // 3 + 1)]
        yield flat.request("a third of the limit on rows", rows, gates=gates)
    yield flat.request("rows", [[1] * 4] * (MAX_ROWS + 1)).refused("too many", 413)
    text = V1(TEXT, "/v1/models/text:predict", random)
    yield text.request("texts", [""] * (MAX_ROWS + 1)).refused("too many", 413)


def wordy(random):
    """Returns the endpoint whose reply has 100 KB for each row."""
    return V1(replace(OLD_FLAT, model="wordy"), "/v1/models/wordy:predict", random)


# What may happen to any request


def variations(request, random, *, is_guarded):
    """Yields a request in each way of sending it that leaves the answer as it is."""
    yield request.but("its own id", {"X-Request-ID": f"own-{random.randrange(10**12)}"})
    yield request.but("an id that is not allowed", {"X-Request-ID": "not allowed!"})
    yield request.but("gzip", {"Content-Encoding": "gzip"}, body=gzip.compress(request.body))
    yield request.but("chunked", {"Transfer-Encoding": "chunked"})
    yield request.but("expecting 100", {"Expect": "100-continue"})
    yield request.but("HTTP/1.0", protocol="HTTP/1.0")
    yield request.but("closing", {"Connection": "close"})
    yield request.but("from a listed origin", {"Origin": ORIGIN})
    yield request.but("from another origin", {"Origin": "https://other.example"})
    yield request.but("another host", {"Host": "127.0.0.1:80"})
    if is_guarded:
        yield request.but("with the root path", path=ROOT_PATH + request.path)


def refusals(request, *, is_guarded):
    """Yields a request in each way of sending it that has it refused with its body unread."""
    yield request.refused("GET", 405, method="GET", model="")
    yield request.refused("in Brotli", 415, headers={"Content-Encoding": "br"})
    if request.path != "/predict":
        path = request.path.replace(request.model, "nobody")
        yield request.refused("an unknown model", 404, path=path, model="")
    unrouted = {"route": "other", "model": ""}
    if not is_guarded:
        yield request.refused("a foreign host", 400, headers={"Host": "page.example"}, **unrouted)
        return
    for kind, headers in {
        "no key": {},
        "no key, from a listed origin": {"Origin": ORIGIN},
        "a wrong bearer": {"Authorization": "Bearer another-key"},
        "a wrong X-API-Key": {"X-API-Key": "another-key"},
    }.items():
        yield request.refused(kind, 401, headers=headers, **unrouted)


def with_key(request, random):
    """Returns the request with the right key in either header, unless it is meant to lack it."""
    if request.status == 401:
        return request
    header = random.choice([{"Authorization": f"Bearer {KEY}"}, {"X-API-Key": KEY}])
    return replace(request, headers=request.headers | header)
