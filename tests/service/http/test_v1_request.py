"""The bodies that other tools write: pandas' rows, TensorFlow Serving's columns, and forms."""

import base64
import gzip
import json
import math
import shutil

import pytest
import requests
import schemathesis
from PIL import Image

from tests.conftest import FIXTURES
from tests.support import samples
from tests.support.clients import by_column, refusal
from tests.support.processes import serving

STORED = {
    "table": "format-1-table",
    "images": "format-1-conv",
    "ids": "sequences-format-2",
    "text": "text-format-2",
}
COLOUR = "<b>colour</b>"
RECORDS = [
    {"weight": 7.5, COLOUR: "red", "price": 2000},
    {"weight": None, COLOUR: None, "price": None},
]
COLUMNS = by_column(RECORDS)
IDS = [
    {"input_ids": [5, 9, 7], "attention_mask": [1, 1, 0]},
    {"input_ids": [3, 4], "attention_mask": [1, 1]},
]
TEXTS = ["my parcel is late", "NaN"]
TALL, FLAT = (samples.saved(samples.picture(kind)) for kind in ("tall", "flat"))
B64 = [{"b64": base64.b64encode(content).decode()} for content in (TALL, FLAT)]
IMAGES = "/v1/models/images:predict"
FORM = (
    b'--b\r\nContent-Disposition: form-data; name="f"; filename="a.png"\r\n\r\n'
    + TALL
    + b"\r\n--b--\r\n"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bodies")
    for name, fixture in STORED.items():
        shutil.copytree(FIXTURES / fixture / "bundle", folder / name / "1")
    with serving(folder, max_rows=4, max_image_pixels=10_000, max_body_bytes=100_000) as server:
        yield server


def post(server, model, **fields):
    """`json.dumps` writes NaN, as it does for pandas' values."""
    gates = "full" if STORED[model].startswith("format-1") else "positions"
    return server.post(f"/v1/models/{model}:predict?gates={gates}", content=json.dumps(fields))


def answer(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize(
    "instances",
    [
        [RECORDS[0] | {"note": math.nan}, dict.fromkeys(RECORDS[1], math.nan)],
        [[7.5, "red", 2000], [None, None, None]],
        [["7.5", "Red", 2000], [math.nan] * 3],
        [[7.5, 0, 0, 1, 2000, 0], [math.nan, "", None]],
    ],
    ids=["NaN", "cells", "cells with NaN", "encoded, and cells"],
)
def test_a_tables_rows_in_any_form_get_the_same_answer(instances, server):
    assert answer(post(server, "table", instances=instances)) == answer(
        post(server, "table", instances=RECORDS)
    )


def test_a_string_that_holds_nan_is_left_alone(server):
    [warning] = answer(post(server, "table", instances=[[math.nan, "NaN, blue", 2000]]))["warnings"]
    assert '"NaN, blue", a category that the model has not learnt' in warning


@pytest.mark.parametrize(
    ("model", "inputs", "instances"),
    [
        ("table", COLUMNS, RECORDS),
        ("table", {name: [[cell] for cell in cells] for name, cells in COLUMNS.items()}, RECORDS),
        ("table", [list(record.values()) for record in RECORDS], RECORDS),
        ("table", {"x": [[7.5, 0, 0, 1, 2000, 0]]}, RECORDS[:1]),
        ("table", RECORDS[0], RECORDS[:1]),
        ("ids", by_column(IDS), IDS),
        ("text", TEXTS, TEXTS),
        ("text", [[text] for text in TEXTS], TEXTS),
        ("text", {"body": TEXTS, "id": [1, math.nan]}, TEXTS),
        ("text", TEXTS[0], TEXTS[:1]),
        ("images", B64, B64),
        ("images", {"input": B64}, [{"input": image} for image in B64]),
        ("images", B64[0], B64[:1]),
    ],
    ids=range(13),
)
def test_inputs_are_answered_by_column(model, inputs, instances, server):
    expected = answer(post(server, model, instances=instances))
    expected["outputs"] = by_column(expected.pop("predictions"))
    assert answer(post(server, model, inputs=inputs, signature_name="serving_default")) == expected


def test_a_reply_by_column_is_as_the_openapi_document_says(server):
    document = schemathesis.openapi.from_dict(server.get("/openapi.json").json())
    operation = document["/predict"]["post"]
    reply = requests.post(
        f"{server.url}/v1/models/text:predict?gates=positions", json={"inputs": TEXTS}, timeout=60
    )
    operation.validate_response(reply)
    assert answer(reply)["outputs"]["tokens"][1] == ["NaN"]


@pytest.mark.parametrize(
    ("model", "inputs", "status", "message"),
    [
        (
            "table",
            COLUMNS | {"price": [1]},
            400,
            'inputs["price"] has length 1, and inputs["weight"] has length 2',
        ),
        (
            "table",
            COLUMNS | {"price": 1},
            400,
            'inputs["price"] is 1, and inputs["weight"] has length 2',
        ),
        (
            "table",
            COLUMNS | {"price": [1, "dear"]},
            400,
            'inputs["price"][1] is "dear", which is not a number',
        ),
        ("table", COLUMNS | {"price": [math.inf, 1]}, 400, 'inputs["price"][0] is inf'),
        ("table", {"weight": [1], COLOUR: ["red"]}, 400, 'inputs has no column "price"'),
        ("table", dict.fromkeys(COLUMNS, ()), 400, "inputs has no rows"),
        ("table", dict.fromkeys(COLUMNS, (1,) * 5), 413, "5 rows, and the limit is 4"),
        (
            "ids",
            by_column(IDS) | {"input_ids": [[5, 9, 7], [3, 99]]},
            400,
            'inputs["input_ids"][1][1] is 99',
        ),
        ("ids", {"input_ids": [[5]]}, 400, 'inputs has no "attention_mask"'),
        ("text", {"body": ["a", math.nan]}, 400, 'inputs["body"][1] is NaN, which is not a string'),
        ("text", ["a", ""], 400, "inputs[1] is empty"),
        ("images", [B64[0], {"b64": "!"}], 400, "inputs[1].b64 is not base64"),
        ("images", [[math.nan] * 96], 400, "inputs[0][0] is NaN"),
    ],
    ids=range(13),
)
def test_a_fault_in_inputs_is_named_by_its_place(model, inputs, status, message, server):
    assert message in refusal(post(server, model, inputs=inputs), status)


@pytest.mark.parametrize(
    "options",
    [
        {"files": {"upload": ("tall.png", TALL, "image/png")}},
        {"files": {"gates": TALL}},
        {"files": {"é": (None, TALL)}},
        {"files": {"upload": TALL, "unchosen": ("", b"")}},
        {"files": {"upload": TALL}, "headers": {"Content-Type": "multipart/form-data"}},
        {
            "data": b"A preamble\r\n" + FORM,
            "headers": {"Content-Type": 'Multipart/Form-Data; boundary="b"'},
        },
        {"data": gzip.compress(FORM), "headers": {"Content-Encoding": "gzip"}},
    ],
    ids=[
        "a file",
        "any field",
        "no file name",
        "an empty input",
        "no boundary",
        "a preamble",
        "compressed",
    ],
)
def test_an_image_in_a_form_gets_the_answer_of_the_file_alone(options, server):
    reply = requests.post(server.url + IMAGES, timeout=60, **options)
    assert answer(reply) == answer(server.post(IMAGES, content=TALL))


def test_a_forms_files_are_rows_in_order_and_its_other_fields_are_gates_or_ignored(server):
    files = [("b", TALL), ("a", FLAT), ("b", FLAT)]
    expected = server.predict([*B64, B64[1]], IMAGES, gates="full")
    assert answer(server.post(IMAGES, files=[*files, ("gates", b"full")])) == answer(expected)
    reply = answer(
        server.post(f"{IMAGES}?gates=none", files=files, data={"gates": "full", "make": "BMW"})
    )
    warnings = [
        'ignored "make": a form has only its files, "gates" and "top_k"',
        'ignored "none" in the query, since the body has "gates": "full"',
    ]
    assert reply == answer(expected) | {"warnings": warnings}


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (
            {"files": {"upload": (None, "one.png")}},
            400,
            'no file, only text in "upload"; attach an image',
        ),
        ({"files": {"a": TALL, "b": ("\x1b.txt", b"text")}}, 400, "the form's file 2 ("),
        ({"files": {"a": (None, b"\0\0\0\x18ftypheic"), "b": TALL}}, 400, "the form's file 1 ("),
        ({"files": {"a": TALL}, "data": {"gates": "all"}}, 400, '"gates" is "all"'),
        ({"content": FORM[:-9]}, 400, "ends before its closing boundary"),
        ({"content": b"--b\r\nno header\r\n\r\n"}, 400, "not a valid multipart form"),
        ({"files": [("a", TALL)] * 5}, 413, "5 rows, and the limit is 4"),
        ({"files": [("a", b"")] * 200}, 413, "more than 104 parts"),
        ({"files": [("a", samples.saved(Image.new("1", (80, 80))))] * 2}, 413, "12800 pixels"),
        ({"files": {"a": TALL + bytes(100_000)}}, 413, "over the limit of 100000 bytes"),
    ],
    ids=range(10),
)
def test_a_bad_form_is_refused_within_the_same_limits(options, status, message, server):
    assert message in refusal(server.post(IMAGES, **options), status)


def test_a_form_for_another_kind_of_model_and_json_that_is_called_a_form(server):
    path, headers = "/v1/models/table:predict", {"Content-Type": "multipart/form-data; boundary=b"}
    assert 'model "table" takes no images' in refusal(server.post(path, files={"a": TALL}), 400)
    reply = server.post(path, content=" " + json.dumps({"instances": RECORDS}), headers=headers)
    assert answer(reply) == answer(server.predict(RECORDS, path))
