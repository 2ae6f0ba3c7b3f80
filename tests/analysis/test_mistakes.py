"""What an inspection says of a model's answers."""

import io
import json
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from typer.testing import CliRunner

from highwaynet.analysis.row_contents import row_content
from highwaynet.bundle import load
from highwaynet.bundle.format.manifest import make_signature
from highwaynet.bundle.format.store import read_bundle
from highwaynet.cli.app import app
from highwaynet.core.batch import Batch
from highwaynet.inputs.encodings.image import ImageEncoding
from tests.analysis.test_inspection import inspected, inspected_table
from tests.conftest import FIXTURES
from tests.support import samples

TABLE = FIXTURES / "format-1-table/bundle"


def run(*arguments):
    """Runs a command in this process, which is quicker, and returns what it prints."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def mislabelled_table(count=600):
    """Rows of which some have another row's label, some none, and some one that is no class."""
    rows = samples.table(count, seed=2)
    for index in range(0, count - 1, 7):
        rows[index][-1] = rows[index + 1][-1]
    for row in rows[3::50]:
        row[-1] = "NA"
    for row in rows[5::100]:
        row[-1] = "</script><b>"
    return rows


def test_the_figures_are_those_of_evaluate(tmp_path):
    data = tmp_path / "d.csv"
    data.write_text(samples.as_csv(mislabelled_table()))
    found = json.loads(run("inspect", TABLE, "--data", data, "--json"))
    expected = json.loads(run("evaluate", TABLE, data, "--json"))
    for key in ("model", "version", "data", "against", "warnings"):
        del expected[key]
    assert found["evaluation"] == expected
    assert (found["rows"], expected["rows"]) == (600, 588)
    assert found["intact"]["accuracy"] == expected["accuracy"] < 0.95
    assert found["intact"]["loss"] == expected["log_loss"]


def test_the_matrix_and_the_wrong_rows_are_those_of_the_probabilities(digits):
    labels = digits.y.copy()
    labels[::100] = 77
    mistakes = inspected(digits.path, digits.x, labels).mistakes
    answer = load(digits.path).predict(digits.x)
    predicted = answer.probabilities.argmax(1)

    expected = metrics.confusion_matrix(labels, predicted)
    assert mistakes.matrix.labels == [*"0123456789", "77"]
    assert mistakes.matrix.counts == expected[:, :10].tolist()
    assert (mistakes.rows, mistakes.unknown_rows) == ((predicted != labels).sum(), 6)
    np.fill_diagonal(expected, 0)
    most = {str(label): row.max() for label, row in enumerate(expected[:10]) if row.any()}
    assert {each.label: each.rows for each in mistakes.by_class} == most

    wrong = np.flatnonzero((predicted != labels) & (labels != 77))
    assert len(wrong) > 20
    surest = sorted(wrong, key=lambda row: -answer.confidence[row])[:20]
    assert [each.row for each in mistakes.most_confident] == surest


def test_a_samples_labels_are_read_as_those_of_all_the_rows_are(digits, tmp_path):
    rows = samples.table(200)
    for row in rows:
        row[-1] = 2
    rows[0][-1] = 0  # Without it, the numbers might count from 1.
    found = inspected_table(tmp_path, rows, max_rows=5)
    assert [each.rows for each in found.evaluation.classes] == [0, 0, 5]

    labels = np.where(digits.y % 2, 10, 1)
    labels[0] = 0
    evaluation = inspected(digits.path, digits.x, labels, max_rows=10).evaluation
    assert (evaluation.rows, evaluation.classes[0].rows) == (10, 0)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_colour_image_is_shown_in_its_own_colours(channels_last):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3))
    row = pixels if channels_last else np.moveaxis(pixels, 2, 0)
    encoding = ImageEncoding(
        height=5, width=7, channels=3, channels_last=channels_last, black=-1, white=1
    )
    [spec] = read_bundle(FIXTURES / "format-1-conv/bundle").manifest.inputs
    spec = spec.model_copy(update={"shape": row.shape, "encoding": encoding})
    content = row_content(make_signature([spec], []), Batch({spec.name: row[None] / 127.5 - 1}))
    np.testing.assert_array_equal(Image.open(io.BytesIO(b64decode(content.png))), pixels)
