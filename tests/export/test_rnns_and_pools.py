"""RNNs that ONNX has no one node for, and pools that it has none for."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.support.sequence_zoo import CLASSES, WIDTH, WORDS, Highway, save_with_old_exporter

IDS = np.random.default_rng(0).integers(1, WORDS, (12, 4))
VARIABLE = {"variable": "ids:1", "max_length": 16}


class Text(nn.Module):
    """`reader` turns the highway layer's positions into one vector."""

    def __init__(self, reader, width=WIDTH):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.highway = Highway()
        self.reader = reader
        self.out = nn.Linear(width, CLASSES)

    def forward(self, ids):
        return self.out(self.reader(self.highway(self.embed(ids.int()))))


def check_answers(model, module, lengths):
    for length in lengths:
        ids = np.random.default_rng(length).integers(1, WORDS, (3, length))
        expected = module(torch.tensor(ids)).detach()
        np.testing.assert_allclose(model.predict(ids).logits, expected, atol=1e-5)


def lstm_step(cell, x, hidden, memory):
    i, f, g, o = (cell.from_input(x) + cell.from_state(hidden)).chunk(4, 1)
    memory = f.sigmoid() * memory + i.sigmoid() * g.tanh()
    return o.sigmoid() * memory.tanh(), memory


def gru_step(cell, x, hidden, memory):
    a, b = cell.from_input(x).chunk(4, 1), cell.from_state(hidden).chunk(4, 1)
    update = (a[0] + b[0]).sigmoid()
    reset = (a[1] + b[1]).sigmoid()
    return update * hidden + (1 - update) * (a[2] + reset * b[2]).tanh(), memory


def highway_step(cell, x, hidden, memory):
    h, t, _, _ = (cell.from_input(x) + cell.from_state(hidden)).chunk(4, 1)
    return t.sigmoid() * h.tanh() + (1 - t.sigmoid()) * hidden, memory


class Unrolled(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.from_input = nn.Linear(WIDTH, 4 * WIDTH)
        self.from_state = nn.Linear(WIDTH, 4 * WIDTH)

    def forward(self, x):
        hidden = memory = x.new_zeros(x.size(0), WIDTH)
        for position in x.unbind(1):
            hidden, memory = self.step(self, position, hidden, memory)
        return hidden


# The first step has no state to carry.
@pytest.mark.parametrize(("step", "steps"), [(lstm_step, 0), (gru_step, 0), (highway_step, 3)])
def test_only_a_highway_cells_steps_are_layers(step, steps, tmp_path):
    file = save_with_old_exporter(Text(Unrolled(step)), {"ids": IDS}, tmp_path / "m.onnx", {})
    report = export(file, out=tmp_path / "m", data=IDS).report
    assert len(report.layers) == 1 + steps
    assert not any("is not reported as a gate" in warning for warning in report.warnings)


def test_ids_that_the_model_casts_to_int32_are_held_to_its_table(tmp_path):
    class Wrapping(Text):
        def forward(self, ids):
            narrow = ids.int().long()
            return super().forward(torch.where(narrow < 0, narrow + WORDS, narrow))

    module = Wrapping(lambda x: x.mean(1))
    file = save_with_old_exporter(module, {"ids": IDS}, tmp_path / "m.onnx", {})
    model = load(export(file, out=tmp_path / "m", data=IDS).path)
    with pytest.raises(InputError, match=f"0 to {WORDS - 1}"):
        model.predict([[1, 2, 3, WORDS]])


def test_a_file_with_a_loop_that_gives_each_step_ships(tmp_path):
    graph = """
        <ir_version: 9, opset_import: ["": 20]>
        sums (float[rows, length, 6] x) => (float[rows, 6] y) {
            length = Shape<start = 1, end = 2>(x)
            steps = Squeeze(length)
            zero = Constant<value_float = 0.0>()
            first = Constant<value_int = 0>()
            word = Gather<axis = 1>(x, first)
            start = Mul(word, zero)
            last, states = Loop(steps, "", start) <
                body = step (int64 at, bool go, float[rows, 6] state)
                    => (bool again, float[rows, 6] next, float[rows, 6] kept) {
                    again = Identity(go)
                    position = Gather<axis = 1>(x, at)
                    total = Add(state, position)
                    next = Tanh(total)
                    kept = Identity(next)
                }
            >
            axes = Constant<value_ints = [0]>()
            y = ReduceMean<keepdims = 0>(states, axes)
        }
    """
    module = Text(nn.Identity())
    module.out = nn.Identity()
    file = save_with_old_exporter(module, {"ids": IDS}, tmp_path / "m.onnx", {"ids": [1]})
    words = onnx.load(file)
    loop = onnx.parser.parse_model(graph)
    loop.ir_version = words.ir_version
    joined = [(words.graph.output[0].name, "x")]
    onnx.save(onnx.compose.merge_models(words, loop, joined), file)

    def mean_state(ids):
        states = [0]
        for position in module(ids).unbind(1):
            states.append((states[-1] + position).tanh())
        return torch.stack(states[1:]).mean(0)

    model = load(export(file, out=tmp_path / "m", data=IDS, **VARIABLE).path)
    check_answers(model, mean_state, [1, 9])


class Projected(nn.Module):
    def __init__(self, has_first_state):
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, 5, 2, batch_first=True, bidirectional=True, proj_size=3)
        self.first = nn.ParameterList(torch.randn(4, 1, size) for size in (3, 5))
        self.has_first_state = has_first_state

    def forward(self, x):
        if not self.has_first_state:
            return self.lstm(x)[0].mean(1)
        first = [part.repeat(1, x.size(0), 1) for part in self.first]
        lengths = torch.full((x.size(0),), x.size(1))
        _, (hidden, memory) = self.lstm(pack_padded_sequence(x, lengths, True), tuple(first))
        return torch.cat([hidden.sum(0), memory.sum(0)[:, :3]], 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")
@pytest.mark.parametrize("has_first_state", [False, True])
def test_an_lstm_with_a_projection_ships(has_first_state, tmp_path):
    module = Text(Projected(has_first_state))
    model = load(export(module, out=tmp_path / "m", data=IDS, **VARIABLE).path)
    check_answers(model, module, [1, 9])


@pytest.mark.slow
@pytest.mark.parametrize(("options", "lengths"), [(VARIABLE, range(1, 17)), ({}, [4])])
def test_adaptive_pools_ship(options, lengths, tmp_path):
    def pools(x):
        parts = [
            F.adaptive_avg_pool1d(x.mT, 3),
            F.adaptive_max_pool1d(x.mT, 3),
            F.adaptive_max_pool2d(x[:, None], (3, None)),
            F.adaptive_avg_pool2d(x[:, None], (9, 2)),
            F.interpolate(x.mT, 3, mode="area"),
        ]
        return torch.cat([part.flatten(1) for part in parts], 1)

    module = Text(pools, width=5 * 18)
    model = load(export(module, out=tmp_path / "m", data=IDS, **options).path)
    check_answers(model, module, lengths)
