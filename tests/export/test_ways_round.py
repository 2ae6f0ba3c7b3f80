"""Each way round that a refusal's message gives keeps the model's answers, or says its cost.

To add one, write a function under `@way_round(ADVICE)`. If the way round changes the answers, or
what clients must send, give its `cost` too. The message must have the words of both.
"""

import math
from itertools import product
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence

from highwaynet.inputs import InputError
from tests.export import test_assumptions as assumptions
from tests.export import test_gate_padding as padding
from tests.export import test_user_modules as user_modules
from tests.support import texts, zoo
from tests.support.sequence_zoo import (
    CLASSES,
    WIDTH,
    WORDS,
    Highway,
    masked_mean,
    save_with_old_exporter,
)
from tests.support.ways_round import Trial

LENGTH = 7
RANDOM = np.random.default_rng(0)
LENGTHS = RANDOM.integers(3, LENGTH + 1, 12)
IDS = RANDOM.integers(1, WORDS, (12, LENGTH)) * (np.arange(LENGTH) < LENGTHS[:, None])
ROWS = zoo.rows_for((zoo.FEATURES,))
VARIABLE = {"variable": "ids:1", "max_length": 16}
PADDED = [[4, 9, 2, 0, 0, 0, 0], [8, 3, 29, 1, 1, 17, 5]]
RAGGED = [*PADDED, [5, 6, 7, 8], list(range(1, 14))]
CASES = []


def way_round(advice, cost=""):
    def register(case):
        CASES.append(pytest.param(advice, cost, case, id=case.__name__))
        return case

    return register


class Net(nn.Module):
    """Runs `function` with itself and the ids. Every one has the same weights."""

    def __init__(self, function=None, words=WORDS, padding_idx=0):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.embed = nn.Embedding(words, WIDTH, padding_idx)
        self.highway = Highway()
        self.other = nn.Linear(WIDTH, WIDTH)
        self.rnn = nn.GRU(WIDTH, WIDTH)
        self.token = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.out = nn.Linear(WIDTH, CLASSES)

    def words(self, ids):
        return self.highway(self.embed(ids))

    def read(self, x):
        """Returns scores that change with the order and the number of the positions."""
        return self.out(self.rnn(x.transpose(0, 1))[1][0])

    def forward(self, ids):
        return self.function(self, ids)


class TwoTexts(Net):
    def forward(self, a, b):
        return self.function(self, a, b)


def alone(module, rows=RAGGED):
    """Returns each row as a request, with the module's scores for it."""
    return [([row], module(torch.tensor([row]))) for row in rows]


def rewrites(trial, refused, rewritten, rows=RAGGED, **keywords):
    """The way round is another `forward`."""
    trial.is_refused(Net(refused), IDS, **VARIABLE, **keywords)
    trial.ships(Net(rewritten), IDS, alone(Net(refused), rows), **VARIABLE)


def takes_one_length(trial, function):
    trial.is_refused(Net(function), IDS, at_a_line=True, **VARIABLE)
    return trial.ships(Net(function), IDS, alone(Net(function), PADDED))


def plainly(net, ids):
    return net.out(net.words(ids).mean(1))


@way_round("wrap it in a module whose forward takes each tensor as a parameter")
def batch_object(trial):
    def wrapped(net, ids):
        return net.other(SimpleNamespace(text=ids))

    model = Net(lambda net, batch: plainly(net, batch.text))
    wrapper = Net(wrapped)
    wrapper.other = model
    trial.is_refused(model, IDS)
    trial.ships(wrapper, IDS, [(PADDED, model(SimpleNamespace(text=torch.tensor(PADDED))))])


@way_round("give the data batch first, and wrap the model in a module that transposes it")
def time_first(trial):
    model = Net(lambda net, ids: net.out(net.rnn(net.words(ids))[1][0]))
    wrapper = Net(lambda net, ids: net.other(ids.T))
    wrapper.other = model
    trial.is_refused(model, IDS)
    trial.ships(wrapper, IDS, [(PADDED, model(torch.tensor(PADDED).T))])


