"""Highway networks for text and speech, as people write them. Each layer states its own T."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

WORDS, CHARACTERS, WIDTH, CLASSES, FEATURES = 30, 12, 6, 3, 4


class Highway(nn.Module):
    """`record` gets each T with its units last, when a test asks for it."""

    record = None

    def __init__(self, width=WIDTH):
        super().__init__()
        self.h, self.t = nn.Linear(width, width), nn.Linear(width, width)

    def seen(self, t):
        if self.record is not None:
            self.record.append(t)
        return t

    def forward(self, x):
        t = self.seen(self.t(x).sigmoid())
        return t * self.h(x).relu() + (1 - t) * x


class Projected(Highway):
    def __init__(self, inputs, width=WIDTH):
        nn.Module.__init__(self)
        self.h, self.t, self.p = (nn.Linear(inputs, width) for _ in range(3))

    def forward(self, x):
        carry = self.t(x).sigmoid()
        return carry * self.p(x) + self.seen(1 - carry) * self.h(x).tanh()


class SoftmaxGated(Highway):
    def forward(self, x):
        t = self.seen(F.softmax(self.t(x), -1))
        return t * self.h(x).relu() + (1 - t) * x


class Convolutional(Highway):
    """Channels first, with H and T from one convolution, and no activation on H."""

    def __init__(self):
        nn.Module.__init__(self)
        self.both = nn.Conv1d(WIDTH, 2 * WIDTH, 3, padding=1)

    def forward(self, x):
        h, z = self.both(x).chunk(2, 1)
        t = z.sigmoid()
        self.seen(t.transpose(1, 2))
        return t * h + (1 - t) * x


def masked_mean(x, real):
    return (x * real[..., None]).sum(1) / real.sum(1, keepdim=True)


class BagOfWords(nn.Module):
    """The mask comes from the ids, whose padding is not 0. A dense layer follows the pooling."""

    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(WORDS, WIDTH, padding_idx=1), nn.Linear(WIDTH, CLASSES)
        self.on_words, self.on_text = nn.Sequential(Highway(), Highway()), Highway()

    def forward(self, ids, temperature=None):
        pooled = masked_mean(self.on_words(self.embed(ids)), ids != 1)
        return self.out(self.on_text(pooled)) / (temperature or 2)


class CharacterCnn(nn.Module):
    """Words and characters, folded into the batch axis time first, as in Kim et al. (2016)."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, 2)
        self.characters = nn.Embedding(CHARACTERS, 3, padding_idx=0)
        self.convolution = nn.Conv1d(3, WIDTH - 2, 2)
        self.highway = nn.Sequential(Highway(), Highway())
        self.lstm, self.out = nn.LSTM(WIDTH, 4, num_layers=2), nn.Linear(4, CLASSES)

    def forward(self, words, characters):
        rows, length, spelling = characters.shape
        y = self.characters(characters.transpose(0, 1).reshape(-1, spelling)).transpose(1, 2)
        y = self.convolution(y).tanh()
        y = F.max_pool1d(y, y.size(2)).squeeze(2)
        y = self.highway(torch.cat([y, self.words(words.t()).reshape(-1, 2)], 1))
        outputs, _ = self.lstm(y.view(length, rows, -1))
        return F.log_softmax(self.out(outputs[-1]), 1)


