"""Each page's examples run, in order, and give what the page shows."""

import shutil

import numpy as np
import pytest

from highwaynet.bundle.outputs import PROBABILITIES, Run
from tests.docs.reader import NOT_RUN, Reader
from tests.support.manual import PAGES, README, blocks, links, name_of, python_example
from tests.support.tools import EXAMPLES, ROOT

LINKED = [ROOT / link for link in links(README)]
IN_ORDER = [README, *dict.fromkeys(page for page in LINKED if page in PAGES)]
"""As the README lists them, which is by links with no anchor."""
RUNNABLE = [page for page in IN_ORDER if any(block.kind not in NOT_RUN for block in blocks(page))]


def follow(page, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Reader(patch).follow(page)


class Clone:
    """Every page is followed in one folder, so each meets what the earlier ones have left."""

    def __init__(self, root):
        self.root = root
        self.examples = root / "examples"
        self.examples.mkdir()
        # This leaves out what anyone's own runs have written there.
        for path in [*EXAMPLES.glob("*.py"), EXAMPLES / "seven.png"]:
            shutil.copy(path, self.examples)
        self._unread = RUNNABLE.copy()

    def follow_up_to(self, last):
        while last in self._unread:
            page = self._unread.pop(0)
            follow(page, self.root if page == README else self.examples)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return Clone(tmp_path_factory.mktemp("clone"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # Keras and tritonclient warn of much that is theirs.
@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_a_page_can_be_followed(page, clone):
    clone.follow_up_to(page)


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