def sorts_first(net, ids):
    sizes, order = (ids != 0).sum(1).sort(descending=True)
    _, state = net.rnn(pack_padded_sequence(net.words(ids[order]), sizes, batch_first=True))
    return net.out(state[0][order.argsort()])


@way_round("sort after the layer")
def sorting_later(trial):
    def sorts_later(net, ids):
        sizes, order = (ids != 0).sum(1).sort(descending=True)
        _, state = net.rnn(pack_padded_sequence(net.words(ids)[order], sizes, batch_first=True))
        return net.out(state[0][order.argsort()])

    rewrites(trial, sorts_first, sorts_later)


@way_round("pack with enforce_sorted=False")
def not_sorting(trial):
    def packs(net, ids):
        sizes = (ids != 0).sum(1)
        packed = pack_padded_sequence(net.words(ids), sizes, True, enforce_sorted=False)
        return net.out(net.rnn(packed)[1][0])

    rewrites(trial, sorts_first, packs)


@way_round(
    "pad every row to one length, and leave out --variable", cost="Clients must then pad too"
)
def recurrent_highway_cell(trial):
    def loops(net, ids):
        x = net.embed(ids)
        state = torch.zeros_like(x[:, 0])
        for step in range(x.size(1)):
            state = net.highway(state + x[:, step])
        return net.out(state)

    model = takes_one_length(trial, loops)
    assert model.predict(PADDED).gate_means.shape == (len(PADDED), LENGTH)


def takes_a_root(net, ids):
    return net.out(net.words(ids).sum(1) / math.sqrt(ids.size(1)))


@way_round("compute with x.size() as it is")
def length_as_it_is(trial):
    def takes_a_power(net, ids):
        return net.out(net.words(ids).sum(1) / ids.size(1) ** 0.5)

    rewrites(trial, takes_a_root, takes_a_power, at_a_line=True)


@way_round("leave out --variable", cost="have clients pad")
def length_as_a_number(trial):
    takes_one_length(trial, takes_a_root)


@way_round("compute with x.size() in place of the test")
def padding_to_a_multiple(trial):
    def tests(net, ids):
        x = net.words(ids)
        if x.size(1) % 4:
            x = F.pad(x, (0, 0, 0, 4 - x.size(1) % 4))
        return net.out(x.mean(1))

    def computes(net, ids):
        x = net.words(ids)
        return net.out(F.pad(x, (0, 0, 0, -x.size(1) % 4)).mean(1))

    rewrites(trial, tests, computes, at_a_line=True)


@way_round("leave out --variable", cost="have clients pad")
def one_odd_length(trial):
    # No other check runs a length of 13.
    takes_one_length(trial, lambda net, ids: plainly(net, ids) * (2 if ids.size(1) == 13 else 1))


@way_round("leave out return_indices", cost="A model that reads them is not supported")
def pool_without_indices(trial):
    def pools_with_indices(net, ids):
        pooled, _ = F.adaptive_max_pool1d(net.words(ids).mT, 3, return_indices=True)
        return net.read(pooled.mT)

    def pools(net, ids):
        return net.read(F.adaptive_max_pool1d(net.words(ids).mT, 3).mT)

    rewrites(trial, pools_with_indices, pools, [*RAGGED, [7], [7, 8]], at_a_line=True)


@way_round("use a mask")
def loop_over_rows(trial):
    def loops(net, ids):
        pairs = zip(net.words(ids), (ids != 0).sum(1), strict=True)
        return net.out(torch.stack([x[:length].mean(0) for x, length in pairs]))

    def masks(net, ids):
        return net.out(masked_mean(net.words(ids), ids != 0))

    rewrites(trial, loops, masks, at_a_line=True)


@way_round("compute both and choose with torch.where")
def branch(trial):
    def branches(net, ids):
        scores = plainly(net, ids)
        return 2 * scores if (ids == 0).any() else scores

    def chooses(net, ids):
        scores = plainly(net, ids)
        return torch.where((ids == 0).any(1, keepdim=True), 2 * scores, scores)

    rewrites(trial, branches, chooses, at_a_line=True)


@way_round("remove the test", cost="Rows that an assert stopped then get an answer")
def assertion(trial):
    def asserts(net, ids):
        assert (ids < WORDS).all()
        return plainly(net, ids)

    rewrites(trial, asserts, plainly, at_a_line=True)


