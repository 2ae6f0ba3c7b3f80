"""A bare vocabulary is refused with lines that convert it, and the manual's lines do so too."""

import json
import re
import runpy
import textwrap
from pathlib import Path

import numpy as np
import pytest
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.export.options import InputOptions
from highwaynet.inputs import InputError
from tests.support import texts, zoo
from tests.support.spelling import WordsAndLetters, arrays_of, logits_of, spell
from tests.support.texts import LETTERS, WORDS
from tests.support.tools import EXAMPLES

TEXTS = [body for body, _ in texts.tickets(12)]
NUMBERED = {word: n for n, word in enumerate(WORDS)}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal_of(tokenizer):
    with pytest.raises(InputError) as raised:
        export(WordsAndLetters(), out="m", data=TEXTS, tokenizer=tokenizer)
    return str(raised.value)


def converted(tokenizer, *edits):
    """Runs the refusal's lines, with each `(old, new)` edit. Returns the file that it names."""
    advice, _, lines = refusal_of(tokenizer).partition("\n\n")
    for old, new in edits:
        assert old in lines
        lines = lines.replace(old, new)
    exec(textwrap.dedent(lines), {})
    return re.search(r"--tokenizer (.*) in its place", advice)[1]


def ids_of(file, text):
    return Tokenizer.from_file(file).encode(text).ids


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vocab.txt", "\n".join(WORDS)),
        ("vocab.txt", "\ufeff" + "\r\n".join(WORDS) + "\r\n"),
        ('it\'s "my" {0}\\n.txt', "\n".join(WORDS)),
        ("vocab.txt", " \n".join(WORDS)),
        ("dict.txt", "".join(f"{word} {100 - n}\n" for n, word in enumerate(WORDS))),
        ("vocab.json", json.dumps(dict(sorted(NUMBERED.items())))),
        ("vocab.json", json.dumps(WORDS)),
    ],
)
def test_the_lines_convert_a_vocabulary_of_words(name, content):
    Path(name).write_bytes(content.encode())
    assert ids_of(converted(name), "my Refund is late!") == [2, 1, 4, 1]


def test_casing_and_splitting_are_the_users_choice():
    Path("vocab.txt").write_text("\n".join(WORDS))
    edits = [("None  # or ", ""), ("WhitespaceSplit()  # Whitespace()", "Whitespace()  #")]
    assert ids_of(converted("vocab.txt", *edits), "my Refund is late!") == [2, 11, 4, 10, 9]


@pytest.mark.parametrize("name", ["vocab.txt", "vocab.json"])
def test_a_folder_or_a_named_input_gets_the_same_lines(name):
    file = Path("saved", name)
    file.parent.mkdir()
    file.write_text(json.dumps(NUMBERED) if name == "vocab.json" else "\n".join(WORDS))
    assert "only a vocabulary of words" in refusal_of(file)
    assert refusal_of("saved") == refusal_of(f"words:{file}") == refusal_of(file)


def test_berts_vocabulary_is_not_taken_for_words():
    pieces = texts.word_pieces()
    pieces.model.save(".")
    message = refusal_of("vocab.txt")
    assert "save_pretrained" in message and "WordLevel" not in message
    text = "Please, refunds!"
    assert ids_of(converted("vocab.txt"), text) == pieces.encode(text).ids


def test_gpt2s_vocabulary_is_not_taken_for_words():
    pairs = ByteLevelBPETokenizer()
    pairs.train_from_iterator(TEXTS, vocab_size=300, show_progress=False)
    pairs.save_model(".")
    text = "Please, refunds with the café!"
    assert ids_of(converted("."), text) == pairs.encode(text).ids
    Path("merges.txt").unlink()
    assert "with its merges.txt beside it" in refusal_of("vocab.json")


def test_other_pieces_of_words_are_not_taken_for_words():
    Path("vocab.txt").write_text("<unk>\nrefund\n##s\n##ed\n")
    assert ids_of(converted("vocab.txt"), "refunds") == [1, 2]
    Path("vocab.txt").write_text("<unk>\t0\n\u2581refund\t-1.5\ns\t-2\n", encoding="utf-8")
    assert "does not say how a word is split" in refusal_of("vocab.txt")


def test_a_space_may_be_one_of_the_characters():
    Path("vocab.txt").write_text("a\n \nb\n[UNK]\n")
    assert ids_of(converted("vocab.txt"), "ab Aa") == [0, 2, 1, 3, 0]


def check_export(files, text, own, **options):
    module = zoo.seeded(WordsAndLetters)
    path = export(module, out="m", data=TEXTS, tokenizer=files, **options).path
    np.testing.assert_allclose(
        load(path).predict(text).logits[0], logits_of(module, own), atol=1e-5
    )


@pytest.mark.slow
def test_the_messages_files_export():
    Path("words.txt").write_text("\n".join(WORDS))
    Path("letters.txt").write_text("\n".join(LETTERS), encoding="utf-8")
    files = {"words": converted("words.txt"), "letters": converted("letters.txt")}
    own = {"words": np.array([2, 1, 1]), "letters": spell(["my", "Refund", "café!"])}
    check_export(files, "my Refund café!", own, variable="letters:2")


@pytest.mark.slow
def test_the_manuals_files_export():
    Path("vocab.txt").write_text("\n".join(WORDS))
    Path("vocab.json").write_text(json.dumps({letter: n for n, letter in enumerate(LETTERS)}))
    runpy.run_path(EXAMPLES / "convert_vocabularies.py")
    text = "My Refund, internationalization!"
    own = arrays_of(text, width=16, markers=True)
    check_export(["words:words.json", "letters:letters.json"], text, own)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("run:1/t.json", {"": "run:1/t.json"}),
        ("run:1", {"": "run:1"}),
        (Path("words:t.json"), {"": "words:t.json"}),
        ("words:run:1/t.json", {"words": "run:1/t.json"}),
        (["in:0:t.json", "t.json"], {"in:0": "t.json", "": "t.json"}),
        ({"a:b": "t.json"}, {"a:b": "t.json"}),
        ("/no:such/t.json", {"": "/no:such/t.json"}),
        (None, {}),
    ],
)
def test_a_colon_may_be_in_a_path_or_in_an_inputs_name(given, expected):
    Path("run:1").mkdir()
    Path("run:1/t.json").touch()
    Path("t.json").touch()
    files = InputOptions(tokenizer=given).tokenizer_files()
    assert files == {name: Path(file) for name, file in expected.items()}
