"""Text models, served: the character CNN, and a pretrained encoder with its tokenizer."""

import csv
import json
import shutil
import sys
import unicodedata

import numpy as np
import pytest
import torch
import tritonclient.http as triton
from hypothesis import example, given, settings
from hypothesis import strategies as st

from highwaynet.bundle import CheckError, load
from highwaynet.bundle.format.checksums import dump_with_checksum
from highwaynet.bundle.format.store import read_bundle
from highwaynet.core.locations import INSTANCES
from highwaynet.inputs import InputError
from highwaynet.model import load_checkpoint
from tests.conftest import FIXTURES
from tests.support import texts
from tests.support.clients import refusal, send_raw, status_of
from tests.support.processes import eventually, highway, running, serving

STORED = {"words": FIXTURES / "text-format-2", "pieces": FIXTURES / "text-format-2-pretrained"}
each_model = pytest.mark.parametrize("name", STORED)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    for name, stored in STORED.items():
        shutil.copytree(stored / "bundle", folder / name / "1")
    with serving(folder) as server:
        yield server


@pytest.fixture(scope="module")
def checkpoints():
    return {
        name: load_checkpoint(stored / "checkpoint.safetensors") for name, stored in STORED.items()
    }


def post(server, name, instances, gates="positions"):
    """It sends ASCII, since a lone surrogate has no UTF-8."""
    return server.post(
        f"/v1/models/{name}:predict", content=json.dumps({"instances": instances, "gates": gates})
    )


def predictions(server, name, instances, gates="positions"):
    reply = post(server, name, instances, gates)
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def trained_answer(checkpoint, text):
    """The tokens that training has for a text, and the network's probabilities for it alone."""
    [ids] = checkpoint.encoding.encode_instances([text], INSTANCES).rows
    with torch.no_grad():
        probabilities = checkpoint.network(torch.tensor(ids)[None]).softmax(1)[0]
    tokens = checkpoint.encoding.loaded_tokenizer.tokens(ids)
    return [token for token in tokens if token != "[PAD]"], probabilities


@each_model
@settings(max_examples=120)
@given(
    st.lists(
        st.text(st.characters(exclude_categories=())) | st.sampled_from(texts.AWKWARD), max_size=4
    ).map("".join)
)
@example("a\ud83d")
@example("a" + "\u0301" * 3000)
def test_any_unicode_is_served_as_it_is_trained_on(server, checkpoints, name, text):
    reply = post(server, name, [text])
    try:
        tokens, probabilities = trained_answer(checkpoints[name], json.loads(json.dumps(text)))
    except InputError as error:
        assert refusal(reply, 400) == str(error)
        return
    [prediction] = reply.json()["predictions"]
    assert prediction["tokens"] == tokens
    assert [len(gates) for gates in prediction["gate_positions"]] == [len(tokens)] * 2
    np.testing.assert_allclose(prediction["probabilities"], probabilities, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("NASA's iPhone, 9.5%", ["NASA's", "iPhone", ",", "9", ".", "5", "%"]),
        (texts.AWKWARD[0], ["👍🏽", "👨‍👩‍👧", "🇫🇷"]),
        (texts.AWKWARD[1], ["caf\u00e9", "and", "caf\u00e9"]),
        (texts.AWKWARD[2], ["שלום", "עולם", ",", "مرحبا", "!"]),
        (texts.AWKWARD[3], ["हिन्दी", "中", "文", "ไทย"]),
        (
            "q" + "\u0323\u0301" * 300 + " b",
            ["q" + "\u0323" * 15 + "\u0301" * 4, "\u0301" * 11, "b"],
        ),
        (texts.AWKWARD[5], ["a", "b", "[", "31m", "c"]),
        (texts.AWKWARD[7], ["İstanbul", "ǅ", "ß", "x" * 20, "x" * 20, "x" * 10]),
    ],
)
def test_words_come_back_as_they_were_typed(server, text, tokens):
    assert predictions(server, "words", [text])[0]["tokens"] == tokens


def test_pieces_are_the_librarys_own(server):
    given = [
        text
        for text in texts.AWKWARD
        if "[PAD]" not in text and len(texts.word_pieces().encode(text)) <= 24
    ]
    expected = [
        texts.word_pieces().encode(unicodedata.normalize("NFC", text)).tokens for text in given
    ]
    assert [each["tokens"] for each in predictions(server, "pieces", given)] == expected


@each_model
def test_texts_of_any_lengths_run_together_and_keep_their_answers(server, checkpoints, name):
    assert server.get(f"/v1/models/{name}").json()["axes"][0]["batching"] == "padded"
    given = [body for body, _ in texts.tickets(100, seed=1)]
    expected = np.stack([trained_answer(checkpoints[name], text)[1] for text in given])
    together, apart = predictions(server, name, given, "mean"), predictions(server, name, given)
    np.testing.assert_allclose([each["probabilities"] for each in together], expected, atol=1e-5)
    means = [np.mean(each["gate_positions"], 1) for each in apart]
    np.testing.assert_allclose([each["gate_means"] for each in together], means, atol=1e-5)
    assert "tokens" not in together[0]