@way_round("use .item() and Python's operators")
def tensor_as_a_number(trial):
    def cutting_with(number):
        return lambda net, ids: plainly(net, ids[:, : number((ids != 0).sum(1).max())])

    by_int = cutting_with(int)
    rewrites(trial, by_int, cutting_with(lambda longest: longest.item()), at_a_line=True)


@way_round("compute it for each row, as a tensor", cost="the answer that it has alone")
def number_of_the_batch(trial):
    def by_the_longest(net, ids):
        return net.out(net.words(ids).sum(1) / (ids != 0).sum(1).max().item())

    def by_its_own(net, ids):
        return net.out(net.words(ids).sum(1) / (ids != 0).sum(1, keepdim=True))

    rewrites(trial, by_the_longest, by_its_own, at_a_line=True)


def changes_the_blend(trial, blend, refused, rewritten):
    """`blend` gives the layer's output and its T, from an activation for H."""

    def net_with(activation):
        return Net(lambda net, ids: net.out(blend(net, net.embed(ids).mean(1), activation)[0]))

    net = net_with(refused)
    trial.is_refused(net, IDS)
    model = trial.ships(net_with(rewritten), IDS, alone(net, PADDED))
    _, gate = blend(net, net.embed(torch.tensor(PADDED)).mean(1), refused)
    np.testing.assert_allclose(model.predict(PADDED, gates="full").gates[0], gate.detach(), 1e-5)


@way_round("if both are linear, mark H with F.leaky_relu(h, 1)")
def two_linear_sides(trial):
    def blend(net, x, activation):
        t = 1 - net.highway.t(x).sigmoid()
        return t * activation(net.highway.h(x)) + (1 - t) * net.other(x), t

    changes_the_blend(trial, blend, lambda h: h, lambda h: F.leaky_relu(h, 1))


@way_round("write H's sigmoid as (1 + tanh(z / 2)) / 2")
def three_sigmoids(trial):
    def blend(net, x, activation):
        t = net.highway.t(x).sigmoid()
        return t * activation(net.highway.h(x)) + net.other(x).sigmoid() * x, t

    changes_the_blend(trial, blend, torch.sigmoid, lambda z: (1 + torch.tanh(z / 2)) / 2)


def dense(*body, end=()):
    return zoo.seeded(lambda: zoo.dense(zoo.Layer(), *body, end=end))


def as_file(module, trial, name="m.onnx", **options):
    """A file exports more quickly than a module."""
    return zoo.save_with_old_exporter(module, ROWS.shape[1:], trial.folder / name, **options)


def on_rows(module):
    return [(ROWS, module(torch.tensor(ROWS)))]


SENTENCES = [[4, 9, 2, 11], [8, 3, 29, 1]]


def tags(net, ids):
    return net.out(net.words(ids))


def follow_with_tags(trial, refused, advised, as_logits=torch.clone, **options):
    """`refused` changes a tagger's scores, and `advised` changes those again."""
    first = Net(lambda net, ids: refused(tags(net, ids)))
    trial.is_refused(first, IDS, **VARIABLE)
    logits = as_logits(advised(first(torch.tensor(SENTENCES))))
    wrapped = Net(lambda net, ids: advised(first.function(net, ids)))
    return trial.ships(wrapped, IDS, [(SENTENCES, logits)], **VARIABLE | options)


@way_round("Wrap it in a module that returns scores.transpose(1, 2)")
def tags_with_classes_first(trial):
    follow_with_tags(trial, lambda z: z.transpose(1, 2), lambda scores: scores.transpose(1, 2))


@way_round("Wrap it in a module that returns scores.transpose(0, 1)")
def tags_time_first(trial):
    follow_with_tags(trial, lambda z: z.transpose(0, 1), lambda scores: scores.transpose(0, 1))


@way_round("Wrap it in a module that returns scores[..., None]")
def one_score_a_position(trial):
    follow_with_tags(
        trial, lambda z: z[..., 0], lambda scores: scores[..., None], lambda z: F.pad(z, (1, 0))
    )


