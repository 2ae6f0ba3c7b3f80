"""Prose in a CSV file: no row may be lost silently."""

import numpy as np
import pytest

from highwaynet.bundle.data import read_examples
from highwaynet.bundle.format.store import read_bundle
from highwaynet.inputs import InputError
from tests.conftest import FIXTURES

BUNDLE = read_bundle(FIXTURES / "text-format-2/bundle")


def read(tmp_path, content):
    (path := tmp_path / "t.csv").write_bytes(content.encode())
    examples = read_examples(path, BUNDLE.manifest.inputs)
    return list(examples.records.texts), examples.batch(BUNDLE.signature, np.arange(len(examples))).warnings


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('body,team\r\n"é\r\n""b"", c" ,x\r\n5" screen,y\r\n\r\n,\r\n', ['é\r\n"b", c ', '5" screen']),
        ("\ufeffBody\none, two; three\nfour\n", ["one, two; three", "four"]),
        ("team\tbody\nx\tone, two\n", ["one, two"]),
    ],
)
def test_texts_are_read_whole(tmp_path, content, expected):
    assert read(tmp_path, content) == (expected, [])


@pytest.mark.parametrize(
    ("content", "line"),
    [("body\na\n\nb\n", 3), ("body\na\nbody\nb\n", 3), ("body,team\na,x\nb,y\nc\n", 4), ("c\nbody\na\nb\n", 1)],
)
def test_a_skipped_line_is_named(tmp_path, content, line):
    texts, [warning] = read(tmp_path, content)
    assert texts == ["a", "b"]
    assert f"line {line} was skipped" in warning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('body\tteam\n"oh dear\tx\nfine\ty\na 5" screen\tz\n', "line 2 cannot be read: a quote is opened"),
        ("body,team\na,x\n ,y\n", 'line 3: "body" is empty'),
        ("body,team\na,x\nb\0c,y\n", "line 3 has a stray NUL"),
        ("Where is my parcel today\nI forgot my own password\n", 'no column "body"; give it a header'),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
