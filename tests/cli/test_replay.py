"""Giving a server's prediction log to `predict` and `evaluate`, as a shadow test."""

import csv
import gzip
import io
import json
import runpy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from highwaynet.bundle import load
from highwaynet.bundle.data import open_examples
from highwaynet.bundle.format.store import read_bundle, write_bundle
from highwaynet.cli.app import app
from highwaynet.export import export
from highwaynet.inputs import InputError
from highwaynet.model import train
from tests.conftest import LABELS
from tests.service.http.clients.cases import BUNDLES, COLOUR, ROWS
from tests.support import samples, zoo
from tests.support.clients import ROW, by_column
from tests.support.embedded import embedded
from tests.support.staged import add_staged
from tests.support.tools import EXAMPLES


def run(*arguments):
    """Runs a command in this process, which is quicker. Its errors are raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def predicted(*arguments):
    return list(csv.DictReader(io.StringIO(run("predict", *arguments).stdout)))


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def assert_replays(bundle, log, rows):
    """The version that answered gives each logged input the logged answer again."""
    lines = lines_of(log)
    found = predicted(bundle, log, "--keep", "request_id", "--keep", "label")
    assert len(found) == len(lines) == rows
    for row, line in zip(found, lines, strict=True):
        assert row["request_id"] == line["request_id"]
        assert row["label"] == row["input_label"]
        assert float(row["confidence"]) == pytest.approx(line["confidence"], rel=1e-5)


def tensor(name, datatype, values):
    array = np.array(values, object)
    return {"name": name, "datatype": datatype, "shape": array.shape, "data": array.tolist()}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "predictions.jsonl"


@pytest.fixture
def shadow(net, other_net, tmp_path, log):
    """A model whose version 1 has answered 60 rows, and whose version 2 is staged."""
    model = tmp_path / "net"
    net.copy_to(model / "1")
    add_staged(other_net.path, model)
    rows = zoo.rows_for((2, 3), 60) * 30  # Far enough apart to get several classes.
    with embedded(model, prediction_log=log) as server:
        for some in np.split(rows, 20):
            assert server.predict(some).json()["version"] == "1"
    return model, rows


def test_every_form_of_an_image_is_replayed(digits, log):
    pixels = digits.x[:2].astype(np.uint8)
    first, second = (samples.saved(Image.fromarray(each)) for each in pixels)
    binary = {"name": "input", "datatype": "FP16", "shape": [2, 64]}
    head = json.dumps({"inputs": [binary | {"parameters": {"binary_data_size": 256}}]}).encode()
    with embedded(digits.path, prediction_log=log) as server:
        server.predict(pixels)
        server.predict(pixels.reshape(2, -1) / 3)
        server.post("/predict", content=first)
        server.post("/predict", files={"a": first, "b": second})
        server.post("/v2/models/digits/infer", json={"inputs": [tensor("input", "UINT8", pixels)]})
        server.post(
            "/v2/models/digits/infer",
            content=head + pixels.astype("<f2").tobytes(),
            headers={"Inference-Header-Content-Length": str(len(head))},
        )
    assert_replays(digits.path, log, rows=11)


def test_every_form_of_a_tables_row_is_replayed(log):
    records = ROWS["table"]
    columns = by_column(records)
    tensors = [
        tensor(name, "BYTES" if name == COLOUR else "FP32", cells)
        for name, cells in columns.items()
    ]
    with embedded(BUNDLES["table"], name="table", prediction_log=log) as server:
        server.predict(records)
        server.predict([list(record.values()) for record in records])
        server.post("/predict", json={"inputs": columns})
        server.post("/v2/models/table/infer", json={"inputs": tensors})
    assert [line["input"] for line in lines_of(log)[-3:]] == records
    assert_replays(BUNDLES["table"], log, rows=12)


def test_texts_are_replayed(log):
    texts = [*ROWS["text"], 'two\nlines, "quoted"\u2028']
    with embedded(BUNDLES["text"], name="text", prediction_log=log) as server:
        server.predict(texts)
        server.post("/v2/models/text/infer", json={"inputs": [tensor("text", "BYTES", texts)]})
    assert [json.loads(line)["input"] for line in log.read_bytes().splitlines()] == texts * 2
    found = predicted(BUNDLES["text"], log)
    assert [row["label"] for row in found] == load(BUNDLES["text"]).predict(texts * 2).labels


def test_several_inputs_of_any_length_are_replayed(log):
    bundle = read_bundle(BUNDLES["sequences"])
    probe = bundle.probe.batch
    rows = [{name: own[row].tolist() for name, own in probe.arrays.items()} for row in range(4)]
    tensors = [tensor(name, "INT64", [values] * 2) for name, values in rows[0].items()]
    with embedded(bundle.path, name="m", prediction_log=log) as server:
        server.predict(rows)
        server.post("/v2/models/m/infer", json={"inputs": tensors})
    assert [line["input"] for line in lines_of(log)] == [*rows, rows[0], rows[0]]
    assert_replays(bundle.path, log, rows=6)


def test_against_tells_how_a_staged_versions_answers_differ(shadow, net, other_net, log):
    model, rows = shadow
    old = net.expected(rows)[0]
    new = other_net.expected(rows)[0]
    before = [LABELS[index] for index in old.argmax(1)]
    after = [LABELS[index] for index in new.argmax(1)]
    changed = [
        {"row": row, "before": one, "after": other}
        for row, (one, other) in enumerate(zip(before, after, strict=True))
        if one != other
    ]
    assert 0 < len(changed) < 60

    found = json.loads(run("evaluate", model / "2", log, "--against", 1, "--json").stdout)
    assert (found["version"], found["against"]["version"], found["rows"]) == ("2", "1", 60)
    assert "accuracy" not in found
    assert found["changed"] == changed
    assert found["agreement"] == pytest.approx(1 - len(changed) / 60)
    assert found["mean_confidence"] == pytest.approx(new.max(1).mean(), rel=1e-5)
    assert found["against"]["mean_confidence"] == pytest.approx(old.max(1).mean(), rel=1e-5)
    assert found["classes"] == [
        {"label": label, "before": before.count(label), "after": after.count(label)}
        for label in LABELS
    ]
    pairs = Counter((each["before"], each["after"]) for each in changed)
    assert {(each["before"], each["after"]): each["rows"] for each in found["changes"]} == pairs

    text = run("evaluate", model / "2", log, "--against", 1).stdout
    assert f"It agrees with net version 1 on {found['agreement']:.2%}" in text
    assert f"{len(changed)} predictions differ" in text
    assert "Accuracy" not in text


def test_answers_are_compared_by_name_on_any_data_with_no_labels(net, tmp_path):
    bundle = read_bundle(net.path)
    rows = zoo.rows_for((2, 3), 60)
    np.savez(tmp_path / "rows.npz", x=rows)
    renamed = [LABELS[1], LABELS[0], "new"]
    manifest = bundle.manifest.model_copy(update={"labels": tuple(renamed)})
    for labels_changed, agreement in ((bundle, 1), (replace(bundle, manifest=manifest), 0)):
        path = write_bundle(tmp_path / "net", labels_changed)
        result = run("evaluate", path, tmp_path / "rows.npz", "--against", net.path, "--json")
        found = json.loads(result.stdout)
        assert (found["agreement"], len(found["changed"])) == (agreement, 60 - 60 * agreement)
    assert [each["label"] for each in found["classes"]] == [*renamed, LABELS[2]]


def test_true_labels_that_were_added_give_accuracy_and_the_logged_ones_never_do(shadow, net, log):
    model, _ = shadow
    lines = lines_of(log)
    for index, line in enumerate(lines[:40]):
        wrong = next(label for label in LABELS if label != line["label"])
        line["truth"] = line["label"] if index < 30 else wrong
    log.write_text("\n".join(map(json.dumps, lines)))
    found = json.loads(run("evaluate", model / "1", log, "--label", "truth", "--json").stdout)
    assert (found["rows"], found["accuracy"]) == (40, 0.75)
    with pytest.raises(InputError, match=r"has no labels.*--against"):
        run("evaluate", model / "1", log)
    with pytest.raises(InputError, match="is a model's own answer"):
        run("evaluate", model / "1", log, "--label", "label")
    with pytest.raises(InputError, match="is a prediction log, whose labels are a model's own"):
        train(log, label="label", out=log.with_name("m.safetensors"))
    with pytest.raises(InputError, match="is a prediction log"):
        export(net.module, out=log.with_name("again"), data=log)


def test_a_log_of_several_models_gives_each_its_own_rows(net, digits, tmp_path, log):
    for name, source in (("net", net), ("digits", digits), ("unused", net)):
        source.copy_to(tmp_path / "models" / name / "1")
    with embedded(tmp_path / "models", prediction_log=log) as server:
        for _ in range(2):
            server.predict([ROW], "/v1/models/net:predict")
            server.predict(digits.x[:2], "/v1/models/digits:predict")
    result = run("predict", tmp_path / "models" / "digits", log, "--keep", "model")
    assert [row["model"] for row in csv.DictReader(io.StringIO(result.stdout))] == ["digits"] * 4
    assert "left out 2 lines" in result.stderr
    with pytest.raises(InputError, match='has the models "net", "digits", and no "unused"'):
        run("predict", tmp_path / "models" / "unused", log)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("predictions.jsonl.1", bytes),
        ("predictions.jsonl.2.gz", gzip.compress),
        ("windows.txt", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")),
        ("spaced", lambda text: b"\n" + text.replace(b"\n", b"\n\n")),
        ("growing.jsonl", lambda text: text + '{"time":"2026-é'.encode()[:-1]),
    ],
)
def test_a_log_is_known_under_any_name_and_while_it_is_written(name, save, shadow, log):
    model, _ = shadow
    copy = log.with_name(name)
    copy.write_bytes(save(log.read_bytes()))
    assert predicted(model, copy) == predicted(model, log)


@pytest.mark.parametrize("torn", [0, 20])
def test_half_a_line_from_a_killed_server_is_left_out_with_a_warning(torn, shadow, log):
    lines = log.read_text().splitlines()
    lines[torn] = lines[torn][:90]
    log.write_text("\n".join(lines))
    result = run("evaluate", shadow[0] / "2", log, "--against", 1, "--json")
    assert json.loads(result.stdout)["rows"] == 59
    assert f"left out 1 line of {log} that cannot be read, first line {torn + 1}" in result.stderr


def test_a_log_of_another_name_is_replayed_with_a_warning(net, log):
    with embedded(net.path, name="churn", prediction_log=log) as server:
        server.predict([ROW])
    assert 'has requests for "churn", and not for "net"' in run("predict", net.path, log).stderr


def test_a_v2_column_that_only_the_staged_version_reads_is_replayed_as_it_was_sent(tmp_path, log):
    (tmp_path / "t.csv").write_text(samples.as_csv(samples.table()))
    for dropped in (["weight"], []):
        options = {"label": "kind", "drop": dropped, "depth": 2, "width": 16, "epochs": 20}
        trained = train(tmp_path / "t.csv", out=tmp_path / "m.safetensors", **options)
        export(trained.path, out=tmp_path / "m")
    known = [tensor(COLOUR, "BYTES", ["blue"] * 2), tensor("price", "FP32", [2000, 3000])]
    with embedded(tmp_path / "m", prediction_log=log) as server:

        def infer(version, weights):
            inputs = [*known, tensor("weight", "FP32", weights)]
            return server.post(f"/v2/models/m/versions/{version}/infer", json={"inputs": inputs})

        assert infer(1, [8.5, 1.5]).is_success
        assert infer(1, [[1, 2], [3, 4]]).is_success  # Version 1 does not read it.
        assert infer(2, [[1, 2], [3, 4]]).status_code == 400
    found = predicted(tmp_path / "m" / "2", log, "--on-error", "keep")
    sent = [
        {"weight": 8.5, COLOUR: "blue", "price": 2000},
        {"weight": 1.5, COLOUR: "blue", "price": 3000},
    ]
    expected = load(tmp_path / "m" / "2").predict(sent).confidence
    np.testing.assert_allclose([float(row["confidence"]) for row in found[:2]], expected, 1e-5)
    assert [bool(row["error"]) for row in found] == [False, False, True, True]


@pytest.mark.parametrize(("served", "staged"), [("1", "2"), ("2", "1")])
def test_a_word_for_null_that_one_version_has_as_a_category_is_replayed_as_each_reads_it(
    served, staged, tmp_path, log
):
    rows = ["Brick,flat,a", "Brick,gable,b", "Stone,flat,b"]
    for extra in ([], ["None,flat,c"]):
        (tmp_path / "t.csv").write_text("\n".join(["veneer,roof,kind", *(rows + extra) * 20]))
        options = {"label": "kind", "depth": 2, "width": 4, "epochs": 1}
        trained = train(tmp_path / "t.csv", out=tmp_path / "m.safetensors", **options)
        export(trained.path, out=tmp_path / "m")
    cells = [["None", "flat"], ["Stone", "nan"], ["Brick", "gable"]]
    veneers, roofs = zip(*cells, strict=True)
    columns = [tensor("Veneer", "BYTES", veneers), tensor("roof", "BYTES", roofs)]

    def confidence(version, **settings):
        found = []
        with embedded(tmp_path / "m" / version, **settings) as server:
            for inputs in (columns, [tensor("input", "BYTES", cells)]):
                body = {"inputs": inputs, "outputs": [{"name": "confidence"}]}
                found += server.post("/v2/models/m/infer", json=body).json()["outputs"][0]["data"]
        return found

    confidence(served, prediction_log=log)
    replayed = [float(row["confidence"]) for row in predicted(tmp_path / "m" / staged, log)]
    np.testing.assert_allclose(replayed, confidence(staged), rtol=1e-5)
    assert ["printed_nulls" in line for line in lines_of(log)] == [True, True, False] * 2


def test_each_pass_has_the_rows_that_were_there_at_first(shadow, log):
    model, _ = shadow
    text = log.read_bytes()
    reader = open_examples(log, read_bundle(model).manifest)
    log.write_bytes(text * 2)
    assert sum(map(len, reader.chunks(7))) == 60
    log.rename(log.with_name("rotated"))
    log.write_bytes(text * 2)
    with pytest.raises(InputError, match="was rotated while it was being read"):
        reader.read()


def test_a_line_that_does_not_suit_the_version_is_named(log):
    table = BUNDLES["table"]
    with embedded(table, prediction_log=log) as server:
        server.predict(ROWS["table"] * 2)
    lines = lines_of(log)
    del lines[1]["input"]["weight"]
    lines[4]["input"]["weight"] = "heavy"
    texts = list(map(json.dumps, lines))
    texts[3] = texts[3][:50]
    log.write_text("\n".join(texts))

    errors = [row["error"] for row in predicted(table, log, "--on-error", "keep")]
    assert [bool(error) for error in errors] == [False, True, False, True, False]
    assert errors[1].startswith(f'{log}, line 2: input has no column "weight"')
    assert errors[3].startswith(f'{log}, line 5: input: "weight" is "heavy"')
    with pytest.raises(InputError, match="line 2: input has no column"):
        run("predict", table, log)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--keep", "id"], 'has no field "id"; it has "time", "request_id"'),
        (["--delimiter", "tab"], "--delimiter is not for a prediction log"),
    ],
)
def test_a_flag_that_does_not_suit_a_log_is_refused(flags, message, shadow, log):
    with pytest.raises(InputError, match=message):
        run("predict", shadow[0], log, *flags)


def test_inspect_reads_it_too(shadow, log):
    assert json.loads(run("inspect", shadow[0], "--data", log, "--json").stdout)["rows"] == 60


def test_the_manuals_join_gives_a_table_that_trains(kinds, log, monkeypatch):
    rows = samples.table(60, seed=1)
    outcomes = [["request_id", "kind"]]
    with embedded(kinds, prediction_log=log) as server:
        for weight, colour, price, _, kind in rows:
            reply = server.predict([{"weight": float(weight), COLOUR: colour, "price": price}])
            outcomes.append([reply.headers["X-Request-ID"], kind])
    monkeypatch.chdir(log.parent)
    log.with_name("outcomes.csv").write_text(samples.as_csv(outcomes[1:], outcomes[0]))
    runpy.run_path(EXAMPLES / "join_outcomes.py")

    header, *joined = csv.reader(log.with_name("more.csv").read_text().splitlines())
    assert header == ["weight", COLOUR, "price", "kind"]
    assert joined == [[*row[:3], row[4]] for row in rows]
    assert train("more.csv", label="kind", out="m.safetensors", depth=2, epochs=1).path.exists()
