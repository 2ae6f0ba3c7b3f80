"""The engine on the CPU, and the probe."""

import dataclasses
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from highwaynet.bundle import CheckError, load
from highwaynet.bundle.format.store import read_bundle, write_bundle
from highwaynet.bundle.runtime.devices import Device, choose_device
from highwaynet.bundle.runtime.ort_setup import cpu_quota
from highwaynet.bundle.runtime.sessions import batch_sizes
from highwaynet.export import verify
from highwaynet.inputs import InputError
from tests import zoo


def with_tf32_weights(path, model_folder):
    """A bundle with sound hashes, whose matrices keep the 10 bits of mantissa that a TF32 product reads."""
    bundle = read_bundle(path)
    model = onnx.load_from_string(bundle.model)
    for weight in model.graph.initializer:
        if len(weight.dims) == 2:
            bits = (numpy_helper.to_array(weight).view(np.uint32) + 0x1000) & 0xFFFFE000
            weight.CopyFrom(numpy_helper.from_array(bits.view(np.float32), weight.name))
    return write_bundle(model_folder, bundle.manifest, model.SerializeToString(), bundle.probe, bundle.report)


def test_weights_rounded_as_tf32_rounds_them_fail_the_probe(net, tmp_path):
    rounded = with_tf32_weights(net.path, tmp_path / "m")
    with pytest.raises(CheckError, match="failed its probe at batch size 1"):
        load(rounded, device="cpu")
    assert not verify(rounded).passed
    assert verify(net.path).passed


def test_a_stale_buffer_or_a_nan_fails_the_probe(net):
    probe = read_bundle(net.path).probe
    first = {name: answers[:4] for name, answers in probe.answers.items()}
    with pytest.raises(CheckError, match="is off by"):
        probe.replay(lambda rows: first, 4, "stale")
    lenient = dataclasses.replace(probe, tolerances=dict.fromkeys(first, 1e9))
    with pytest.raises(CheckError, match="gates is off by inf"):
        lenient.replay(lambda rows: first | {"gates": first["gates"] * np.nan}, 4, "NaN")


def test_threads_share_a_predictor(net):
    model, batches = load(net.path), [zoo.rows_for((2, 3), 1 + n, seed=n) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        for rows, answer in zip(batches, pool.map(model.predict, batches), strict=True):
            np.testing.assert_allclose(answer.probabilities, net.expected(rows)[0], atol=1e-5)


def test_gates_stay_between_zero_and_one(net):
    rows = zoo.rows_for((2, 3), 5000) * 100
    gates = np.hstack(load(net.path).predict(rows, gates="full").gates)
    assert (gates.min(), gates.max()) == (0, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((1, 5)), r"rows of 5 values; the model takes 6 \(or 2x3\)"),
        (np.ones((1, 3, 2)), "rows of 3x2 values"),
        ([[1] * 6, [1] * 5], "equal rows"),
        ([[1] * 6, [np.nan] * 6], r"rows\[1\]\[0\] is nan"),
        ([[1] * 6, zoo.OVERFLOWING], "row 1 overflows"),
    ],
)
def test_bad_rows_are_explained(rows, message, net):
    with pytest.raises(InputError, match=message):
        load(net.path).predict(rows)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_threads_follow_the_containers_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert cpu_quota(tmp_path) == cores


@pytest.mark.parametrize("limit", [1, 2, 3, 128, 129, 256, 1000, 16_384, 2**20])
def test_cuda_has_at_most_eight_sizes_from_one_row_to_the_limit(limit):
    sizes = batch_sizes(Device(0), limit)
    assert (sizes[0], sizes[-1], sizes) == (1, limit, sorted(set(sizes)))
    assert len(sizes) <= 8
    assert limit > 16_384 or all(larger <= 4 * smaller for smaller, larger in pairwise(sizes))


def test_a_mac_is_not_told_to_install_a_driver(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert choose_device("auto").reason == "CUDA does not run on macOS"
