"""Triton's client and its kinds of request, with each kind of model."""

import base64
import io
import json

import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from tests.service.http.clients.cases import COLOUR, ROWS, assert_answers
from tests.support import zoo
from tests.support.clients import by_column, refusal

each_form = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
each_model = pytest.mark.parametrize("name", ROWS)


@pytest.fixture
def client(stock):
    with triton.InferenceServerClient(stock.url.removeprefix("http://")) as client:
        yield client


def tensor(name, array, binary=True):
    datatype = np_to_triton_dtype(array.dtype)
    return triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary)


def tensors_by_metadata(client, name, binary=True):
    """As a tool would make them, which knows only the metadata and the rows."""
    listed = client.get_model_metadata(name)["inputs"]
    values = by_column(ROWS[name]) if name == "table" else {listed[0]["name"]: ROWS[name]}
    tensors = []
    for each in listed:
        array = np.array(values[each["name"]], triton_to_np_dtype(each["datatype"]))
        tensors.append(tensor(each["name"], array.reshape(each["shape"]), binary))
    return tensors


def assert_result(stock, name, result, rows=None):
    assert_answers(stock, name, result.as_numpy("label"), result.as_numpy("probabilities"), rows)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("net", {"input": ("FP32", [2, 3])}),
        ("table", {"weight": ("FP32", [1]), COLOUR: ("BYTES", [1]), "price": ("FP32", [1])}),
        ("text", {"body": ("BYTES", [1])}),
        ("codes", {"1": ("FP32", [1]), "2": ("BYTES", [1])}),
    ],
)
def test_the_metadata_and_the_config_list_what_a_client_holds(client, name, inputs):
    listed = client.get_model_metadata(name)["inputs"]
    assert {each["name"]: (each["datatype"], each["shape"][1:]) for each in listed} == inputs
    configured = client.get_model_config(name)["input"]
    assert [(each["name"], each["data_type"], each["dims"]) for each in configured] == [
        (name, f"TYPE_{datatype}".replace("BYTES", "STRING"), dims)
        for name, (datatype, dims) in inputs.items()
    ]


@each_form
@each_model
def test_a_request_that_follows_the_metadata_gets_every_output(stock, client, name, binary):
    listed = client.get_model_metadata(name)["outputs"]
    wanted = [triton.InferRequestedOutput(each["name"], binary) for each in listed]
    result = client.infer(name, tensors_by_metadata(client, name, binary), outputs=wanted)
    assert_result(stock, name, result)
    assert "parameters" not in result.get_response()
    for each, output in zip(listed, result.get_response()["outputs"], strict=True):
        assert output["datatype"] == each["datatype"]
        for size, listed_size in zip(output["shape"], each["shape"], strict=True):
            assert listed_size in (size, -1)
    best = result.as_numpy("probabilities").max(1, keepdims=True)
    np.testing.assert_array_equal(result.as_numpy("confidence"), best)


def test_the_metadata_lists_unusual(stock, client):
    names = [each["name"] for each in client.get_model_metadata("digits")["outputs"]]
    assert names[4:] == ["label", "confidence", "unusual", "gate_positions"]


@each_form
@each_model
@pytest.mark.parametrize("output", ["probabilities", "logits"])
def test_class_count_gives_scores_indices_and_labels(stock, client, name, output, binary):
    tensors = tensors_by_metadata(client, name)
    scores = client.infer(name, tensors).as_numpy(output)
    labels = stock.get(f"/v1/models/{name}").json()["labels"]
    wanted = [triton.InferRequestedOutput(output, binary, class_count=2)]
    ranked = client.infer(name, tensors, outputs=wanted).as_numpy(output)
    assert ranked.shape == (len(scores), 2)
    for strings, row in zip(ranked, scores, strict=True):
        parts = [(each.decode() if binary else each).split(":", 2) for each in strings]
        best = sorted(range(len(row)), key=lambda index: -row[index])[:2]
        assert [(np.float32(score), int(index), label) for score, index, label in parts] == [
            (row[index], index, labels[index]) for index in best
        ]


def test_a_class_count_above_the_classes_gives_all_of_many_rows(client, net):
    rows = zoo.rows_for((2, 3), 8000)
    wanted = [triton.InferRequestedOutput("probabilities", class_count=9)]
    ranked = client.infer("net", [tensor("input", rows)], outputs=wanted).as_numpy("probabilities")
    scores = np.reshape([float(each.split(b":")[0]) for each in ranked.ravel()], ranked.shape)
    np.testing.assert_allclose(scores, np.sort(net.expected(rows)[0])[:, ::-1], atol=2e-5)
    assert "classification" in client.get_server_metadata()["extensions"]


@pytest.mark.parametrize("stock_name", ["input-0", "input-1", "INPUT__0", "input_1"])
def test_a_lone_tensor_may_have_a_stock_name(stock, client, stock_name):
    cells = [["" if cell is None else cell for cell in row.values()] for row in ROWS["table"]]
    arrays = {
        "net": np.array(ROWS["net"], np.float64),
        "text": np.array(ROWS["text"], object),
        "table": np.array(cells, object),
    }
    for name, array in arrays.items():
        assert_result(stock, name, client.infer(name, [tensor(stock_name, array)]))