@each_model
def test_an_instance_may_be_an_object_or_ids(server, checkpoints, name):
    [ids] = checkpoints[name].encoding.encode_instances(["my parcel"], INSTANCES).rows
    given = [
        "my parcel",
        {"Body": "my parcel", "id": 7, "team": None, "bdy": ["a"]},
        ids.tolist(),
        {"input": ids.tolist()},
    ]
    reply = post(server, name, given).json()
    assert reply["warnings"] == ['ignored "bdy": the model reads only "body"']
    assert reply["predictions"] == [reply["predictions"][0]] * 4


@each_model
@pytest.mark.parametrize(
    ("instance", "message"),
    [
        ("", "instances[1] is empty"),
        (" \t\n\u00a0\u3000", "instances[1] has only spaces"),
        ("\0\u200b", 'instances[1] is "\\x00\\u200b", in which the model finds no token'),
        ("late \ud83d", "instances[1] is not valid Unicode"),
        ({"body": 12}, 'instances[1]: "body" is 12, which is not a string'),
        ({"body": "a", "BODY": "b"}, 'instances[1] has both "body" and "BODY"'),
        ({"text": "late"}, 'instances[1] has no "body"'),
        (None, 'instances[1] is null; for each instance, model "{}" takes a string'),
    ],
)
def test_what_is_not_a_text_is_refused(server, name, instance, message):
    assert refusal(post(server, name, ["late", instance]), 400).startswith(
        message.replace("{}", name)
    )


@each_model
def test_a_long_text_is_cut_with_a_warning(server, name):
    room = 24 if name == "words" else 22
    assert post(server, name, ["late " * room]).json()["warnings"] == []
    given = ["late " * room, "late " * room + "refund", "late " * 200_000]
    reply = post(server, name, given).json()
    assert reply["warnings"] == [
        "instances[1] is too long, and was cut to its first 24 tokens (as in 1 more row)"
    ]
    # A row's place in a batch can change its last bit.
    alone = [predictions(server, name, [text]) for text in given]
    assert alone == [alone[0]] * 3
    assert [each["tokens"] for each in reply["predictions"]] == [alone[0][0]["tokens"]] * 3


@each_model
@pytest.mark.parametrize("binary", [False, True])
def test_tritons_client_sends_strings_and_gets_tokens(server, name, binary):
    given = ["пароль", "my parcel is late"]
    tensor = triton.InferInput("body", [2, 1], "BYTES").set_data_from_numpy(
        np.array(given, object)[:, None], binary
    )
    wanted = [
        triton.InferRequestedOutput(output, binary)
        for output in ("tokens", "gate_positions", "probabilities")
    ]
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        reply = client.infer(name, [tensor], outputs=wanted)
    for row, expected in enumerate(predictions(server, name, given)):
        tokens = [token.decode() if binary else token for token in reply.as_numpy("tokens")[row]]
        count = len(expected["tokens"])
        assert tokens == expected["tokens"] + [""] * (len(tokens) - count)
        np.testing.assert_allclose(
            reply.as_numpy("gate_positions")[row, :, :count], expected["gate_positions"], atol=1e-6
        )
        np.testing.assert_allclose(
            reply.as_numpy("probabilities")[row], expected["probabilities"], atol=1e-6
        )


def test_v2_takes_padded_ids_too(server):
    ids = [*texts.word_pieces().encode("late").ids, texts.PAD]
    tensor = {"name": "input", "datatype": "INT64", "shape": [1, 4], "data": ids}
    reply = server.post(
        "/v2/models/pieces/infer", json={"inputs": [tensor], "outputs": [{"name": "tokens"}]}
    )
    assert reply.json()["outputs"][0]["data"] == ["[CLS]", "late", "[SEP]"]


@pytest.mark.parametrize(
    ("changes", "binary", "message"),
    [
        ({"data": ["late", 3], "shape": [2]}, b"", "data[1] is 3, which is not a string"),
        ({"data": ["late", "late"], "shape": [1, 2]}, b"", "one text a row"),
        ({"data": ["late"], "shape": [2]}, b"", "does not fit its shape"),
        ({"data": ["late"], "name": "other"}, b"", 'no tensor named "body"'),
        ({"data": [""]}, b"", "is empty"),
        ({"parameters": {"binary_data_size": 6}}, b"\x09\0\0\0ab", "runs past binary_data_size"),
        ({"parameters": {"binary_data_size": 6}}, b"\x02\0\0\0\xff\xfe", "not UTF-8"),
        ({"parameters": {"binary_data_size": 9}}, b"\x02\0\0\0ab", "6 bytes follow"),
        ({"parameters": {"binary_data_size": 6}}, b"\x02\0\0\0abc", "1 bytes follow"),
    ],
)
def test_a_bad_tensor_of_strings_is_refused(server, changes, binary, message):
    head = json.dumps(
        {"inputs": [{"name": "input", "datatype": "BYTES", "shape": [1]} | changes]}
    ).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    assert message in refusal(
        server.post("/v2/models/words/infer", content=head + binary, headers=headers), 400
    )


