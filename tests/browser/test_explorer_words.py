"""How the explorer shows a text's words and their gates, in headless Chromium."""

import pytest
from playwright.sync_api import expect
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tests.browser.conftest import answer, explore
from tests.support import texts
from tests.support.processes import serving

pytestmark = pytest.mark.slow

TEXTS = [
    "Who lives in Ġgantija?",
    "My PARCEL's late,  and the café is ##closed ▁ now",
    "İstanbul, Straße and cafe\u0301 👍🏽 late",
    "a [SEP] is typed,\nwith 发票 and счёт",
]
TYPED_WORDS = """async ([text, tokens]) => {
    const { typedWords } = await import("./static/typed_words.js");
    return typedWords(text, tokens);
}"""


def trained(tokenizer, trainer):
    tokenizer.train_from_iterator([text for text, _ in texts.tickets(100)], trainer)
    return tokenizer


def uncased_word_pieces():
    tokenizer = texts.word_pieces()
    tokenizer.normalizer = normalizers.BertNormalizer()
    return tokenizer


def byte_level_bpe():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet)
    return trained(tokenizer, trainer)


def sentence_pieces():
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256)]
    return trained(tokenizer, trainers.BpeTrainer(special_tokens=fallbacks))


@pytest.mark.parametrize(
    "make",
    [texts.word_pieces, uncased_word_pieces, byte_level_bpe, sentence_pieces, texts.whole_words],
)
def test_each_token_is_shown_on_the_characters_that_its_tokenizer_gives_it(make, page, server):
    tokenizer = make()
    page.goto(server.url)
    for text in TEXTS:
        encoded = tokenizer.encode(text)
        tokens = list(map(tokenizer.id_to_token, encoded.ids))
        words = page.evaluate(TYPED_WORDS, [text, tokens])
        assert "".join(word["text"] for word in words if word["isTyped"]) == text
        by_position = [word for word in words for _ in word["positions"]]
        assert [n for word in words for n in word["positions"]] == list(range(len(tokens)))
        for word, (start, end) in zip(by_position, encoded.offsets, strict=True):
            assert text[start:end].strip(" \n▁") in word["text"], (text, tokens)


def test_a_text_that_was_cut_at_its_start_has_its_last_words_marked(page, server):
    page.goto(server.url)
    words = page.evaluate(TYPED_WORDS, ["the cat and the dog", ["[CLS]", "the", "dog", "[SEP]"]])
    marked = [word["text"] for word in words if word["positions"]]
    unmarked = [word["text"] for word in words if not word["positions"]]
    assert (marked, unmarked) == (["[CLS]", "the", "dog", "[SEP]"], ["the cat and ", " "])


@pytest.mark.parametrize(
    ("model", "shown"), [("words", TEXTS[0]), ("pieces", f"[CLS]{TEXTS[0]}[SEP]")]
)
def test_a_text_is_shown_as_it_was_typed(model, shown, page, server):
    explore(page, server, model)
    page.locator("#editor textarea").fill(TEXTS[0])
    expect(page.locator(".sentence").first).to_have_text(shown)
    expect(page.locator(".sentence").first.locator(".token", has_text="Ġgantija")).to_be_visible()


def test_a_taggers_words_are_shown_as_they_were_typed(page, tagger):
    with serving(tagger) as server:
        explore(page, server, "tagger")
        page.locator("#editor textarea").fill(TEXTS[0])
        expect(page.locator("#tags .word")).to_have_text(["Who", "lives", "in", "Ġgantija", "?"])
        expect(page.locator("#tags .tag")).to_have_text(
            answer(server, "tagger", TEXTS[0])["labels"]
        )


def test_a_words_gate_is_read_by_touch_and_by_keyboard(browser, server):
    with browser.new_context(viewport={"width": 390, "height": 844}, has_touch=True) as context:
        page = context.new_page()
        explore(page, server, "words")
        page.locator("#editor textarea").fill(TEXTS[0])
        expected = answer(server, "words", TEXTS[0], gates="positions")

        def expect_readouts(position):
            word = expected["tokens"][position]
            readouts = [f"{word} T {gates[position]:.3f}" for gates in expected["gate_positions"]]
            expect(page.locator("#sentences output")).to_have_text(readouts)

        page.locator(".token", has_text="lives").last.tap()
        expect_readouts(1)
        page.locator("#sentences").focus()
        for key, position in (("ArrowRight", 2), ("End", 4), ("ArrowLeft", 3), ("Home", 0)):
            page.keyboard.press(key)
            expect_readouts(position)
