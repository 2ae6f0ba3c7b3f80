"""`highway evaluate`."""

import json
import tracemalloc
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from typer.testing import CliRunner

from highwaynet.bundle import load
from highwaynet.bundle.data import read_examples
from highwaynet.bundle.format.store import read_bundle, write_bundle
from highwaynet.bundle.runtime.devices import Device
from highwaynet.bundle.scoring import answer
from highwaynet.cli.app import app
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.conftest import LABELS
from tests.support import samples, zoo
from tests.support.marks import slow_unless
from tests.support.processes import WITHOUT_TRAIN_EXTRA, highway

MANY_CLASSES = 1000


def run(*arguments):
    """Runs the command in this process, which is quicker. Its errors are raised."""
    words = ["evaluate", *map(str, arguments)]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def evaluate(*arguments):
    return json.loads(run(*arguments, "--json"))


def test_the_metrics_are_those_of_scikit_learn(digits, tmp_path):
    x, y = np.tile(digits.x, (3, 1, 1)), np.tile(digits.y, 3)  # More than one chunk.
    x = x + np.random.default_rng(0).normal(0, 40, x.shape).astype(np.float32)
    np.savez(tmp_path / "d.npz", x=x, y=y)
    result = highway(
        "evaluate", digits.path, tmp_path / "d.npz", "--json", command=WITHOUT_TRAIN_EXTRA
    )
    found = json.loads(result.stdout)
    probabilities = load(digits.path).predict(x).probabilities
    predicted, close = probabilities.argmax(1), {"rtol": 1e-6}

    assert 0.5 < found["accuracy"] == metrics.accuracy_score(y, predicted) < 0.95
    interval = binomtest(int((predicted == y).sum()), len(y)).proportion_ci(method="wilson")
    np.testing.assert_allclose(found["accuracy_interval"], interval, **close)
    np.testing.assert_allclose(found["log_loss"], metrics.log_loss(y, probabilities), **close)
    by_class = [
        [each[name] for each in found["classes"]] for name in ("precision", "recall", "f1", "rows")
    ]
    np.testing.assert_allclose(
        by_class, metrics.precision_recall_fscore_support(y, predicted), **close
    )

    confusions = metrics.confusion_matrix(y, predicted) * (1 - np.eye(10, dtype=int))
    counts = [
        confusions[int(each["label"]), int(each["predicted"])] for each in found["confusions"]
    ]
    assert (
        [each["rows"] for each in found["confusions"]]
        == counts
        == sorted(confusions.ravel())[:-11:-1]
    )

    curve = calibration_curve(predicted == y, probabilities.max(1), n_bins=15)
    bins = [
        [each[name] for each in found["calibration"]] for name in ("accuracy", "confidence", "rows")
    ]
    np.testing.assert_allclose(bins[:2], curve, **close)
    np.testing.assert_allclose(
        found["calibration_error"], np.average(abs(curve[0] - curve[1]), weights=bins[2]), **close
    )


def test_each_threshold_has_the_share_of_rows_that_pass_and_their_accuracy(digits):
    probabilities = load(digits.path).predict(digits.x).probabilities
    is_right = probabilities.argmax(1) == digits.y
    found = evaluate(digits.path, digits.test)["thresholds"]
    lines = [line.split() for line in run(digits.path, digits.test).splitlines()]
    assert [each["threshold"] for each in found] == [0.5, 0.7, 0.8, 0.9, 0.95, 0.99]
    assert len({each["rows"] for each in found}) == len(found)
    for each, line in zip(found, lines[-len(found) :], strict=True):
        passed = is_right[probabilities.max(1) >= each["threshold"]]
        share = len(passed) / len(is_right)
        interval = binomtest(int(passed.sum()), len(passed)).proportion_ci(method="wilson")
        assert each["rows"] == len(passed)
        assert each["share"] == share
        assert each["accuracy"] == passed.mean()
        np.testing.assert_allclose(each["accuracy_interval"], interval, rtol=1e-6)
        assert line[1:4] == [str(len(passed)), f"{share:.2%}", f"{passed.mean():.2%}"]


def test_a_row_at_a_threshold_passes_it_and_one_that_none_pass_has_no_accuracy(tmp_path):
    def build():
        """The two classes always tie, so every confidence is a half."""
        head = torch.nn.Linear(3, 2)
        head.weight.data[1] = head.weight.data[0]
        head.bias.data.zero_()
        return torch.nn.Sequential(zoo.dense(zoo.Layer()), head)

    x = zoo.rows_for((zoo.FEATURES,), 4)
    path = export(zoo.seeded(build, 0), out=tmp_path / "tied", data=x).path
    np.savez(tmp_path / "d.npz", x=x, y=[0, 0, 0, 1])
    found = evaluate(path, tmp_path / "d.npz")
    at_half, *higher = found["thresholds"]
    assert found["calibration_error"] == 0.25
    assert (at_half["share"], at_half["accuracy"]) == (1, 0.75)
    for each in higher:
        assert (each["share"], each["accuracy"], each["accuracy_interval"]) == (0, None, None)
    text = run(path, tmp_path / "d.npz")
    assert "25.00 points, over 15 equal-width bins" in text
    assert text.count("no row passes") == len(higher) == 5


