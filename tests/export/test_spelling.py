"""`--tokenizer NAME:FILE`: a string must get the answer that its words and their letters get."""

import csv
import hashlib
import inspect
import os
import shutil
import string
import sys

import numpy as np
import pytest
import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import nn

from highwaynet.bundle import CheckError, load
from highwaynet.bundle.format.checksums import dump_with_checksum
from highwaynet.bundle.format.store import read_bundle
from highwaynet.core.encoding import Instances
from highwaynet.export import VerificationError, export, verify
from highwaynet.inputs import InputError
from highwaynet.inputs.encodings import words as serving_code
from tests.support import texts, zoo
from tests.support.clients import refusal
from tests.support.processes import highway, serving
from tests.support.sequence_zoo import save_with_old_exporter
from tests.support.spelling import (
    LettersAlone,
    WordsAndLetters,
    arrays_of,
    logits_of,
    padded_rows,
    saved,
    spell,
    split_words,
)
from tests.support.texts import LETTER_PAD, WORDS, letters, whole_words
from tests.support.tools import ROOT

TEXTS = [body for body, _ in texts.tickets(12)]
SERVED = ["My Refund is LATE, Zoë!", "I", "please help with internationalization now"]
MARKED = {"width": 12, "markers": True}
slow = pytest.mark.slow


def exported(source, folder, data=TEXTS, *, words=None, spelled=None, **options):
    files = saved(folder, words=words or whole_words(), letters=spelled or letters(**MARKED))
    return export(source, out=folder / "m", data=data, tokenizer=files, **options).path


def check_answers(bundle, module, prepare, served=SERVED):
    """Sends the texts together. `prepare` gives the module's arrays for one of them."""
    answer = load(bundle).predict(served, gates="positions")
    for row, text in enumerate(served):
        np.testing.assert_allclose(answer.logits[row], logits_of(module, prepare(text)), atol=1e-5)
        assert len(answer.gate_positions[row][0]) == len(answer.tokens[row])
    return answer


def marked(text):
    return arrays_of(text, **MARKED)


@pytest.fixture(scope="module")
def module():
    return zoo.seeded(WordsAndLetters)


@pytest.fixture(scope="module")
def bundle(module, tmp_path_factory):
    return exported(module, tmp_path_factory.mktemp("spelling"), examples=12, max_length=20)


def as_file(module, folder, variable=(1, 2), width=12):
    arrays = padded_rows(TEXTS, 14, width=width)
    axes = {"words": [1], "letters": variable}
    if isinstance(module, LettersAlone):
        del arrays["words"]
    return save_with_old_exporter(module, arrays, folder / "m.onnx", axes)


def test_a_text_fills_the_words_and_their_letters(bundle, module):
    answer = check_answers(bundle, module, marked)
    assert answer.tokens == [
        ["My", "Refund", "is", "LATE", "\ufffd", "Zo\ufffd", "!"],
        ["I"],
        ["please", "help", "with", "internatio", "now"],
    ]
    assert answer.warnings == (
        'instances[2] has the word "internationalization", whose characters were cut short',
    )


def test_ids_get_the_answer_and_the_tokens_of_their_text(bundle):
    model = load(bundle)
    ids = {name: array.tolist() for name, array in marked("My parcel is late").items()}
    answer = model.predict([ids, "My parcel is late"], gates="positions")
    np.testing.assert_allclose(answer.logits[0], answer.logits[1], atol=1e-6)
    assert answer.tokens == [["My", "parcel", "is", "late"]] * 2


def test_a_known_word_is_shown_where_the_letters_spell_another(bundle):
    ids = {"words": [WORDS.index("late")] * 2, "letters": spell(["now", ""], 12).tolist()}
    assert load(bundle).predict([ids], gates="positions").tokens == [["late", "late"]]


def test_a_long_text_is_cut_in_words(bundle, module):
    answer = load(bundle).predict(["Late refund " * 15])
    assert "cut to its first 20 tokens" in answer.warnings[0]
    expected = logits_of(module, marked("Late refund " * 10))
    np.testing.assert_allclose(answer.logits[0], expected, atol=1e-5)


