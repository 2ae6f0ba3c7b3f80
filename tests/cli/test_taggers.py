"""`predict`, `evaluate` and an export's accuracy, for a tagger."""

import csv
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

from highwaynet.analysis.evaluation import wilson_interval
from highwaynet.export import VerificationError
from tests.support.marks import slow_unless
from tests.support.processes import highway
from tests.support.taggers import (
    TAGS,
    WORD_TAGGER,
    WordTagger,
    export_word_tagger,
    ids_of,
    probabilities_of,
    tags_of,
)

MODULE = WORD_TAGGER.module()
ROWS = WORD_TAGGER.rows([1 + n % 8 for n in range(120)], seed=3)
IDS = WORD_TAGGER.padded(ROWS)["ids"]
IS_REAL = IDS != 0
PROBABILITIES = np.vstack([probabilities_of(MODULE, row) for row in ROWS])
PREDICTED = PROBABILITIES.argmax(1)
TRUTH = np.where(np.arange(len(PREDICTED)) % 5, PREDICTED, (PREDICTED + 1) % 3)


def by_position(values, padding):
    tags = np.full(IDS.shape, padding, np.array([*values, padding]).dtype)
    tags[IS_REAL] = values
    return tags


def evaluate(tagger, folder, y, *flags):
    np.savez(folder / "rows.npz", ids=IDS, y=y)
    return highway("evaluate", tagger, folder / "rows.npz", *flags)


def test_predict_writes_a_line_for_each_row_with_a_list_in_each_cell(tagger, tmp_path):
    sentences = ["Anna lives in Paris.", " ", "Bob"]
    data = tmp_path / "texts.csv"
    data.write_text("id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(sentences)))
    flags = ["--keep", "id", "--on-error", "keep"]
    first, bad, last = csv.DictReader(io.StringIO(highway("predict", tagger, data, *flags).stdout))
    assert list(first) == ["id", "labels", "p_O", "p_PER", "p_LOC", "tokens", "confidence", "error"]
    assert (bad["labels"], bool(bad["error"])) == ("", True)
    assert json.loads(last["tokens"]) == ["bob"]
    own = probabilities_of(MODULE, ids_of(sentences[0]))
    assert json.loads(first["labels"]) == tags_of(MODULE, ids_of(sentences[0]))
    assert json.loads(first["p_PER"]) == pytest.approx(own[:, 1], abs=1e-5)

    out = tmp_path / "out.parquet"
    highway("predict", tagger, data, *flags, "--top-k", 2, "--gates", "positions", "--out", out)
    first, bad, _ = pq.read_table(out).to_pylist()
    assert first["top_1_label"] == first["labels"] == [TAGS[best] for best in own.argmax(1)]
    assert first["top_2_probability"] == pytest.approx(np.sort(own)[:, 1], abs=1e-5)
    assert len(first["gate_positions_1"]) == 5
    assert bad["labels"] is None


FORMS = {
    "indices": by_position(TRUTH, -100),
    "padded-with-a-class": by_position(TRUTH, 0),
    "floats": by_position(TRUTH, np.nan),
    "names": by_position(np.array(TAGS)[TRUTH], "<pad>"),
    "bytes": by_position(np.array(TAGS)[TRUTH], "").astype("S"),
    "one-hot": np.eye(3)[by_position(TRUTH, 0)],
    "with-a-last-axis": by_position(TRUTH, 0)[..., None],
}


@pytest.mark.parametrize("form", [slow_unless(form == "indices", form) for form in FORMS])
def test_evaluate_agrees_with_scikit_learn_on_the_real_positions(form, tagger, tmp_path):
    result = json.loads(evaluate(tagger, tmp_path, FORMS[form], "--json").stdout)
    assert (result["rows"], result["positions"], result["warnings"]) == (120, IS_REAL.sum(), [])
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(TRUTH, PREDICTED))
    assert result["log_loss"] == pytest.approx(metrics.log_loss(TRUTH, PROBABILITIES), abs=1e-5)
    f1 = metrics.f1_score(TRUTH, PREDICTED, average=None)
    assert [each["f1"] for each in result["classes"]] == pytest.approx(f1)


@pytest.mark.slow
def test_a_position_that_the_loss_ignored_is_left_out(tagger, tmp_path):
    y = by_position(np.where(TRUTH == PREDICTED, TRUTH, -100), -100)
    done = evaluate(tagger, tmp_path, y)
    assert f"on {(y >= 0).sum()} positions in {(y >= 0).any(1).sum()} rows" in done.stdout
    assert "Accuracy 100.00%" in done.stdout
    assert f"left out {(TRUTH != PREDICTED).sum()} real positions" in done.stderr


