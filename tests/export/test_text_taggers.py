"""Taggers that take sentences: the manual's own, and those whose words could lose their labels."""

import copy
import csv
import json
import runpy
import shutil
import string

import numpy as np
import pytest
import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests.support.manual import highway_arguments
from tests.support.processes import highway, serving
from tests.support.sequence_zoo import WIDTH, Highway
from tests.support.taggers import KNOWN, TAGS, LoneWordTagger, sharpen, word_tokenizer
from tests.support.tools import EXAMPLES

LETTERS = ["[PAD]", "[UNK]", *string.ascii_letters, ".", ","]
WORD_WIDTH = 8
SENTENCES = ["Anna lives in Paris .", "Bob", "Zoë and bob work near Reykjavikurborg , with ANNA"]


def sentences(count=40):
    random = np.random.default_rng(0)
    words = [*KNOWN[2:], "Zed", "Rome"]
    return [" ".join(random.choice(words, 2 + n % 7)) for n in range(count)]


def letter_tokenizer(unknown="[UNK]"):
    ids = {letter: index for index, letter in enumerate(LETTERS)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token=unknown))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    tokenizer.enable_padding(length=WORD_WIDTH)
    tokenizer.enable_truncation(WORD_WIDTH)
    return tokenizer


def index_in(vocabulary, item):
    return vocabulary.index(item) if item in vocabulary else 1


def as_in_training(sentence):
    """Encodes a sentence as its author's code would, with no tokenizer."""
    words = sentence.split()
    letters = np.zeros((len(words), WORD_WIDTH), int)
    for row, word in zip(letters, words, strict=True):
        row[: len(word)] = [index_in(LETTERS, letter) for letter in word[:WORD_WIDTH]]
    return {
        "words": np.array([index_in(KNOWN, word.lower()) for word in words]),
        "letters": letters,
        "lengths": np.array(len(words)),
    }


def own_answer(module, sentence):
    """Returns the manual's module's probabilities, and each layer's gate for each word."""
    gates = []
    hooks = [
        gate.register_forward_hook(lambda _, __, z: gates.append(z[0].sigmoid().mean(-1)))
        for gate in module.gates
    ]
    with torch.no_grad():
        scores = module(
            **{n: torch.tensor(row)[None] for n, row in as_in_training(sentence).items()}
        )
    for hook in hooks:
        hook.remove()
    return scores[0].softmax(-1).numpy(), torch.stack(gates).numpy()


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """The page's folder, once its `highway export` has run there, and its module."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copy(EXAMPLES / "tagger.py", folder)
    torch.manual_seed(0)
    module = runpy.run_path(str(folder / "tagger.py"))["Tagger"]().eval()
    sharpen(module.lstm, module.out)
    torch.save(module.state_dict(), folder / "tagger.pt")
    word_tokenizer().save(str(folder / "words.json"))
    letter_tokenizer().save(str(folder / "letters.json"))
    with (folder / "sentences.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text"], *zip(sentences())])

    done = highway(*highway_arguments("your-model.md", "tagger.py:Tagger"), cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "PASSED: 2 gated layers" in done.stdout
    return folder, module


@pytest.mark.slow
def test_ragged_sentences_get_the_modules_own_tags_and_gates_over_http(manual):
    folder, module = manual
    with serving(folder / "models/names") as server:
        predictions = server.predict(SENTENCES, gates="positions").json()["predictions"]
    for sentence, prediction in zip(SENTENCES, predictions, strict=True):
        probabilities, gates = own_answer(module, sentence)
        assert prediction["labels"] == [TAGS[best] for best in probabilities.argmax(1)]
        np.testing.assert_allclose(prediction["probabilities"], probabilities, atol=1e-5)
        np.testing.assert_allclose(prediction["gate_positions"], gates, atol=1e-6)
    assert predictions[0]["tokens"] == SENTENCES[0].split()
    assert len(set(predictions[2]["labels"])) > 1


@pytest.mark.slow
def test_it_is_evaluated_on_its_padded_arrays(manual, tmp_path):
    folder, module = manual
    arrays = {
        "words": np.zeros((3, 12), int),
        "letters": np.zeros((3, 12, WORD_WIDTH), int),
        "lengths": np.array([len(sentence.split()) for sentence in SENTENCES]),
        "y": np.zeros((3, 12), int),
    }
    for index, sentence in enumerate(SENTENCES):
        row = as_in_training(sentence) | {"y": own_answer(module, sentence)[0].argmax(1)}
        for name in ("words", "letters", "y"):
            arrays[name][index, : len(row[name])] = row[name]
    arrays["y"][2, 4] = (arrays["y"][2, 4] + 1) % 3
    np.savez(tmp_path / "test.npz", **arrays)
    done = highway("evaluate", folder / "models/names", tmp_path / "test.npz", "--json")
    result = json.loads(done.stdout)
    assert (result["positions"], result["accuracy"]) == (15, pytest.approx(14 / 15))


@pytest.mark.slow
def test_a_fault_at_one_position_of_it_is_caught_and_located(manual, tmp_path):
    folder, module = manual
    assert verify(folder / "models/names", source=module, data=sentences()).faults() == []

    fault = torch.zeros(512, 3)
    fault[6, 2] = 0.001
    faulty = copy.deepcopy(module)
    faulty.out.register_forward_hook(lambda _, __, scores: scores + fault[: scores.size(1)])
    files = {name: folder / f"{name}.json" for name in ("words", "letters")}
    other = export(faulty, out=tmp_path / "m", data=sentences(), tokenizer=files, labels=TAGS)
    faults = verify(other.path, source=module, data=sentences()).faults()
    assert faults[0].startswith("the head is off by 0.001 at position 6, unit 2,")


class LetterTagger(nn.Module):
    """It runs on [rows, characters] too, as a classifier."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(len(LETTERS), WIDTH, padding_idx=0)
        self.highway = Highway()
        self.out = nn.Linear(WIDTH, len(TAGS))

    def forward(self, letters):
        return self.out(self.highway(self.embed(letters).sum(-2)))