def test_examples_keep_the_words_that_the_vocabulary_lacks(bundle):
    examples = [example.instance for example in read_bundle(bundle).manifest.examples]
    plain = [text for text in TEXTS if text.isascii() and "'" not in text]
    assert any(set(text.lower().split()) - set(WORDS) for text in plain)
    assert set(plain) <= set(examples)


@pytest.mark.parametrize("data", ["texts", pytest.param("ids", marks=slow)])
def test_the_bundle_verifies_against_its_source(bundle, module, data):
    rows = TEXTS if data == "texts" else padded_rows(TEXTS, 14, **MARKED)
    report = verify(bundle, source=module, data=rows)
    assert report.passed and report.answers


class OtherNames(WordsAndLetters):
    def forward(self, w, c):
        return super().forward(w, c)


@slow
def test_the_bundle_verifies_alone_and_with_its_files_and_not_with_another_source(
    bundle, module, tmp_path
):
    assert verify(bundle, data=TEXTS).passed
    with pytest.raises(InputError, match='ids in "words", "letters", and its source takes "w"'):
        verify(bundle, source=OtherNames(), data=TEXTS)
    files = saved(tmp_path, words=whole_words(), letters=letters(**MARKED))
    assert verify(bundle, source=module, data=TEXTS, tokenizer=files).passed
    assert not verify(bundle, source=zoo.seeded(WordsAndLetters, 1), data=TEXTS).passed


