"""More of what public text models do, one trait at a time, and the forms that are refused."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.support.sequence_zoo import (
    CLASSES,
    WIDTH,
    WORDS,
    Case,
    Highway,
    masked_mean,
    save_with_old_exporter,
    spelt,
    words,
)

VARIABLE, WITH_LENGTHS = {"variable": "ids:1"}, {"variable": "ids:1", "lengths": "lengths"}
CASES = {}


def ids(random, length):
    return {"ids": words(random, length)}


def ids_and_lengths(random, length):
    return ids(random, length) | {"lengths": np.array(length)}


def model(row=ids, options=VARIABLE, shortest=1, **parts):
    """Makes a forward into a case, whose module has `embed`, `highway`, `out` and the `parts`."""

    def register(forward):
        def build():
            module = type(forward.__name__, (nn.Module,), {"forward": forward})()
            module.embed, module.highway = nn.Embedding(WORDS, WIDTH, padding_idx=0), Highway()
            module.out = nn.Linear(WIDTH, CLASSES)
            for name, part in parts.items():
                setattr(module, name, part())
            return module

        CASES[forward.__name__] = Case(build, row, options, [], shortest=shortest)
        return forward.__name__

    return register


def kernels():
    return nn.ModuleList(nn.Conv2d(1, WIDTH // 2, (size, WIDTH)) for size in (2, 3))


def gru():
    return nn.GRU(WIDTH, WIDTH)


@model(shortest=3, convolutions=kernels)
def seqgan(self, ids):
    maps = [
        convolution(self.embed(ids).unsqueeze(1)).relu().squeeze(3)
        for convolution in self.convolutions
    ]
    return self.out(
        self.highway(torch.cat([F.max_pool1d(y, y.size(2)).squeeze(2) for y in maps], 1))
    )


@model(ids_and_lengths, WITH_LENGTHS, shortest=3, convolutions=kernels)
def no_batch_of_one(self, ids, lengths):
    pooled = []
    for convolution in self.convolutions:
        y = convolution(self.embed(ids).unsqueeze(1))
        is_padding = torch.arange(y.size(2)) > (lengths - convolution.kernel_size[0])[:, None]
        pooled.append(
            F.max_pool2d(
                y.masked_fill(is_padding[:, None, :, None], -torch.inf), (y.size(2), 1)
            ).squeeze()
        )
    return self.out(self.highway(torch.cat(pooled, 1)))


@model(ids_and_lengths, WITH_LENGTHS)
def mask_up_to_the_longest(self, ids, lengths):
    return self.out(
        masked_mean(self.highway(self.embed(ids)), torch.arange(lengths.max()) < lengths[:, None])
    )


@model(rnn=lambda: nn.LSTM(WIDTH, WIDTH // 2, bidirectional=True))
def lengths_from_ids(self, ids):
    packed = pack_padded_sequence(
        self.highway(self.embed(ids)), ids.gt(0).sum(1).cpu().numpy(), True, False
    )
    return self.out(torch.cat(torch.unbind(self.rnn(packed)[1][0]), -1))


@model(rnn=lambda: nn.GRU(WIDTH, WIDTH, 2))
def first_state_and_len(self, ids):
    self.rnn.flatten_parameters()
    outputs, _ = self.rnn(self.embed(ids.t()), self.out.weight.new_ones(2, len(ids), WIDTH))
    return self.out(self.highway(outputs).max(0)[0])


@model(rnn=lambda: nn.RNN(WIDTH, WIDTH, nonlinearity="relu", bias=False, batch_first=True))
def last_real_output(self, ids):
    x = self.embed(ids)
    x[ids == 0] = 0
    return self.out(self.rnn(self.highway(x))[0][torch.arange(ids.size(0)), (ids != 0).sum(1) - 1])


@model(lstm=lambda: nn.LSTMCell(WIDTH, WIDTH), gru=lambda: nn.GRUCell(WIDTH, WIDTH, bias=False))
def rnn_cells(self, ids):
    x = self.highway(self.embed(ids))
    return self.out(self.gru(x.mean(1), self.lstm(x[:, -1], self.lstm(x[:, 0]))[0]))


@model(rnn=lambda: nn.GRU(WIDTH, WIDTH, batch_first=True), cells=lambda: [nn.GRUCell(WIDTH, WIDTH)])
def rnn_cell_that_is_no_submodule(self, ids):
    return self.out(self.highway(self.cells[0](self.rnn(self.embed(ids))[1][0])))


@model(ids_and_lengths, WITH_LENGTHS, plain=lambda: nn.Embedding(WORDS, WIDTH))
def masks_by_an_id_that_is_not_declared(self, ids, lengths):
    return self.out(masked_mean(self.highway(self.plain(ids)), ids != 0) / lengths[:, None])


@model()
def cuts_to_the_longest(self, ids):
    return self.out(self.highway(self.embed(ids[:, : (ids != 0).sum(1).max()])).mean(1))


@model()
def truncates(self, ids):
    return self.out(self.highway(self.embed(ids[:, :20])).mean(1))


@model(options=VARIABLE | {"pad_id": 0})
def reverses_and_hashes(self, ids):
    return self.out(self.highway(self.embed((ids % ids.size(1)) % WORDS).flip(1)).mean(1))


@model(
    lambda random, length: {"ids": spelt(random, length)},
    {"variable": ["ids:1", "ids:2"], "max_length": 40},
)
def on_each_character(self, ids):
    x = self.highway(self.embed(ids).view(-1, WIDTH)).view(*ids.shape, WIDTH)
    return self.out(
        masked_mean(x.masked_fill((ids == 0)[..., None], -9).amax(2), (ids != 0).any(2))
    )


@model(
    lambda random, length: ids(random, length) | {"padding": np.zeros(length, bool)},
    VARIABLE | {"mask": "padding"},
)
def mask_true_at_padding(self, ids, padding):
    scores = self.out(masked_mean(self.highway(self.embed(ids)), ~padding))
    return namedtuple("Output", "scores probabilities")(scores, scores.softmax(1))


CASES[mask_true_at_padding].pad_ids["padding"] = 1


@model(options={}, flat=lambda: nn.Linear(9 * WIDTH, WIDTH))
def one_length_only(self, ids):
    return self.out(self.flat(self.highway(self.embed(ids)).flatten(1)))


def alone(module, row):
    """Returns the row's scores and its T by position. One model takes no batch of one."""
    module.highway.record = gates = []
    with torch.no_grad():
        scores = module(
            **{name: torch.tensor(np.stack([array, array])) for name, array in row.items()}
        )
    gate = gates[0].mean(-1)
    by_row = gate.T if type(module).__name__ == first_state_and_len else gate
    if isinstance(scores, tuple):
        scores = scores[0]
    return scores[0].numpy(), by_row.reshape(2, -1)[0].numpy()


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == one_length_only else pytest.mark.slow) for n in CASES]
)
def test_a_trait_ships(name, tmp_path):
    case = CASES[name]
    module = case.module()
    model = load(export(case.module(), out=tmp_path / "m", data=case.data(), **case.options).path)
    rows = case.rows([1, 2, 9] if name == one_length_only else [1, 2, 9, 33], seed=1)
    arrays = case.padded(rows)
    padded = [
        {key: array[index, ...] for key, array in arrays.items()} for index in range(len(rows))
    ]
    sent = padded if name == one_length_only else rows + padded
    instances = [row if len(row) > 1 else row["ids"] for row in sent]
    logits, answer = model.predict(instances).logits, model.predict(instances, gates="positions")
    for index, row in enumerate(sent):
        # This one has no answer for a padded row alone.
        scores, gate = alone(
            module, rows[index % len(rows)] if name == mask_up_to_the_longest else row
        )
        is_real = (row["ids"] != 0).ravel()[:: -1 if name == reverses_and_hashes else 1]
        gate = gate if name in (seqgan, no_batch_of_one) else gate[is_real[: len(gate)]]
        np.testing.assert_allclose(logits[index], scores, atol=1e-5)
        [positions] = answer.gate_positions[index]
        np.testing.assert_allclose(
            np.hstack(positions) if isinstance(positions, list) else positions, gate, atol=1e-5
        )
        np.testing.assert_allclose(answer.gate_means[index], gate.mean(), atol=1e-5)


