"""A random table, saved in any dialect, is read back equal."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.dialects import DIALECTS, delimited

WORDS = ["red", "café au lait", "a,b", "x;y", '5" pipe', "it's", "日本", "a|b"]
NAMES = ["weight", "peak c", "é", "Price (€)", "n_2", "a.b"]
NUMBERS = st.integers(-5000, 10**6), st.integers(-(10**7), 10**7).map(lambda number: number / 1000)


@st.composite
def tables(draw):
    count = draw(st.integers(3, 12))
    columns = {
        "kind": draw(st.lists(st.sampled_from(["a", "b c", "7"]), min_size=count, max_size=count))
    }
    for name in draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=5, unique=True)):
        values = draw(st.sampled_from([*NUMBERS, st.sampled_from(WORDS)]))
        columns[name] = [
            draw(values),
            *draw(st.lists(values | st.none(), min_size=count - 1, max_size=count - 1)),
        ]
    names = draw(st.permutations(list(columns)))
    return [names, *map(list, zip(*map(columns.get, names), strict=True))]


@pytest.mark.slow
@settings(max_examples=20)
@given(tables())
def test_a_random_table_is_read_back_equal(read, table):
    header, *rows = table
    clean = read(delimited(table), label="kind")
    assert clean.labels == [row[header.index("kind")] for row in rows]
    for encoded, row in zip(clean.rows, rows, strict=True):
        cells = {name: cell for name, cell in zip(header, row, strict=True) if name != "kind"}
        assert clean.encoding.decode(np.float32(encoded)) == {
            name: float(str(np.float32(cell))) if type(cell) is float else cell
            for name, cell in cells.items()
        }

    for name, write in DIALECTS.items():
        content = write(table)
        learnt = read(content, name=name, label="kind")
        assert learnt[1:3] == read(content, clean.encoding, name)[1:3] == clean[1:3], name
        for encoded in np.float32(clean.rows):
            assert learnt.encoding.decode(encoded) == clean.encoding.decode(encoded), name
