"""The tensors that MLServer's codecs write, and bad ones."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.http.clients.cases import BUNDLES, COLOUR, ROWS, assert_answers
from tests.support.clients import by_column, queue, refusal
from tests.support.processes import serving


def column(name, data, datatype="BYTES", **parameters):
    shape = [len(data), 1]
    return {
        "name": name,
        "datatype": datatype,
        "shape": shape,
        "data": data,
        "parameters": parameters,
    }


def infer(stock, name, tensors, **fields):
    body = json.dumps({"inputs": tensors, **fields})
    return stock.post(f"/v2/models/{name}/infer", content=body)


def assert_reply(stock, name, reply, rows=None):
    assert reply.status_code == 200, reply.text
    outputs = {
        output["name"]: np.reshape(output["data"], output["shape"])
        for output in reply.json()["outputs"]
    }
    assert_answers(stock, name, outputs["label"], outputs["probabilities"], rows)


def in_base64(texts):
    return [base64.b64encode(text.encode()).decode() for text in texts]


CELLS = by_column(ROWS["table"])
WEIGHT = column("weight", CELLS["weight"], "FP64")
PRICE = column("price", CELLS["price"], "FP64")
COLOURS = column(COLOUR, CELLS[COLOUR], content_type="str")


def test_base64_is_decoded_before_it_is_classified(stock):
    texts = in_base64(ROWS["text"])
    tensor = column("input-1", texts, content_type="base64")
    assert_reply(stock, "text", infer(stock, "text", [tensor]))
    for_all = {"content_type": "base64"}
    assert_reply(stock, "text", infer(stock, "text", [column("body", texts)], parameters=for_all))
    colours = column(COLOUR, in_base64(CELLS[COLOUR]), content_type="base64")
    assert_reply(stock, "table", infer(stock, "table", [WEIGHT, colours, PRICE]))


def test_pd_json_is_json_in_each_cell(stock):
    cells = ["red", None, "café au lait"]
    colours = column(COLOUR, list(map(json.dumps, cells)), content_type="pd_json")
    rows = [row | {COLOUR: cell} for row, cell in zip(ROWS["table"], cells, strict=True)]
    assert_reply(stock, "table", infer(stock, "table", [WEIGHT, colours, PRICE]), rows)


def test_a_text_model_finds_its_column_among_others(stock):
    tensors = [column("number", [1, 2], "INT64"), column("Body", ROWS["text"])]
    assert_reply(stock, "text", infer(stock, "text", tensors))


@pytest.mark.parametrize("name", ["table", "text"])
def test_a_column_that_the_model_does_not_read_is_not_decoded(stock, name):
    read = [WEIGHT, COLOURS, PRICE] if name == "table" else [column("body", ROWS["text"])]
    rows = len(ROWS[name])
    others = [
        column("tags", ["[1, 2]"] * rows, content_type="pd_json"),
        column("photo", ["//4="] * rows, content_type="base64"),
        column("place", [0.5, 0.5] * rows, "FP32") | {"shape": [rows, 2]},
    ]
    reply = infer(stock, name, [*others, *read])
    assert_reply(stock, name, reply)
    assert reply.json()["parameters"]["warning"].startswith('ignored "tags", "photo", "place":')


def test_the_bodys_own_content_type_says_nothing_of_its_tensors(stock):
    for_all = {"content_type": "application/json"}
    reply = infer(stock, "text", [column("body", ROWS["text"])], parameters=for_all)
    assert_reply(stock, "text", reply)


def test_an_output_is_given_in_one_form(stock):
    plain = {"name": "probabilities"}
    ranked = plain | {"parameters": {"classification": 1}}
    reply = infer(stock, "text", [column("body", ["late"])], outputs=[plain, ranked])
    assert "asked for twice" in refusal(reply, 400)


@pytest.mark.parametrize(
    ("name", "tensors", "message"),
    [
        ("table", [WEIGHT, PRICE], f'inputs has no column "{COLOUR}"'),
        ("table", [WEIGHT], f'inputs has no column "{COLOUR}"'),
        ("table", [WEIGHT, WEIGHT, COLOURS, PRICE], 'exactly one tensor named "weight"'),
        ("table", [WEIGHT, COLOURS, column("price", [1], "FP32")], "the same number of rows"),
        ("table", [WEIGHT, COLOURS, PRICE | {"shape": [3, 2]}], "one cell a row"),
        ("table", [WEIGHT, COLOURS, PRICE | {"data": [1, "x", 3]}], 'inputs["price"][1] is "x"'),
        ("table", [WEIGHT, COLOURS, PRICE | {"datatype": "BF16"}], '"BF16", which is not supp'),
        ("table", [WEIGHT | {"shape": [1, 3]}], "or a tensor for each column"),
        ("table", [column("input", ["1", "red"]) | {"shape": [1, 2]}], "rows of 3 cells"),
        ("table", [column("input", [1, 2], "FP32") | {"shape": [1, 2]}], "rows of 3 cells"),
        ("text", [column("title", ["late"])], 'has "title", and no tensor named "body"'),
        ("text", [column("body", ["la?e"], content_type="base64")], "data[0] is not base64"),
        ("text", [column("body", ["//4="], content_type="base64")], "data[0] is not UTF-8"),
        ("text", [column("body", ["[[]]"], content_type="pd_json")], "not one number, string"),
        ("text", [column("body", ["late"], content_type="pd_json")], "not one number, string"),
        ("text", [column("body", ["late"], content_type="gzip")], '"gzip", which is not supp'),
        ("text", [column("body", ["late"], shared_memory_region="a")], "shared_memory_region"),
        ("digits", [column("input", in_base64(["late"]))], "data[0] is not a"),
        ("sequences", [column("input-0", [1], "INT64")], 'an input is named "input-0"'),
    ],
)
def test_a_bad_tensor_is_explained(stock, name, tensors, message):
    assert message in refusal(infer(stock, name, tensors), 400)


def test_too_many_rows_tensors_or_cells_are_refused_before_they_are_read(stock):
    many_rows = [WEIGHT | {"shape": [20_000, 1]}]
    assert "20000 rows" in refusal(infer(stock, "table", many_rows), 413)
    many_tensors = [column(f"c{index}", [1], "INT8") for index in range(1100)]
    assert "1100 tensors" in refusal(infer(stock, "table", many_tensors), 413)
    many_cells = [each | {"shape": [16_000, 1]} for each in many_tensors[:600]]
    assert "9600000 cells" in refusal(infer(stock, "table", many_cells), 413)


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_shape_that_the_data_cannot_fill_reserves_no_memory(padding):
    empty = column("input", []) | {"shape": [16_384, 512]}
    with serving(BUNDLES["table"], max_buffered_bytes=50_000_000) as server:
        [name] = server.get("/v1/models").json()["models"]
        # Memory is refused only while another request holds some.
        with queue(server, b"{", "Content-Length: 9"):
            reply = infer(server, name, [empty], id="x" * padding)
    assert "rows of 3 cells" in refusal(reply, 400)


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "name": VALUES | st.sampled_from(["input", "input-0", "body", "weight"]),
        "datatype": st.sampled_from(["BYTES", "BOOL", "FP16", "FP32", "INT64", [], None]),
        "shape": st.lists(st.integers(1, 3), min_size=1, max_size=3),
        "data": st.lists(VALUES | st.lists(VALUES, max_size=1) | st.just({}), max_size=3),
        "parameters": st.fixed_dictionaries(
            {"content_type": st.sampled_from(["base64", "pd_json", "str", [1], 1])}
        ),
    },
)


@settings(max_examples=300)
@given(st.sampled_from(["table", "text", "digits"]), CHANGES, st.booleans())
def test_whatever_a_tensor_holds_gets_an_answer_or_a_refusal(stock, name, changes, is_alone):
    tensors = [COLOURS | changes] if is_alone else [WEIGHT, PRICE, COLOURS | changes]
    reply = infer(stock, name, tensors)
    if reply.status_code != 200:
        refusal(reply, 400)


@pytest.mark.parametrize("name", ["net", "table", "text", "codes", "digits", "sequences"])
def test_the_api_pages_example_is_what_the_metadata_lists_and_runs(stock, name):
    document = stock.get("/openapi.json", params={"model": name}).json()
    body = document["paths"]["/v2/models/{name}/infer"]["post"]["requestBody"]
    tensors = body["content"]["application/json"]["example"]["inputs"]
    listed = stock.get(f"/v2/models/{name}").json()["inputs"]
    assert [each["name"] for each in tensors] == [each["name"] for each in listed]
    assert infer(stock, name, tensors).status_code == 200
