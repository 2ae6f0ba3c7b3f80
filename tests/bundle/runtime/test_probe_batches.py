"""What the probe catches in a model whose rows vary in length, and what it spares."""

import contextlib
from collections import Counter

import numpy as np
import pytest

from highwaynet.bundle import CheckError, load
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.outputs import GRAPH_OUTPUTS
from highwaynet.bundle.runtime.sessions import CpuSession
from highwaynet.core.input_spec import InputSpec
from tests.conftest import FIXTURES

TEXT = FIXTURES / "text-format-2/bundle"
"""Its rows are words of characters, and may be padded with words of id 0. It has a fused graph."""
NEVER_PADDED = FIXTURES / "own-text-format-3/bundle"
MAX_BATCH = 16
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 16]
run = CpuSession.run


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setenv("HIGHWAY_MAX_BATCH", str(MAX_BATCH))


def plant(monkeypatch, acts, output="logits"):
    """Makes an output wrong in the last row of each run for which `acts(ids, outputs)` is true."""

    def faulty(session, inputs, outputs):
        results = run(session, inputs, outputs)
        ids, *_ = inputs.values()
        if output in results and acts(ids, outputs):
            results[output][-1] += 0.01
        return results

    monkeypatch.setattr(CpuSession, "run", faulty)


def is_padded(ids):
    return not ids.any(2).all()


def probe_lengths(bundle=TEXT):
    rows, *_ = read_bundle(bundle).probe.batch.arrays.values()
    return sorted(set(map(len, rows)))


def assert_refused(words="failed its probe", bundle=TEXT):
    with pytest.raises(CheckError, match=words):
        load(bundle, device="cpu")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("length", [min, max])
@pytest.mark.parametrize("bundle", [TEXT, NEVER_PADDED], ids=["padded", "equal_lengths"])
def test_a_fault_at_one_size_of_short_or_long_rows_is_caught(bundle, size, length, monkeypatch):
    shape = (size, length(probe_lengths(bundle)))
    plant(monkeypatch, lambda ids, outputs: ids.shape[:2] == shape, "gate_positions_0")
    assert_refused(f"at batch size {size}: gate_positions_0 is off", bundle)


@pytest.mark.parametrize("size", SIZES[1:])
def test_a_fault_at_one_size_of_padded_rows_is_caught(size, monkeypatch):
    plant(monkeypatch, lambda ids, outputs: len(ids) == size and is_padded(ids))
    assert_refused(f"failed its probe at batch size {size}:")


@pytest.mark.parametrize("fused", ["auto", "off"])
def test_a_fault_in_the_padding_that_the_engine_adds_is_caught(fused, monkeypatch):
    monkeypatch.setenv("HIGHWAY_FUSED", fused)
    monkeypatch.setattr(InputSpec, "fill_value", np.array(1, np.int32))
    assert_refused("is off by")


@pytest.mark.parametrize("index", range(4))
def test_a_fault_in_the_positions_of_one_length_is_caught(index, monkeypatch):
    length = probe_lengths()[index]
    plant(monkeypatch, lambda ids, outputs: ids.shape[1] == length, "gate_positions_0")
    assert_refused("gate_positions_0 is off")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("length", [min, max])
def test_a_fault_of_the_fused_graph_without_gates_is_caught(size, length, monkeypatch):
    shape = (size, length(probe_lengths()))
    plant(monkeypatch, lambda ids, outputs: ids.shape[:2] == shape and "gates" not in outputs)
    # The portable graph may then be refused too, since the fault is in every session.
    with contextlib.suppress(CheckError):
        assert load(TEXT, device="cpu").fused == 0


@pytest.mark.parametrize("bundle", [TEXT, FIXTURES / "format-1/bundle"], ids=["text", "fixed"])
def test_a_stale_buffer_for_each_shape_is_caught(bundle, monkeypatch):
    first_rows = {}

    def stale(session, inputs, outputs):
        shapes = tuple(array.shape for array in inputs.values())
        return run(session, first_rows.setdefault(shapes, inputs), outputs)

    monkeypatch.setattr(CpuSession, "run", stale)
    with pytest.raises(CheckError, match="failed its probe"):
        load(bundle, device="cpu")


def test_no_run_is_repeated_and_the_largest_is_all_that_the_limit_allows(monkeypatch):
    runs = Counter()

    def note(ids, outputs):
        if outputs != list(GRAPH_OUTPUTS):  # Those runs time the pace.
            runs[ids.shape[:2], ids.tobytes(), tuple(outputs)] += 1

    plant(monkeypatch, note)
    monkeypatch.setenv("HIGHWAY_MAX_BATCH", "256")
    load(TEXT, device="cpu")
    assert max(runs.values()) == 1
    shapes = {shape for shape, _, _ in runs}
    assert max(rows for rows, length in shapes if length == max(probe_lengths())) == 64
    assert max(rows for rows, _ in shapes) == 256
