"""The engine refuses a model that fails its probe."""

import pytest

from highwaynet.bundle import CheckError, load
from highwaynet.export import verify
from tests.support.bundles import with_tf32_weights


def test_weights_rounded_as_tf32_rounds_them_fail_the_probe(net, tmp_path):
    rounded = with_tf32_weights(net.path, tmp_path / "m")
    with pytest.raises(CheckError, match="failed its probe at batch size 1"):
        load(rounded, device="cpu")
    assert not verify(rounded).passed
    assert verify(net.path).passed
