"""Small data, tokenizers and encoders for the tests of text. Nothing is downloaded."""

import csv
import random
import string

import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

TOPICS = {
    "billing": ["invoice", "refund", "charged", "счёт", "发票"],
    "login": ["password", "locked", "account", "пароль", "密码"],
    "<b>shipping</b>": ["parcel", "courier", "late", "посылка", "包裹"],
}
FILLERS = ["my", "the", "is", "Please", "help", "with", "café", "it's", "now", "!"]
SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"]
PAD = SPECIAL.index("[PAD]")
AWKWARD = [
    "👍🏽 👨‍👩‍👧 🇫🇷",
    "caf\u00e9 and cafe\u0301",
    "שלום עולם, مرحبا!",
    "हिन्दी 中文 ไทย",
    '<script>alert("x")</script> &amp; =1+1',
    "a\0b\x1b[31m\u202ec",
    "[PAD] late [SEP]",
    "İstanbul ǅ ß " + "x" * 50,
]


def tickets(count, seed=0):
    """Rows of (body, team), where one word tells the team."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        words = [
            draw.choice(TOPICS[team := draw.choice(list(TOPICS))]),
            *draw.sample(FILLERS, draw.randint(1, 8)),
        ]
        rows.append((" ".join(draw.sample(words, len(words))), team))
    return rows


def write_tickets(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("id", "body", "team"), *((n, *row) for n, row in enumerate(rows))]
        )
    return path


def word_pieces():
    """As BERT's is, but it pads with 1, and keeps letter case and accents."""
    words = [
        word for word in (*FILLERS, *(w for own in TOPICS.values() for w in own)) if word.isalpha()
    ]
    pieces = [
        *SPECIAL,
        *words,
        *string.ascii_lowercase,
        *(f"##{letter}" for letter in string.ascii_lowercase),
    ]
    tokenizer = Tokenizer(
        models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="[UNK]")
    )
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=False, lowercase=False, strip_accents=False
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def save_tiny_encoder(folder):
    """A BERT with random weights, as `save_pretrained` writes one."""
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=word_pieces(), pad_token="[PAD]", model_max_length=24
    )
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(tokenizer), max_position_embeddings=24, pad_token_id=PAD, **sizes
    )
    model = BertModel(config, add_pooling_layer=False)
    model.embeddings.word_embeddings.weight.data *= 10  # So that a word shows through its position.
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


LETTERS = ["<unk>", "{", "<pad>", "}", *string.ascii_letters, *"é!'"]
LETTER_PAD = LETTERS.index("<pad>")
WORDS = [
    "<pad>",
    "<unk>",
    "my",
    "the",
    "is",
    "please",
    "help",
    "with",
    "now",
    "!",
    "late",
    "refund",
]


def whole_words(words=WORDS):
    """It lowers the case, splits punctuation off, and pads with 0."""
    ids = {word: n for n, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def letters(width=None, markers=False):
    """It keeps the case, and pads with 2. With `width`, it pads and cuts a word to that."""
    ids = {letter: n for n, letter in enumerate(LETTERS)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    if markers:
        tokenizer.post_processor = processors.TemplateProcessing(
            "{ $A }", None, [("{", ids["{"]), ("}", ids["}"])]
        )
    if width:
        tokenizer.enable_padding(pad_id=LETTER_PAD, length=width)
        tokenizer.enable_truncation(width)
    return tokenizer