@pytest.mark.slow
def test_positions_that_are_wrong_together_widen_the_interval(tagger, tmp_path):
    y = by_position(PREDICTED, -100)
    y[::3] = np.where(IS_REAL[::3], (y[::3] + 1) % 3, -100)
    result = json.loads(evaluate(tagger, tmp_path, y, "--json").stdout)
    right = ((y == by_position(PREDICTED, 9)) & IS_REAL).sum(1)
    samples = np.random.default_rng(0).integers(0, 120, (4000, 120))
    bootstrap = right[samples].sum(1) / IS_REAL.sum(1)[samples].sum(1)
    expected = np.quantile(bootstrap, [0.025, 0.975])
    assert result["accuracy_interval"] == pytest.approx(expected, abs=0.01)
    as_if_independent = wilson_interval(result["accuracy"], result["positions"])
    assert as_if_independent != pytest.approx(expected, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (by_position(TRUTH + 1, 0), "has 3; the model's 3 classes count from 0"),
        (by_position((PREDICTED + 1) % 3, 0), "do not count its classes in order"),
        (by_position(TRUTH, 0)[:, 1:], "8 positions in a row, and y has labels for 7"),
        (by_position(TRUTH + 0.5, 0), "rows.npz: y[0] has"),
        (by_position(np.array(["B", "I", "E"])[TRUTH], ""), "no label in"),
        (np.zeros(120, int), "a label for each position"),
        (np.full(IDS.shape, -100), "a label for each position"),
    ],
)
def test_labels_that_would_be_misread_are_refused(y, message, tagger, tmp_path):
    done = evaluate(tagger, tmp_path, y)
    assert done.returncode == 2
    assert message in " ".join(done.stderr.split())


@pytest.mark.slow
def test_versions_are_compared_position_by_position(tmp_path):
    data = {"ids": IDS, "y": by_position(PREDICTED, -100)}
    first = export_word_tagger(tmp_path, data=data)
    assert (first.accuracy.value, first.accuracy.positions) == (1, IS_REAL.sum())
    worse = WORD_TAGGER.module()
    worse.out.bias.data[np.bincount(PREDICTED).argmin()] += 1
    with pytest.raises(VerificationError, match="under --min-accuracy"):
        export_word_tagger(tmp_path, worse, test=data, min_accuracy=99)
    second = export_word_tagger(tmp_path, worse, test=data)
    assert "accuracy drops" in second.staged[0]

    changed = []
    for row, arrays in enumerate(ROWS):
        pairs = zip(tags_of(MODULE, arrays), tags_of(worse, arrays), strict=True)
        changed += [(row, at) for at, (before, after) in enumerate(pairs) if before != after]
    flags = ["--against", 1, "--json"]
    labelled = json.loads(evaluate(second.path, tmp_path, data["y"], *flags).stdout)["against"]
    np.savez(tmp_path / "bare.npz", ids=IDS)
    bare = json.loads(highway("evaluate", second.path, tmp_path / "bare.npz", *flags).stdout)
    for result in (labelled, bare):
        assert [(each["row"], each["position"]) for each in result["changed"]] == changed
    assert bare["agreement"] == pytest.approx(1 - len(changed) / IS_REAL.sum())


class FirstTag(WordTagger):
    def forward(self, ids):
        return super().forward(ids)[:, 0]


@pytest.mark.slow
def test_a_classifier_that_replaces_a_tagger_is_staged(tmp_path):
    export_word_tagger(tmp_path)
    data = {"ids": IDS, "y": np.arange(120) % 3}
    result = export_word_tagger(tmp_path, FirstTag(), data=data)
    assert "there was one for each position, and there is now one for each row" in result.staged[0]
    done = evaluate(result.path, tmp_path, data["y"], "--against", 1)
    assert "only one of the two versions is a tagger" in done.stderr
    done = evaluate(result.path, tmp_path, FORMS["indices"])
    assert "it needs one label a row" in " ".join(done.stderr.split())


@pytest.mark.slow
def test_inspect_says_what_to_use(tagger, tmp_path):
    np.savez(tmp_path / "rows.npz", ids=IDS)
    done = highway("inspect", tagger, "--data", tmp_path / "rows.npz", cwd=tmp_path)
    assert done.returncode == 2
    assert "is a tagger" in done.stderr
