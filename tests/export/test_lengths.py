"""The lengths that a model takes, the inputs that depend on them, and refusals by line."""

import inspect
import math

import numpy as np
import pytest
import torch
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError
from highwaynet.model import Highway
from tests.support.processes import highway, serving
from tests.support.sequence_zoo import save_with_old_exporter

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(1, 30, (24, 7))
VARIABLE = {"variable": "ids:1", "max_length": 20}


class Text(nn.Module):
    def __init__(self, function=None):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.layer, self.out = nn.Embedding(30, 4, 0), Highway(4), nn.Linear(4, 2)
        self.function = function

    def forward(self, ids):
        return self.function(self, self.embed(ids))


class Picks(Text):
    def forward(self, ids, at):
        return self.out(self.layer(self.function(self.embed(ids), at)))


def each_row(x):
    return torch.arange(x.size(0))


@pytest.mark.parametrize("kind", ["file", pytest.param("module", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("pick", "at", "valid", "invalid"),
    [
        (lambda x, at: x[each_row(x), at], np.arange(24) % 7, 2, 3),
        (lambda x, at: x[each_row(x), at - 1], 1 + np.arange(24) % 7, 3, 4),
        (lambda x, at: x[each_row(x), at] + x[each_row(x), at + 1], np.arange(24) % 6, 1, 2),
    ],
    ids=["an index", "lengths with no flag", "a pair"],
)
def test_an_input_of_positions_is_kept_valid_and_checked(pick, at, valid, invalid, kind, tmp_path):
    module, data = Picks(pick), {"ids": IDS, "at": at}
    source = module
    if kind == "file":
        source = save_with_old_exporter(module, data, tmp_path / "m.onnx", {"ids": [1]})
    model = load(export(source, out=tmp_path / "m", data=data, **VARIABLE).path)
    expected = module(torch.tensor([[3, 4, 5]]), torch.tensor([valid])).detach()
    np.testing.assert_allclose(
        model.predict([{"ids": [3, 4, 5], "at": valid}]).logits, expected, atol=1e-5
    )
    with pytest.raises(
        InputError,
        match=rf'\[1\].at has {invalid}, and "ids" has length 3; it must be from 0 to {valid}',
    ):
        model.predict([{"ids": [3] * 9, "at": invalid}, {"ids": [3, 4, 5], "at": invalid}])


@pytest.mark.slow
def test_a_load_test_makes_up_valid_positions(tmp_path):
    module, data = Picks(lambda x, at: x[each_row(x), at]), {"ids": IDS, "at": np.arange(24) % 7}
    file = save_with_old_exporter(module, data, tmp_path / "m.onnx", {"ids": [1]})
    with serving(export(file, out=tmp_path / "m", data=data, **VARIABLE).path) as server:
        done = highway(
            "load", server.url, "--duration", 0.5, "--warmup", 0, "--check", tmp_path / "m"
        )
    assert done.returncode == 0, done.stderr


def pooled(self, x):
    return self.out(self.layer(x).amax(1))


@pytest.mark.parametrize("min_length", [3, 9])
def test_a_minimum_length_can_be_set(min_length, tmp_path):
    file = save_with_old_exporter(Text(pooled), {"ids": IDS}, tmp_path / "m.onnx", {"ids": [1]})
    model = load(export(file, out=tmp_path / "m", data=IDS, min_length=min_length, **VARIABLE).path)
    assert len(model.predict([[5] * min_length]).labels) == 1
    with pytest.raises(InputError, match=f"too short.*takes {min_length} to 20"):
        model.predict([[5] * (min_length - 1)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_length": 0}, "at least 1"),
        ({"min_length": 2}, "an axis that --variable names"),
        ({"min_length": 20, **VARIABLE}, "under --max-length"),
        ({"min_length": 2, **VARIABLE}, "the model takes 3 to 20"),
    ],
)
def test_a_minimum_length_that_does_not_fit_is_explained(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export(
            Text(lambda self, x: pooled(self, x[:, 2:])), out=tmp_path / "m", data=IDS, **options
        )


def writes_to_a_view(self, x):
    x = x.clone()
    x[:, 0] = 2 * x[:, 0]
    return pooled(self, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: torch.squeeze(pooled(self, x), dim=(0, 1)),
        lambda self, x: pooled(self, x.squeeze(1)[..., None].squeeze(-1)),
        lambda self, x: pooled(self, x[:, ::2]),
        lambda self, x: pooled(self, x.repeat(1, 1, 2)[..., 2:6]),
        lambda self, x: pooled(self, x.mean(1, True).expand(-1, 3, -1)),
        writes_to_a_view,
    ],
    ids=[
        "squeezed rows",
        "squeezed positions",
        "a stride",
        "a slice of units",
        "a broadcast",
        "a write to a view",
    ],
)
@pytest.mark.slow
def test_views_and_squeezes_ship(function, tmp_path):
    module = Text(function)
    model = load(export(module, out=tmp_path / "m", data=IDS).path)
    np.testing.assert_allclose(
        model.predict(IDS[:1]).logits, module(torch.tensor(IDS))[:1].detach(), atol=1e-5
    )


def loops_over_rows(self, x):
    rows = []
    for row in x:  # Here.
        rows.append(pooled(self, row[None]))
    return torch.cat(rows)


def loops_over_positions(self, x):
    steps = [self.layer(x[:, step]) for step in range(x.size(1))]  # Here.
    return self.out(sum(steps))


def branches_on_a_number(self, x):
    largest = self.embed.weight[IDS[:, 0]].detach().numpy().sum(1).max()
    if x.detach().numpy().sum(2)[0, 0] == largest:  # Here.
        x = x + 1
    return pooled(self, x)


def draws_numbers(self, x):
    return pooled(self, x + torch.randn_like(x))  # Here.


def fixes_the_length(self, x):
    return pooled(self, x) / math.sqrt(x.size(1))  # Here.


def has_no_onnx_form(self, x):
    return pooled(self, x.cummax(1)[0])  # Here.


def fails_inside_our_layer(self, x):
    return self.layer(x[..., :3])  # Here.


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (loops_over_rows, "Python loop over its rows"),
        (loops_over_positions, "Python loop over the positions"),
        (branches_on_a_number, "branches on its data"),
        (draws_numbers, "random numbers"),
        (fixes_the_length, "fixes the"),
        (has_no_onnx_form, "cannot export the operator cummax"),
        (fails_inside_our_layer, "cannot be multiplied"),
    ],
)
def test_a_refusal_names_the_users_line(function, message, tmp_path):
    lines, first = inspect.getsourcelines(function)
    line = first + next(index for index, text in enumerate(lines) if text.endswith("# Here.\n"))
    module = Text(function)
    ids = IDS.copy()
    ids[:, 0] = IDS[module.embed.weight[IDS[:, 0]].sum(1).argmax(), 0]
    with pytest.raises(InputError, match=rf"{message}.*\(at test_lengths.py:{line}\)"):
        export(module, out=tmp_path / "m", data=ids, **VARIABLE)


def test_scores_that_pass_through_numpy_are_refused_for_that(tmp_path):
    module = Text(lambda self, x: torch.from_numpy(pooled(self, x).detach().numpy()))
    with pytest.raises(InputError, match="may pass through numpy"):
        export(module, out=tmp_path / "m", data=IDS)
