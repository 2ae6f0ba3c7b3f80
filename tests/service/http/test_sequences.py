"""Models of ids, several inputs and variable lengths, served.

Each row must get PyTorch's answer for that row alone.
"""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
import tritonclient.http as triton

from highwaynet.bundle import load
from highwaynet.bundle.format.store import read_bundle
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests.conftest import FIXTURES
from tests.support.clients import refusal
from tests.support.marks import slow_unless
from tests.support.processes import eventually, highway, serving
from tests.support.sequence_zoo import ZOO, save_with_old_exporter, truth

QUICK = ("bag", "table", "packed.onnx")
FILES = {
    "bag": ({"ids": [1]}, {"pad_id": 1}),
    "two-texts": ({"context": [1], "question": [1]}, {"pad_id": 0}),
    "packed": ({"ids": [1]}, {}),
    "cbhg": ({"ids": [1]}, {"pad_id": "ids:0"}),
    "table": ({}, {}),
}
"""The dynamic axes of each file, and the options that it needs beside its module's."""
MODELS = [slow_unless(name in QUICK, name) for name in (*ZOO, *(f"{n}.onnx" for n in FILES))]
LENGTHS = [1, 2, 5, 5, 6, 11, 17, 33]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequences")
    shutil.copytree(FIXTURES / "sequences-format-2/bundle", folder / "stored/1")
    shutil.copytree(FIXTURES / "format-1-conv/bundle", folder / "old/1")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, max_reply_bytes=10**6) as server:
        yield server


@pytest.fixture(scope="module")
def served(server, folder, tmp_path_factory):
    """Exports a model of the zoo when it is first wanted, and returns its name on the server."""

    @cache
    def serve(name):
        case, served_as = ZOO[name.removesuffix(".onnx")], name.replace(".", "-")
        source, options = case.module(), case.options
        if name.endswith(".onnx"):
            axes, more = FILES[name.removesuffix(".onnx")]
            source = save_with_old_exporter(
                source, case.data(), tmp_path_factory.mktemp("file") / name, axes
            )
            options = options | more
        export(source, out=folder / served_as, data=case.data(), examples=2, **options)
        eventually(lambda: server.get(f"/v2/models/{served_as}/ready").status_code == 200)
        return served_as

    return serve


def instance(row):
    values = {name: array.tolist() for name, array in row.items()}
    return values if len(values) > 1 else next(iter(values.values()))


def post(server, name, instances, gates="mean"):
    return server.predict(instances, f"/v1/models/{name}:predict", gates=gates)


def predictions(server, name, rows, gates):
    reply = post(server, name, list(map(instance, rows)), gates)
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def assert_equal(prediction, probabilities, gates):
    def close(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)

    close(prediction["probabilities"], probabilities)
    close(prediction["gate_means"], [gate.mean() for gate in gates])
    for layer, gate in enumerate(gates):
        if "gates" in prediction:
            close(prediction["gates"][layer], gate.mean(0))
        else:
            close(np.ravel(prediction["gate_positions"][layer]), gate.mean(1))


@pytest.mark.parametrize("name", MODELS)
def test_ragged_rows_get_their_own_answers(name, server, served):
    case, name = ZOO[name.removesuffix(".onnx")], served(name)
    module, rows = case.module(), case.rows(LENGTHS, seed=1)
    details = server.get(f"/v1/models/{name}").json()
    assert [axis["batching"] for axis in details["axes"]] == case.batching
    assert details["fused"] > 0
    with ThreadPoolExecutor(len(rows)) as pool:
        apart = list(pool.map(lambda row: predictions(server, name, [row], "full")[0], rows))
    for answers in (
        apart,
        *(predictions(server, name, rows, gates) for gates in ("full", "positions")),
    ):
        for row, prediction in zip(rows, answers, strict=True):
            assert_equal(prediction, *truth(module, row))


