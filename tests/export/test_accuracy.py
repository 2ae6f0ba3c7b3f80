"""The accuracy that an export records, and its comparison with the served version."""

import json
import shutil

import numpy as np
import pytest

from highwaynet.bundle import load
from highwaynet.export import VerificationError, export
from highwaynet.inputs import InputError
from highwaynet.model import load_checkpoint, train
from tests.conftest import FIXTURES, LABELS
from tests.support import samples, zoo
from tests.support.embedded import embedded
from tests.support.processes import highway


def accuracy_of(bundle, x, y):
    return np.mean(load(bundle).predict(x).probabilities.argmax(1) == y)


@pytest.fixture(scope="module")
def worse(digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("worse") / "m.safetensors"
    return train(digits.training, out=out, depth=2, width=3, epochs=1).path


@pytest.fixture
def model(digits, tmp_path):
    return shutil.copytree(digits.path.parent, tmp_path / "digits")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer()))
    path = tmp_path_factory.mktemp("file") / "m.onnx"
    return zoo.save_with_old_exporter(module, (zoo.FEATURES,), path)


def files_in(folder):
    return sorted(folder.rglob("*"))


def test_accuracy_is_in_the_models_metadata(digits):
    expected = {
        "value": accuracy_of(digits.path, digits.x, digits.y),
        "rows": 597,
        "source": "test.npz: x",
    }
    with embedded(digits.path) as server:
        assert server.get("/v1/models/digits").json()["accuracy"] == expected
    assert digits.exported.accuracy.model_dump() == expected


def test_a_drop_is_staged_unless_there_is_a_limit(digits, worse, model):
    result, checkpoint = export(worse, out=model), load_checkpoint(worse)
    new = accuracy_of(result.path, checkpoint.rows, checkpoint.classes)
    old = accuracy_of(digits.path, checkpoint.rows, checkpoint.classes)
    assert result.accuracy.value == new
    assert result.accuracy.source == "the checkpoint's validation rows"
    assert result.report.passed and result.path.name == "2"
    [warning] = result.report.warnings
    assert f"from {old:.2%} in version 1 to {new:.2%}" in warning
    assert result.staged == (warning,)
    assert load(model).version == "1"

    # The comparison is with 1, and not with its own equal.
    before = files_in(model)
    with pytest.raises(VerificationError, match=r"in version 1 .* over --max-drop 2\b"):
        export(worse, out=model, data=digits.test, max_drop=2)
    assert files_in(model) == before


@pytest.mark.slow
def test_a_limit_that_is_just_met_passes(digits, model):
    percent = 100 * digits.exported.accuracy.value
    result = export(
        digits.checkpoint, out=model, test=digits.test, min_accuracy=percent, max_drop=0
    )
    assert result.report.warnings == digits.exported.report.warnings
    for limit in (percent + 0.01, percent / 100 + 0.0001, 1):
        with pytest.raises(VerificationError, match="under --min-accuracy"):
            export(digits.checkpoint, out=model, test=digits.test, min_accuracy=limit)


@pytest.mark.slow
def test_the_command_exits_with_1_and_writes_nothing(digits, worse, tmp_path):
    flags = ["--test", digits.test, "--min-accuracy", 90, "--json"]
    result = highway("export", worse, "--out", tmp_path / "m", *flags)
    assert result.returncode == 1
    assert json.loads(result.stdout)["passed"] is False
    assert files_in(tmp_path) == []


def test_changed_labels_and_inputs_are_staged(net, file, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    data = {"x": zoo.rows_for((zoo.FEATURES,)), "y": np.arange(40) % 3}
    with pytest.raises(VerificationError, match="--max-drop cannot be checked"):
        export(file, out=tmp_path / "net", data=data, max_drop=100)
    result = export(file, out=tmp_path / "net", data=data, labels=LABELS[::-1])
    labels, inputs = result.staged
    assert result.report.warnings[-3:-1] == result.staged
    assert "another order" in labels and "[2, 3]" in inputs and "[5]" in inputs


@pytest.mark.slow
def test_a_table_is_compared_by_its_columns_even_if_they_are_encoded_in_another_way(
    kinds, tmp_path
):
    model = shutil.copytree(kinds.parent, tmp_path / "kinds")
    (tmp_path / "t.csv").write_text(
        samples.as_csv([row[::-1] for row in samples.table(seed=1)], samples.HEADER[::-1])
    )
    sizes = {"depth": 2, "width": 16, "epochs": 30}
    trained = train(tmp_path / "t.csv", label="kind", out=tmp_path / "m.safetensors", **sizes)
    result, checkpoint = export(trained.path, out=model), load_checkpoint(trained.path)
    served = accuracy_of(
        kinds, list(map(checkpoint.encoding.decode, checkpoint.rows)), checkpoint.classes
    )
    assert served > 0.8
    assert f"Version 1, which is being served, has {served:.2%}" in "\n".join(result.notes)
    [reason] = result.staged
    assert "columns are in another order" in reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_accuracy": 90}, "need rows with labels"),
        ({"max_drop": float("nan")}, "from 0 to 100"),
        ({"test": np.zeros((3, 2, 2))}, "has no labels"),
        ({"test": {"x": np.zeros((2, 2, 2)), "y": ["cat", "dog"]}}, "no label in"),
    ],
)
def test_a_limit_never_passes_unchecked(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export(FIXTURES / "format-1" / "checkpoint.safetensors", out=tmp_path / "m", **options)
    assert files_in(tmp_path) == []


def test_labels_that_are_not_the_models_refuse_no_export_and_record_nothing(file, tmp_path):
    data = {"x": zoo.rows_for((zoo.FEATURES,), 42), "y": ["cat", "dog"] * 21}
    result = export(file, out=tmp_path / "m", data=data)
    assert result.accuracy is None and "No accuracy was measured" in result.notes[0]


@pytest.mark.slow
def test_renaming_the_classes_changes_no_accuracy(digits, tmp_path):
    checkpoint = load_checkpoint(digits.checkpoint)
    result = export(digits.checkpoint, out=tmp_path / "a", labels=list("9876543210"))
    assert result.accuracy.value == accuracy_of(digits.path, checkpoint.rows, checkpoint.classes)
    result = export(
        digits.checkpoint, out=tmp_path / "b", labels=list(map(str, range(1, 11))), test=digits.test
    )
    assert result.accuracy == digits.exported.accuracy


def test_a_served_version_that_cannot_be_read_fails_the_limit(digits, model):
    (model / "1" / "model.onnx").write_bytes(b"")
    with pytest.raises(
        VerificationError, match=r"missed a limit.*--max-drop cannot be checked.*damaged"
    ):
        export(digits.checkpoint, out=model, max_drop=100)


def test_the_column_flags_are_for_whichever_data_is_a_table(file, tmp_path):
    x, y = zoo.rows_for((zoo.FEATURES,)), np.arange(40) % 3
    cells = np.c_[range(40), x, y]
    np.savetxt(tmp_path / "t.csv", cells, "%.9g", ",", header="id,a,b,c,d,e,y", comments="")
    result = export(
        file, out=tmp_path / "m", data=x, test=tmp_path / "t.csv", label="y", drop=["id"]
    )
    assert result.accuracy.value == accuracy_of(result.path, x, y)
