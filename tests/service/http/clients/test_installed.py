"""KServe's client and MLServer's codecs, as `make clients` installs them."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.service.http.clients.cases import ROWS, assert_answers
from tests.support.tools import ROOT, missing


@pytest.mark.slow
@pytest.mark.parametrize("client", ["kserve", "mlserver"])
def test_an_array_a_table_and_a_text_get_their_answers(stock, client):
    python = ROOT / "build" / "clients" / client / "bin" / "python"
    if not python.exists():
        missing(f"{client} is not installed; run make clients")
    script = Path(__file__).with_name(f"call_{client}.py")
    result = subprocess.run(
        [python, script, stock.url],
        input=json.dumps(ROWS),
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    answers = json.loads(result.stdout.splitlines()[-1])
    for name in ROWS:
        assert answers[name]
        for labels, probabilities in answers[name]:
            assert_answers(stock, name, labels, probabilities)