def test_two_versions_are_compared_on_the_same_rows(net, other_net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    other_net.copy_to(tmp_path / "net" / "2")
    x, y = zoo.rows_for((2, 3), 300) * 10, np.arange(300) % 3
    np.savez(tmp_path / "d.npz", x=x, y=np.array(LABELS)[y])
    before, after = (model.expected(x)[0].argmax(1) for model in (net, other_net))

    found = evaluate(tmp_path / "net", tmp_path / "d.npz", "--against", 1)
    other = found["against"]
    assert (found["version"], other["version"], other["accuracy"]) == (
        "2",
        "1",
        np.mean(before == y),
    )
    assert other["changed"] == [
        {
            "row": row,
            "label": LABELS[y[row]],
            "before": LABELS[before[row]],
            "after": LABELS[after[row]],
        }
        for row in np.flatnonzero(before != after).tolist()
    ]
    gain = (after == y).astype(int) - (before == y)
    assert 0 < other["fixed"] == (gain > 0).sum() and 0 < other["broken"] == (gain < 0).sum()
    margin = 1.96 * gain.std() / np.sqrt(len(gain))
    np.testing.assert_allclose(
        other["difference_interval"], gain.mean() + np.array([-margin, margin]), atol=2e-3
    )

    text = run(tmp_path / "net", tmp_path / "d.npz", "--against", tmp_path / "net" / "1")
    assert f"Accuracy {np.mean(after == y):.2%}" in text
    assert f"{len(other['changed'])} predictions differ" in text


def test_a_row_with_no_label_is_left_out_and_an_unknown_label_is_wrong(kinds, tmp_path):
    rows = samples.table(50, seed=1)
    predicted = (
        load(kinds).predict([dict(zip(samples.HEADER, row, strict=True)) for row in rows]).labels
    )
    for row, label in zip(rows, ["", "NA", "new\x1b[31m", *predicted[3:]], strict=True):
        row[-1] = label
    (tmp_path / "t.csv").write_text(samples.as_csv(rows))
    found = evaluate(kinds, tmp_path / "t.csv")
    assert (found["rows"], found["accuracy"]) == (48, 47 / 48)
    assert (
        "does not know" in found["warnings"][0] and "left out 2 of 50 rows" in found["warnings"][-1]
    )
    assert "\x1b" not in run(kinds, tmp_path / "t.csv")


def test_the_other_versions_warnings_are_given_and_it_must_be_another(net, tmp_path):
    bundle = read_bundle(net.path)
    manifest = bundle.manifest.model_copy(update={"labels": (*LABELS[:2], "other")})
    renamed = write_bundle(tmp_path / "net", replace(bundle, manifest=manifest))
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 3), 3), y=LABELS)
    [warning] = evaluate(net.path, tmp_path / "d.npz", "--against", renamed)["warnings"]
    assert "for net version 1" in warning and "does not know" in warning
    with pytest.raises(InputError, match="both bundles"):
        run(renamed.parent, tmp_path / "d.npz", "--against", 1)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({}, "has no labels"),
        ({"y": ["a"] * 5}, "no label in"),
        ({"y": [1, 2, 3, 1, 2]}, "no label in"),
        ({"y": [1, 2, 2, 1, 2]}, "no label in"),
    ],
)
def test_data_without_the_models_labels_is_refused(labels, message, net, tmp_path):
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 3), 5), **labels)
    with pytest.raises(InputError, match=message):
        run(net.path, tmp_path / "d.npz")


def test_labels_from_1_are_not_matched_to_classes_from_0(digits, tmp_path):
    np.savez(tmp_path / "d.npz", x=digits.x, y=digits.y + 1)
    with pytest.raises(InputError, match='the label "10" and no 0'):
        run(digits.path, tmp_path / "d.npz")


def test_numbered_labels_that_the_answers_show_to_be_in_another_order_are_refused(kinds, tmp_path):
    rows = samples.table(90, seed=2)
    classes = read_bundle(kinds).manifest.labels

    def numbered(order):
        content = samples.as_csv([[*row[:4], order.index(row[4])] for row in rows])
        (tmp_path / "t.csv").write_text(content)
        return tmp_path / "t.csv"

    run(kinds, numbered(classes))
    with pytest.raises(InputError, match="do not count its classes in order"):
        run(kinds, numbered(classes[::-1]))


