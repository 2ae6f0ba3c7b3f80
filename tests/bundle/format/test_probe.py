"""Replaying a probe."""

import dataclasses

import numpy as np
import pytest

from highwaynet.bundle import CheckError
from highwaynet.bundle.format.store import read_bundle


def test_a_stale_buffer_or_a_nan_fails_the_probe(net):
    probe = read_bundle(net.path).probe
    first = {name: answers[:4] for name, answers in probe.answers.items()}
    batch, next_batch = probe.differing_batches(4)
    batch.replay(lambda rows, outputs: first, "fresh")
    with pytest.raises(CheckError, match="is off by"):
        next_batch.replay(lambda rows, outputs: first, "stale")
    lenient = dataclasses.replace(batch, tolerances=dict.fromkeys(first, 1e9))
    with pytest.raises(CheckError, match="gates is off by inf"):
        lenient.replay(lambda rows, outputs: first | {"gates": first["gates"] * np.nan}, "NaN")
