"""A text classifier that knows nothing of highwaynet.

Run it to train on made-up reviews. It writes weights.pt, rows.npz, tokenizer.json and reviews.csv.
"""

from itertools import product
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import nn

PRAISE = {"bad": ["dull", "awful", "slow"], "good": ["great", "lovely", "sharp"]}
SUBJECTS = ["film", "plot", "cast", "music", "ending"]
FORMS = ["{1} {0}", "the {0} was {1}", "what a {1} {0}", "all in all the {0} is very {1}"]


class Reviews(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(100, 32, padding_idx=0)
        self.transform = nn.Linear(32, 32)
        self.gate = nn.Linear(32, 32)
        self.lstm = nn.LSTM(32, 32, batch_first=True)
        self.out = nn.Linear(32, 2)

    def forward(self, ids):
        x = self.embed(ids)
        t = torch.sigmoid(self.gate(x))
        y = t * torch.relu(self.transform(x)) + (1 - t) * x
        states, _ = self.lstm(y)
        return self.out(states.amax(1))


def made_up_reviews():
    """Returns the texts, and each one's class."""
    texts = []
    classes = []
    for index, words in enumerate(PRAISE.values()):
        for form, subject, word in product(FORMS, SUBJECTS, words):
            texts.append(form.format(subject, word))
            classes.append(index)
    return texts, np.array(classes)


def fit_tokenizer(texts):
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(special_tokens=["<pad>", "<unk>"], show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.enable_padding(pad_token="<pad>")
    return tokenizer


def encode(tokenizer, texts):
    return np.array([encoding.ids for encoding in tokenizer.encode_batch(texts)])


def main():
    texts, classes = made_up_reviews()
    tokenizer = fit_tokenizer(texts)
    ids = encode(tokenizer, texts)

    torch.manual_seed(0)
    model = Reviews()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.tensor(ids)), torch.tensor(classes)).backward()
        optimizer.step()

    torch.save(model.state_dict(), "weights.pt")
    np.savez("rows.npz", ids=ids, y=classes)
    tokenizer.save("tokenizer.json")
    Path("reviews.csv").write_text("\n".join(["text", *texts]))


if __name__ == "__main__":
    main()
