"""The rows that every client sends, and the check of what it gets back."""

import numpy as np

from tests.conftest import FIXTURES
from tests.support.clients import ROW

BUNDLES = {
    "table": FIXTURES / "format-1-table" / "bundle",
    "text": FIXTURES / "text-format-2-pretrained" / "bundle",
    "sequences": FIXTURES / "sequences-format-2" / "bundle",
}
COLOUR = "<b>colour</b>"
ROWS = {
    "net": [ROW, [3, 2, -2, 1, 0, -1]],
    "table": [
        {"weight": 7.5, COLOUR: "blue", "price": 2000.5},
        {"weight": 1.25, COLOUR: "café au lait", "price": None},
        {"weight": 2.0, COLOUR: "red", "price": 4100.0},
    ],
    "text": ["my parcel is late", "пароль, refund"],
}


def predictions_for(server, name, rows):
    reply = server.predict(rows, f"/v1/models/{name}:predict")
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def assert_answers(server, name, labels, probabilities, rows=None):
    """Checks what a client got against the predict route's answers for the same rows."""
    expected = predictions_for(server, name, rows or ROWS[name])
    strings = [each.decode() if isinstance(each, bytes) else each for each in np.ravel(labels)]
    assert strings == [prediction["label"] for prediction in expected]
    wanted = [prediction["probabilities"] for prediction in expected]
    np.testing.assert_allclose(probabilities, wanted, rtol=1e-4, atol=1e-9)
