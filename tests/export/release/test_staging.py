"""Which exports take the traffic, and what the others say."""

import copy
import json
import shlex
import shutil

import numpy as np
import pytest
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.model import load_checkpoint, train
from tests.conftest import FIXTURES, LABELS
from tests.support import samples, zoo
from tests.support.marks import slow_unless
from tests.support.processes import highway
from tests.support.sequence_zoo import ZOO

DIGITS = {"depth": 2, "width": 24, "epochs": 6}
TABLE = {"label": "kind", "depth": 2, "width": 16, "epochs": 30}


@pytest.fixture
def model(digits, tmp_path):
    return shutil.copytree(digits.path.parent, tmp_path / "my models" / "digits")


@pytest.fixture(scope="module")
def weak(digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("weak") / "m.safetensors"
    return train(digits.training, out=out, depth=2, width=3, epochs=1).path


def trained_on(x, y, folder, **options):
    np.savez(folder / "rows.npz", x=x, y=y)
    return train(folder / "rows.npz", out=folder / "m.safetensors", **DIGITS | options).path


def test_a_model_of_shuffled_labels_is_staged_and_a_good_one_then_goes_live(
    digits, model, tmp_path
):
    # On its own validation rows, the served version is no better than it is.
    labels = np.random.default_rng(0).permutation(digits.y)
    result = export(trained_on(digits.x, labels, tmp_path), out=model)
    [reason] = result.staged
    assert "mixed up" in reason and str(tmp_path) not in reason
    assert load(model).version == "1"
    assert "Version 1 keeps the traffic" in result.notes
    assert f"To promote version 2, run: highway pin '{model}' 2" in result.notes

    retrained = train(digits.training, out=tmp_path / "m.safetensors", seed=1, **DIGITS)
    result = export(retrained.path, out=model)
    assert result.staged == () and load(model).version == "3"
    assert "Version 1, which is being served" in result.notes[1]
    assert "promote" not in "".join(result.notes)


@pytest.mark.slow
def test_without_labels_other_answers_are_staged(net, tmp_path):
    model = net.copy_to(tmp_path / "net" / "1").parent
    options = {"out": model, "data": zoo.rows_for((2, 3), 256), "labels": LABELS}
    with_other_classes = copy.deepcopy(net.module)
    *_, head = (each for each in with_other_classes.modules() if isinstance(each, nn.Linear))
    for weights in head.parameters():
        weights.data = weights.data.roll(1, 0)
    [reason] = export(with_other_classes, **options).staged
    assert "no labels show which is right" in reason
    assert export(net.module, **options).staged == ()
    assert load(model).version == "3"


def test_a_new_category_goes_live(kinds, tmp_path):
    model = shutil.copytree(kinds.parent, tmp_path / "kinds")
    rows = samples.table(seed=1)
    for row in rows[::2]:
        row[1] = row[1].replace("blue", "secret")
    (tmp_path / "t.csv").write_text(samples.as_csv(rows))
    trained = train(tmp_path / "t.csv", out=tmp_path / "m.safetensors", **TABLE)
    result = export(trained.path, out=model)
    assert result.staged == () and load(model).version == "2"
    assert "send encoded rows" in result.report.warnings[0]
    assert "secret" not in "".join(result.report.warnings)


@pytest.mark.parametrize(
    "fixture",
    [
        slow_unless(path.parent.name == "format-1-table", path.parent.name)
        for path in sorted(FIXTURES.glob("*/checkpoint.safetensors"))
    ],
)
def test_a_stored_checkpoint_replaces_its_stored_bundle(fixture, tmp_path):
    model = shutil.copytree(FIXTURES / fixture / "bundle", tmp_path / "m" / "1").parent
    result = export(FIXTURES / fixture / "checkpoint.safetensors", out=model)
    assert "Version 1, which is being served" in "".join(result.notes)
    assert result.staged == () and load(model).version == "2"


@pytest.mark.slow
def test_arrays_with_their_values_in_another_order_are_staged(digits, model, tmp_path):
    order = np.random.default_rng(0).permutation(64)
    x = digits.x.reshape(-1, 64)[:, order].reshape(-1, 8, 8)
    result = export(trained_on(x, digits.y, tmp_path), out=model, max_drop=1)
    [reason] = result.staged
    assert "mixed up" in reason


@pytest.mark.slow
def test_rows_that_are_hard_for_both_stage_nothing(digits, model):
    labels = np.random.default_rng(0).permutation(digits.y)
    assert export(digits.checkpoint, out=model, test={"x": digits.x, "y": labels}).staged == ()


@pytest.mark.slow
def test_a_served_version_that_recalls_the_validation_rows_is_not_better(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 40)).astype(np.float32)
    y = (x[:, 0] + random.normal(size=1000) > 0).astype(int)
    new = trained_on(x, y, tmp_path)
    rows = load_checkpoint(new)
    (tmp_path / "old").mkdir()
    recalled = np.r_[x, np.tile(rows.rows, (5, 1))], np.r_[y, np.tile(rows.classes, 5)]
    old = trained_on(*recalled, tmp_path / "old", width=64, epochs=40)
    fresh = random.normal(size=(1000, 40)).astype(np.float32)
    test = {"x": fresh, "y": (fresh[:, 0] + random.normal(size=1000) > 0).astype(int)}
    export(old, out=tmp_path / "m", test=test)

    result = export(new, out=tmp_path / "m")
    assert "It may have been trained on these rows" in "".join(result.notes)
    assert result.staged == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "is_staged"),
    [({"promote": True}, False), ({"max_drop": 100}, False), ({"min_accuracy": 2}, True)],
)
def test_a_drop_that_the_user_accepts_goes_live(options, is_staged, digits, weak, model):
    result = export(weak, out=model, test=digits.test, **options)
    assert "accuracy drops" in result.report.warnings[-1]
    assert bool(result.staged) is is_staged
    assert load(model).version == ("1" if is_staged else "2")


