"""Models that spell their words, and their inputs as code with no tokenizer library makes them."""

import re

import numpy as np
import torch
from torch import nn

from highwaynet.model import Highway
from tests.support.texts import LETTER_PAD, LETTERS, WORDS


class WordsAndLetters(nn.Module):
    """As BiDAF embeds a text. Padding a word changes its answer, and padding a text does not."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(len(WORDS), 3, padding_idx=0)
        self.letters = nn.Embedding(len(LETTERS), 4, padding_idx=LETTER_PAD)
        self.convolution = nn.Conv1d(4, 3, 3)
        self.highway = Highway(6, gate_bias=0)
        self.head = nn.Linear(6, 3)
        self.head.weight.data *= 4

    def spelled(self, letters):
        rows, words, width = letters.shape
        x = self.letters(letters.reshape(-1, width)).transpose(1, 2)
        return self.convolution(x).tanh().mean(2).reshape(rows, words, -1)

    def embedded(self, words, letters):
        return self.highway(torch.cat([self.words(words), self.spelled(letters)], 2))

    def pooled(self, x, real):
        return self.head((x * real[..., None]).sum(1) / real.sum(1, keepdim=True))

    def forward(self, words, letters):
        return self.pooled(self.embedded(words, letters), (letters != LETTER_PAD).any(2))


class LettersAlone(WordsAndLetters):
    """As in Kim et al. (2016)."""

    def forward(self, letters):
        x = self.highway(self.spelled(letters).repeat(1, 1, 2))
        return self.pooled(x, (letters != LETTER_PAD).any(2))


def split_words(text):
    return re.findall(r"\w+|[^\w\s]+", text)


def spell(words, width=None, markers=False, pads_start=False):
    """With no `width`, the words are padded to the longest, or to the convolution's 3."""
    rows = [[LETTERS.index(each) if each in LETTERS else 0 for each in word] for word in words]
    if width:
        rows = [row[: width - 2 * markers] for row in rows]
    if markers:
        rows = [[LETTERS.index("{"), *row, LETTERS.index("}")] for row in rows]
    width = width or max(3, *map(len, rows))
    padding = [[LETTER_PAD] * (width - len(row)) for row in rows]
    pairs = zip(padding, rows, strict=True) if pads_start else zip(rows, padding, strict=True)
    return np.array([start + end for start, end in pairs])


def arrays_of(text, **spelling):
    """Returns one text by the parameters of `WordsAndLetters`."""
    words = split_words(text)
    ids = [WORDS.index(word.lower()) if word.lower() in WORDS else 1 for word in words]
    return {"words": np.array(ids), "letters": spell(words, **spelling)}


def padded_rows(texts, length, **spelling):
    """Returns texts as the arrays of an .npz file."""
    rows = {"words": [], "letters": []}
    for text in texts:
        own = arrays_of(text, **spelling)
        extra = length - len(own["words"])
        rows["words"].append(np.pad(own["words"], (0, extra)))
        letters = np.pad(own["letters"], ((0, extra), (0, 0)), constant_values=LETTER_PAD)
        rows["letters"].append(letters)
    return {name: np.stack(own) for name, own in rows.items()}


def logits_of(module, arrays):
    """Returns the module's answer for one row."""
    with torch.no_grad():
        return module(**{name: torch.tensor(own)[None] for name, own in arrays.items()})[0]


def saved(folder, **tokenizers):
    """Returns a file for each tokenizer, by its name."""
    for name, tokenizer in tokenizers.items():
        tokenizer.save(str(folder / f"{name}.json"))
    return {name: folder / f"{name}.json" for name in tokenizers}