@way_round(
    "Wrap it in a module that pads, repeats or crops its scores so that each is at the position of "
    "its input",
    cost="Any added positions get labels too",
)
def tags_without_the_first(trial):
    follow_with_tags(trial, lambda z: z[:, 1:], lambda scores: F.pad(scores, (0, 0, 1, 0)))


@way_round("Wrap the model in a module that returns scores.roll")
def tags_padded_on_the_wrong_side(trial):
    def shifted(scores):
        return F.pad(scores[:, 1:], (0, 0, 0, 1))

    with pytest.raises(InputError, match=r"come 1 earlier.*scores\.roll\(1, 1\)"):
        trial.export(Net(lambda net, ids: shifted(tags(net, ids))), IDS, **VARIABLE)
    model = follow_with_tags(trial, shifted, lambda scores: scores.roll(1, 1))
    own = Net(tags)(torch.tensor(SENTENCES)).detach()
    np.testing.assert_allclose(
        np.array(model.predict(SENTENCES).logits)[:, 1:], own[:, 1:], atol=1e-5
    )


@way_round("Pad them at the end", cost="Clients must too")
def padding_that_is_moved_to_the_end(trial):
    def moves_padding(net, ids):
        positions = torch.arange(ids.size(1)) + (ids != 0).cumsum(1).eq(0).sum(1, keepdim=True)
        order = torch.where(positions < ids.size(1), positions, positions - ids.size(1))
        return tags(net, ids).gather(1, order[..., None].expand(-1, -1, CLASSES))

    trial.is_refused(Net(moves_padding), IDS[:, ::-1].copy(), **VARIABLE)
    model = trial.ships(Net(moves_padding), IDS, alone(Net(tags), SENTENCES), **VARIABLE)
    with pytest.raises(InputError, match="has padding at the start"):
        model.predict([[0, 0, 3, 4]])


class FirstPieces(Net):
    def forward(self, ids, starts):
        x = self.words(ids)
        return self.out(x.gather(1, starts[..., None].expand_as(x)))


@way_round("Return the scores at every position, and let the client pick")
def tags_of_first_pieces(trial):
    starts = 2 * np.arange(LENGTH) * (2 * np.arange(LENGTH) < LENGTHS[:, None])
    trial.is_refused(FirstPieces(), {"ids": IDS, "starts": starts}, **VARIABLE)
    model = trial.ships(Net(tags), IDS, alone(Net(tags), SENTENCES), **VARIABLE)
    own = FirstPieces()(torch.tensor(SENTENCES[:1]), torch.tensor([[0, 2, 0, 0]])).detach()
    np.testing.assert_allclose(model.predict(SENTENCES).logits[0][[0, 2]], own[0, :2], atol=1e-5)


@way_round("Give it a label for each position, or none")
def tagger_with_a_label_a_row(trial):
    trial.is_refused(Net(tags), {"ids": IDS, "y": LENGTHS % CLASSES}, **VARIABLE)
    data = {"ids": IDS, "y": IDS % CLASSES}
    trial.ships(Net(tags), data, alone(Net(tags), SENTENCES), **VARIABLE)


@way_round("Name them with --labels")
def choices_or_tags(trial):
    net = Net(lambda net, ids: tags(net, ids)[..., :1])
    rows = RANDOM.integers(1, WORDS, IDS.shape)
    scores = net(torch.tensor(rows))
    trial.is_refused(net, rows)
    trial.ships(net, rows, [(rows, scores[..., 0])], labels=list("abcdefg"))
    trial.ships(net, rows, [(rows, F.pad(scores, (1, 0)))], labels=["no", "yes"], promote=True)


@way_round("Wrap it in a module that returns scores.softmax(-1)", cost="changes its probabilities")
def softmax_over_positions(trial):
    model = follow_with_tags(trial, lambda z: z.log_softmax(1), lambda s: s.softmax(-1), torch.log)
    own = Net(tags)(torch.tensor(SENTENCES)).log_softmax(1).argmax(-1)
    assert model.predict(SENTENCES).labels == own.numpy().astype(str).tolist()


@way_round("Name its classes with --labels")
def two_classes_of_tag(trial):
    follow_with_tags(trial, lambda z: z[..., :2], torch.clone, labels=["in", "out"])


