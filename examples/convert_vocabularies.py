"""Makes words.json from a vocab.txt of words, and letters.json from a vocab.json of characters.

Set each commented line as training had it.
"""

import json
from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

with Path("vocab.txt").open(encoding="utf-8-sig") as file:
    ids = {line.strip(): index for index, line in enumerate(file)}  # counted from 0
words = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))  # for an unknown word
words.normalizer = normalizers.Lowercase()  # or None, to keep the case
words.pre_tokenizer = pre_tokenizers.Whitespace()  # WhitespaceSplit() leaves punctuation on a word
words.save("words.json")

ids = json.loads(Path("vocab.json").read_bytes())
letters = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))  # for an unknown character
letters.normalizer = None  # or normalizers.Lowercase()
letters.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
markers = [("{", ids["{"]), ("}", ids["}"])]
letters.post_processor = processors.TemplateProcessing("{ $A }", None, markers)  # or None
letters.enable_padding(length=16, pad_id=ids["<pad>"])  # a word's length, with its markers
letters.enable_truncation(16)
letters.save("letters.json")
