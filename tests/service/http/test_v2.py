"""The Open Inference Protocol, with Triton's own client."""

import asyncio
import json

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tritonclient.utils import InferenceServerException

from highwaynet.bundle.format.manifest import Input, Layer, Manifest, make_signature
from highwaynet.bundle.selection import ModelOutputs
from highwaynet.inputs import InputError
from highwaynet.service.admission import Memory, Ticket
from highwaynet.service.errors import BadRequest
from highwaynet.service.http.request import RequestContext
from highwaynet.service.http.v2_request import HEADER_LENGTH, decode_request
from highwaynet.service.settings import Settings
from tests.support import zoo
from tests.support.clients import ROW, refusal

INFER = "/v2/models/net/infer"
TENSOR = {"name": "input", "datatype": "FP32", "shape": [1, 2, 3], "data": ROW}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        yield client


def tensor_of(rows, datatype="FP32", binary=True):
    return [
        triton.InferInput("input", list(rows.shape), datatype).set_data_from_numpy(
            rows, binary_data=binary
        )
    ]


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("net") and client.is_model_ready("net", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("net", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("net")
    assert metadata["inputs"] == [{"name": "input", "datatype": "FP32", "shape": [-1, 2, 3]}]
    assert [tuple(output.values()) for output in metadata["outputs"]] == [
        ("logits", "FP32", [-1, 3]),
        ("probabilities", "FP32", [-1, 3]),
        ("gate_means", "FP32", [-1, 3]),
        ("gates", "FP32", [-1, 18]),
        ("label", "BYTES", [-1, 1]),
        ("confidence", "FP32", [-1, 1]),
        ("gate_positions", "FP32", [-1, 3, -1]),
    ]
    assert client.get_model_config("net", "1")["input"][0]["dims"] == [2, 3]
    assert client.get_model_repository_index() == [
        {"name": "net", "version": "1", "state": "READY", "reason": ""}
    ]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    ("count", "compression"), [(1, None), (1, "deflate"), (15000, None), (15000, "gzip")]
)
def test_inference_in_json_binary_and_compressed(count, binary, compression, client, net):
    rows = zoo.rows_for((2, 3), count)
    result = client.infer(
        "net",
        tensor_of(rows, binary=binary),
        outputs=[
            triton.InferRequestedOutput("gates", binary),
            triton.InferRequestedOutput("probabilities", not binary),
        ],
        request_id="é1",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    probabilities, gates = net.expected(rows)
    np.testing.assert_allclose(
        result.as_numpy("gates"), gates.reshape(count, -1), rtol=0, atol=2e-5
    )
    np.testing.assert_allclose(result.as_numpy("probabilities"), probabilities, rtol=0, atol=2e-5)
    assert result.as_numpy("logits") is None
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("é1", "1")


def test_flat_bytes_get_the_default_outputs(client, net):
    rows = np.arange(12, dtype=np.uint8).reshape(2, 6)
    result = client.infer("net", tensor_of(rows, "UINT8"), model_version="1")
    names = [output["name"] for output in result.get_response()["outputs"]]
    assert names == ["logits", "probabilities", "gate_means", "gates", "label", "confidence"]
    np.testing.assert_allclose(
        result.as_numpy("gate_means"), net.expected(rows)[1].mean(2), atol=2e-5
    )


def test_the_client_sees_our_message(client):
    with pytest.raises(InferenceServerException, match=r"input\[1\]\[0\] is nan"):
        client.infer("net", tensor_of(np.array([ROW, [np.nan] * 6], np.float32)))


def test_nested_data_unknown_keys_and_a_length_header_on_pure_json(server):
    body = json.dumps({"inputs": [TENSOR | {"data": [[ROW[:3], ROW[3:]]], "x": 1}], "y": 2})
    reply = server.post(
        INFER, content=body, headers={"Inference-Header-Content-Length": str(len(body))}
    )
    assert reply.json() == server.post(INFER, json={"inputs": [TENSOR]}).json()
    assert "content-encoding" not in reply.headers
    assert all("parameters" not in output for output in reply.json()["outputs"])


@pytest.mark.parametrize(
    ("tensor", "request_", "message"),
    [
        ({"name": "x"}, {}, 'named "x"'),
        ({"datatype": "BYTES"}, {}, "datatype"),
        ({"shape": [1, 3, 2]}, {}, "takes rows of 6"),
        ({"shape": [-1, 6]}, {}, "above 0"),
        ({"shape": [2, 6]}, {}, "does not fit"),
        ({"data": [[1, 2], [3, 4], [5, 6]]}, {}, "does not fit"),
        ({"data": [1, 2, 3, None, 5, 6]}, {}, "input[0][1][0] is null"),
        ({"parameters": {"binary_data_size": 24}}, {}, "both"),
        ({}, {"inputs": []}, "exactly one"),
        ({}, {"outputs": [{"name": "gate"}]}, 'no output "gate"'),
        (
            {},
            {"outputs": [{"name": "gates", "parameters": {"classification": 2}}]},
            "supported only for probabilities and logits",
        ),
        ({}, {"outputs": [{"name": "logits", "parameters": {"classification": -1}}]}, "at least 1"),
        ({}, {"parameters": {"classification": 2}}, 'in one of its "outputs"'),
        ({}, {"id": 7}, "must be text"),
    ],
)
def test_a_bad_request_is_explained(tensor, request_, message, server):
    assert message in refusal(
        server.post(INFER, json={"inputs": [TENSOR | tensor]} | request_), 400
    )


def binary_request(rows, **changes):
    tensor = {
        "name": "input",
        "datatype": "FP32",
        "shape": rows.shape,
        "parameters": {"binary_data_size": rows.nbytes},
    }
    text = json.dumps({"inputs": [tensor | changes]}).encode()
    return text + rows.tobytes(), b"%d" % len(text)


INPUTS = [Input(shape=(2, 3), usual_range=(-1e6, 1e6), least_peak=0)]
LAYER = Layer(name="a", width=2, offset=0, carry="coupled", mean_gate=0.5)
MODEL = ModelOutputs(
    Manifest(inputs=INPUTS, labels=("a", "b"), layers=[LAYER], integer_nodes=()),
    make_signature(INPUTS, ()),
)
SETTINGS = Settings(max_rows=4)


def decode(body, header_length):
    context = RequestContext({"headers": [(HEADER_LENGTH, header_length)], "query_string": b""})
    request = asyncio.run(decode_request(MODEL, body, context, Ticket(SETTINGS, Memory())))
    return MODEL.signature.encode(request.data).array


ROWS = arrays(
    "<f4",
    st.tuples(st.integers(1, 4), st.just(2), st.just(3)),
    elements=st.floats(-1e6, 1e6, width=32),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("binary_data_size"), inner),
)


@given(ROWS)
def test_binary_rows_arrive_exactly(rows):
    np.testing.assert_array_equal(decode(*binary_request(rows)), rows)


@given(ROWS, st.integers(-30, 30).filter(bool), st.booleans())
def test_a_length_that_is_off_is_always_refused(rows, change, in_header):
    body, length = binary_request(rows)
    if in_header:
        length = b"%d" % (int(length) + change)
    else:
        body = body[:change] if change < 0 else body + b"\1" * change
    with pytest.raises(BadRequest):
        decode(body, length)


@given(
    ROWS,
    st.dictionaries(st.sampled_from(["name", "datatype", "shape", "parameters", "data"]), JSON),
    st.data(),
)
def test_whatever_comes_is_finite_rows_or_a_refusal(rows, changes, data):
    body, length = binary_request(rows, **changes)
    at, junk = data.draw(st.integers(0, len(body))), data.draw(st.binary(max_size=4))
    try:
        decoded = decode(body[:at] + junk + body[at + len(junk) :], length)
    except (BadRequest, InputError):
        return
    assert (decoded.shape, decoded.dtype) == (rows.shape, np.float32)
    assert np.isfinite(decoded).all()