class TwoTexts(nn.Module):
    """One block for a context and a question, as in BiDAF, and a layer after their attention."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        self.shared = Highway()
        self.after = Highway()
        self.out = nn.Linear(WIDTH, CLASSES)

    def forward(self, context, question):
        c, q = self.shared(self.embed(context)), self.shared(self.embed(question))
        attention = (c @ q.transpose(1, 2)).masked_fill(question[:, None] == 0, -1e30).softmax(2)
        return {
            "attention": attention,
            "scores": self.out(masked_mean(self.after(c + attention @ q), context != 0)),
        }


class PackedLstm(nn.Module):
    """Sorts its rows to pack them, and uses both the outputs and the final states."""

    def __init__(self):
        super().__init__()
        self.embed, self.before = nn.Embedding(WORDS, WIDTH), Highway()
        self.lstm = nn.LSTM(WIDTH, WIDTH // 2, num_layers=2, batch_first=True, bidirectional=True)
        self.after, self.last, self.out = Highway(), Highway(), nn.Linear(WIDTH, CLASSES)

    def forward(self, ids, lengths):
        ordered, order = lengths.sort(descending=True)
        x = self.before(self.embed(ids))
        packed = pack_padded_sequence(x[order], ordered.cpu(), batch_first=True)
        outputs, (state, _) = self.lstm(packed)
        outputs, _ = pad_packed_sequence(outputs, batch_first=True, total_length=ids.size(1))
        outputs = outputs[order.argsort()]
        pooled = masked_mean(self.after(outputs), torch.arange(ids.size(1)) < lengths[:, None])
        features = self.last(pooled + torch.cat([state[-2], state[-1]], 1)[order.argsort()])
        return self.out(features), features


class SpeechGru(nn.Module):
    """Unpacks frames to the longest row and pools with no mask, so a batch changes its answers."""

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(FEATURES, 4, batch_first=True, bidirectional=True)
        self.highway, self.out = nn.Sequential(Projected(8), Highway()), nn.Linear(WIDTH, CLASSES)

    def forward(self, frames, lengths):
        packed = pack_padded_sequence(
            frames, lengths.tolist(), batch_first=True, enforce_sorted=False
        )
        outputs, _ = pad_packed_sequence(self.gru(packed)[0], batch_first=True)
        return self.out(self.highway(outputs).mean(1))


class Cbhg(nn.Module):
    """An unpadded convolution, a pool that halves the length, both kinds of layer, and a GRU."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, 5, padding_idx=0)
        with warnings.catch_warnings(action="ignore"):
            self.convolution = nn.utils.weight_norm(nn.Conv1d(5, WIDTH, 3))
        self.pool = nn.MaxPool1d(3, 2, padding=1)
        self.local = Convolutional()
        self.dense = Highway()
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.last = Highway()
        self.out = nn.Linear(WIDTH, CLASSES)

    def forward(self, ids):
        y = self.local(self.pool(self.convolution(self.embed(ids).transpose(1, 2)).relu()))
        return self.out(self.last(self.gru(self.dense(y.transpose(1, 2)))[1][0]))


@dataclass
class Encoded:
    loss: object
    hidden: torch.Tensor
    logits: torch.Tensor


class Transformer(nn.Module):
    """Takes a mask, and has positions for only 40 words."""

    def __init__(self):
        super().__init__()
        self.embed, self.position = nn.Embedding(WORDS, WIDTH), nn.Embedding(40, WIDTH)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(WIDTH, 2, 8, batch_first=True), 1
        )
        self.highway, self.out = nn.Sequential(Highway(), SoftmaxGated()), nn.Linear(WIDTH, CLASSES)

    def forward(self, input_ids, attention_mask=None):
        x = self.embed(input_ids) + self.position(torch.arange(input_ids.size(1)))
        hidden = self.highway(self.encoder(x, src_key_padding_mask=attention_mask == 0))
        return Encoded(None, hidden, self.out(masked_mean(hidden, attention_mask)))


