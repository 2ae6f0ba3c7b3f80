"""A tagger's labels are the module's own, at each real position, over every route."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import tritonclient.http as triton
from jsonschema import Draft202012Validator
from prometheus_client.parser import text_string_to_metric_families

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.support.processes import eventually, highway, serving
from tests.support.taggers import (
    TAGS,
    WORD_TAGGER,
    export_word_tagger,
    ids_of,
    probabilities_of,
    run_alone,
    tags_of,
)

SENTENCES = ["Anna lives in Paris.", "Bob", "anna and zed work near the Oslo, with Bob"]
INFER = "/v2/models/tagger/infer"
MODULE = WORD_TAGGER.module()
EXPECTED = [tags_of(MODULE, ids_of(sentence)) for sentence in SENTENCES]


@pytest.fixture(scope="module")
def server(tagger):
    with serving(tagger) as server:
        yield server


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def tensors(reply):
    outputs = reply.json()["outputs"]
    return {each["name"]: np.reshape(each["data"], each["shape"]) for each in outputs}


def test_the_sentences_get_several_tags():
    """Otherwise a tag at the wrong position would pass."""
    assert {tag for tags in EXPECTED for tag in tags} >= {"O", "LOC"}


def test_python_gives_a_list_for_each_row(tagger):
    answer = load(tagger).predict(SENTENCES, top_k=2)
    assert answer.labels == EXPECTED
    assert answer.label is None
    assert answer.tokens[0] == ["anna", "lives", "in", "paris", "."]
    assert answer.gate_means.shape == (3, 2)
    for row, sentence in enumerate(SENTENCES):
        own = probabilities_of(MODULE, ids_of(sentence))
        assert_close(answer.logits[row], run_alone(MODULE, ids_of(sentence)).scores[0])
        assert_close(answer.confidence[row], own.max(1))
        ranks = [[each["index"] for each in position] for position in answer.top[row]]
        assert ranks == np.argsort(-own)[:, :2].tolist()


def test_more_rows_than_a_batch_keep_their_order(tagger, server):
    assert load(tagger).predict(SENTENCES * 200).labels == EXPECTED * 200
    predictions = server.predict(SENTENCES * 200).json()["predictions"]
    assert [each["labels"] for each in predictions] == EXPECTED * 200


def test_a_prediction_has_labels_and_probabilities_beside_its_tokens_and_gates(server):
    predictions = server.predict(SENTENCES, gates="positions").json()["predictions"]
    for sentence, prediction, tags in zip(SENTENCES, predictions, EXPECTED, strict=True):
        assert not {"label", "index"} & prediction.keys()
        assert prediction["labels"] == tags
        assert len(prediction["tokens"]) == len(tags)
        assert_close(prediction["probabilities"], probabilities_of(MODULE, ids_of(sentence)))
        assert_close(prediction["gate_positions"], run_alone(MODULE, ids_of(sentence)).gates)
    assert server.get("/v1/models/tagger").json()["tagged_axis"] == 0


@pytest.mark.parametrize("key", ["instances", "inputs"])
@pytest.mark.parametrize("fields", [{"gates": "none"}, {"gates": "full", "top_k": 2}])
def test_a_reply_is_as_the_openapi_document_says(server, key, fields):
    reply = server.post("/predict", json={key: SENTENCES} | fields).json()
    document = server.get("/openapi.json").json()
    Draft202012Validator(document | {"$ref": "#/components/schemas/PredictReply"}).validate(reply)
    by_row = reply.get("outputs", {}).get("labels") or [p["labels"] for p in reply["predictions"]]
    assert by_row == EXPECTED


def test_requests_that_share_batches_each_get_their_own_tags(server):
    def labels(number):
        return server.predict([SENTENCES[number % 3]]).json()["predictions"][0]["labels"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(labels, range(150))) == EXPECTED * 50


def test_padding_gets_no_tag_and_a_row_of_it_is_refused(server):
    [prediction] = server.predict([[2, 4, 0, 0]]).json()["predictions"]
    assert prediction["labels"] == tags_of(MODULE, {"ids": [2, 4]})
    refusal = server.predict([[2], [0, 0]])
    assert refusal.status_code == 400
    assert "instances[1] is all padding" in refusal.json()["error"]


def test_v2_tensors_keep_the_inputs_positions(server):
    ids = {"name": "ids", "datatype": "INT64", "shape": [2, 4], "data": [2, 4, 6, 0, 3, 0, 0, 0]}
    outputs = tensors(server.post(INFER, json={"inputs": [ids]}))
    first = tags_of(MODULE, {"ids": [2, 4, 6]})
    second = tags_of(MODULE, {"ids": [3]})
    assert outputs["labels"].tolist() == [[*first, ""], [*second, "", "", ""]]
    assert outputs["tokens"].tolist() == [["anna", "lives", "in", ""], ["bob", "", "", ""]]
    assert_close(outputs["probabilities"][0, :3], probabilities_of(MODULE, {"ids": [2, 4, 6]}))
    assert (outputs["probabilities"][1, 1:] == -1).all()

    listed = {each["name"]: each for each in server.get("/v2/models/tagger").json()["outputs"]}
    for name, tensor in outputs.items():
        sizes = zip(listed[name]["shape"], tensor.shape, strict=True)
        assert all(declared in (-1, size) for declared, size in sizes)
    assert "label" not in listed


def test_tritons_client_sends_strings_and_reads_labels(server):
    client = triton.InferenceServerClient("{}:{}".format(*server.address))
    texts = triton.InferInput("text", [3, 1], "BYTES")
    texts.set_data_from_numpy(np.array(SENTENCES, object)[:, None])
    labels = client.infer("tagger", [texts]).as_numpy("labels")
    assert [[tag.decode() for tag in row if tag] for row in labels] == EXPECTED


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"name": "label"}, 'there is no output "label"; the model has logits,'),
        ({"name": "logits", "parameters": {"classification": 2}}, 'ask for "labels"'),
    ],
)
def test_what_only_a_classifier_gives_is_refused(server, output, message):
    text = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["Bob"]}
    reply = server.post(INFER, json={"inputs": [text], "outputs": [output]})
    assert reply.status_code == 400
    assert message in reply.json()["error"]


@pytest.mark.slow
def test_the_log_and_the_metrics_count_positions_and_a_log_replays(tagger, tmp_path):
    log = tmp_path / "log.jsonl"
    with serving(tagger, prediction_log=log, max_reply_bytes=20_000) as server:
        server.predict(SENTENCES)
        eventually(lambda: log.read_text().count("\n") == 3)
        families = text_string_to_metric_families(server.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        assert server.predict(SENTENCES[1:2] * 20, top_k=3).status_code == 200
        assert server.predict(SENTENCES[2:] * 20, top_k=3).status_code == 413

    def total(name, **labels):
        chosen = [each for each in samples if labels.items() <= each.labels.items()]
        return sum(each.value for each in chosen if each.name == f"highway_{name}")

    tags = [tag for row in EXPECTED for tag in row]
    assert [total("predictions_total", label=tag) for tag in TAGS] == list(map(tags.count, TAGS))
    assert total("confidence_count") == len(tags)
    assert total("checked_rows_total") == 3

    lines = [json.loads(line) for line in log.read_text().splitlines()[:3]]
    assert [line["labels"] for line in lines] == EXPECTED
    assert_close(lines[1]["confidence"], probabilities_of(MODULE, ids_of("Bob")).max(1))
    replay = highway("predict", tagger, log).stdout.splitlines()
    assert json.dumps(EXPECTED[0], separators=",:").replace('"', '""') in replay[1]


@pytest.mark.slow
def test_load_check_passes_the_right_tagger_and_fails_another(server, tagger, tmp_path):
    other = WORD_TAGGER.module()
    other.out.bias.data[1] += 0.01
    other_path = export_word_tagger(tmp_path, other).path
    for protocol in ("predict", "v2", "v2-binary"):
        options = ["--protocol", protocol, "--rows", 3, "--gates", "positions", "--json"]
        options += ["--duration", 0.3, "--warmup", 0, "--check"]
        [run] = json.loads(highway("load", server.url, *options, tagger).stdout)["runs"]
        assert (run["errors"], run["wrong_answers"]) == ({}, 0)
        [run] = json.loads(highway("load", server.url, *options, other_path).stdout)["runs"]
        assert run["wrong_answers"] == run["requests"] > 0


@pytest.mark.slow
def test_a_row_that_overflows_at_one_position_fails_alone(tmp_path):
    class Frames(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.highway = WORD_TAGGER.module().before

        def forward(self, x):
            return self.highway(x).square()

    path = export(Frames(), out=tmp_path / "m", data=torch.randn(16, 5, 6), variable="x:1").path
    rows = [np.ones((2, 6)), np.ones((3, 6))]
    rows[1][2] = 1e30
    with pytest.raises(InputError, match="row 1 overflows"):
        load(path).predict(rows)
    with serving(path) as server:
        assert server.predict([row.tolist() for row in rows]).status_code == 400
        assert server.predict([rows[1].tolist()]).status_code == 400
        assert server.predict([rows[0].tolist()]).status_code == 200
        assert "highway_confidence_count" in server.get("/metrics").text
        assert "Traceback" not in server.log
