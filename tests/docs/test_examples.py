"""Each page's examples run, in order, and give what the page shows."""

import shutil

import numpy as np
import pytest

from highwaynet.bundle.outputs import PROBABILITIES, Run
from tests.docs.reader import NOT_RUN, Reader
from tests.support.manual import PAGES, README, blocks, name_of, python_example
from tests.support.tools import ROOT

TRAINING = ROOT / "docs/tables-and-texts.md"
ON_ITS_MODELS = ("deploying.md", "http.md", "monitoring.md", "python.md")
RUNNABLE = [page for page in PAGES if any(block.kind not in NOT_RUN for block in blocks(page))]


def copy_examples(folder):
    """Leaves out what anyone's own runs have written there."""
    (folder / "examples").mkdir()
    for pattern in ("*.py", "seven.png"):
        for path in ROOT.glob(f"examples/{pattern}"):
            shutil.copy(path, folder / "examples")
    return folder / "examples"


def follow(page, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Reader(patch).follow(page)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = copy_examples(tmp_path_factory.mktemp("training"))
    follow(TRAINING, folder)
    return folder


@pytest.mark.slow
def test_the_training_guide_predicts_its_file(trained):
    _, *lines = (trained / "predicted.csv").read_text().splitlines()
    is_right = [species == label for species, label, *_ in (line.split(",") for line in lines)]
    assert len(is_right) == 150
    assert np.mean(is_right) > 0.9


# Keras and tritonclient warn of much that is theirs.
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page in RUNNABLE if page != TRAINING], ids=name_of)
def test_a_page_can_be_followed(page, tmp_path, request):
    if page.name in ON_ITS_MODELS:
        folder = shutil.copytree(request.getfixturevalue("trained"), tmp_path / "examples")
    else:
        folder = copy_examples(tmp_path)
    follow(page, tmp_path if page == README else folder)


@pytest.mark.parametrize(
    ("example", "error"),
    [
        ("```sh\nhighway pin no-such-model\n```", AssertionError),
        ("```sh\nhighway --version\n```\n```text\nhighwaynet 9\n```", AssertionError),
        ("```sh\npython -c 'print([0.5])'\n```\n```json\n[0.9]\n```", AssertionError),
        ("```sh\npython -c 'print({})'\n```\n```json\n{\"label\": 1}\n```", AssertionError),
        ("```sh\nwget localhost:8000\n```", pytest.fail.Exception),
        ("```yaml\nkind: Pod\n```", KeyError),
    ],
    ids=["command", "output", "number", "field", "program", "language"],
)
def test_a_wrong_or_unknown_example_fails(example, error, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(example)
    with pytest.raises(error):
        follow(page, tmp_path)


def test_the_developers_output_computes_a_margin():
    names = {}
    exec(python_example("development.md", "margin"), names)
    run = Run({PROBABILITIES: np.array([[0.2, 0.7, 0.1]])}, None, None, 0)
    assert names["MARGIN"].compute(run) == pytest.approx([0.5])