@model()
def loops_over_time(self, ids):
    x, state = self.embed(ids), 0
    for step in range(x.size(1)):
        state = self.highway(state + x[:, step])
    return self.out(state)


@model(ids_and_lengths, WITH_LENGTHS)
def loops_over_lengths(self, ids, lengths):
    x = self.highway(self.embed(ids))
    return self.out(
        torch.stack([x[row, :length].mean(0) for row, length in enumerate(lengths.numpy())])
    )


@model()
def branches(self, ids):
    x = self.highway(self.embed(ids))
    if (ids == 0).any():
        x = x.masked_fill((ids == 0)[..., None], 0)
    return self.out(x.sum(1))


@model(ids_and_lengths, {})
def takes_an_object(self, batch):
    return self.out(self.highway(self.embed(batch.ids)).mean(1))


@model(options={})
def takes_an_object_called_ids(self, ids):
    return self.out(self.highway(self.embed(ids.text)).mean(1))


@model(rnn=gru)
def takes_time_first(self, ids):
    return self.out(self.highway(self.rnn(self.embed(ids))[0])[-1])


@model(projection=lambda: nn.Linear(WIDTH, WIDTH))
def two_linear_sides(self, ids):
    t = self.highway.t(x := self.embed(ids)).sigmoid()
    return self.out((t * self.highway.h(x) + (1 - t) * self.projection(x)).mean(1))


