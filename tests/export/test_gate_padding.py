"""A gate's mean is over the real positions alone, or the export or the row is refused."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests.support.marks import slow_unless
from tests.support.sequence_zoo import (
    CLASSES,
    WIDTH,
    WORDS,
    ZOO,
    Highway,
    masked_mean,
    save_with_old_exporter,
)

LENGTH = 12
RANDOM = np.random.default_rng(0)
FULL = RANDOM.integers(2, WORDS, (24, LENGTH))
REAL = np.arange(LENGTH) < RANDOM.integers(5, LENGTH + 1, (24, 1))
PADDED = FULL * REAL
FRAMES = RANDOM.normal(size=(24, LENGTH, WIDTH)).astype(np.float32)
slow = pytest.mark.slow


class Text(nn.Module):
    """`before` gets the module and its embeddings, and gives what the highway layer sees."""

    def __init__(self, before=lambda _, x: x, padding_idx=0, flat_positions=None):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.highway = nn.Embedding(WORDS, WIDTH, padding_idx), Highway()
        self.before, self.is_flat = before, flat_positions is not None
        self.out = nn.Linear(WIDTH * (flat_positions or 1), CLASSES)
        self.rnn = nn.LSTM(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)
        self.attention = nn.TransformerEncoderLayer(WIDTH, 2, 8, batch_first=True)
        self.kernel = nn.Parameter(torch.randn(WIDTH, WIDTH, 3) / 3)
        self.token = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.eval()

    def convolve(self, x, **options):
        return F.conv1d(x.transpose(1, 2), self.kernel, **options).transpose(1, 2)

    def tokens(self, x):
        return self.token.expand(x.size(0), -1, -1)

    def forward(self, ids):
        y = self.highway(self.before(self, self.embed(ids)))
        return self.out(y.flatten(1) if self.is_flat else y.amax(1))

    def gates(self, ids):
        """T's mean at each of the layer's positions, for one row."""
        x = self.before(self, self.embed(torch.tensor([ids])))
        return self.highway.t(x)[0].sigmoid().mean(1).detach().numpy()


def exported(module, folder, data=PADDED, kind="file", **options):
    """Files export more quickly. They have no `padding_idx`, so the pad id is given."""
    arrays = data if isinstance(data, dict) else {"ids": data}
    source = module
    if kind == "file":
        variable = {
            name: [1] for name, array in arrays.items() if array.ndim > 1 and "variable" in options
        }
        source = save_with_old_exporter(module, arrays, folder / "m.onnx", variable)
    return export(source, out=folder / "m", data=arrays, **options).path


KINDS = ["file", pytest.param("module", marks=slow)]
VARIABLE = {"variable": "ids:1", "max_length": 40}

MOVES = {
    "a roll back": lambda m, x: x.roll(-2, 1),
    "a roll after an LSTM": lambda m, x: m.rnn(x)[0].roll(1, 1),
    "a roll before an LSTM": lambda m, x: m.rnn(x.roll(2, 1))[0],
    "a shift": lambda m, x: F.pad(x[:, 2:], (0, 0, 0, 2)),
    "a token at the end": lambda m, x: torch.cat([x, m.tokens(x)], 1),
    "the last three": lambda m, x: x[:, -3:],
    "two tokens moved": lambda m, x: torch.cat([x[:, -1:], x[:, 1:-1], x[:, :1]], 1),
    "a roll after attention": lambda m, x: m.attention(x).roll(-1, 1),
    "a token at the end, before an LSTM": lambda m, x: m.rnn(torch.cat([x, m.tokens(x)], 1))[0],
    "a shift before an LSTM": lambda m, x: m.rnn(F.pad(x[:, 2:], (0, 0, 0, 2)))[0],
    "the last three after an LSTM": lambda m, x: m.rnn(x)[0][:, -3:],
    "reversed and convolved": lambda m, x: m.convolve(x.flip(1)),
}


@pytest.mark.parametrize(
    ("name", "kind"), [*((name, "module") for name in MOVES), ("a roll back", "file")]
)
def test_a_model_that_moves_its_padding_is_refused(name, kind, tmp_path):
    with pytest.raises(InputError, match=r"layer 0.*so its gates would count padding"):
        exported(Text(MOVES[name]), tmp_path, kind=kind, pad_id=0, **VARIABLE)


@slow
def test_with_no_pad_id_such_a_model_ships_and_its_bundle_remembers(tmp_path):
    module = Text(MOVES["a roll back"])
    path = exported(module, tmp_path, kind="module", pad_id="none", **VARIABLE)
    row = [3, 0, 7, 5, 0]
    assert load(path).predict([row]).gate_means[0, 0] == pytest.approx(
        module.gates(row).mean(), abs=1e-6
    )
    assert verify(path, source=module, data=PADDED).faults() == []


# In these, padding changes no real position, so a padded row must get the mean of the row alone.
KEEPS = {
    "a token at the start": lambda m, x: torch.cat([m.tokens(x), x], 1),
    "no first word": lambda m, x: x[:, 1:],
    "no last word": lambda m, x: x[:, :-1],
    "a convolution": lambda m, x: m.convolve(x),
    "a dilated convolution": lambda m, x: m.convolve(x, dilation=2),
    "a strided convolution": lambda m, x: m.convolve(x, stride=2),
    "a padded, strided convolution": lambda m, x: m.convolve(x, stride=2, padding=1),
    "every third word": lambda m, x: x[:, ::3],
}
QUICK = ("a token at the start", "no last word", "a padded, strided convolution")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", [slow_unless(name in QUICK, name) for name in KEEPS])
def test_a_padded_row_gets_the_mean_of_the_row_alone(name, kind, tmp_path):
    module = Text(KEEPS[name])
    model = load(exported(module, tmp_path, kind=kind, pad_id=0, **VARIABLE))
    row = [4, 9, 2, 17, 5, 8, 21]
    padded = [row, [*row, 0], [*row, *[0] * 9]]
    if name != "a token at the start":
        padded += [[*[0] * 6, *row], [*[0] * 6, *row, 0, 0]]
    answer = model.predict(padded, gates="positions")
    for means, [positions] in zip(answer.gate_means, answer.gate_positions, strict=True):
        np.testing.assert_allclose(positions, module.gates(row), atol=1e-6)
        np.testing.assert_allclose(means, module.gates(row).mean(), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "name",
    [
        slow_unless(name in QUICK, name)
        for name in ("a convolution", "a strided convolution", "a padded, strided convolution")
    ],
)
def test_so_it_does_in_a_model_that_runs_at_only_one_length(name, kind, tmp_path):
    positions = len(Text(KEEPS[name]).gates(FULL[0].tolist()))
    module = Text(KEEPS[name], flat_positions=positions)
    model = load(exported(module, tmp_path, kind=kind, pad_id=0))
    row = [4, 9, 2, 17, 5]
    means = model.predict([[*row, *[0] * 7], [0, 0, *row, *[0] * 5]]).gate_means
    np.testing.assert_allclose(means, module.gates(row).mean(), atol=1e-6)


def real_part_reversed(module, x):
    length, at = (x != 0).any(2).sum(1, keepdim=True), torch.arange(x.size(1))
    return x.gather(1, torch.where(at < length, length - 1 - at, at)[..., None].expand_as(x))


def test_a_model_of_one_length_whose_positions_cannot_be_followed_is_refused(tmp_path):
    module = Text(
        lambda m, x: m.attention(torch.cat([m.tokens(x), x], 1)), flat_positions=LENGTH + 1
    )
    with pytest.raises(InputError, match="its gates would count padding"):
        exported(module, tmp_path, kind="module")


@pytest.mark.parametrize(
    "before",
    [
        lambda m, x: m.rnn(x)[0],
        lambda m, x: m.convolve(x, padding=2, dilation=2),
        lambda m, x: x + x.mean(1, True),
        real_part_reversed,
    ],
    ids=["an LSTM", "a wide convolution", "a mean", "the words reversed"],
)
@slow
def test_a_model_that_mixes_positions_and_leaves_them_in_place_ships(before, tmp_path):
    module = Text(before)
    row = [4, 9, 2, 0, 0, 0]
    means = load(exported(module, tmp_path, pad_id=0, **VARIABLE)).predict([row]).gate_means
    assert means[0, 0] == pytest.approx(module.gates(row)[:3].mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("before", "row"),
    [
        (KEEPS["every third word"], [0, 0, 0, 0, 7]),
        (KEEPS["no first word"], [7, 0, 0]),
        (lambda m, x: x[:, :14], [*[0] * 14, 7, 8]),
    ],
    ids=["a stride", "a slice", "a truncation"],
)
def test_a_row_whose_words_the_model_skips_is_refused(before, row, tmp_path):
    model = load(exported(Text(before), tmp_path, pad_id=0, **VARIABLE))
    with pytest.raises(
        InputError, match=r"instances\[1\] has its real positions only where the model skips"
    ):
        model.predict([[5, 6, 7], row])


def test_a_model_of_one_length_that_reads_only_a_rows_start_counts_its_words(tmp_path):
    module = Text(lambda m, x: x[:, :4], flat_positions=4)
    row = [4, 9, *[0] * 10]
    means = load(exported(module, tmp_path, pad_id=0)).predict([row]).gate_means
    assert means[0, 0] == pytest.approx(module.gates(row)[:2].mean(), abs=1e-6)


def test_a_lone_word_after_leading_padding_gets_the_gate_of_the_window_that_holds_it(tmp_path):
    module = Text(KEEPS["a padded, strided convolution"])
    row = [0, 0, 0, 7]
    means = load(exported(module, tmp_path, pad_id=0, **VARIABLE)).predict([row]).gate_means
    assert means[0, 0] == pytest.approx(module.gates(row)[-1], abs=1e-6)


class Joined(Text):
    def forward(self, a, b):
        return self.out(self.highway(self.embed(torch.cat([a, b], 1))).amax(1))


class Stacked(Text):
    def forward(self, a, b):
        u, v = self.before(self.highway(self.embed(torch.cat([a, b]))).amax(1), a.size(0))
        return self.out(u - v)


@pytest.mark.parametrize("options", [{}, {"variable": "a:1"}], ids=["fixed", "variable"])
def test_two_texts_that_are_joined_are_refused(options, tmp_path):
    with pytest.raises(InputError, match="positions of layer 0 match those of no input"):
        data = {"a": PADDED, "b": PADDED[::-1, :8]}
        export(Joined(), out=tmp_path / "m", data=data, pad_id=0, **options)


@pytest.mark.parametrize(
    "halve", [lambda y, _: y.chunk(2), lambda y, rows: y.split(rows)], ids=["chunk", "split"]
)
@slow
def test_two_texts_that_are_stacked_are_refused_unless_they_have_no_padding(halve, tmp_path):
    module, options = Stacked(halve), {"out": tmp_path / "m", "variable": "a:1", "max_length": 20}
    with pytest.raises(InputError, match='"a", "b" stacked'):
        export(module, data={"a": PADDED, "b": PADDED[::-1]}, pad_id=0, **options)
    model = load(export(module, data={"a": FULL, "b": FULL[::-1]}, pad_id="none", **options).path)
    a, b = torch.arange(1, 25).view(2, 3, 4)
    np.testing.assert_allclose(
        model.predict({"a": a, "b": b}).logits, module(a, b).detach(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("data", "padding_idx", "pad_id"),
    [
        (PADDED[:, ::-1], None, 0),
        (np.where(REAL, FULL, 1), None, 1),
        (np.where(REAL, FULL, 1), 0, 1),
        (np.where(REAL | (np.arange(24) > 2)[:, None], FULL, 0), None, 0),
    ],
    ids=["at the start", "with 1", "not with the embedding's", "in few rows"],
)
@pytest.mark.parametrize("options", [{}, VARIABLE], ids=["fixed", "variable"])
def test_padded_ids_need_their_pad_id(data, padding_idx, pad_id, options, tmp_path):
    with pytest.raises(
        InputError, match=f"seem to be padded with {pad_id}.*pass --pad-id {pad_id}"
    ):
        exported(Text(padding_idx=padding_idx), tmp_path, data, "module", **options)


class Frames(Text):
    def forward(self, ids):
        return self.out(self.highway(ids).amax(1))


@pytest.mark.parametrize(
    "options", [pytest.param({}, marks=slow), VARIABLE], ids=["fixed", "variable"]
)
def test_padded_frames_need_theirs(options, tmp_path):
    module, data = Frames(), FRAMES * REAL[..., None]
    with pytest.raises(InputError, match="pass --pad-id 0"):
        exported(module, tmp_path, data, **options)
    means = load(exported(module, tmp_path, data, pad_id=0, **options)).predict(data[:1]).gate_means
    expected = module.highway.t(torch.tensor(data[0][REAL[0]])).sigmoid().mean().item()
    assert means[0, 0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("module", "data"),
    [
        (Text, RANDOM.integers(4, size=(24, LENGTH))),
        (Text, np.c_[FULL[:, 1:], np.ones(24, int)]),
        (Frames, FRAMES * (REAL & REAL[:, ::-1])[..., None]),
    ],
    ids=["four letters", "an end token", "a border on both sides"],
)
def test_data_that_is_not_padded_needs_no_flag(module, data, tmp_path):
    assert load(exported(module(), tmp_path, data)).predict(data[:1]).gate_means.shape == (1, 1)


class Masked(Text):
    def forward(self, ids, keep):
        return self.out(masked_mean(self.highway(self.embed(ids)), self.before(keep)))


@pytest.mark.parametrize(
    ("to_mask", "data", "flag"),
    [
        (lambda keep: keep, {"ids": PADDED, "keep": REAL}, "mask"),
        pytest.param(
            lambda keep: keep, {"ids": FULL, "keep": REAL.astype(np.float32)}, "mask", marks=slow
        ),
        (lambda keep: keep, {"ids": FULL, "keep": np.ones_like(FULL)}, "mask"),
        pytest.param(lambda keep: ~keep, {"ids": FULL, "keep": ~REAL}, "mask", marks=slow),
        (lambda keep: ~keep, {"ids": FULL, "keep": ~REAL | (np.arange(LENGTH) > 8)}, "mask"),
        (
            lambda keep: torch.arange(LENGTH) < keep[:, None],
            {"ids": FULL, "keep": REAL.sum(1)},
            "lengths",
        ),
    ],
    ids=[
        "over zeros",
        "over words",
        "all ones",
        "true at the padding",
        "true at the padding of every row",
        "lengths",
    ],
)
def test_a_mask_or_lengths_needs_its_flag(to_mask, data, flag, tmp_path):
    module = Masked(to_mask, padding_idx=None)
    with pytest.raises(InputError, match=f'"keep" seems to mark the padding.*pass --{flag} keep'):
        exported(module, tmp_path, data)
    keep = torch.tensor(data["keep"][:1])
    row = data["ids"][0][to_mask(keep)[0].bool()].tolist()
    model = load(exported(module, tmp_path, data, **{flag: "keep"}))
    expected = module.highway.t(module.embed(torch.tensor(row))).sigmoid().mean().item()
    answer = model.predict({name: rows[:1] for name, rows in data.items()})
    assert answer.gate_means[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "flag"), [("transformer", "--mask attention_mask"), ("packed", "--lengths lengths")]
)
def test_so_do_those_of_public_models(name, flag, tmp_path):
    with pytest.raises(InputError, match=f"pass {flag}"):
        export(ZOO[name].module(), out=tmp_path / "m", data=ZOO[name].data())


class WithFeature(Text):
    def forward(self, ids, length_of_stay):
        return self.out(self.highway(self.embed(ids)).amax(1) + length_of_stay[:, None])


def test_a_feature_that_is_named_like_lengths_can_be_declared_none(tmp_path):
    data = {"ids": PADDED, "length_of_stay": 1 + np.arange(24) % 5}
    with pytest.raises(InputError, match="--pad-id length_of_stay:none"):
        exported(WithFeature(), tmp_path, data, pad_id="ids:0")
    model = load(exported(WithFeature(), tmp_path, data, pad_id=["ids:0", "length_of_stay:none"]))
    answer = model.predict([{"ids": [5, 6, *[0] * 10], "length_of_stay": 90}], gates="positions")
    assert len(answer.gate_positions[0][0]) == 2


def test_frames_that_were_standardised_after_they_were_padded_are_refused(tmp_path):
    data = FRAMES * REAL[..., None]
    with pytest.raises(InputError, match="padded with one frame"):
        exported(Frames(), tmp_path, (data - data.mean((0, 1))) / data.std((0, 1)))


class Entity(Text):
    def forward(self, ids, keep):
        return self.out((self.highway(self.embed(ids)) * keep[..., None]).sum(1))


def test_a_mask_of_one_word_is_not_taken_for_padding(tmp_path):
    module = Entity()
    data = {"ids": PADDED, "keep": np.arange(LENGTH) == np.arange(24)[:, None] % 5}
    model = load(exported(module, tmp_path, data, pad_id=0))
    answer = model.predict({name: rows[:1] for name, rows in data.items()}, gates="positions")
    assert len(answer.gate_positions[0][0]) == REAL[0].sum()


@pytest.mark.slow
def test_a_layer_on_the_last_states_of_an_rnn_has_no_padding(tmp_path):
    module = Text(lambda m, x: torch.cat(m.rnn(x)[1], 2).transpose(0, 1))
    row = [4, 9, 2, 0, 0]
    means = load(exported(module, tmp_path, pad_id=0, **VARIABLE)).predict([row]).gate_means
    assert means[0, 0] == pytest.approx(module.gates(row).mean(), abs=1e-6)