@way_round("Return its emissions", cost="for the client to decode")
def crf(trial):
    transitions = 2 * torch.randn(CLASSES, CLASSES)

    def best_path(emissions):
        def score(path):
            return emissions[range(4), path].sum() + transitions[path[:-1], path[1:]].sum()

        return max(map(list, product(range(CLASSES), repeat=4)), key=score)

    trial.is_refused(Net(lambda net, ids: tags(net, ids).argmax(-1)), IDS, **VARIABLE)
    with pytest.raises(InputError, match="return its emissions"):
        trial.export(Net(lambda net, ids: tags(net, ids)[:, :, None] + transitions), IDS)
    emissions = Net(tags)(torch.tensor(SENTENCES))
    answer = trial.ships(Net(tags), IDS, [(SENTENCES, emissions)], **VARIABLE).predict(SENTENCES)
    for own, probabilities in zip(emissions, answer.probabilities, strict=True):
        assert best_path(torch.tensor(probabilities).log()) == best_path(own)


@way_round("pass --output")
def two_heads(trial):
    def heads(net, ids):
        return plainly(net, ids), net.other(net.embed(ids).amax(1))

    file = save_with_old_exporter(Net(heads), {"ids": IDS}, trial.folder / "m.onnx", {})
    trial.is_refused(file, IDS, pad_id=0)
    trial.ships(file, IDS, alone(Net(plainly), PADDED), pad_id=0, output=0)


@way_round(
    "return its logits, or its probabilities from 0 to 1", cost="must compute them from those"
)
def percentages(trial):
    model = dense(end=[zoo.Apply(lambda z: 100 * z.softmax(1))])
    trial.is_refused(model, ROWS)
    logits = (model(torch.tensor(ROWS)) / 100).log()
    trial.ships(as_file(model[:-1], trial), ROWS, [(ROWS, logits)])


HALF_ROUNDING = 2e-3
"""Between a model in 16 bits and in 32."""
THROUGH_HALF = zoo.Apply(lambda x: x.half().float())


@way_round("call .float()", cost="lose that rounding")
def half_weights(trial):
    model = dense().half()
    answers = [(ROWS, model(torch.tensor(ROWS).half()))]
    trial.is_refused(model, ROWS)
    trial.ships(model.float(), ROWS, answers, HALF_ROUNDING)


@way_round("remove the cast or the autocast", cost="lose that rounding")
def half_cast(trial):
    trial.is_refused(dense(THROUGH_HALF), ROWS, at_a_line=True)
    trial.ships(as_file(dense(), trial), ROWS, on_rows(dense(THROUGH_HALF)), HALF_ROUNDING)


@way_round("export the model in float32", cost="lose that rounding")
def half_file(trial):
    trial.is_refused(as_file(dense(THROUGH_HALF), trial), ROWS)
    trial.ships(as_file(dense(), trial), ROWS, on_rows(dense(THROUGH_HALF)), HALF_ROUNDING)


@way_round(
    "export the model from before it was quantised", cost="The answers are then that model's"
)
def quantised(trial):
    trial.is_refused(torch.ao.quantization.quantize_dynamic(dense()), ROWS)
    trial.ships(as_file(dense(), trial), ROWS, on_rows(dense()))


@way_round("export the module that it was made from")
def torchscript(trial):
    traced = torch.jit.trace(dense(), torch.tensor(ROWS))
    trial.is_refused(traced, ROWS)
    trial.ships(dense(), ROWS, on_rows(traced))


@way_round("if onnxruntime optimised the file, export the one from before that")
def optimised_file(trial):
    file = as_file(dense(), trial)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(trial.folder / "optimised.onnx")
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    trial.is_refused(options.optimized_model_filepath, ROWS)
    trial.ships(file, ROWS, [(ROWS, session.run(None, {"x": ROWS})[0])])


@way_round("export it with a dynamic batch axis")
def one_batch_size(trial):
    model = dense(zoo.Apply(lambda x: x.view(x.size(0), WIDTH)))
    trial.is_refused(as_file(model, trial, dynamic=False), ROWS)
    trial.ships(as_file(model, trial), ROWS, on_rows(model))