@pytest.mark.slow
def test_a_tagger_of_letters_is_not_taken_for_a_classifier_of_them(tmp_path):
    letter_tokenizer().save(str(tmp_path / "letters.json"))
    options = {"out": tmp_path / "m", "tokenizer": tmp_path / "letters.json"}
    with pytest.raises(InputError, match=r"both as \[rows, characters\] and as .* an \.npz"):
        export(LetterTagger(), data=sentences(), **options)
    rows = np.stack([as_in_training(sentence)["letters"][:2] for sentence in sentences()])
    model = load(
        export(LetterTagger(), data=rows, variable="letters:1", max_length=9, **options).path
    )
    assert list(map(len, model.predict(SENTENCES[:2]).labels)) == [5, 1]


def test_a_token_that_would_get_no_label_is_refused(tagger):
    with pytest.raises(InputError, match=r"\[1\] has 1 token that the model takes for padding"):
        load(tagger).predict(["Anna", "Anna [PAD] Bob"])


class WithLengths(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, lengths):
        return self.model(ids)


@pytest.mark.slow
def test_unknown_words_with_the_pad_id_are_refused_until_lengths_tell_them(tmp_path):
    tokenizer = word_tokenizer()
    tokenizer.model.unk_token = "[PAD]"
    tokenizer.save(str(tmp_path / "words.json"))
    options = {"out": tmp_path / "m", "data": sentences(), "tokenizer": tmp_path / "words.json"}
    module = LoneWordTagger()
    with pytest.raises(InputError, match=r"would get no label; wrap .* --lengths lengths"):
        export(module, **options)
    model = load(export(WithLengths(module), lengths="lengths", **options).path)
    [served] = model.predict(["Zed lives in Rome"]).logits
    np.testing.assert_allclose(served, module(torch.tensor([0, 4, 6, 0])).detach(), atol=1e-5)


class Attending(LoneWordTagger):
    def __init__(self, hides):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 1, batch_first=True)
        self.hides = hides

    def forward(self, ids, mask):
        x = self.embed(ids)
        hidden = -1e4 * (mask == self.hides)
        context, _ = self.attention(x, x, x, key_padding_mask=hidden.to(x.dtype))
        return self.out(self.highway(x + context))


@pytest.mark.slow
def test_a_mask_that_a_tagger_reads_the_other_way_round_is_refused(tmp_path):
    word_tokenizer().save(str(tmp_path / "words.json"))
    options = {"data": sentences(), "tokenizer": tmp_path / "words.json", "max_length": 16}
    with pytest.raises(InputError, match="the other way round"):
        export(Attending(hides=True), out=tmp_path / "m", **options)
    assert export(Attending(hides=False), out=tmp_path / "m", **options).report.passed