@each_form
def test_columns_match_in_any_order_and_case_and_others_are_warned_of(stock, client, binary):
    columns = by_column(ROWS["table"])
    tensors = [
        tensor("PRICE", np.array(columns["price"], np.float64), binary),
        tensor("shop", np.arange(3), binary),
        tensor(COLOUR, np.array(columns[COLOUR], object), binary),
        tensor("weight", np.array(columns["weight"], np.float16), binary),
    ]
    result = client.infer("table", tensors)
    assert_result(stock, "table", result)
    assert 'ignored "shop"' in result.get_response()["parameters"]["warning"]


def test_many_rows_of_columns_keep_their_order(stock, client):
    rows = ROWS["table"] * 5000
    arrays = {name: np.array(cells, object) for name, cells in by_column(rows).items()}
    arrays["price"] = arrays["price"].astype(np.float32)
    arrays |= {"shop": np.ones(len(rows), bool), "till": np.ones(len(rows), np.int8)}
    result = client.infer("table", [tensor(name, array) for name, array in arrays.items()])
    assert_result(stock, "table", result, rows)


@each_form
@pytest.mark.parametrize("as_columns", [True, False])
def test_a_category_that_is_a_fraction_is_found_in_float32(stock, client, as_columns, binary):
    cells = np.array([[3, 0.1], [np.nan, 0.7]], np.float32)
    tensors = [tensor("input", cells, binary)]
    if as_columns:
        tensors = [tensor("1", cells[:, 0], binary), tensor("2", cells[:, 1], binary)]
    result = client.infer("codes", tensors)
    assert "parameters" not in result.get_response()
    assert_result(stock, "codes", result, [{"1": 3, "2": "0.1"}, {"1": None, "2": "0.7"}])


@pytest.mark.parametrize("null", [None, np.nan, pd.NA, pd.NaT], ids=str)
@pytest.mark.parametrize("as_columns", [True, False])
def test_an_empty_cell_that_the_client_printed_is_empty(stock, client, as_columns, null):
    cells = np.array([[7.5, null, 2000.5], [1.25, "red", null]], object)
    names = ["weight", COLOUR, "price"]
    tensors = [tensor("input", cells)]
    if as_columns:
        tensors = list(map(tensor, names, cells.T))
    result = client.infer("table", tensors)
    assert "parameters" not in result.get_response()
    assert_result(stock, "table", result, [[7.5, None, 2000.5], [1.25, "red", None]])


def test_none_is_a_category_only_in_a_column_that_learnt_it(stock, client):
    cells = np.array([["None", "None"]], object)
    result = client.infer("roofs", [tensor("input", cells)])
    assert "parameters" not in result.get_response()
    assert_result(stock, "roofs", result, [{"veneer": "None", "roof": None}])


def test_image_files_are_bytes_or_base64(stock, client, digits):
    file = io.BytesIO()
    Image.fromarray(digits.x[0].astype(np.uint8)).save(file, "PNG")
    for content, binary in ((file.getvalue(), True), (base64.b64encode(file.getvalue()), False)):
        result = client.infer("digits", [tensor("input", np.array([content], object), binary)])
        assert_result(stock, "digits", result, digits.x[:1].tolist())


def post_raw(stock, name, body):
    headers = {"Inference-Header-Content-Length": "0"}
    return stock.post(f"/v2/models/{name}/infer", content=body, headers=headers)


@pytest.mark.parametrize(
    ("name", "body"),
    [("net", np.array(ROWS["net"][1], "<f4").tobytes()), ("text", ROWS["text"][1].encode())],
)
def test_a_raw_binary_request_is_one_row_and_is_answered_in_binary(stock, name, body):
    reply = post_raw(stock, name, body)
    length = int(reply.headers["Inference-Header-Content-Length"])
    assert all("data" not in output for output in json.loads(reply.content[:length])["outputs"])
    result = triton.InferenceServerClient.parse_response_body(reply.content, header_length=length)
    assert_result(stock, name, result, ROWS[name][1:])


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("net", np.zeros(6).tobytes(), "values of FP32, in 24 bytes; it has 48"),
        ("net", np.full(6, np.nan, "<f4").tobytes(), "is nan"),
        ("net", b"", "the body is empty"),
        ("text", b"\xff\xfe", "is not UTF-8"),
        ("sequences", bytes(64), "a model of one input with at most one variable axis"),
    ],
)
def test_a_raw_body_that_is_not_one_row_is_refused(stock, name, body, message):
    assert message in refusal(post_raw(stock, name, body), 400)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("load_model", ["net"], "loading and unloading on request are not supported"),
        ("unload_model", ["net"], "loading and unloading on request are not supported"),
        ("get_inference_statistics", ["net", "1"], "statistics extension is not supported"),
        ("get_inference_statistics", [], "statistics extension is not supported"),
        ("get_trace_settings", [], "trace extension is not supported"),
        ("get_log_settings", [], "logging extension is not supported"),
        ("get_system_shared_memory_status", [], "shared memory is not supported"),
        ("unregister_cuda_shared_memory", [], "shared memory is not supported"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(client, method, arguments, message):
    with pytest.raises(InferenceServerException, match=message):
        getattr(client, method)(*arguments)


def test_a_warning_about_the_query_comes_with_the_answer(stock, client):
    tensors = tensors_by_metadata(client, "net")
    result = client.infer("net", tensors, query_params={"top_k": 2})
    assert 'ignored "top_k" in the query' in result.get_response()["parameters"]["warning"]
    assert_result(stock, "net", result)
    result = client.infer("net", tensors, parameters={"top_k": 2})
    assert '"classification"' in result.get_response()["parameters"]["warning"]
