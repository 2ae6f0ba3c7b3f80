"""A worker whose device or inference thread has failed."""

import pytest

from tests.support.clients import BREAK, CRASH, STALL, refusal


@pytest.mark.parametrize(
    ("row", "slow", "cause"),
    [
        (STALL, True, "more than 1 s"),
        (CRASH, True, "has died"),
        pytest.param(BREAK, True, "no longer runs", marks=pytest.mark.slow),
        (BREAK, False, "no longer runs"),
    ],
)
def test_health_fails_when_inference_has_hung_died_or_broken(row, slow, cause, rig):
    with rig(slow=slow, inference_timeout=1) as server:
        assert cause in refusal(server.predict([row]), 503)
        for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/net/ready"):
            assert (reply := server.get(path)).status_code == 503
            assert cause in reply.json()["error"]
        server.process.terminate()
        assert server.process.wait(30) == 0
    assert rig.ran_on_event_loop() == {not slow}