class Table(nn.Module):
    """Floats, with a category in column 1, and flags. It ends in a layer and a bare squeeze."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 3)
        self.entry = Projected(FEATURES + 5, CLASSES)
        self.last = Highway(CLASSES)

    def forward(self, x, flags):
        x = torch.cat([x, self.embed(x[:, 1].long()), flags.float()], 1)
        return self.last(self.entry(x)).squeeze().softmax(-1)


def words(random, length, pad_id=0):
    ids = random.integers(1, WORDS, length)
    return np.where(ids == pad_id, 0, ids)


def spelt(random, length):
    characters = random.integers(1, CHARACTERS, (length, spelling := random.integers(2, 6)))
    return np.where(np.arange(spelling) <= random.integers(0, spelling, (length, 1)), characters, 0)


def table_row(random, length):
    x = random.normal(0, 2, FEATURES).astype(np.float32)
    x[1] = random.integers(5)
    return {"x": x, "flags": random.random(2) < 0.5}


@dataclass
class Case:
    build: type
    row: object
    """Makes one row with no padding, by parameter, given a generator and a length."""
    options: dict
    batching: list
    """What the export should find of each variable axis."""
    pad_ids: dict = field(default_factory=dict)
    shortest: int = 1

    def module(self):
        torch.manual_seed(0)
        module = self.build().eval()
        for layer in module.modules():
            if isinstance(layer, Highway):
                for weight in layer.parameters():
                    weight.data *= 2  # So that gates differ from position to position.
        return module

    def rows(self, lengths, seed=0):
        random = np.random.default_rng(seed)
        return [self.row(random, max(length, self.shortest)) for length in lengths]

    def padded(self, rows):
        """As a data set holds them."""
        arrays = {}
        for name in rows[0]:
            shape = np.max([row[name].shape for row in rows], 0).astype(int)
            arrays[name] = np.full(
                (len(rows), *shape), self.pad_ids.get(name, 0), rows[0][name].dtype
            )
            for index, row in enumerate(rows):
                arrays[name][(index, *map(slice, row[name].shape))] = row[name]
        return arrays

    def data(self):
        return self.padded(self.rows([3 + n % 7 for n in range(24)]))


ZOO = {
    "bag": Case(
        BagOfWords,
        lambda r, n: {"ids": words(r, n, 1).astype(np.int32)},
        {"variable": "ids:1"},
        ["padded"],
        {"ids": 1},
    ),
    "characters": Case(
        CharacterCnn,
        lambda r, n: {"words": words(r, n), "characters": spelt(r, n)},
        {"variable": {"characters": [1, 2]}, "max_length": 64},
        ["equal_lengths", "equal_lengths"],
    ),
    "two-texts": Case(
        TwoTexts,
        lambda r, n: {"context": words(r, n), "question": words(r, 1 + n * 5 % 9)},
        {"variable": ["context:1", "question:1"], "max_length": 64},
        ["padded", "padded"],
    ),
    "packed": Case(
        PackedLstm,
        lambda r, n: {"ids": words(r, n), "lengths": np.array(n)},
        {"variable": "ids:1", "lengths": "lengths", "max_length": 64},
        ["padded"],
    ),
    "speech": Case(
        SpeechGru,
        lambda r, n: {
            "frames": r.normal(0, 1, (n, FEATURES)).astype(np.float32),
            "lengths": np.array(n),
        },
        {"variable": "frames:1", "lengths": "lengths", "max_length": 64},
        ["trimmed"],
    ),
    "cbhg": Case(
        Cbhg,
        lambda r, n: {"ids": words(r, n)},
        {"variable": "ids:1", "max_length": 64},
        ["equal_lengths"],
        shortest=3,
    ),
    "transformer": Case(
        Transformer,
        lambda r, n: {"input_ids": words(r, n), "attention_mask": np.ones(n, np.int64)},
        {"variable": "input_ids:1", "mask": "attention_mask"},
        ["padded"],
    ),
    "table": Case(Table, table_row, {}, []),
}


def truth(module, row):
    """In float64, the probabilities of one row alone, and each layer's T as [positions, units]."""
    exact, gates = module.double(), []
    layers = [part for part in exact.modules() if isinstance(part, Highway)]
    arrays = {
        name: torch.tensor(a[None], dtype=torch.float64 if a.dtype.kind == "f" else None)
        for name, a in row.items()
    }
    for layer in layers:
        layer.record = gates
    output = exact(**arrays)  # With gradients, so that a transformer runs as it does in training.
    for layer in layers:
        layer.record = None
    scores = output["scores"] if isinstance(output, dict) else getattr(output, "logits", output)
    scores = (scores[0] if isinstance(scores, tuple) else scores).detach().ravel()
    probabilities = scores if isinstance(module, Table) else scores.softmax(0)
    by_position = [gate.detach().reshape(-1, gate.shape[-1]).numpy() for gate in gates]
    return probabilities.numpy(), by_position


def save_with_old_exporter(module, arrays, path, variable):
    """`variable` has the dynamic axes beside the batch, by input."""
    axes = {
        name: {0: "rows"} | {at: f"{name}{at}" for at in variable.get(name, ())} for name in arrays
    }
    with warnings.catch_warnings(action="ignore"):
        example = tuple(torch.tensor(array[:8]) for array in arrays.values())
        torch.onnx.export(
            module, example, path, input_names=list(arrays), dynamic_axes=axes, dynamo=False
        )
    return path