HELD_TOKENIZER = """
import pathlib, time
from highwaynet.cli import main
from highwaynet.inputs.encodings.tokenizers import CharacterTokenizer as Tokenizer

def encode(self, text, max_length, encode=Tokenizer.encode):
    while text.startswith("hold") and not pathlib.Path("released").exists():
        pathlib.Path("held").touch()
        time.sleep(0.01)
    return encode(self, text, max_length)

Tokenizer.encode = encode
main()
"""


def test_health_is_answered_while_a_large_request_is_tokenized(tmp_path):
    command = [sys.executable, "-c", HELD_TOKENIZER]
    with running("serve", STORED["words"] / "bundle", command=command, cwd=tmp_path) as server:
        for large in (["hold"] * 1000, ["hold " * 10_000]):
            connection = send_raw(server, json.dumps({"instances": large}).encode())
            eventually((tmp_path / "held").exists)
            assert server.get("/v2/health/ready").status_code == 200
            assert server.predict(["late"]).status_code == 200
            (tmp_path / "released").touch()
            assert status_of(connection) == 200
            for name in ("held", "released"):
                (tmp_path / name).unlink()


@pytest.mark.parametrize(
    ("protocol", "from_file"),
    [
        pytest.param("predict", True, marks=pytest.mark.slow),
        pytest.param("v2", False, marks=pytest.mark.slow),
        ("v2-binary", True),
    ],
)
def test_a_load_test_sends_strings(server, tmp_path, protocol, from_file):
    flags = ["--model", "pieces", "--check", STORED["pieces"] / "bundle", "--protocol", protocol]
    flags += ["--gates", "positions", "--rows", 2, "--duration", 0.1, "--warmup", 0]
    if from_file:
        tickets = [*texts.tickets(9), ("", "login")]
        flags += ["--data", texts.write_tickets(tmp_path / "t.csv", tickets)]
    done = highway("load", server.url, *flags)
    assert "every answer was right" in done.stdout, done.stderr


def test_predict_reads_the_column_and_needs_no_torch(server, tmp_path):
    given = ['=late, "very"\nlate', "пароль", "refund " * 30_000]
    file = texts.write_tickets(tmp_path / "t.csv", [(text, "") for text in given])
    blocked = dict.fromkeys(["torch", "transformers", "huggingface_hub", "onnx"])
    program = f"import sys; sys.modules.update({blocked}); from highwaynet.cli import main; main()"
    command = [sys.executable, "-c", program]
    done = highway(
        "predict", STORED["pieces"] / "bundle", file, "--gates", "positions", command=command
    )
    assert 'line 5: "body" is too long' in done.stderr
    rows = list(csv.DictReader(done.stdout.splitlines()))
    expected = predictions(server, "pieces", given)
    assert [(row["label"], json.loads(row["tokens"])) for row in rows] == [
        (e["label"], e["tokens"]) for e in expected
    ]


def test_a_predictor_takes_strings_in_any_container():
    model, given = load(STORED["words"] / "bundle"), ["my parcel", "refund " * 30]
    expected = model.predict(given, gates="positions")
    assert expected.tokens == [["my", "parcel"], ["refund"] * 24]
    assert expected.warnings == ("instances[1] is too long, and was cut to its first 24 tokens",)
    for rows in (
        tuple(given),
        np.array(given),
        np.array(given, object),
        np.array(given, object)[:, None],
        {"body": given},
        [{"body": n} for n in given],
    ):
        np.testing.assert_array_equal(
            model.predict(rows, gates="positions").logits, expected.logits
        )
    assert model.predict("my parcel").labels == ["<b>shipping</b>"]


def test_a_tokenizer_that_has_changed_is_refused(tmp_path):
    bundle = shutil.copytree(STORED["pieces"] / "bundle", tmp_path / "bundle")
    manifest = read_bundle(bundle).manifest
    probe = manifest.encoding.probe
    probe[next(iter(probe))] = "as another release of the library might"
    (bundle / "manifest.json").write_text(dump_with_checksum(manifest, 2))
    with pytest.raises(CheckError, match="the tokenizer failed its probe"):
        load(bundle)
    (bundle / "tokenizer.json").write_text(texts.word_pieces().to_str())
    with pytest.raises(InputError, match=r"tokenizer\.json has been edited"):
        load(bundle)


def test_the_api_page_has_an_example_that_runs(server):
    operation = server.get("/openapi.json").json()["paths"]["/v1/models/{name}:predict"]["post"]
    [instance] = operation["requestBody"]["content"]["application/json"]["example"]["instances"]
    assert isinstance(instance, str)
    assert predictions(server, operation["parameters"][0]["example"], [instance])
    assert "vocab" not in server.get("/v1/models/pieces").text
