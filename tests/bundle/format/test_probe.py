"""Replaying a probe."""

import dataclasses

import numpy as np
import pytest

from highwaynet.bundle import CheckError
from highwaynet.bundle.format.store import read_bundle


def test_a_stale_buffer_or_a_nan_fails_the_probe(net):
    probe = read_bundle(net.path).probe
    first = {name: answers[:4] for name, answers in probe.answers.items()}
    with pytest.raises(CheckError, match="is off by"):
        probe.replay(lambda rows: first, 4, "stale")
    lenient = dataclasses.replace(probe, tolerances=dict.fromkeys(first, 1e9))
    with pytest.raises(CheckError, match="gates is off by inf"):
        lenient.replay(lambda rows: first | {"gates": first["gates"] * np.nan}, 4, "NaN")
