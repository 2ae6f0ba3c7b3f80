"""A run is sized by the memory that its rows take, which an export measures."""

import csv
import math
from unittest.mock import Mock

import numpy as np
import pytest
from torch import nn

from highwaynet.analysis import instrumented
from highwaynet.analysis.inspection import inspect
from highwaynet.bundle import load
from highwaynet.bundle.data import read_examples
from highwaynet.bundle.format.row_memory import RowMemory
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime.devices import Device
from highwaynet.bundle.runtime.sessions import CpuSession
from highwaynet.export import export
from tests.conftest import FIXTURES
from tests.support import zoo
from tests.support.sequence_zoo import CLASSES, WIDTH, WORDS, Highway, save_with_old_exporter

HIDDEN = 512
FLOAT = 4
OLD_TEXT = FIXTURES / "text-format-2/bundle"


class Wide(nn.Module):
    """A position takes HIDDEN floats, which neither its input nor its highway layer shows."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, HIDDEN)
        self.narrow = nn.Linear(HIDDEN, WIDTH)
        self.highway = Highway()
        self.out = nn.Linear(WIDTH, CLASSES)

    def encode(self, ids):
        return self.narrow(self.embed(ids))

    def forward(self, ids):
        return self.out(self.highway(self.encode(ids)).mean(1))


class Attending(Wide):
    """Each pair of positions takes a float."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)

    def encode(self, ids):
        x = self.embed(ids)
        return (x @ x.transpose(1, 2)).softmax(2) @ x


class Recurrent(Wide):
    """An LSTM's four gates are scratch space inside one operator."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, 64, batch_first=True)
        self.narrow = nn.Linear(64, WIDTH)

    def encode(self, ids):
        return self.narrow(self.lstm(self.embed(ids))[0])


def ids(rows, length):
    return np.random.default_rng(0).integers(1, WORDS, (rows, length))


def exported(kind, folder, *, variable=True):
    rows = {"ids": ids(32, 16)}
    axes = {"ids": [1]} if variable else {}
    file = save_with_old_exporter(zoo.seeded(kind), rows, folder / "m.onnx", axes)
    return export(file, out=folder / "m", data=rows, variable="ids:1" if variable else ()).path


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return exported(Wide, tmp_path_factory.mktemp("wide"))


@pytest.fixture
def runs(monkeypatch):
    """The shape of the input of each run on the CPU."""
    shapes = []
    feed = CpuSession._feed

    def noting(session, inputs, outputs):
        shapes.append(next(iter(inputs.values())).shape)
        return feed(session, inputs, outputs)

    monkeypatch.setattr(CpuSession, "_feed", noting)
    return shapes


def test_an_export_measures_what_a_row_takes_at_any_length(wide):
    memory = read_bundle(wide).manifest.row_memory
    for length in (4, 16, 50, 300, 512):
        assert 1 <= memory.at((length,)) / (length * HIDDEN * FLOAT) < 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "floats"), [(Attending, 512 * 512), (Recurrent, 512 * 4 * 64)], ids=["square", "rnn"]
)
def test_attention_and_scratch_space_are_measured(kind, floats, tmp_path):
    memory = read_bundle(exported(kind, tmp_path)).manifest.row_memory
    assert 1 <= memory.at((512,)) / (floats * FLOAT) < 4


@pytest.mark.parametrize("combine", [sum, math.prod], ids=["two texts", "words and characters"])
def test_two_axes_are_combined_as_they_were_measured(combine):
    axes = [Mock(min_length=1, usual_length=10, max_length=500) for _ in range(2)]
    memory = RowMemory.tabulate(Mock(variable_axes=axes), lambda lengths: 1000 * combine(lengths))
    for lengths in ((500, 500), (10, 300), (40, 200), (2, 400)):
        assert memory.at(lengths) == pytest.approx(1000 * combine(lengths), abs=1)
    assert memory.at((1, 1)) > 0


def test_long_rows_run_in_fewer_at_a_time_with_the_same_answers(wide, runs, monkeypatch):
    rows = [*ids(40, 400), *ids(40, 3)]
    together = load(wide).predict(rows).probabilities
    limit = 2**22
    monkeypatch.setenv("HIGHWAY_MAX_RUN_BYTES", str(limit))
    model = load(wide)
    runs.clear()
    np.testing.assert_allclose(model.predict(rows).probabilities, together, atol=1e-6)
    assert (40, 3) in runs
    assert limit / 8 < max(count * length * HIDDEN * FLOAT for count, length in runs) <= limit


def test_a_row_that_is_over_the_limit_runs_alone(wide, runs, monkeypatch):
    monkeypatch.setenv("HIGHWAY_MAX_RUN_BYTES", "1")
    assert len(load(wide).predict(ids(3, 9)).labels) == 3
    assert {count for count, _ in runs} == {1}


@pytest.mark.slow
def test_rows_of_a_fixed_shape_are_limited_too(tmp_path, runs, monkeypatch):
    bundle = exported(Wide, tmp_path, variable=False)
    limit = 2**20
    monkeypatch.setenv("HIGHWAY_MAX_RUN_BYTES", str(limit))
    runs.clear()
    assert len(load(bundle).predict(ids(300, 16)).labels) == 300
    assert limit / 8 < max(count * length * HIDDEN * FLOAT for count, length in runs) <= limit


def test_a_bundle_with_no_measurement_is_limited_in_inspect_as_elsewhere(
    runs, tmp_path, monkeypatch
):
    lesion_runs = []
    logits = instrumented.LesionableModel.logits

    def noting(model, rows, layer):
        lesion_runs.append(rows.shapes[0])
        return logits(model, rows, layer)

    monkeypatch.setattr(instrumented.LesionableModel, "logits", noting)
    bundle = read_bundle(OLD_TEXT)
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[bundle.manifest.encoding.column], *[["word " * 24]] * 100])
    examples = read_examples(tmp_path / "t.csv", bundle.manifest)
    inspect(bundle, examples, max_rows=100, sample=0, device=Device(None), on_progress=print)
    assert 256 < max(shape[0] * shape[1] for shape in runs) <= 1024
    assert 64 < max(shape[0] * shape[1] for shape in lesion_runs) <= 1024 / 3