@pytest.mark.slow
def test_the_notes_say_what_a_pin_does(digits, model):
    (model / "pinned.txt").write_text("1")
    result = export(digits.checkpoint, out=model)
    assert result.staged == ()
    assert result.notes[-2:] == (
        f"Version 1 keeps the traffic, since {model} is pinned to it",
        f"To promote version 2, run: highway pin '{model}' 2",
    )
    (model / "pinned.txt").write_text("3")
    assert "Version 3 takes the traffic" in export(digits.checkpoint, out=model).notes[-1]


@pytest.mark.slow
@pytest.mark.parametrize("pin", ["", "9"])
def test_a_broken_pin_hides_no_drop(pin, weak, model):
    (model / "pinned.txt").write_text(pin)
    result = export(weak, out=model)
    assert "No version can be loaded as the default" in result.notes[-2]
    (model / "pinned.txt").unlink()
    assert load(model).version == "1"


@pytest.mark.slow
def test_a_damaged_version_is_compared_by_its_manifest(digits, weak, model):
    (model / "1" / "model.onnx").write_bytes(b"")
    [reason] = export(weak, out=model).staged
    assert "of its own" in reason and str(model) not in reason
    assert export(digits.checkpoint, out=model).staged == ()
    assert load(model).version == "3"


@pytest.mark.slow
def test_an_export_that_has_nothing_readable_to_match_is_staged(digits, model):
    (model / "1" / "manifest.json").write_text("{")
    result = export(digits.checkpoint, out=model)
    assert result.staged == ("the version that is being served cannot be read",)


@pytest.mark.slow
def test_a_checkpoint_without_its_rows_is_judged_by_its_training(digits, weak, model, tmp_path):
    result = export(shutil.copy(digits.checkpoint, tmp_path), out=model)
    assert "its answers were not compared with version 1's" in "".join(result.notes)
    [reason] = export(shutil.copy(weak, tmp_path), out=model).staged
    assert "version 2 had" in reason
    assert load(model).version == "2"


@pytest.mark.slow
def test_two_unnamed_columns_that_changed_places_are_staged(tmp_path):
    x = np.random.default_rng(0).normal(size=(2000, 6)).astype(np.float32)
    y = (x[:, :3] > 0) @ [1, 2, 4]
    export(trained_on(x, y, tmp_path), out=tmp_path / "m")
    swapped = x[:, [5, 1, 2, 3, 4, 0]]
    [reason] = export(trained_on(swapped, y, tmp_path), out=tmp_path / "m").staged
    assert "mixed up" in reason


@pytest.mark.slow
def test_an_export_is_staged_if_every_other_version_is(weak, model):
    export(weak, out=model)
    shutil.rmtree(model / "1")
    assert export(weak, out=model).staged


@pytest.mark.slow
def test_the_notes_pass_over_a_half_copied_version_as_a_server_does(weak, model):
    (model / "2").mkdir()
    assert "Version 1 keeps the traffic" in export(weak, out=model).notes


@pytest.mark.slow
def test_a_file_with_no_header_is_not_misread_for_other_columns(kinds, tmp_path):
    model = shutil.copytree(kinds.parent, tmp_path / "kinds")
    rows = [[row[0], row[1], row[4]] for row in samples.table()]
    (tmp_path / "t.csv").write_text(samples.as_csv(rows, [*samples.HEADER[:2], "kind"]))
    (tmp_path / "bare.csv").write_text(samples.as_csv(rows[1:], rows[0]))
    trained = train(tmp_path / "t.csv", out=tmp_path / "m.safetensors", **TABLE)
    result = export(trained.path, out=model, test=tmp_path / "bare.csv", no_header=True)
    assert 'removed "price"' in result.staged[0]
    assert "no header" in "".join(result.notes)


@pytest.mark.slow
def test_the_command_says_why_and_its_advice_works(weak, model):
    shown = highway("export", weak, "--out", model)
    assert shown.returncode == 0
    assert "Version 2 is staged, because:\n  accuracy drops" in shown.stdout
    assert shown.stdout.count("accuracy drops") == 1

    reply = json.loads(highway("export", weak, "--out", model, "--json").stdout)
    assert "accuracy drops" in reply["staged"][0]
    assert reply["notes"][-2].endswith(f"highway pin '{model}' 3")
    reply = json.loads(highway("export", weak, "--out", model, "--json", "--promote").stdout)
    assert reply["staged"] == [] and load(model).version == "4"

    [advice] = [line for line in shown.stdout.splitlines() if line.startswith("To promote")]
    assert highway(*shlex.split(advice.partition("run: highway")[2])).returncode == 0
    assert load(model).version == "2"


@pytest.mark.slow
def test_a_version_with_another_tokenizer_is_given_the_texts(tmp_path):
    served = FIXTURES / "text-format-2-pretrained" / "bundle"
    model = shutil.copytree(served, tmp_path / "m" / "1").parent
    result = export(FIXTURES / "text-format-2" / "checkpoint.safetensors", out=model)
    assert "gives another label to 1 of 30 rows" in "".join(result.notes)
    assert "the tokenizer is another" in "".join(result.report.warnings)
    assert result.staged == ()


@pytest.mark.slow
def test_the_same_model_of_several_inputs_goes_live(tmp_path):
    case = next(case for case in ZOO.values() if len(case.data()) > 1)
    options = {"out": tmp_path / "m", "data": case.data(), **case.options}
    export(case.module(), **options)
    result = export(case.module(), **options)
    assert "gives another label to 0 of" in "".join(result.notes)
    assert result.staged == ()