@pytest.mark.parametrize("name", MODELS)
def test_the_padding_that_a_client_sends_is_left_out_of_the_gates(name, server, served):
    case, name = ZOO[name.removesuffix(".onnx")], served(name)
    module, rows = case.module(), case.rows(LENGTHS, seed=2)
    arrays = case.padded(rows)
    padded = [
        {key: array[index, ...] for key, array in arrays.items()} for index in range(len(rows))
    ]
    for gates in ("full", "positions"):
        for row, sent, prediction in zip(
            rows, padded, predictions(server, name, padded, gates), strict=True
        ):
            probabilities, with_padding = truth(module, sent)
            real = [
                gate[: len(own)]
                for gate, own in zip(with_padding, truth(module, row)[1], strict=True)
            ]
            assert_equal(prediction, probabilities, real)


@pytest.mark.parametrize("name", MODELS)
def test_the_probe_is_valid_and_holds_no_record(name, folder, server, served):
    case, bundle = ZOO[name.removesuffix(".onnx")], read_bundle(folder / served(name))
    rows = [
        {key: np.asarray(array[n]) for key, array in bundle.probe.batch.arrays.items()}
        for n in range(32)
    ]
    answers = predictions(server, bundle.name, rows, "mean")
    np.testing.assert_allclose(
        [p["probabilities"] for p in answers], bundle.probe.answers["probabilities"], atol=1e-5
    )
    records = {tuple(record.ravel()[:6]) for record in next(iter(case.data().values()))}
    assert records.isdisjoint(tuple(next(iter(row.values())).ravel()[:6]) for row in rows)
    for example in server.get(f"/v1/models/{bundle.name}/examples").json()["examples"]:
        assert (
            post(server, bundle.name, [example["instance"]]).json()["predictions"][0]["label"]
            == example["label"]
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_a_bundle_verifies_against_its_source_with_no_flags(name, folder, served):
    case = ZOO[name]
    assert verify(folder / served(name), source=case.module(), data=case.data()).faults() == []
    assert verify(folder / name, data=case.data()).faults() == []


GOOD = {
    "bag": [5, 6],
    "packed.onnx": {"ids": [5, 6], "lengths": 2},
    "table": {"x": [0, 1, 0, 0], "flags": [True, 0]},
    "stored": {"input_ids": [5, 6], "attention_mask": [1, True]},
}


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("bag", [5, -1], 'instances[1][1] is -1; "input" takes whole ids from 0 to 29'),
        ("bag", [30], "instances[1][0] is 30;"),
        ("bag", [2**32 + 5], "instances[1][0] is 4294967301;"),
        ("bag", [10**30], "instances[1][0] is 1e+30;"),
        ("bag", [5, 6.5], "instances[1][1] is 6.5;"),
        ("bag", [5, True], "instances[1][1] is true, which is not a number"),
        ("bag", [5, "6"], 'instances[1][1] is "6", which is not a number'),
        ("bag", [], "instances[1] is empty"),
        (
            "bag",
            [5] * 513,
            'instances[1] is too long: it has length 513, and "input" takes 1 to 512',
        ),
        ("bag", [1, 1], "instances[1] is all padding"),
        ("bag", [[5], [6]], 'instances[1] has 2x1 values; "input" takes an array of shape [any]'),
        ("bag", "five", 'instances[1] is "five"; for each instance'),
        ("packed.onnx", {"ids": [5]}, 'instances[1] has no "lengths"'),
        (
            "packed.onnx",
            {"ids": [5], "lengths": 1, "y": 0},
            'instances[1] has an unknown input "y"',
        ),
        ("packed.onnx", [5], 'takes an object with the inputs "ids", "lengths"'),
        (
            "packed.onnx",
            {"ids": [5], "lengths": 2},
            'instances[1].lengths is 2, and "ids" has length 1',
        ),
        ("packed.onnx", {"ids": [5], "lengths": 0}, "instances[1].lengths is 0"),
        ("packed.onnx", {"ids": [5, 6], "lengths": 1.5}, "instances[1].lengths is 1.5"),
        ("packed.onnx", {"ids": 5, "lengths": 1}, "instances[1].ids is 5"),
        (
            "stored",
            {"input_ids": [5, 6], "attention_mask": [1]},
            'attention_mask has length 1, and "input_ids" has 2',
        ),
        (
            "stored",
            {"input_ids": [5], "attention_mask": [2]},
            "instances[1].attention_mask[0] is 2",
        ),
        (
            "stored",
            {"input_ids": [5], "attention_mask": [0]},
            "instances[1].attention_mask is all padding",
        ),
        ("stored", {"input_ids": [5] * 41, "attention_mask": [1] * 41}, "takes 1 to 40"),
        (
            "table",
            {"x": [0.5, 1.5, 0, 0], "flags": [0, 0]},
            'instances[1].x[1] is 1.5; "x" takes whole ids from 0 to 4',
        ),
        ("table", {"x": [-1, -1, 0, 0], "flags": [0, 0]}, "instances[1].x[1] is -1"),
        ("table", {"x": [0, 1, 0, 0], "flags": [0, 2]}, "instances[1].flags[1] is 2"),
    ],
)
def test_a_bad_instance_is_named_with_its_input(name, bad, message, server, served):
    served_as = name if name == "stored" else served(name)
    assert message in refusal(post(server, served_as, [GOOD[name], bad]), 400)
    assert post(server, served_as, [GOOD[name]]).status_code == 200


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("datatype", "dtype"), [("INT64", np.int64), ("BOOL", bool)])
def test_tritonclient_sends_ids_and_a_mask(datatype, dtype, binary, server):
    case = ZOO["transformer"]
    rows = case.rows([2, 7, 4], seed=4)
    ids, mask = case.padded(rows).values()

    def infer(client, ids):
        tensors = [
            triton.InferInput("attention_mask", [3, 7], datatype).set_data_from_numpy(
                mask.astype(dtype), binary
            ),
            triton.InferInput("input_ids", [3, 7], "INT64").set_data_from_numpy(ids, binary),
        ]
        outputs = [
            triton.InferRequestedOutput(name, binary)
            for name in ("probabilities", "gate_positions")
        ]
        return client.infer("stored", tensors, outputs=outputs)

    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        metadata, reply = client.get_model_metadata("stored"), infer(client, ids)
        with pytest.raises(triton.InferenceServerException, match=r"input_ids\[1\]\[6\] is -1"):
            infer(client, np.where(mask.cumsum(1) == 7, -1, ids))
    assert metadata["inputs"] == [
        {"name": name, "datatype": "INT64", "shape": [-1, -1]} for name in rows[0]
    ]
    for index, row in enumerate(rows):
        probabilities, gates = truth(case.module(), row)
        expected = np.full((2, 7), -1.0)
        expected[:, : len(gates[0])] = [gate.mean(1) for gate in gates]
        np.testing.assert_allclose(reply.as_numpy("probabilities")[index], probabilities, atol=1e-5)
        np.testing.assert_allclose(reply.as_numpy("gate_positions")[index], expected, atol=1e-5)