@way_round("export from the module")
def one_length(trial):
    def pools(net, ids):
        return net.out(F.max_pool1d(net.words(ids).transpose(1, 2), int(ids.size(1)))[..., 0])

    def pools_as_written(net, ids):
        return net.out(F.max_pool1d(net.words(ids).mT, ids.size(1))[..., 0])

    model = Net(pools_as_written)
    file = save_with_old_exporter(Net(pools), {"ids": IDS}, trial.folder / "m.onnx", {"ids": [1]})
    trial.is_refused(file, IDS, pad_id=0, **VARIABLE)
    trial.ships(model, IDS, alone(model), **VARIABLE)


@way_round("give --data an .npz file of scaled rows", cost="have clients send the same")
def scaled_rows(trial):
    classes = np.arange(60) % 2
    pixels = assumptions.noise(60, 4, 4) // 4 + 150 * classes[:, None, None]
    for label in (0, 1):
        assumptions.save_images(trial.folder / "photos" / str(label), pixels[classes == label])
    rows = (pixels.reshape(60, -1) / 255).astype(np.float32)
    model = assumptions.trained(assumptions.flat(16), rows, classes)
    file = assumptions.as_file(model, (16,), trial.folder)
    trial.is_refused(file, trial.folder / "photos")
    np.savez(trial.folder / "rows.npz", x=rows, y=classes)
    trial.ships(file, trial.folder / "rows.npz", [(rows, model(torch.tensor(rows)))])


@way_round("give images that are laid on their background")
def transparent_images(trial):
    pixels = assumptions.noise(3, 4, 4, 2)
    grey, opacity = np.moveaxis(pixels, -1, 0)
    on_black = grey * opacity // 255
    assumptions.save_images(trial.folder / "transparent", pixels)
    paths = assumptions.save_images(trial.folder / "opaque", on_black)
    model = nn.Sequential(zoo.Apply(lambda x: x / 255), assumptions.flat(16))
    file = assumptions.as_file(model, (16,), trial.folder)
    trial.is_refused(file, trial.folder / "transparent")
    logits = model(torch.tensor(on_black).flatten(1))
    trial.ships(file, trial.folder / "opaque", [(paths, logits)])


@way_round("give the model its ids as an input of their own")
def long_ids(trial):
    class Apart(assumptions.Hashed):
        def forward(self, user, x):
            return self.rest(torch.cat([self.embed(user % 97), x % 5], 1))

    data = {"user": assumptions.LONG_IDS[:, 0], "x": ROWS[:12, :1]}
    together = np.c_[data["user"], data["x"]]
    model = assumptions.Hashed(1)
    trial.is_refused(model, together)
    trial.ships(Apart(1), data, [(data, model(torch.tensor(together)))])


@way_round("--weights")
def random_weights(trial):
    (trial.folder / "net.py").write_text(user_modules.FACTORIES)
    torch.save(dense().state_dict(), trial.folder / "w.pt")
    source = f"{trial.folder}/net.py:built"
    trial.is_refused(source, ROWS)
    trial.ships(source, ROWS, on_rows(dense()), weights=trial.folder / "w.pt")


TEXTS = [body for body, _ in texts.tickets(12)]


def text_model(trial, tokenizer):
    """Returns a file whose answers change with padding, its flags, and its answers to texts."""
    net = Net(plainly, tokenizer.get_vocab_size(), padding_idx=None)
    file = save_with_old_exporter(net, {"ids": IDS}, trial.folder / "m.onnx", {"ids": [1]})
    tokenizer.save(str(trial.folder / "tokenizer.json"))

    def answer(text):
        return [text], net(torch.tensor([tokenizer.encode(text).ids]))

    return file, {"tokenizer": trial.folder / "tokenizer.json"}, answer


@way_round("--max-length")
def long_text(trial):
    file, options, answer = text_model(trial, texts.word_pieces())
    options["variable"] = "ids:1"
    with pytest.raises(InputError) as refusal:
        trial.export(file, TEXTS, **options).predict(["late " * 600])
    trial.was_told(refusal.value)
    trial.ships(file, TEXTS, [answer("late " * 600)], max_length=700, **options)


