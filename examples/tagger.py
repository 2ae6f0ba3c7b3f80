"""A tagger that reads each word and its characters.

Run it to train on made-up sentences. It writes tagger.pt, words.json, letters.json, sentences.csv
and tagged.npz.
"""

import string
from itertools import product
from pathlib import Path

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

PEOPLE = ["Anna", "Bo", "Chidi", "Dalia", "Emil"]
PLACES = ["Oslo", "Lima", "Accra", "Perth"]
FORMS = ["{} left {}", "{} lives in {}", "is {} still in {} today"]
TAGS = dict.fromkeys(PEOPLE, 1) | dict.fromkeys(PLACES, 2)
NO_TAG = -100
WORD_LENGTH = 8


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(1000, 16, padding_idx=0)
        self.letters = nn.Embedding(100, 8, padding_idx=0)
        self.convolution = nn.Conv1d(8, 16, 3, padding=1)
        self.transforms = nn.ModuleList(nn.Linear(32, 32) for _ in range(2))
        self.gates = nn.ModuleList(nn.Linear(32, 32) for _ in range(2))
        self.lstm = nn.LSTM(32, 16, batch_first=True, bidirectional=True)
        self.out = nn.Linear(32, 3)

    def forward(self, words, letters, lengths):
        rows, length, width = letters.shape
        spelled = self.letters(letters.view(-1, width)).transpose(1, 2)
        spelled = self.convolution(spelled).amax(2).view(rows, length, -1)
        x = torch.cat([self.words(words), spelled], 2)
        for transform, gate in zip(self.transforms, self.gates, strict=True):
            t = torch.sigmoid(gate(x))
            x = t * torch.relu(transform(x)) + (1 - t) * x
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        outputs, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.out(outputs)


def tokenizer_of(vocabulary, pre_tokenizer):
    ids = {item: index for index, item in enumerate(["<pad>", "<unk>", *vocabulary])}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


def padded(rows, padding=0):
    return pad_sequence([torch.tensor(row) for row in rows], True, padding)


def main():
    sentences = [form.format(*names) for form, *names in product(FORMS, PEOPLE, PLACES)]
    split = [sentence.split() for sentence in sentences]
    vocabulary = sorted({word for row in split for word in row})
    words = tokenizer_of(vocabulary, pre_tokenizers.Whitespace())
    letters = tokenizer_of(string.ascii_letters, pre_tokenizers.Split(Regex("."), "isolated"))
    letters.enable_padding(length=WORD_LENGTH, pad_token="<pad>")
    letters.enable_truncation(WORD_LENGTH)
    inputs = {
        "words": padded(words.encode(sentence).ids for sentence in sentences),
        "letters": padded([letters.encode(word).ids for word in row] for row in split),
        "lengths": torch.tensor([len(row) for row in split]),
    }
    tags = padded(([TAGS.get(word, 0) for word in row] for row in split), NO_TAG)

    torch.manual_seed(0)
    model = Tagger()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(**inputs).transpose(1, 2), tags).backward()
        optimizer.step()

    torch.save(model.state_dict(), "tagger.pt")
    words.save("words.json")
    letters.save("letters.json")
    Path("sentences.csv").write_text("\n".join(["text", *sentences]))
    np.savez("tagged.npz", y=tags, **inputs)


if __name__ == "__main__":
    main()