def test_a_lone_input_also_goes_by_the_name_of_its_parameter(server, folder, served):
    expected = post(server, served("bag"), [[5, 6]]).json()["predictions"]
    assert post(server, "bag", [{"ids": [5, 6]}]).json()["predictions"] == expected
    tensor = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [5, 6]}
    reply = server.post(
        "/v2/models/bag/infer", json={"inputs": [tensor], "outputs": [{"name": "probabilities"}]}
    )
    in_python = load(folder / "bag").predict({"ids": [[5, 6]]}).probabilities[0]
    for probabilities in (reply.json()["outputs"][0]["data"], in_python):
        np.testing.assert_allclose(probabilities, expected[0]["probabilities"], atol=1e-6)
    assert "two names for one input" in refusal(
        post(server, "bag", [{"ids": [5], "input": [6]}]), 400
    )


@pytest.mark.slow
def test_gates_by_word_are_not_counted_by_character_against_the_reply_limit(server, served):
    rows = [{"words": [5] * 64, "characters": [[3] * 64] * 64}] * 20
    reply = post(server, served("characters"), rows, "positions")
    assert [len(layer) for layer in reply.json()["predictions"][-1]["gate_positions"]] == [64, 64]


def test_a_missing_tensor_and_positions_of_format_1_are_explained(server):
    tensor = {"name": "input_ids", "datatype": "INT64", "shape": [1, 1], "data": [5]}
    assert 'no tensor named "attention_mask"' in refusal(
        server.post("/v2/models/stored/infer", json={"inputs": [tensor]}), 400
    )
    [example, *_] = server.get("/v1/models/old/examples").json()["examples"]
    assert "export the model again" in refusal(
        post(server, "old", [example["instance"]], "positions"), 400
    )