@way_round("--pad-id")
def text_with_another_pad_id(trial):
    tokenizer = texts.word_pieces()
    file, options, answer = text_model(trial, tokenizer)
    tokenizer.enable_padding(pad_id=0, length=20)
    rows = np.array([each.ids for each in tokenizer.encode_batch(TEXTS)])
    trial.is_refused(file, rows, **options)
    trial.ships(file, rows, map(answer, TEXTS), pad_id=0, **options)


@way_round("--variable")
def unpadded_texts(trial):
    tokenizer = texts.word_pieces()
    tokenizer.enable_truncation(30)
    file, options, answer = text_model(trial, tokenizer)
    trial.is_refused(file, TEXTS, **options)
    trial.ships(file, TEXTS, map(answer, TEXTS), variable="ids:1", **options)


PAIRS = {"a": IDS, "b": IDS[::-1].copy()}
MOVE_AFTER = "if the layer takes each position alone, do that after it"
COUNT_ALL = "pass --pad-id none"


def rewrites_for_two(trial, refused, rewritten, pad_id=0):
    model = TwoTexts(refused)
    logits = model(*map(torch.tensor, PAIRS.values()))
    trial.is_refused(model, PAIRS, pad_id=0)
    trial.ships(TwoTexts(rewritten), PAIRS, [(PAIRS, logits)], pad_id=pad_id)


def stacks(net, a, b):
    u, v = net.words(torch.cat([a, b])).amax(1).chunk(2)
    return net.out(u - v)


def joins(net, a, b):
    return net.read(net.words(torch.cat([a, b], 1)))


@way_round("call the layer on each")
def stacked_texts(trial):
    def on_each(net, a, b):
        return net.out(net.words(a).amax(1) - net.words(b).amax(1))

    rewrites_for_two(trial, stacks, on_each)


@way_round(MOVE_AFTER, cost="only if nothing between the two mixes positions")
def joined_later(trial):
    def joins_later(net, a, b):
        return net.read(torch.cat([net.words(a), net.words(b)], 1))

    rewrites_for_two(trial, joins, joins_later)


@way_round(COUNT_ALL, cost="counts any padding in the gates")
def joined_texts(trial):
    rewrites_for_two(trial, joins, joins, pad_id="none")


def rolled_with_a_token(x, token):
    return torch.cat([x.roll(-2, 1), token.expand(x.size(0), -1, -1)], 1)


@way_round(MOVE_AFTER, cost="only if nothing between the two mixes positions")
def moved_later(trial):
    def moves_first(net, ids):
        return net.read(net.highway(rolled_with_a_token(net.embed(ids), net.token)))

    def moves_later(net, ids):
        return net.read(rolled_with_a_token(net.words(ids), net.highway(net.token)))

    rewrites(trial, moves_first, moves_later)


def counts_every_position(trial, model, **options):
    trial.is_refused(model, padding.PADDED, **options)
    rows = padding.PADDED[:2].tolist()
    shipped = trial.ships(model, padding.PADDED, alone(model, rows), pad_id="none", **options)
    means = [[model.gates(row).mean()] for row in rows]
    np.testing.assert_allclose(shipped.predict(rows).gate_means, means, atol=1e-6)


@way_round(COUNT_ALL, cost="counts any padding in the gates")
def moved_before_an_lstm(trial):
    counts_every_position(trial, padding.Text(padding.MOVES["a roll before an LSTM"]), **VARIABLE)


@way_round(COUNT_ALL, cost="counts any padding in the gates")
def attention_at_one_length(trial):
    def attends(text, x):
        return text.attention(torch.cat([text.tokens(x), x], 1))

    counts_every_position(trial, padding.Text(attends, flat_positions=padding.LENGTH + 1))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(torch.jit|torch.ao.quantization|quantized tensor)")
@pytest.mark.parametrize(("advice", "cost", "case"), CASES)
def test_a_way_round_keeps_the_models_answers(advice, cost, case, tmp_path):
    trial = Trial(advice, cost, tmp_path)
    case(trial)
    assert trial.steps[:2] == ["refused", "shipped"]
