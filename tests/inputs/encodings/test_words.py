"""A word's characters are those that were typed, whatever the words' tokenizer makes of it."""

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from highwaynet.inputs import InputError
from highwaynet.inputs.encodings.text import TextEncoding
from highwaynet.inputs.encodings.words import WordInput
from tests.support.texts import whole_words

SPACES = pre_tokenizers.WhitespaceSplit()
BERT = pre_tokenizers.BertPreTokenizer()
DIGITS = normalizers.Replace(Regex(r"\d+"), "0")


def byte_letters():
    """It knows every character, as its bytes."""
    ids = {letter: n for n, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(ids, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def spelled_words(text, normalizer, pre_tokenizer):
    words = whole_words()
    words.normalizer = normalizer
    words.pre_tokenizer = pre_tokenizer
    letters = byte_letters()
    inputs = (
        WordInput(parameter="words", tokenizer_json=words.to_str()),
        WordInput(parameter="letters", spells=True, max_length=30, tokenizer_json=letters.to_str()),
    )
    [ids] = TextEncoding(tokenizer="words", word_inputs=inputs).encode_instances([text]).rows
    return [letters.decode(word[word >= 0].tolist()) for _, word in ids]


@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer", "text", "expected"),
    [
        (normalizers.Lowercase(), SPACES, " İs  LATE,\nZoë ", ["İs", "LATE,", "Zoë"]),
        (normalizers.BertNormalizer(), BERT, "Cafe\u0301, 中文", ["Cafe\u0301", ",", "中", "文"]),
        (
            normalizers.NFC(),
            SPACES,
            "\u1112\u1161\u11ab e\u0301",
            ["\u1112\u1161\u11ab", "e\u0301"],
        ),
        (DIGITS, SPACES, "in 1999 12b a12", ["in", "1999", "12b", "a12"]),
        (normalizers.Replace("n't", " n't"), SPACES, "I don't", ["I", "do", "n't"]),
        (normalizers.Replace(Regex(r"\W"), " "), SPACES, "(late),now!", ["late", "now"]),
        (normalizers.Replace("<br />", " "), SPACES, "late<br />now", ["late", "now"]),
        (None, pre_tokenizers.Metaspace(), "my Refund", ["my", "Refund"]),
        (None, pre_tokenizers.Split("|", "removed"), "New York|is", ["New York", "is"]),
    ],
)
def test_each_word_is_spelled_as_it_was_typed(normalizer, pre_tokenizer, text, expected):
    assert spelled_words(text, normalizer, pre_tokenizer) == expected


@pytest.mark.parametrize(
    ("normalizer", "text"),
    [(normalizers.NFKC(), "late…"), (normalizers.Replace("can't", "can not"), "I can't")],
)
def test_words_that_were_never_typed_are_refused(normalizer, text):
    with pytest.raises(InputError, match=r'instances\[0\] has ".*"words" rewrites as other words'):
        spelled_words(text, normalizer, BERT)