def test_numbered_labels_give_the_figures_of_the_names_that_they_stand_for(net, tmp_path):
    """Only the last row shows that "1" is the class at 1, and not the one of that name."""
    bundle = read_bundle(net.path)
    classes = ("1", "b", "c")
    manifest = bundle.manifest.model_copy(update={"labels": classes})
    path = write_bundle(tmp_path / "net", replace(bundle, manifest=manifest))
    x = zoo.rows_for((2, 3), 1500) * 10
    y = np.append(np.ones(1498, int), [0, 2])
    y[:500] = load(path).predict(x[:500]).probabilities.argmax(1)
    np.savez(tmp_path / "numbers.npz", x=x, y=y)
    np.savez(tmp_path / "names.npz", x=x, y=np.array(classes)[y])
    by_number = evaluate(path, tmp_path / "numbers.npz")
    by_name = evaluate(path, tmp_path / "names.npz")
    assert "by position" in by_number["warnings"][0]
    for figure in ("accuracy", "log_loss", "classes", "confusions", "calibration"):
        assert by_number[figure] == by_name[figure]


def test_unknown_labels_are_told_apart_and_classes_are_compared_by_name(net, tmp_path):
    bundle = read_bundle(net.path)
    manifest = bundle.manifest.model_copy(update={"labels": (LABELS[1], LABELS[0], LABELS[2])})
    swapped = write_bundle(tmp_path / "net", replace(bundle, manifest=manifest))
    x = zoo.rows_for((2, 3), 1500) * 10
    y = np.resize(["new", *LABELS, "odd\u2028one", "new"], len(x)).tolist()
    np.savez(tmp_path / "d.npz", x=x, y=y)
    before = load(swapped).predict(x).labels
    after = load(net.path).predict(x).labels

    found = evaluate(net.path, tmp_path / "d.npz", "--against", swapped)
    assert "750 rows had a label that the model does not know" in found["warnings"][0]
    wrong = Counter(pair for pair in zip(y, after, strict=True) if pair[0] != pair[1])
    assert found["confusions"] == [
        {"label": label, "predicted": predicted, "rows": rows}
        for (label, predicted), rows in wrong.most_common(10)
    ]
    assert found["against"]["changed"] == [
        {"row": row, "label": y[row], "before": before[row], "after": after[row]}
        for row in range(len(x))
        if before[row] != after[row]
    ]


def test_a_version_that_answers_alike_changes_no_row(net, tmp_path):
    copy = net.copy_to(tmp_path / "net" / "1")
    np.savez(tmp_path / "d.npz", x=zoo.rows_for((2, 3), 3), y=LABELS)
    assert evaluate(net.path, tmp_path / "d.npz", "--against", copy)["against"]["changed"] == []


def export_classes(count, folder):
    def build():
        return torch.nn.Sequential(zoo.dense(zoo.Layer()), torch.nn.Linear(3, count))

    return export(zoo.seeded(build, 0), out=folder, data=zoo.rows_for((zoo.FEATURES,))).path


def write_rows(count, folder):
    path = folder / f"{count}.npz"
    np.savez(path, x=zoo.rows_for((zoo.FEATURES,), count), y=np.arange(count) % MANY_CLASSES)
    return path


def peak_bytes(function, *arguments):
    """Returns the most that Python and NumPy hold at once during a call."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("rows", [slow_unless(True, 3072), slow_unless(False, 30_720)])
def test_memory_is_flat_in_the_rows_even_if_every_prediction_changes(rows, tmp_path):
    path = export_classes(MANY_CLASSES, tmp_path / "many")
    bundle = read_bundle(path)
    manifest = bundle.manifest.model_copy(update={"labels": bundle.manifest.labels[::-1]})
    reversed_path = write_bundle(tmp_path / "many", replace(bundle, manifest=manifest))

    def compare(data):
        words = ["evaluate", str(path), str(data), "--against", str(reversed_path), "--json"]
        with (tmp_path / "out.json").open("w") as out, redirect_stdout(out):
            app(words, standalone_mode=False)

    compare(write_rows(10, tmp_path))  # So that no import is measured.
    few = peak_bytes(compare, write_rows(1024, tmp_path))
    many = peak_bytes(compare, write_rows(rows, tmp_path))
    assert len(json.loads((tmp_path / "out.json").read_text())["against"]["changed"]) == rows
    assert many < 1.2 * few


@pytest.mark.slow
def test_data_in_memory_is_run_in_fewer_rows_at_a_time_if_there_are_many_classes(tmp_path):
    """An export measures its accuracy so."""
    classes = 20_000
    bundle = read_bundle(export_classes(classes, tmp_path / "many"))
    examples = read_examples(write_rows(1024, tmp_path), bundle.manifest)
    chunks = [(examples, np.arange(1024))]
    all_probabilities = 1024 * classes * 4
    assert peak_bytes(answer, bundle, Device(None), chunks, "rows") < all_probabilities
