"""Parsing the numbers in a table's cells."""

from hypothesis import given
from hypothesis import strategies as st

from highwaynet.inputs.encodings.cells import read_number


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_is_read_back_in_either_style(number):
    for text in (repr(number), f"{number:,}"):
        assert read_number(text, "point") == number
        assert read_number(text.translate(str.maketrans(".,", ",.")), "comma") == number


def test_numbers_as_spreadsheets_show_them():
    shown = {
        "45%": 0.45,
        "(1,200)": -1200,
        "\u22123": -3,
        "1\u202f234.5 €": 1234.5,
        "-$4": -4,
        ".5": 0.5,
        "1E3": 1000,
    }
    assert {text: read_number(text, "point") for text in shown} == shown
    assert not any(
        read_number(text, "point")
        for text in ("1,23", "1.2.3", "2024-01-02", "inf", "1_0", "(1", "e3")
    )