@pytest.mark.parametrize(
    ("protocol", "gates", "with_data"),
    [
        ("predict", "positions", True),
        pytest.param("v2", "full", False, marks=pytest.mark.slow),
        pytest.param("v2-binary", "positions", False, marks=pytest.mark.slow),
    ],
)
def test_load_sends_valid_rows_and_checks_their_answers(
    protocol, gates, with_data, server, folder, served, tmp_path
):
    np.savez(tmp_path / "rows.npz", **ZOO["packed"].data())
    name, data = served("packed.onnx"), ["--data", tmp_path / "rows.npz"] * with_data
    options = ["--protocol", protocol, "--gates", gates, "--rows", 3]
    options += ["--duration", 0.2, "--warmup", 0, "--concurrency", 4]
    result = highway(
        "load", server.url, "--model", name, "--check", folder / name, "--json", *options, *data
    )
    [run] = json.loads(result.stdout)["runs"]
    assert (result.returncode, run["errors"], run["wrong_answers"]) == (0, {}, 0)
    assert run["requests"] > 0


@pytest.mark.slow
def test_predict_inspect_and_python_agree_with_pytorch(folder, served, tmp_path):
    case, bundle = ZOO["packed"], folder / served("packed.onnx")
    rows = case.rows(LENGTHS, seed=5)
    expected = [truth(case.module(), row) for row in rows]
    probabilities = [own for own, _ in expected]
    means = [[gate.mean() for gate in gates] for _, gates in expected]
    np.savez(tmp_path / "rows.npz", y=np.argmax(probabilities, 1), **case.padded(rows))

    model, by_name = load(bundle), {name: [row[name] for row in rows] for name in rows[0]}
    for data in (rows, case.padded(rows), by_name, by_name | {"lengths": np.array(LENGTHS)}):
        np.testing.assert_allclose(model.predict(data).gate_means, means, atol=1e-5)
    for data, message in (
        (rows[1], "one row an example"),
        ([], "no instances"),
        ({}, 'has no "ids", "lengths"'),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(data)
    written = highway(
        "predict", bundle, tmp_path / "rows.npz", "--gates", "positions"
    ).stdout.splitlines()
    for line, (own, gates) in zip(csv.DictReader(written), expected, strict=True):
        np.testing.assert_allclose([float(line[f"p_{n}"]) for n in range(3)], own, atol=1e-5)
        np.testing.assert_allclose(
            json.loads(line["gate_positions_1"]), gates[1].mean(1), atol=1e-5
        )
    report = json.loads(
        highway("inspect", bundle, "--data", tmp_path / "rows.npz", "--json").stdout
    )
    assert report["intact"]["accuracy"] == 1
    np.testing.assert_allclose(
        [np.mean(n["mean_gate"]) for n in report["layers"]], np.mean(means, 0), atol=1e-5
    )


@pytest.mark.slow
def test_inspect_keeps_layers_that_stand_side_by_side_in_order(folder, served, tmp_path):
    case = ZOO["two-texts"]
    [row], module = case.rows([4]), case.module()
    np.savez(
        tmp_path / "rows.npz",
        **{name: array[:1] for name, array in case.padded([row, *case.rows([9, 5])]).items()},
    )
    report = json.loads(
        highway(
            "inspect", folder / served("two-texts"), "--data", tmp_path / "rows.npz", "--json"
        ).stdout
    )
    for layer, ids in zip(report["layers"], row.values(), strict=False):
        expected = module.shared(module.embed(torch.tensor(ids))).mean(0).detach()
        np.testing.assert_allclose(layer["sample_outputs"], expected, atol=1e-5)