@model(ids_and_lengths, WITH_LENGTHS)
def sorts_first(self, ids, lengths):
    order = lengths.argsort()
    return self.out(self.highway(self.embed(ids)[order]).mean(1)[order.argsort()])


@model(ids_and_lengths, {}, rnn=gru, plain=lambda: nn.Embedding(WORDS, WIDTH))
def unpacks_unknown_padding(self, ids, lengths):
    packed = pack_padded_sequence(self.plain(ids), lengths, batch_first=True, enforce_sorted=False)
    return self.out(self.highway(pad_packed_sequence(self.rnn(packed)[0])[0]).mean(0))


REFUSED = {
    loops_over_time: "Python loop over the positions of ids:1.*leave out --variable",
    loops_over_lengths: "Python loop over its rows.*use a mask",
    branches: r"branches on its data \(at test_sequence_traits.py.*torch.where",
    takes_an_object: "batch object.*wrap it",
    takes_an_object_called_ids: "batch object.*wrap it",
    takes_time_first: "time first.*transposes it",
    two_linear_sides: "nothing tells T from 1 - T",
    sorts_first: "sorted by length",
    unpacks_unknown_padding: "--pad-id, --mask or --lengths",
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_ship_is_refused_with_its_cause_and_a_way_round(name, tmp_path):
    case = CASES[name]
    with pytest.raises(InputError, match=f"(?s){REFUSED[name]}"):
        export(case.module(), out=tmp_path / "m", data=case.data(), **case.options)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("name", [seqgan, loops_over_time])
def test_a_file_that_was_traced_at_one_length_is_refused(name, tmp_path):
    case = CASES[name]
    file = save_with_old_exporter(case.module(), case.data(), tmp_path / "m.onnx", {"ids": [1]})
    with pytest.raises(InputError, match="traced at one length"):
        export(file, out=tmp_path / "m", data=case.data(), pad_id=0, **case.options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (truncates, {"variable": "ids"}, "it takes NAME:AXIS"),
        (truncates, {"variable": "ids:0"}, "axis 0 is the batch"),
        (mask_up_to_the_longest, {"variable": "tokens:1"}, 'names "tokens".*"ids", "lengths"'),
        (mask_up_to_the_longest, {"mask": "ids"}, "a 0 or a 1 for each position"),
        (mask_up_to_the_longest, {"lengths": "ids"}, "one whole number"),
        (truncates, {"pad_id": WORDS}, "takes values from 0 to 29"),
        (truncates, {"output": 1}, "counting from 0"),
        (seqgan, VARIABLE | {"max_length": 2}, "needs at least 3"),
        (one_length_only, VARIABLE, "only a length of 9 works"),
    ],
)
def test_options_that_do_not_fit_are_explained(name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export(CASES[name].module(), out=tmp_path / "m", data=CASES[name].data(), **options)


@pytest.mark.slow
def test_a_test_of_the_length_narrows_the_lengths_that_are_taken(tmp_path):
    @model()
    def pads_short_rows(self, ids):
        return self.out(
            self.highway(self.embed(ids if ids.size(1) > 3 else F.pad(ids, (0, 4))).mean(1))
        )

    case = CASES[pads_short_rows]
    result = export(case.module(), out=tmp_path / "m", data=case.data(), **VARIABLE)
    assert "takes only 4 to 512" in result.report.warnings[0]
    with pytest.raises(InputError, match="too short"):
        load(result.path).predict([[5, 6, 7]])