@pytest.mark.parametrize("name", ["tokenizer-1.json", "tokenizer-2.json"])
def test_each_file_has_a_hash_and_a_probe(bundle, name, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    manifest = read_bundle(copy).manifest
    tokenizer = Tokenizer.from_file(str(copy / name))
    tokenizer.normalizer = normalizers.Replace("s", "!")
    (copy / name).write_text(tokenizer.to_str())
    with pytest.raises(InputError, match=f"{name} has been edited"):
        load(copy)
    # As if another release of the library read the same file in another way.
    manifest.files[name] = hashlib.sha256((copy / name).read_bytes()).hexdigest()
    (copy / "manifest.json").write_text(dump_with_checksum(manifest, 3))
    with pytest.raises(CheckError, match="the tokenizer failed its probe"):
        load(copy)


@slow
def test_the_last_check_catches_words_that_are_served_in_the_wrong_case(
    module, tmp_path, monkeypatch
):
    typed = serving_code._typed_words
    monkeypatch.setattr(serving_code, "_typed_words", lambda *own: map(str.lower, typed(*own)))
    with pytest.raises(VerificationError, match="the source's own logits"):
        exported(module, tmp_path)


class LettersFirst(WordsAndLetters):
    def forward(self, letters, mask, words):
        return self.pooled(self.embedded(words, letters), mask)


class WithLengths(WordsAndLetters):
    def forward(self, words, lengths, letters):
        real = torch.arange(words.size(1)) < lengths[:, None]
        return self.pooled(self.embedded(words, letters), real)


class WithLetterMask(WordsAndLetters):
    """No padding changes its answer."""

    def forward(self, words, letters=None, mask=None, letter_mask=None):
        x = (self.letters(letters)[..., :3] + 1) * letter_mask[..., None]
        return self.pooled(self.highway(torch.cat([self.words(words), x.sum(2)], 2)), mask)


class SideBySide(WordsAndLetters):
    """It would run with more words in one input than in the other."""

    def forward(self, words, letters):
        x = self.highway(self.spelled(letters).repeat(1, 1, 2))
        of_words = self.pooled(self.words(words).repeat(1, 1, 2), words != 0)
        return self.pooled(x, (letters != LETTER_PAD).any(2)) + of_words


class LastOfAnLstm(WordsAndLetters):
    """It picks along the characters, which moves none of the words."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True)

    def spelled(self, letters):
        outputs, _ = self.lstm(self.letters(letters.flatten(0, 1)))
        return outputs[:, -1].reshape(*letters.shape[:2], -1)


def with_markers(module, arrays):
    """Adds the masks and the lengths that a module takes. The arrays have any number of rows."""
    real = arrays["letters"] != LETTER_PAD
    every = arrays | {"mask": real.any(-1), "lengths": real.any(-1).sum(-1), "letter_mask": real}
    return {name: every[name] for name in inspect.signature(module.forward).parameters}


@slow
@pytest.mark.parametrize(
    "kind", [LettersFirst, WithLengths, WithLetterMask, SideBySide, LastOfAnLstm]
)
@pytest.mark.parametrize("data", ["texts", "ids"])
def test_other_inputs_are_filled_in_any_order(kind, data, tmp_path):
    module = zoo.seeded(kind)
    options = {}
    rows = TEXTS
    if data == "ids":
        # As many words as characters, so that no axis is known by its size.
        rows = with_markers(module, padded_rows(TEXTS, 12, **MARKED))
        options = {"variable": "words:1"}
    path = exported(module, tmp_path, rows, **options)
    check_answers(path, module, lambda text: with_markers(module, marked(text)))


class Renamed(LettersAlone):
    def forward(self, characters):
        return super().forward(characters)


@pytest.mark.parametrize("source", ["module", pytest.param("file", marks=slow)])
def test_letters_alone_are_split_at_spaces(source, tmp_path):
    module = zoo.seeded(LettersAlone)
    [file] = saved(tmp_path, letters=letters(**MARKED)).values()
    given = module if source == "module" else as_file(module, tmp_path)
    path = export(given, out=tmp_path / "m", data=TEXTS, tokenizer=file).path
    served = [*SERVED, " it's\tlate!\n"]
    answer = check_answers(
        path, module, lambda text: {"letters": spell(text.split(), **MARKED)}, served
    )
    assert answer.tokens[3] == ["it's", "late!"]
    if source == "file":
        assert verify(path, source=zoo.seeded(Renamed), data=TEXTS, variable="characters:1").passed


class Folding(LettersAlone):
    """It would take a whole text for one word."""

    def forward(self, letters):
        return super().forward(letters.reshape(len(letters), -1, letters.size(-1)))


class CharactersInOneRun(LettersAlone):
    def forward(self, letters):
        x = self.highway(self.letters(letters)[..., :3].repeat(1, 1, 2))
        return self.pooled(x, letters != LETTER_PAD)


def test_a_model_that_takes_its_characters_in_both_ways_is_refused(tmp_path):
    files = saved(tmp_path, letters=letters(12))
    with pytest.raises(InputError, match=r"both as \[rows, characters\] and.*--variable letters:2"):
        export(zoo.seeded(Folding), out=tmp_path / "m", data=TEXTS, tokenizer=files)


@slow
@pytest.mark.parametrize("way", ["flag", "ids"])
def test_either_way_round_settles_it(way, tmp_path):
    module = zoo.seeded(Folding)
    files = saved(tmp_path, letters=letters())
    options = {"data": TEXTS, "variable": "letters:2"}
    width = None
    if way == "ids":
        width = 24
        options = {"data": padded_rows(TEXTS, 14, width=24)["letters"], "variable": "letters:1"}
    path = export(module, out=tmp_path / "m", tokenizer=files, **options).path
    check_answers(path, module, lambda text: {"letters": spell(text.split(), width)})


@slow
def test_a_text_is_still_one_run_of_characters_for_a_model_that_takes_it_so(tmp_path):
    module = zoo.seeded(CharactersInOneRun)
    [file] = saved(tmp_path, letters=letters()).values()
    path = export(module, out=tmp_path / "m", data=TEXTS, tokenizer=file).path
    check_answers(path, module, lambda text: {"letters": spell([text], len(text))[0]})


@pytest.fixture(scope="module")
def ragged_bundle(module, tmp_path_factory):
    """Its words are padded to the longest of their text."""
    folder = tmp_path_factory.mktemp("ragged")
    file = as_file(module, folder)
    return exported(file, folder, spelled=letters(), variable="letters:2", max_length=12)


def test_a_word_is_padded_to_the_longest_of_its_own_text(ragged_bundle, module):
    answer = check_answers(ragged_bundle, module, arrays_of)
    assert answer.tokens[2][3] == "internationalization"
    with pytest.raises(InputError, match=r'instances\[1\] has the word "xxx.*up to 100 characters'):
        load(ragged_bundle).predict(["x" * 100, "x" * 101])


@slow
def test_the_flags_count_words_and_not_characters(module, tmp_path):
    path = exported(module, tmp_path, spelled=letters(), variable="letters:2", max_length=2)
    check_answers(path, module, arrays_of, ["My internationalization"])


def test_a_requests_memory_is_known_before_it_is_encoded(ragged_bundle):
    signature = read_bundle(ragged_bundle).signature
    data = Instances(["a " * 11 + "b" * 100] * 50)
    rows = signature.encode(data).arrays.values()
    used = sum(row.nbytes for array in rows for row in array)
    assert used <= signature.max_encoded_bytes(data) <= 2 * used


@pytest.mark.parametrize("variable", [(), pytest.param("words:1", marks=slow)])
def test_something_must_tell_how_words_were_padded(module, variable, tmp_path):
    with pytest.raises(InputError, match=r"enable_padding\(length=20, pad_id=2\).*letters:2"):
        exported(as_file(module, tmp_path), tmp_path, spelled=letters(), variable=variable)


@slow
def test_nothing_need_tell_it_if_padding_changes_no_answer(tmp_path):
    module = zoo.seeded(WithLetterMask)
    path = exported(module, tmp_path, spelled=letters())
    check_answers(path, module, lambda text: with_markers(module, arrays_of(text)))


@slow
def test_an_onnx_file_that_fixes_the_characters_tells_their_length(module, tmp_path):
    path = exported(as_file(module, tmp_path, variable=[1]), tmp_path, spelled=letters())
    check_answers(path, module, lambda text: arrays_of(text, width=12), SERVED[:2])
    with pytest.raises(InputError, match=r'"internationalization".*enable_truncation\(12\)'):
        load(path).predict(SERVED)


class Positional(WordsAndLetters):
    def forward(self, words, letters):
        weights = torch.arange(1, 5)[:, None]
        return self.head((self.embedded(words, letters) * weights).mean(1))


@slow
@pytest.mark.parametrize("data", ["texts", "ids"])
def test_texts_and_words_are_padded_and_cut_at_their_own_sides(data, tmp_path):
    module = zoo.seeded(Positional)
    words = whole_words()
    words.enable_truncation(4, direction="left")
    spelled = letters()
    spelled.enable_truncation(12)

    def prepare(text):
        last = " ".join(split_words(text)[-4:])
        rows = padded_rows([last], 4, width=12, pads_start=True)
        padding = 4 - len(split_words(last))
        return {name: np.roll(own[0], padding, 0) for name, own in rows.items()}

    rows = TEXTS
    if data == "texts":
        words.enable_padding(length=4, direction="left")
        spelled.enable_padding(length=12, pad_id=LETTER_PAD, direction="left")
    else:
        prepared = list(map(prepare, TEXTS))
        rows = {name: np.stack([row[name] for row in prepared]) for name in ("words", "letters")}
    check_answers(exported(module, tmp_path, rows, words=words, spelled=spelled), module, prepare)


def lacking_pad_token():
    ids = {"_" if letter == "<pad>" else letter: n for n, letter in enumerate(texts.LETTERS)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    return tokenizer


def changed(tokenizer, **parts):
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def padding(tokenizer, **settings):
    tokenizer.enable_padding(**settings)
    return tokenizer


class WithWordLengths(WordsAndLetters):
    def forward(self, words, letters, char_lengths):
        return super().forward(words, letters)


START = processors.TemplateProcessing("! $A", None, [("!", WORDS.index("!"))])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"words": texts.word_pieces()}, '"words", is a WordPiece, which splits words into pieces'),
        ({"words": changed(whole_words(), post_processor=START)}, '"words", adds special tokens'),
        ({"spelled": changed(letters(12), pre_tokenizer=None)}, "does not split a word into its"),
        ({"spelled": lacking_pad_token()}, "as in --pad-id letters:0"),
        ({"spelled": padding(letters(), pad_id=0)}, "padding_idx is 2.*--pad-id letters:N"),
        ({"spelled": padding(letters(), pad_to_multiple_of=8)}, "pads to a multiple of 8"),
        ({"spelled": padding(letters(), length=6)}, r"up to 6 characters.*enable_truncation\(6\)"),
        ({"spelled": letters(2, markers=True)}, "no room beside its markers"),
        ({"data": padded_rows(TEXTS, 14, width=12)}, "starts each word with the id 1, and the"),
        ({"source": WithWordLengths}, '"char_lengths" cannot be made from a text.*word\'s length'),
    ],
)
def test_tokenizers_that_cannot_fill_the_inputs_are_refused(options, message, tmp_path):
    options = dict(options)
    source = zoo.seeded(options.pop("source", WordsAndLetters))
    with pytest.raises(InputError, match=message):
        exported(source, tmp_path, **options)


def test_markers_in_the_data_must_be_in_the_tokenizer(module, tmp_path):
    data = padded_rows([*TEXTS, " ".join(string.ascii_lowercase[:12])], 14, **MARKED)
    with pytest.raises(InputError, match=r'"letters" starts with the id 1.*post_processor'):
        exported(module, tmp_path, data, spelled=letters(12))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["words.json"], '"letters" cannot be made from a text.*--tokenizer letters:FILE'),
        (["letters:letters.json"], 'no file for "words"'),
        (["words.json", "chars:letters.json"], 'names "chars"; the model\'s inputs are "words"'),
        (["words.json", "letters.json"], "gives the first input two files"),
        (["words.json", "words:letters.json"], 'gives "words" two files'),
        (["words.json", "letters:lost.json"], "the tokenizer lost.json cannot be read"),
    ],
)
def test_files_that_do_not_match_the_inputs_are_refused(
    module, given, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, words=whole_words(), letters=letters(12))
    with pytest.raises(InputError, match=message):
        export(module, out="m", data=TEXTS, tokenizer=given)


@slow
def test_one_inputs_pad_id_leaves_the_other_its_own(tmp_path):
    module = zoo.seeded(WordsAndLetters)
    module.words.padding_idx = None
    module.letters.padding_idx = None
    path = exported(
        module, tmp_path, spelled=lacking_pad_token(), pad_id="letters:2", variable="letters:2"
    )
    assert [each.pad_id for each in read_bundle(path).manifest.inputs] == [0, LETTER_PAD]
    check_answers(path, module, arrays_of)


def unknown_is_padding():
    return changed(whole_words(), model=models.WordLevel(whole_words().get_vocab(), "<pad>"))


def with_unknown_as_0(text):
    arrays = marked(text)
    return arrays | {"words": np.where(arrays["words"] == 1, 0, arrays["words"])}


@slow
@pytest.mark.parametrize("kind", [WordsAndLetters, WithLengths])
def test_an_unknown_word_whose_id_is_the_pad_id_is_known_by_its_letters(kind, tmp_path):
    module = zoo.seeded(kind)
    known = ["my refund is late", "help", "please help now", "the refund"]
    path = exported(module, tmp_path, known, words=unknown_is_padding())
    served = ["my parcel is lost", "parcel"]
    answer = check_answers(
        path, module, lambda text: with_markers(module, with_unknown_as_0(text)), served
    )
    assert answer.tokens == [["my", "parcel", "is", "lost"], ["parcel"]]


def dropping_unknown_letters():
    ids = {letter: n for n, letter in enumerate(texts.LETTERS)}
    return padding(Tokenizer(models.BPE(ids, [])), length=12, pad_id=LETTER_PAD)


@slow
def test_a_word_with_no_letters_never_shifts_the_gates(tmp_path):
    spelled = dropping_unknown_letters()
    plain = ["my refund is late", "help", "please help now", "the refund"]
    beside_words = load(exported(zoo.seeded(SideBySide), tmp_path, plain, spelled=spelled))
    with pytest.raises(InputError, match=r'"<unk>", which is padding in "letters" alone'):
        beside_words.predict(["my 发票 is late"])

    module = zoo.seeded(WithLengths)
    path = exported(module, tmp_path, plain, spelled=spelled, promote=True)
    own = {"words": np.array([2, 1]), "lengths": np.array(2), "letters": spell(["my", ""], 12)}
    assert check_answers(path, module, lambda _: own, ["my 发票"]).tokens == [["my", "<unk>"]]

    module = zoo.seeded(LettersAlone)
    files = saved(tmp_path, letters=spelled)
    path = export(module, out=tmp_path / "alone", data=TEXTS, tokenizer=files).path
    own = {"letters": spell(["my", "", "is", "late"], 12)}
    answer = check_answers(path, module, lambda _: own, ["my 发票 is late"])
    assert answer.tokens == [["my", "is", "late"]]
    with pytest.raises(InputError, match="is all padding"):
        load(path).predict(["发票"])


class WithCasedWords(WordsAndLetters):
    def __init__(self):
        super().__init__()
        self.cased = nn.Embedding(len(WORDS), 3, padding_idx=0)

    def forward(self, words, cased):
        x = torch.cat([self.words(words), self.cased(cased)], 2)
        return self.pooled(self.highway(x), words != 0)


@slow
def test_a_second_input_of_words_gets_each_word_alone(tmp_path):
    module = zoo.seeded(WithCasedWords)
    cased = changed(whole_words(), normalizer=None, pre_tokenizer=None)
    files = saved(tmp_path, words=whole_words(), cased=cased)
    path = export(module, out=tmp_path / "m", data=TEXTS, tokenizer=files).path
    own = {"words": np.array([2, 11, 9]), "cased": np.array([1, 11, 9])}
    check_answers(path, module, lambda _: own, ["My refund!"])


@slow
def test_another_tokenizer_for_either_input_is_staged(bundle, module, tmp_path):
    shutil.copytree(bundle, tmp_path / "m" / "1")
    rows = padded_rows(TEXTS, 14, **MARKED) | {"y": np.arange(12) % 3}
    options = {"data": rows, "variable": "words:1", "max_length": 20}

    def staged(**tokenizers):
        path = exported(module, tmp_path, **options, **tokenizers)
        return "".join(read_bundle(path).manifest.staged)

    assert staged() == ""
    lowered = changed(letters(**MARKED), normalizer=normalizers.Lowercase())
    assert "the tokenizer is another" in staged(spelled=lowered)
    assert "the tokenizer is another" in staged(words=changed(whole_words(), normalizer=None))


@slow
def test_from_the_command_line_to_a_server_and_back_from_its_log(module, tmp_path):
    (tmp_path / "net.py").write_text("from tests.support.spelling import WordsAndLetters\n")
    torch.save(module.state_dict(), tmp_path / "w.pt")
    texts.write_tickets(tmp_path / "t.csv", texts.tickets(12))
    saved(tmp_path, words=whole_words(), letters=letters(**MARKED))
    flags = "--weights w.pt --data t.csv --out m"
    flags += " --tokenizer letters:letters.json --tokenizer words:words.json"
    paths = os.pathsep.join([str(ROOT), *sys.path])
    done = highway(
        "export", "net.py:WordsAndLetters", *flags.split(), cwd=tmp_path, env={"PYTHONPATH": paths}
    )
    assert done.returncode == 0, done.stderr

    log = tmp_path / "log.jsonl"
    with serving(tmp_path / "m", prediction_log=log) as server:
        predictions = server.predict(SERVED, gates="positions").json()["predictions"]
        tensor = {"name": "body", "datatype": "BYTES", "shape": [3], "data": SERVED}
        body = {"inputs": [tensor], "outputs": [{"name": "probabilities"}]}
        [by_v2] = server.post("/v2/models/m/infer", json=body).json()["outputs"]
        assert "has only spaces" in refusal(server.predict([" "]), 400)
        checked = highway("load", server.url, "--check", tmp_path / "m", "--duration", 0.1)
        assert "every answer was right" in checked.stdout, checked.stderr
    expected = [logits_of(module, marked(text)).softmax(0) for text in SERVED]
    np.testing.assert_allclose([each["probabilities"] for each in predictions], expected, atol=1e-5)
    np.testing.assert_allclose(np.reshape(by_v2["data"], (3, 3)), expected, atol=1e-5)
    assert predictions[0]["tokens"][:2] == ["My", "Refund"]

    replayed = highway("predict", tmp_path / "m", log)
    rows = list(csv.DictReader(replayed.stdout.splitlines()))
    confidences = [float(row["confidence"]) for row in rows[:3]]
    np.testing.assert_allclose(confidences, np.max(expected, 1), atol=1e-4)
