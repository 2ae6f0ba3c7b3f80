"""Taggers as people write them, and what a module itself gives a row."""

from types import SimpleNamespace

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from highwaynet.export import export

from .sequence_zoo import WIDTH, WORDS, Case, Highway, words

TAGS = ["O", "PER", "LOC"]

KNOWN = [
    "[PAD]",
    "[UNK]",
    "anna",
    "bob",
    "lives",
    "works",
    "in",
    "at",
    "near",
    "paris",
    "oslo",
    "and",
    ".",
    ",",
    "the",
    "with",
]


def sharpen(*layers):
    """Makes untrained layers give different positions different tags."""
    for layer in layers:
        for name, weight in layer.named_parameters():
            weight.data *= 0 if "bias" in name else 4


class WordTagger(nn.Module):
    """A packed BiLSTM between two highway layers."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        self.before = Highway()
        self.lstm = nn.LSTM(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)
        self.after = Highway()
        self.out = nn.Linear(WIDTH, len(TAGS))
        sharpen(self.lstm, self.out)

    def forward(self, ids):
        lengths = (ids != 0).sum(1)
        x = self.before(self.embed(ids))
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        outputs, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.out(self.after(outputs))


class LoneWordTagger(nn.Module):
    """It has no RNN, so a GPU may capture it."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        self.highway = Highway()
        self.out = nn.Linear(WIDTH, len(TAGS))

    def forward(self, ids):
        return self.out(self.highway(self.embed(ids)))


def ids(random, length):
    return {"ids": words(random, length)}


WORD_TAGGER = Case(WordTagger, ids, {"variable": "ids:1", "labels": TAGS}, ["padded"])
TAGGERS = {
    "lstm": WORD_TAGGER,
    "variable": Case(LoneWordTagger, ids, {"variable": "ids:1"}, ["padded"]),
    "one-length": Case(LoneWordTagger, ids, {}, []),
}


def word_tokenizer():
    vocabulary = {word: index for index, word in enumerate(KNOWN)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["[PAD]"])
    return tokenizer


def ids_of(sentence):
    return {"ids": np.array(word_tokenizer().encode(sentence).ids)}


def export_word_tagger(folder, module=None, **options):
    """Returns the result of exporting a tagger that takes strings, to `folder / "tagger"`."""
    word_tokenizer().save(str(folder / "words.json"))
    defaults = {
        "data": WORD_TAGGER.padded(WORD_TAGGER.rows([3 + n % 7 for n in range(400)])),
        "tokenizer": folder / "words.json",
        "max_length": 16,
    }
    options = defaults | WORD_TAGGER.options | options
    return export(module or WORD_TAGGER.module(), out=folder / "tagger", **options)


def run_alone(module, row):
    """Returns a module's own `scores` for one row, and each layer's `gates` at its positions."""
    layers = [layer for layer in module.modules() if isinstance(layer, Highway)]
    gates = []
    for layer in layers:
        layer.record = gates
    with torch.no_grad():
        scores = module(**{name: torch.tensor(np.array(row[name]))[None] for name in row})
    for layer in layers:
        layer.record = None
    by_position = [gate.mean(-1).numpy().ravel() for gate in gates]
    return SimpleNamespace(scores=scores, gates=by_position)


def probabilities_of(module, row):
    """For a module that gives logits, or the logarithms of their softmax."""
    return run_alone(module, row).scores[0].softmax(-1).numpy()


def tags_of(module, row):
    return [TAGS[index] for index in probabilities_of(module, row).argmax(1)]
